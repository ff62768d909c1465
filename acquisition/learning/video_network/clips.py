"""Random clips: textured objects over a photograph, with pans, lighting changes, cuts and sensor noise."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ...numerics.haar_pyramid import Floats


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_texture(rng: np.random.Generator, photographs: Sequence[Image.Image], side: int) -> Floats:
    """A (side, side) crop of a photograph, at a random magnification and contrast."""
    photograph = photographs[int(rng.integers(len(photographs)))]
    crop = min(photograph.size) * rng.uniform(min(side / 200, 0.5), 1)
    left, top = rng.uniform(0, np.array(photograph.size) - crop)
    resized = photograph.resize((side, side), Image.Resampling.BICUBIC, (left, top, left + crop, top + crop))
    texture = np.asarray(resized, np.float32) / 255
    contrast = min(draw_log_uniform(rng, 0.15, 3), 1)
    return contrast * texture + (1 - contrast) * rng.uniform(0.02, 1)


def transform_layer(layer: Image.Image, side: int, centre: Floats, matrix: Floats) -> Floats:
    """Draw `layer` with its middle at `centre`. `matrix` takes offsets in the frame to offsets in the layer."""
    offset = np.array(layer.size) / 2 - matrix @ centre
    coefficients = np.column_stack([matrix, offset]).ravel().tolist()
    return np.asarray(layer.transform((side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR))


def generate_object(
    rng: np.random.Generator, photographs: Sequence[Image.Image], side: int
) -> Iterator[tuple[Floats, Floats]]:
    """The brightness and opacity, each (side, side), of one object after another as they cross the frame."""
    is_first = True
    while True:
        size = int(side * (rng.uniform(0.25, 0.9) if rng.random() < 0.7 else draw_log_uniform(rng, 0.05, 0.25)))
        rows, columns = np.meshgrid(*[np.linspace(-1, 1, 2 * size)] * 2, indexing="ij")
        outline = gaussian_filter(rng.standard_normal(rows.shape), size * rng.uniform(0.08, 0.3))
        radii = np.hypot(rows, columns * rng.uniform(1, 2.2)) * (1.25 + 0.2 * np.tanh(outline / outline.std()))
        opacity = np.clip((1 - radii) * size / rng.choice([1, 1, 1, 1, 3, size / 2]), 0, 1).astype(np.float32)
        texture = np.kron(draw_texture(rng, photographs, size), np.ones((2, 2), np.float32))
        layers = Image.fromarray(texture * opacity), Image.fromarray(opacity)
        heading, angle = rng.uniform(0, 2 * np.pi, 2)
        direction = np.array([np.cos(heading), np.sin(heading)])
        centre = rng.uniform(0.1, 0.9, 2) * side
        while not is_first and np.abs(centre - side / 2).max() < (side + size) / 2 - 2:
            centre -= direction
        velocity, is_first = direction * draw_log_uniform(rng, 0.25, 6), False
        spin, sway, jitter = rng.normal(0, [0.015, 0.12, 0.08]) * rng.integers(2, size=3)
        period, is_moving, shear = rng.uniform(2, 8), True, 0.0
        for step in range(1000):
            if np.abs(centre - side / 2).max() > (side + size) / 2 + 8:
                break
            is_moving ^= rng.random() < (0.01 if is_moving else 0.05)
            if is_moving:
                velocity = velocity + jitter * np.hypot(*velocity) * rng.standard_normal(2)
                centre, angle, shear = centre + velocity, angle + spin, sway * np.sin(step / period)
            matrix = 2 * np.array([[np.cos(angle), -np.sin(angle) + shear], [np.sin(angle), np.cos(angle) + shear]])
            yield transform_layer(layers[0], side, centre, matrix), transform_layer(layers[1], side, centre, matrix)


def generate_clip(
    rng: np.random.Generator, photographs: Sequence[Image.Image], side: int, cut_probability: float = 0.008
) -> Iterator[Floats]:
    """(side, side) frames from 0 to 1, without end."""
    while True:
        is_panning = rng.random() < 0.12
        backdrop = draw_texture(rng, photographs, 2 * side if is_panning else side)
        if rng.random() < 0.08:  # a dark field
            backdrop = backdrop * draw_log_uniform(rng, 0.01, 0.2)
        layer, pan = Image.fromarray(backdrop), rng.normal(0, draw_log_uniform(rng, 0.1, 2), 2)
        objects = [generate_object(rng, photographs, side) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 4]))]
        flicker, noise = rng.choice([0.003, 0.003, 0.003, 0.15]), draw_log_uniform(rng, 3e-4, 6e-3)
        gradient = 1 + rng.integers(2) * np.linspace(-1, 1, side, dtype=np.float32)
        for step in count():
            frame = backdrop
            if is_panning:
                frame = transform_layer(
                    layer, side, side / 2 + np.sin(pan * step / (0.45 * side)) * 0.45 * side, np.eye(2)
                )
            for brightness, opacity in map(next, objects):
                frame = frame * (1 - opacity) + brightness
            frame = frame * (1 - np.float32(flicker * np.sin(step / 12) ** 2) * gradient)
            yield np.clip(frame + noise * rng.standard_normal(frame.shape, np.float32), 0, 1)
            if rng.random() < cut_probability:
                break
