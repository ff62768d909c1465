"""Two-dimensional Walsh functions for any shape: the fast transform, the patterns, and their orderings.

Pattern `i * grid[1] + j` has vertical sequency i and horizontal sequency j. If both sides are powers of two, it is
that row of `kron(W, W)`, where W is the Walsh matrix in sequency order. Any other side samples the next power of two
evenly, so that the patterns stay binary and those of low sequency stay nearly orthogonal.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct

from devices.typing import Array, Shape

Indices = NDArray[np.int64]

RADIX = 32  # a butterfly of this width is one matrix product, which is much faster than five radix-2 passes


class WalshTransform:
    """The (size, pixels) matrix of ±1 patterns for one shape, as a fast operator."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.grid = (1 << (shape[0] - 1).bit_length(), 1 << (shape[1] - 1).bit_length())
        self.size = self.grid[0] * self.grid[1]
        self._cell_indices = [  # by axis: the grid cell of each pixel
            (2 * np.arange(side) + 1) * cell_count // (2 * side)
            for side, cell_count in zip(shape, self.grid, strict=True)
        ]
        self._natural_indices = [map_sequency_to_natural(cell_count) for cell_count in self.grid]
        self._flat_cell_indices = self._ravel_indices(*self._cell_indices)
        self._flat_natural_indices = self._ravel_indices(*self._natural_indices)

    def make_patterns(self, indices: Indices) -> Array:
        """Return (count, rows, columns) patterns of ±1."""
        row_sequencies, column_sequencies = np.divmod(indices, self.grid[1])
        vertical = self._make_functions(0, row_sequencies)
        horizontal = self._make_functions(1, column_sequencies)
        return vertical[:, :, None] * horizontal[:, None, :]

    def transform(self, images: Array) -> Array:
        """Return the (count, size) inner products of (count, rows, columns) images with every pattern."""
        gridded = np.zeros((len(images), self.size), images.dtype)
        gridded[:, self._flat_cell_indices] = images.reshape(len(images), len(self._flat_cell_indices))
        return _apply_hadamard(gridded)[:, self._flat_natural_indices]

    def adjoint(self, weights: Array) -> Array:
        """Return (count, rows, columns) sums of patterns for (count, size) weights: `size` times the inverse."""
        natural_weights = np.empty_like(weights)
        natural_weights[:, self._flat_natural_indices] = weights
        return _apply_hadamard(natural_weights)[:, self._flat_cell_indices].reshape(-1, *self.shape)

    def compute_variances(self, spectrum: Array) -> Array:
        """Return the (size,) variances of `transform` for images with these (rows, columns) DCT variances."""
        row_power, column_power = (
            dct(self._make_functions(axis, np.arange(self.grid[axis])), norm="ortho") ** 2 for axis in (0, 1)
        )
        return np.ravel(row_power @ spectrum @ column_power.T)

    def order_by_sequency(self) -> Indices:
        """Return the pattern indices by increasing sign changes per pixel."""
        row_sequencies, column_sequencies = np.indices(self.grid)
        return self._sort_patterns(np.hypot(row_sequencies / self.shape[0], column_sequencies / self.shape[1]))

    def order_by_block_count(self) -> Indices:
        """Return the cake-cutting order: by increasing count of connected blocks of one sign."""
        row_sequencies, column_sequencies = np.indices(self.grid)
        return self._sort_patterns((row_sequencies + 1.0) * (column_sequencies + 1))

    def order_by_variance(self, variances: Array) -> Indices:
        """Return pattern 0, then the others by decreasing (size,) `variances`."""
        return self._sort_patterns(np.concatenate([[-np.inf], -variances[1:]]))

    def _sort_patterns(self, keys: Array) -> Indices:
        """Sort by `keys`. Patterns whose sequency exceeds the side alias coarser ones, so they come last."""
        row_sequencies, column_sequencies = np.divmod(np.arange(self.size), self.grid[1])
        is_aliased = (row_sequencies >= self.shape[0]) | (column_sequencies >= self.shape[1])
        return np.lexsort((keys.ravel(), is_aliased))

    def _make_functions(self, axis: int, sequencies: Indices) -> Array:
        """Return (count, side) one-dimensional Walsh functions."""
        return _compute_hadamard_entries(self._natural_indices[axis][sequencies], self._cell_indices[axis])

    def _ravel_indices(self, row_indices: Indices, column_indices: Indices) -> Indices:
        return np.add.outer(row_indices * self.grid[1], column_indices).ravel()


def _compute_hadamard_entries(row_indices: Indices, column_indices: Indices) -> Array:
    """Return a submatrix of Sylvester's Hadamard matrix."""
    return 1.0 - 2.0 * (np.bitwise_count(row_indices[:, None] & column_indices) & 1)


def map_sequency_to_natural(size: int) -> Indices:
    """Return the row of Sylvester's matrix for each sequency: the bit-reversed Gray code."""
    row_indices = np.zeros(1, np.int64)
    while len(row_indices) < size:
        row_indices = np.concatenate([row_indices, row_indices[::-1] + size // (2 * len(row_indices))])
    return row_indices


@cache
def _get_butterfly(width: int) -> Array:
    return _compute_hadamard_entries(np.arange(width), np.arange(width)).astype(np.float32)


def _apply_hadamard(values: Array) -> Array:
    """Multiply (count, size) rows by Sylvester's matrix. Each pass transforms the last index digit and rotates it."""
    count, size = values.shape
    remaining_size = size
    while remaining_size > 1:
        width = min(RADIX, remaining_size)
        values = values.reshape(-1, width) @ _get_butterfly(width)
        values = values.reshape(count, size // width, width).swapaxes(1, 2)
        remaining_size //= width
    return values.reshape(count, size)
