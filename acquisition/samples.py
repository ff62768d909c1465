"""Sample scenes that need no download. Each function returns (count, rows, columns) in [0, 1], fixed by the seed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from devices.typing import Array, Shape, validate_shape

# Files in scikit-image's wheel, which it lists as CC0 or without known copyright, and their sampling weights:
# complete scenes have more weight than textures.
TRAINING_PHOTOGRAPH_WEIGHTS = {
    "astronaut.png": 5,
    "coffee.png": 5,
    "rocket.jpg": 3,
    "coins.png": 2,
    "ihc.png": 2,
    "brick.png": 1,
    "grass.png": 1,
    "gravel.png": 1,
    "hubble_deep_field.jpg": 1,
    "retina.jpg": 1,
    "text.png": 1,
}
HELD_OUT_PHOTOGRAPH_WEIGHTS = {
    "camera.png": 1,
    "chelsea.png": 1,
}  # nothing that ships with the product is trained on these


def photographs(count: int, shape: Shape = (64, 64), seed: int = 0, held_out: bool = False) -> Array:
    """Random crops of photographs at several scales. With `held_out`, they come from a disjoint set of photographs."""
    rng = np.random.default_rng(seed)
    weights = HELD_OUT_PHOTOGRAPH_WEIGHTS if held_out else TRAINING_PHOTOGRAPH_WEIGHTS
    probabilities = np.array(list(weights.values())) / sum(weights.values())

    def sample_crop(shape: Shape, rng: np.random.Generator) -> Array:
        return _crop_randomly(_load_photograph(rng.choice(list(weights), p=probabilities)), shape, rng)

    return _stack_scenes(sample_crop, count, shape, rng)


def generated(kind: str, count: int, shape: Shape = (64, 64), seed: int = 0) -> Array:
    """Synthetic scenes: "leaves" have the statistics of photographs, and "parts" are one family of machined flanges."""
    if kind not in KINDS:
        raise ValueError(f"the kinds of generated scene are {' and '.join(KINDS)}, not {kind!r}")
    return _stack_scenes(KINDS[kind], count, shape, np.random.default_rng(seed))


def moving(frame_count: int, shape: Shape = (64, 64), seed: int = 0) -> Array:
    """The frames of a generated clip that loops: a machined flange turns as it circles over a still background."""
    if frame_count < 1:
        raise ValueError(f"frame_count must be one or more, not {frame_count}")
    background = generated("leaves", 1, shape, seed)[0]
    diameter = max(0.45 * min(shape), 2)
    texture = Image.fromarray(generated("parts", 1, (round(2 * diameter),) * 2, seed)[0].astype(np.float32))
    rows, columns = np.indices(background.shape) + 0.5
    frames = []
    for angle in np.linspace(0, 2 * np.pi, frame_count, endpoint=False):
        x, y = np.array(shape[::-1]) * (0.5 + 0.25 * np.array([np.cos(angle), np.sin(angle)]))
        cosine, sine = 2 * np.cos(angle), 2 * np.sin(angle)
        matrix = cosine, sine, diameter - cosine * x - sine * y, -sine, cosine, diameter + sine * x - cosine * y
        part = np.asarray(texture.transform(shape[::-1], Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))
        opacity = np.clip(0.42 * diameter + 0.5 - np.hypot(columns - x, rows - y), 0, 1)
        frames.append(background + opacity * (part - background))
    return np.clip(frames, 0, 1)


def _stack_scenes(
    generate_scene: Callable[[Shape, np.random.Generator], Array], count: int, shape: Shape, rng: np.random.Generator
) -> Array:
    if count < 1:
        raise ValueError(f"count must be one or more, not {count}")
    shape = validate_shape(shape)
    return np.clip([generate_scene(shape, rng) for _ in range(count)], 0, 1, dtype=float)


@cache
def _load_photograph(name: str) -> Image.Image:
    with Image.open(Path(skimage.data.data_dir, name)) as file:
        return file.convert("L").convert("F")


def _crop_randomly(photograph: Image.Image, shape: Shape, rng: np.random.Generator) -> Array:
    """A crop at a random position and log-uniform scale, resized to `shape` and mirrored with probability 0.5."""
    size = np.array(shape[::-1])
    max_scale = np.min(photograph.size / size)
    min_scale = min(max_scale, max(max_scale / 3, 1.5))  # downscaling hides the photograph's own blur
    extent = np.minimum(size * min_scale * (max_scale / min_scale) ** rng.random(), photograph.size)
    corner = rng.random(2) * (photograph.size - extent)
    crop = photograph.resize(shape[::-1], Image.Resampling.LANCZOS, (*corner, *(corner + extent)))
    return np.asarray(crop)[:, :: rng.choice([-1, 1])] / 255


def _compute_coverage(signed_distance: Array) -> Array:
    """The antialiased coverage of a pixel whose centre is `signed_distance` pixels inside a shape's edge."""
    return np.clip(signed_distance + 0.5, 0, 1)


def _generate_pink_noise(shape: Shape, rng: np.random.Generator) -> Array:
    """Noise of unit variance with a 1/f amplitude spectrum, which is scale-invariant."""
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    frequency[0, 0] = np.inf
    noise = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) / frequency, shape)
    return noise / (noise.std() or 1)


