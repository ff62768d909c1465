"""Small random scenes for the generic prior: crops of images, collages of them, and translucent layers."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, zoom

from devices.typing import Array

from .corpus import sample_crop

_TEMPLATE_SIZE = 128  # pixels; a template is about 1.4 times as wide as the scene rendered from it
_TEMPLATE_SHAPE = (_TEMPLATE_SIZE, _TEMPLATE_SIZE)
_PLAIN_CROP_PROBABILITY = 0.55


def generate_scene(images: Sequence[Array], size: int, rng: np.random.Generator) -> Array:
    """Return a (size, size) scene."""
    if rng.random() < _PLAIN_CROP_PROBABILITY:
        return sample_crop(images, size, rng)
    return _render_template(_generate_template(images, rng), size, _sample_pose(rng), 0.004, rng)


def generate_scene_family(images: Sequence[Array], count: int, size: int, rng: np.random.Generator) -> Array:
    """Return (count, size, size) scenes from a few templates, each with a random warp, texture and gamma."""
    templates = [(_generate_template(images, rng), _sample_pose(rng)) for _ in range(rng.choice([1, 3, 8]))]
    textures = [_generate_template(images, rng) for _ in range(25)]
    textures = [np.rot90(texture, rotation_count) for texture in textures for rotation_count in range(4)]
    warp_std, texture_contrast = rng.uniform([0.008, 0.1], [0.03, 0.5])

    def generate_member() -> Array:
        template, pose = templates[rng.integers(len(templates))]
        image = template * (1 + texture_contrast * (2 * textures[rng.integers(len(textures))] - 1))
        return _render_template(image, size, pose, warp_std, rng) ** np.exp(rng.normal(0, 0.15))

    return np.array([generate_member() for _ in range(count)])


def _generate_template(images: Sequence[Array], rng: np.random.Generator) -> Array:
    generators = _sample_toned_crop, _generate_collage, _generate_translucent_layers
    return generators[rng.choice(len(generators), p=[0.35, 0.5, 0.15])](images, rng)


def _sample_pose(rng: np.random.Generator) -> complex:
    """Return a rotation and scale as a complex factor. 60 % of poses are nearly upright."""
    return np.exp(1j * rng.normal(0, 2 if rng.random() < 0.4 else 0.03)) * rng.uniform(0.75, 1.15)


def _render_template(template: Array, size: int, pose: complex, warp_std: float, rng: np.random.Generator) -> Array:
    """Sample `template` under `pose` and a smooth warp. `warp_std` is a fraction of the template's width."""
    axis = np.linspace(-0.35, 0.35, 2 * size)
    control_points = rng.normal(0, warp_std, (2, 4, 4)) + rng.normal(0, warp_std, (2, 1, 1))
    warp = zoom(control_points, (1, size / 2, size / 2), order=1)
    points = (axis[:, None] + 1j * axis + warp[0] + 1j * warp[1]) * pose + 0.5 + 0.5j
    coordinates = _TEMPLATE_SIZE * np.stack([points.real, points.imag])
    image = map_coordinates(template, coordinates, order=1, mode="mirror").reshape(size, 2, size, 2).mean(axis=(1, 3))
    return image * rng.uniform(0.6, 1) / (image.max() + 1e-3)


def _randomize_tone(image: Array, rng: np.random.Generator) -> Array:
    """Rescale to [0, 1], invert with probability 0.3, and apply a random gamma."""
    image = (image - image.min()) / (np.ptp(image) + 1e-9)
    return (1 - image if rng.random() < 0.3 else image) ** np.exp(rng.normal(0, 0.35))


def _sample_toned_crop(images: Sequence[Array], rng: np.random.Generator) -> Array:
    return _randomize_tone(sample_crop(images, _TEMPLATE_SIZE, rng), rng)


def _generate_silhouette(rng: np.random.Generator) -> Array:
    """Return the alpha mask of a union of superellipses with perturbed edges."""
    axis = np.linspace(-1, 1, _TEMPLATE_SIZE)
    displacement = gaussian_filter(rng.standard_normal((2, *_TEMPLATE_SHAPE)), (0, *[rng.uniform(3, 12)] * 2))
    displacement *= rng.uniform(0, 0.04) / displacement.std()
    points = axis[:, None] + displacement[0] + 1j * (axis + displacement[1])
    is_inside = np.zeros(_TEMPLATE_SHAPE, bool)
    for _ in range(rng.integers(1, 5)):
        offsets = (points - complex(*rng.normal(0, 0.22, 2))) * np.exp(1j * rng.normal(0, rng.choice([0.1, 2])))
        length, width = np.exp(rng.uniform(-2.5, -0.5, 2))
        exponent = rng.choice([1.3, 2, 4, 12])
        is_inside |= np.abs(offsets.real / length) ** exponent + np.abs(offsets.imag / width) ** exponent < 1
    return gaussian_filter(is_inside.astype(float), rng.uniform(0.3, 1))


def _generate_texture(images: Sequence[Array], rng: np.random.Generator) -> Array:
    contrast = rng.uniform(0.05, 1)
    return contrast * _sample_toned_crop(images, rng) + (1 - contrast) * rng.random()


def _generate_collage(images: Sequence[Array], rng: np.random.Generator) -> Array:
    image = (
        _generate_texture(images, rng)
        if rng.random() < 0.45
        else np.full(_TEMPLATE_SHAPE, max(rng.uniform(-1, 0.6), 0.0))
    )
    for _ in range(rng.integers(1, 4)):
        image += _generate_silhouette(rng) * (_generate_texture(images, rng) - image)
    return image


def _generate_translucent_layers(images: Sequence[Array], rng: np.random.Generator) -> Array:
    layers = [gaussian_filter(_generate_silhouette(rng), rng.exponential(2)) * rng.random() for _ in range(5)]
    return _randomize_tone(sum(layers) + gaussian_filter(_sample_toned_crop(images, rng), rng.uniform(0, 3)), rng)
