"""Convolution of (count, rows, columns, channels) stacks, for running networks without a deep learning library."""

from collections.abc import Callable
from functools import cache
from itertools import product
from types import ModuleType

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from devices.typing import Array

from .wavelet_pyramid import Tensor

Convolve = Callable[[Tensor, Tensor], Tensor]  # `convolve_stack`, or its differentiable counterpart

_MIN_WINOGRAD_PIXELS = 400  # below which transforming the kernel costs more than it saves
_CHUNK_TILES = 64  # so that their transforms stay in the cache


def convolve_stack(stack: Array, weight: Array) -> Array:
    """Cross-correlate with a (side * side * inputs, outputs) kernel of side 1 or 3. Zero padding preserves the size."""
    if len(weight) == stack.shape[3]:
        patches = stack.reshape(-1, len(weight))
    elif stack[..., 0].size < _MIN_WINOGRAD_PIXELS:
        patches = extract_neighbourhoods(stack)
    else:
        return _convolve_winograd(stack, weight)
    return (patches @ weight).reshape(*stack.shape[:3], -1)


def extract_neighbourhoods(stack: Array) -> Array:
    """Return each pixel's zero-padded 3x3 neighbourhood, as (pixels, 9 * channels)."""
    return _view_tiles(stack, 1).reshape(-1, 9 * stack.shape[3])


def _view_tiles(stack: Array, stride: int) -> Array:
    """Return (count, tile rows, tile columns, stride + 2, stride + 2, channels) tiles, each with a margin of 1."""
    count, row_count, column_count, channel_count = stack.shape
    padded_shape = (length + -length % stride + 2 for length in (row_count, column_count))
    padded = np.zeros((count, *padded_shape, channel_count), np.float32)
    padded[:, 1 : row_count + 1, 1 : column_count + 1] = stack
    windows = sliding_window_view(padded, (stride + 2, stride + 2), axis=(1, 2))
    return windows[:, ::stride, ::stride].transpose(0, 1, 2, 4, 5, 3)


def _convolve_winograd(stack: Array, weight: Array) -> Array:
    """Winograd's F(4x4, 3x3): 36 channel products give a tile of 16 pixels, where a direct sum takes 144."""
    input_transform, kernel_transform, output_transform = _get_winograd_transforms()
    tiles = _view_tiles(stack, 4)
    count, row_count, column_count = tiles.shape[:3]
    kernels = (kernel_transform @ weight.reshape(9, -1)).reshape(36, stack.shape[3], -1)
    output = np.empty((count, row_count, 4, column_count, 4, weight.shape[1]), np.float32)
    step = max(_CHUNK_TILES // column_count, 1)
    for index, top in product(range(count), range(0, row_count, step)):
        spectra = input_transform @ tiles[index, top : top + step].transpose(2, 3, 0, 1, 4).reshape(36, -1)
        products = spectra.reshape(36, -1, stack.shape[3]) @ kernels
        pixels = (output_transform @ products.reshape(36, -1)).reshape(4, 4, -1, column_count, weight.shape[1])
        output[index, top : top + step] = pixels.transpose(2, 0, 3, 1, 4)
    return output.reshape(count, 4 * row_count, 4 * column_count, -1)[:, : stack.shape[1], : stack.shape[2]]


@cache
def _get_winograd_transforms() -> tuple[Array, ...]:
    """Return the input, kernel and output transforms, from polynomial evaluation at five points and at infinity."""

    def make_vandermonde(size: int) -> Array:
        return np.vstack([np.vander([0, 0.75, -0.75, 1.5, -1.5], size, increasing=True), np.eye(size)[-1]])

    factors = np.linalg.inv(make_vandermonde(6)).T, make_vandermonde(3), make_vandermonde(4).T
    return tuple(np.kron(factor, factor).astype(np.float32) for factor in factors)


def move_space_to_depth(xp: ModuleType, stack: Tensor) -> Tensor:
    """Turn each 2x2 cell into channels. An odd last row or column is repeated. `xp` is NumPy or PyTorch."""
    for axis in (1, 2):
        if stack.shape[axis] % 2:
            stack = xp.concat([stack, stack[:, -1:] if axis == 1 else stack[:, :, -1:]], axis=axis)
    count, rows, columns, _ = stack.shape
    cells = stack.reshape(count, rows // 2, 2, columns // 2, 2, -1).swapaxes(2, 3)
    return cells.reshape(count, rows // 2, columns // 2, -1)


def move_depth_to_space(stack: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Invert `move_space_to_depth` for a stack whose rows and columns were those of the 4-D `shape`."""
    count, rows, columns, _ = stack.shape
    enlarged = stack.reshape(count, rows, columns, 2, 2, -1).swapaxes(2, 3).reshape(count, 2 * rows, 2 * columns, -1)
    return enlarged[:, : shape[1], : shape[2]]
