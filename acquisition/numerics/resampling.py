"""DCT resampling and Gaussian blur as separable matrix products.

A stack is (rows, columns, count): the image axis is last, so that a patch of all images is contiguous.
"""

from functools import cache, lru_cache

import numpy as np
from scipy.fft import dct

from devices.typing import Array, Shape


@cache
def get_dct_matrix(length: int) -> Array:
    """Return the orthonormal (length, length) DCT-II matrix, with one row per frequency."""
    return dct(np.eye(length), axis=0, norm="ortho").astype(np.float32)


def flatten_stack(stack: Array) -> Array:
    """Return the stack as (pixels, count)."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


def downscale_shape(shape: Shape, level: int) -> Shape:
    """Return `shape` divided by 2**level, rounded up."""
    return -(-shape[0] >> level), -(-shape[1] >> level)


def resample_stack(stack: Array, shape: Shape) -> Array:
    """Truncate or zero-pad each image's orthonormal DCT to `shape`. Upsampling is the adjoint of downsampling."""
    if stack.shape[:2] == shape:
        return stack
    row_matrix, column_matrix = map(_get_resampling_matrix, stack.shape[:2], shape, strict=True)
    return apply_separable(row_matrix, column_matrix, stack)


def resample_image(image: Array, shape: Shape) -> Array:
    """Apply `resample_stack` to one (rows, columns) image."""
    return resample_stack(image[:, :, None], shape)[:, :, 0]


def blur_stack(stack: Array, sigma: float) -> Array:
    """Convolve with a Gaussian of `sigma` pixels, renormalised at the edges."""
    return apply_separable(_get_blur_matrix(stack.shape[0], sigma), _get_blur_matrix(stack.shape[1], sigma), stack)


def apply_separable(row_matrix: Array, column_matrix: Array, stack: Array) -> Array:
    """Return `row_matrix @ image @ column_matrix.T` for each image, as a stack."""
    return column_matrix @ (row_matrix @ stack.reshape(len(stack), -1)).reshape(len(row_matrix), *stack.shape[1:])


@cache
def _get_resampling_matrix(input_length: int, output_length: int) -> Array:
    frequency_count = min(input_length, output_length)
    return get_dct_matrix(output_length)[:frequency_count].T @ get_dct_matrix(input_length)[:frequency_count]


@lru_cache(256)
def _get_blur_matrix(length: int, sigma: float) -> Array:
    distances = np.subtract.outer(np.arange(length), np.arange(length)) / sigma
    weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < 4)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
