"""Generated scenes of the kinds that laboratories image: text, bar targets, beads, parts and clutter."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from devices.typing import Array

from .. import samples

SIDE = 256


def generate_technical_scene(seed: int) -> Array:
    """Return one (SIDE, SIDE) scene from 0 to 1."""
    rng = np.random.default_rng([seed, SIDE])
    generators = _generate_text, _generate_bars, _generate_beads, _generate_parts, _generate_leaves, _generate_leaves
    scene = gaussian_filter(generators[seed % len(generators)](rng), rng.choice([0, 0, 0.5, 0.9]))
    return scene.clip(0, 1)


def _generate_leaves(rng: np.random.Generator) -> Array:
    return samples.generated("leaves", 1, (SIDE, SIDE), int(rng.integers(2**31)))[0]


def _generate_parts(rng: np.random.Generator) -> Array:
    count = int(rng.choice([1, 2, 4]))
    parts = samples.generated("parts", count**2, (SIDE // count,) * 2, int(rng.integers(2**31)))
    return parts.reshape(count, count, *parts.shape[1:]).swapaxes(1, 2).reshape(SIDE, SIDE)


def _generate_text(rng: np.random.Generator) -> Array:
    size, alphabet = (
        int(np.exp(rng.uniform(np.log(18), np.log(130)))),
        list(string.ascii_letters + string.digits + "   "),
    )
    lines = ["".join(rng.choice(alphabet, 6 * SIDE // size)) for _ in range(2 * SIDE // size + 1)]
    canvas = Image.new("L", (2 * SIDE, 2 * SIDE))
    spacing, stroke_width = int(size * rng.uniform(0.1, 0.8)), int(rng.integers(size // 24 + 1))
    font = ImageFont.load_default(size)
    ImageDraw.Draw(canvas).multiline_text(
        (0, 0), "\n".join(lines), 255, font, spacing=spacing, stroke_width=stroke_width
    )
    canvas = canvas.rotate(rng.choice([0, rng.uniform(-45, 45)]), Image.Resampling.BICUBIC)
    return _paint_coverage(np.asarray(canvas.reduce(2)) / 255, rng)


def _generate_bars(rng: np.random.Generator) -> Array:
    points = np.arange(2 * SIDE)[:, None] / 2 + 1j * np.arange(2 * SIDE) / 2
    coverage = np.zeros(points.shape)
    for _ in range(rng.integers(6, 30)):
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        offsets = (points - complex(*rng.integers(SIDE, size=2))) * np.exp(1j * angle) + 0.01 + 0.01j
        period = rng.choice([2, 4, np.exp(rng.uniform(0.8, 3.2))], p=[0.1, 0.1, 0.8])
        length, width = np.maximum(1.5 * period, rng.uniform(4, 30, 2))
        is_inside = (np.abs(offsets.real) < length) & (np.abs(offsets.imag) < width)
        coverage[is_inside] = offsets.real[is_inside] % period < period / 2
    return _paint_coverage(coverage.reshape(SIDE, 2, SIDE, 2).mean(axis=(1, 3)), rng)


def _generate_beads(rng: np.random.Generator) -> Array:
    count, beads = int(np.exp(rng.uniform(3, 7))), np.zeros((SIDE, SIDE))
    beads[*rng.integers(SIDE, size=(2, count))] = rng.uniform(0.2, 1, count)
    beads = gaussian_filter(beads, np.exp(rng.uniform(-1, 1)))
    return beads / beads.max() * 0.7 + rng.choice([0, 0, 0.03, 0.3]) * _generate_leaves(rng)


def _paint_coverage(coverage: Array, rng: np.random.Generator) -> Array:
    """Paint the covered fraction of each pixel on a plain or cluttered background."""
    background, foreground = rng.permutation([rng.uniform(-0.2, 0.4), rng.uniform(0.6, 1.1)]).clip(0, 1)
    clutter = rng.choice([0, 0.1, 0.5]) * (_generate_leaves(rng) - 0.5)
    return coverage * foreground + (1 - coverage) * (background + clutter)