def _generate_dead_leaves(shape: Shape, rng: np.random.Generator) -> Array:
    """The dead leaves model: occluding shaded ellipses. Radii of density 1/r³ cover the same area in each octave."""
    octave_radii = 2.0 ** np.arange(np.log2(2.0 * max(shape)))
    # Leaves centred outside the image can overlap it, so each octave has a margin proportional to its radius.
    margins = 4 * octave_radii
    areas = (shape[0] + margins) * (shape[1] + margins)
    coverage = 0.5 * (octave_radii / 16) ** rng.uniform(0, 0.4)  # like photographs, some scenes have less fine detail
    min_radii = rng.permutation(np.repeat(octave_radii, rng.poisson(coverage * areas / (3.5 * octave_radii**2))))
    leaf_count = len(min_radii)
    radii = min_radii / np.sqrt(1 - 0.75 * rng.random(leaf_count))
    centers = rng.random((leaf_count, 2)) * np.add(shape, 4 * min_radii[:, None]) - 2 * min_radii[:, None]
    rotations = np.exp(1j * rng.uniform(0, np.pi, leaf_count))
    aspect_ratios = rng.uniform(0.2, 1, leaf_count)
    gradients = rng.normal(0, 0.06, leaf_count)
    mean = rng.uniform(0.3, 0.6)
    intensities = np.clip(rng.normal(mean, rng.uniform(0.14, 0.3), leaf_count), 0.03, 0.95)
    texture_amplitudes = rng.exponential(0.02, leaf_count)
    opacities = rng.random(leaf_count) ** (0.5 / radii)  # small details often have low contrast

    texture = _generate_pink_noise(shape, rng)
    coordinates = np.arange(shape[0])[:, None] + 1j * np.arange(shape[1])
    scene = mean + 0.02 * texture
    # Two statements, as mypy takes over a minute on one generator for both.
    starts = (centers - radii[:, None]).clip(0).astype(int)
    stops = (centers + (radii + 2)[:, None]).clip(0).astype(int)
    for leaf in np.flatnonzero((starts < np.minimum(stops, shape)).all(axis=1)):
        box = slice(starts[leaf, 0], stops[leaf, 0]), slice(starts[leaf, 1], stops[leaf, 1])
        offset = (coordinates[box] - complex(*centers[leaf])) * rotations[leaf]
        major = offset.real
        minor = offset.imag / aspect_ratios[leaf]
        distance = np.hypot(major, minor)
        signed_distance = (radii[leaf] - distance) * distance / np.hypot(major, minor / aspect_ratios[leaf])
        surface = intensities[leaf] + gradients[leaf] * major / radii[leaf] + texture_amplitudes[leaf] * texture[box]
        scene[box] += opacities[leaf] * _compute_coverage(signed_distance) * (surface - scene[box])
    return scene


def _generate_flange(shape: Shape, rng: np.random.Generator) -> Array:
    """A round, hexagonal or square flange in a fixture, with a hub, a bore and bolt holes. A hole may be missing."""
    pixels_per_unit = min(shape) / 2
    rows, columns = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
    center = complex(*rng.normal(0, 0.02, 2))
    coordinates = ((columns + 1j * rows) / pixels_per_unit - center) * np.exp(1j * rng.normal(0, 0.05))
    radius = np.abs(coordinates)
    outer_radius, hub_radius, reflectance = rng.uniform([0.84, 0.33, 0.5], [0.94, 0.42, 0.7])
    side_count, hole_count = [(0, 4), (0, 8), (6, 6), (4, 4)][rng.integers(4)]

    # Distances are signed, and positive inside the metal.
    edge_distance = outer_radius - radius
    if side_count:
        normals = np.exp(2j * np.pi * (np.arange(side_count) + 0.5) / side_count)
        polygon_distance = 0.85 * outer_radius - (coordinates[..., None] / normals).real.max(axis=-1)
        edge_distance = np.minimum(edge_distance + 0.05, polygon_distance)
    hole_centers = 0.67 * outer_radius * np.exp(2j * np.pi * np.arange(hole_count) / hole_count)
    hole_centers = hole_centers[rng.random(hole_count) > 0.03]
    hole_distance = np.abs(coordinates[..., None] - hole_centers).min(axis=-1, initial=2) - rng.uniform(0.08, 0.11)
    bore_distance = radius - hub_radius * rng.uniform(0.45, 0.65)
    signed_distance = np.minimum.reduce([edge_distance, hole_distance, bore_distance])
    light_direction = np.exp(2j * np.pi * rng.random())
    shading = 0.08 * (coordinates * light_direction).real + 0.01 * _generate_pink_noise(shape, rng)
    surface = reflectance + shading + 0.2 * _compute_coverage((hub_radius - radius) * pixels_per_unit)
    background = rng.uniform(0.05, 0.15)
    return background + _compute_coverage(signed_distance * pixels_per_unit) * (surface - background)


KINDS = {"leaves": _generate_dead_leaves, "parts": _generate_flange}
