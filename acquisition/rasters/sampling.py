"""Reading a training sample of bounded size from a raster and its reference."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .noise import find_noisy_values
from .reader import Raster, Window, compute_tile_size

SAMPLE_SIZE = 512  # the side of a square with the sample's area
_CHIP_SIZE = 96


class RasterSample(NamedTuple):
    image: Array  # (rows, columns, bands)
    reference: Array | None  # (rows, columns, reference bands)
    usable_pixel_count: int  # noisy in the image, and valid in the reference


def read_sample(raster: Raster, reference: Raster | None, seed: int) -> RasterSample:
    """All of a small raster, or else random chips with usable pixels, stacked vertically."""
    row_count, column_count = raster.dataset.shape
    max_pixels = compute_tile_size(SAMPLE_SIZE, raster, reference) ** 2
    is_small = row_count * column_count <= max_pixels
    windows = (
        [((0, row_count), (0, column_count))] if is_small else _shuffle_chips(row_count, column_count, max_pixels, seed)
    )
    image_chips = []
    reference_chips = []
    usable_pixel_count = 0
    for window in windows:
        reference_chip = reference.read(window) if reference else None
        has_reference = True if reference_chip is None else find_valid_pixels(reference_chip)
        if not np.any(has_reference):
            continue
        image_chip = raster.read(window)
        is_usable = find_noisy_values(image_chip).any(axis=2) & has_reference
        if not is_usable.any():
            continue
        image_chips.append(image_chip)
        if reference_chip is not None:
            reference_chips.append(reference_chip)
        usable_pixel_count += int(is_usable.sum())
        if len(image_chips) * is_usable.size >= max_pixels:
            break
    if not image_chips:
        return RasterSample(np.empty(0), None, 0)
    reference_image = np.concatenate(reference_chips) if reference else None
    return RasterSample(np.concatenate(image_chips), reference_image, usable_pixel_count)


def find_valid_pixels(image: Array) -> NDArray[np.bool_]:
    """(rows, columns): whether any band of `image` (rows, columns, bands) has data."""
    return np.logical_or.reduce(np.isfinite(image), axis=2)


def _shuffle_chips(row_count: int, column_count: int, max_pixels: int, seed: int) -> Iterator[Window]:
    """Equal windows that cover the raster, in random order. At least 16 of them fit in `max_pixels`, if possible."""
    chip_size = _CHIP_SIZE if max_pixels >= 16 * _CHIP_SIZE**2 else _CHIP_SIZE // 3
    height = min(chip_size, row_count)
    width = min(chip_size, column_count)
    grid_rows = -(-row_count // height)
    grid_columns = -(-column_count // width)
    for index in np.random.default_rng(seed).permutation(grid_rows * grid_columns):
        grid_row, grid_column = divmod(int(index), grid_columns)
        top = min(grid_row * height, row_count - height)
        left = min(grid_column * width, column_count - width)
        yield (top, top + height), (left, left + width)
