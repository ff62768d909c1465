"""Extraction of overlapping square patches from an image, and their weighted overlap-add."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from devices.typing import Array

type PadMode = Literal["reflect", "symmetric"]  # as in `numpy.pad`


def extract_patches(image: Array, patch_size: int, *, stride: int = 1, pad_mode: PadMode | None = "reflect") -> Array:
    """A read-only view (patch rows, patch columns, patch_size, patch_size, ...) of `image` (rows, columns, ...).

    The image is first padded by `pad_image`. With `pad_mode=None`, only patches inside the image are returned.
    """
    if pad_mode is not None:
        image = pad_image(image, patch_size, stride=stride, pad_mode=pad_mode)
    windows = sliding_window_view(image, (patch_size, patch_size), (0, 1))[::stride, ::stride]
    return windows.transpose(0, 1, -2, -1, *range(2, image.ndim))


def pad_image(image: Array, patch_size: int, *, stride: int = 1, pad_mode: PadMode = "reflect") -> Array:
    """Pad `image` (rows, columns, ...) so that as many patches cover a border pixel as cover an interior one.

    Each edge gains `patch_size - stride` pixels. The bottom and right are also rounded up to a multiple of `stride`.
    """
    for axis in (0, 1):
        image = image.take(_compute_padded_indices(image.shape[axis], patch_size, stride, pad_mode), axis)
    return image


def blend_patches(patches: Array) -> Array:
    """The inverse of `extract_patches` with padding and stride 1: a weighted mean of the patches over each pixel.

    The weights are a Gaussian window, because a patch estimate is most accurate at its centre.
    """
    row_count, column_count, patch_size = patches.shape[:3]
    margin = patch_size - 1
    window = np.exp(-5 * ((np.arange(patch_size) - margin / 2) / patch_size) ** 2)
    weights = (np.outer(window, window) / window.sum() ** 2).astype(patches.dtype)
    image = np.zeros_like(patches[margin:, margin:, 0, 0])
    for (row, column), weight in np.ndenumerate(weights):
        image += weight * patches[margin - row : row_count - row, margin - column : column_count - column, row, column]
    return image


@cache  # `numpy.pad` would dominate the time for small tiles
def _compute_padded_indices(length: int, patch_size: int, stride: int, pad_mode: PadMode) -> NDArray[np.intp]:
    margin = patch_size - stride
    return np.pad(np.arange(length), (margin, margin + -length % stride), pad_mode)
