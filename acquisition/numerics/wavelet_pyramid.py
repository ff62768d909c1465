"""The 2-D wavelet transform, and the compact signed profile through which each coefficient is measured.

Coefficients are (..., rows, columns) in Mallat layout. A profile is the outer product of a row and a column profile.
The methods that take coefficients accept NumPy arrays or, after `convert`, PyTorch tensors.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from devices.typing import Array, Shape

from .spline_wavelets import AxisLevel, make_axis_levels

type Tensor = Any  # a NumPy array or a PyTorch tensor

MIN_LEVEL_COUNT = 5
MAX_PIXEL_COUNT = 2**21
MAX_SIDE = 2048


class PyramidLevel(NamedTuple):
    """One level. Its block of the layout is (rows, columns), with the approximation in the top left corner."""

    transforms: tuple[Tensor, Tensor]  # for rows and columns: the finer approximation -> the block
    profiles: tuple[Tensor, Tensor]  # in the basis of the block
    gain: Tensor  # (rows, columns) each profile's inner product with its own wavelet
    is_detail: Tensor  # (rows, columns) 0 in the approximation, 1 elsewhere
    white: Tensor  # the approximation of an image of ones
    positions: tuple[Tensor, Tensor]  # of each row and column of the block, in the approximation
    is_diagonal: bool  # whether each profile is its wavelet times the gain

    @property
    def block(self) -> tuple[Any, slice, slice]:
        return ..., slice(self.gain.shape[0]), slice(self.gain.shape[1])

    @property
    def corner(self) -> tuple[Any, slice, slice]:
        return ..., slice(self.white.shape[0]), slice(self.white.shape[1])

    @property
    def bands(self) -> list[tuple[slice, slice]]:
        (rows, columns), (low_rows, low_columns) = self.gain.shape, self.white.shape
        return [
            (slice(0, low_rows), slice(low_columns, columns)),
            (slice(low_rows, rows), slice(0, low_columns)),
            (slice(low_rows, rows), slice(low_columns, columns)),
        ]

    def analyze(self, approximation: Tensor) -> Tensor:
        return self.transforms[0] @ approximation @ self.transforms[1].T

    def synthesize(self, block: Tensor) -> Tensor:
        return self.transforms[0].T @ block @ self.transforms[1]

    def read_profiles(self, block: Tensor) -> Tensor:
        """Return the inner product of each profile with the image that `block` represents."""
        return block * self.gain if self.is_diagonal else self.profiles[0] @ block @ self.profiles[1].T

    def read_cell_sums(self, approximation: Tensor) -> Tensor:
        """Return the image's sum over the support of each Haar wavelet."""
        return (approximation * self.white)[..., self.positions[0], :][..., self.positions[1]]


class WaveletPyramid(NamedTuple):
    order: int
    levels: tuple[PyramidLevel, ...]  # the finest first; the last has a 1x1 approximation, whose profile is all ones
    gain: Tensor  # (rows, columns) of each profile
    level_numbers: Tensor  # (rows, columns) from 1; the root has one more than the last level

    def analyze(self, images: Tensor) -> Tensor:
        coefficients = images * 1
        for level in self.levels:
            coefficients[level.block] = level.analyze(coefficients[level.block] * 1)
        return coefficients

    def synthesize(self, coefficients: Tensor) -> Tensor:
        images = coefficients * 1
        for level in reversed(self.levels):
            images[level.block] = level.synthesize(images[level.block] * 1)
        return images

    def read_profiles(self, coefficients: Tensor, include_cell_sums: bool = False) -> Tensor:
        """Return the image's inner product with every profile."""
        products = coefficients * self.gain
        approximation = coefficients[self.levels[-1].corner]
        for level in reversed(self.levels):
            block = coefficients[level.block] * 1
            block[level.corner] = approximation
            values = level.read_profiles(block) + (level.read_cell_sums(approximation) if include_cell_sums else 0)
            values[level.corner] = products[level.corner]
            products[level.block] = values
            approximation = level.synthesize(block)
        return products

    def drop_levels(self, count: int) -> WaveletPyramid:
        """Return the pyramid of the approximation at level `count`, with the same masks."""
        block = self.levels[count].block
        return WaveletPyramid(self.order, self.levels[count:], self.gain[block], self.level_numbers[block] - count)

    def convert(self, convert_array: Callable[[Array], Tensor]) -> WaveletPyramid:
        def convert_field(field: Any) -> Any:
            if isinstance(field, tuple):
                return tuple(map(convert_array, field))
            return convert_array(field) if isinstance(field, np.ndarray) else field

        levels = tuple(PyramidLevel(*map(convert_field, level)) for level in self.levels)
        return WaveletPyramid(self.order, levels, convert_array(self.gain), convert_array(self.level_numbers))


def get_axis_levels(shape: Shape, order: int) -> list[tuple[AxisLevel, AxisLevel]]:
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXEL_COUNT:
        raise ValueError(
            f"the adaptive strategy takes up to {MAX_PIXEL_COUNT:,} pixels, and {MAX_SIDE:,} on a side, "
            f"not {shape[0]}x{shape[1]}"
        )
    level_count = max((max(shape) - 1).bit_length(), MIN_LEVEL_COUNT)
    return list(zip(*(make_axis_levels(length, order, level_count) for length in shape), strict=True))


@lru_cache(8)
def make_pyramid(shape: Shape, order: int) -> WaveletPyramid:
    levels = tuple(_make_level(*axes) for axes in get_axis_levels(shape, order))
    gain, level_numbers = np.empty((2, *shape), np.float32)
    for number, level in enumerate(levels, 1):
        gain[level.block], level_numbers[level.block] = level.gain, number
    gain[0, 0], level_numbers[0, 0] = np.sqrt(gain.size), len(levels) + 1
    return WaveletPyramid(order, levels, gain, level_numbers)


def _make_level(rows: AxisLevel, columns: AxisLevel) -> PyramidLevel:
    profiles = rows.profiles @ rows.basis.T, columns.profiles @ columns.basis.T
    gain = np.outer(profiles[0].diagonal(), profiles[1].diagonal())
    is_diagonal = all(np.allclose(matrix / matrix.diagonal(), np.eye(len(matrix)), atol=1e-5) for matrix in profiles)
    is_detail = np.ones_like(gain)
    is_detail[: rows.low_count, : columns.low_count] = 0
    white = np.outer(*(axis.basis[: axis.low_count].sum(axis=1) for axis in (rows, columns)))
    positions = np.arange(rows.size) % rows.low_count, np.arange(columns.size) % columns.low_count
    return PyramidLevel((rows.transform, columns.transform), profiles, gain, is_detail, white, positions, is_diagonal)
