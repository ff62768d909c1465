"""Data augmentation by random translation and horizontal mirroring."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from devices.typing import Array


class Augmentation(NamedTuple):
    max_shift: float  # along each axis, as a fraction of the shorter side; at least 1 pixel is used
    mirror: bool  # whether each copy is flipped left to right with probability 0.5


def augment_images(images: Array, augmentation: Augmentation, total_count: int, rng: np.random.Generator) -> Array:
    """All of `images` (count, rows, columns), followed by augmented copies until there are `total_count` images.

    The copies cycle through the images. A shift repeats the edge pixels.
    """
    shape = images.shape[1:]
    margin = max(1, round(min(shape) * augmentation.max_shift))
    padded = np.pad(images[:total_count], [(0, 0), (margin, margin), (margin, margin)], "edge")
    source_indices = np.arange(len(images), total_count) % len(images)
    row_offsets, column_offsets = rng.integers(2 * margin + 1, size=(2, len(source_indices)))
    copies = sliding_window_view(padded, shape, (1, 2))[source_indices, row_offsets, column_offsets]
    is_mirrored = rng.random(len(copies)) < 0.5 * augmentation.mirror
    copies[is_mirrored] = copies[is_mirrored, :, ::-1]
    return np.concatenate([images, copies])
