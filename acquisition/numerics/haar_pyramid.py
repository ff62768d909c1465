"""The Haar pyramid in which a video is measured and estimated.

A cell is a square block of side 2, 4, 8, ... pixels. It has four coefficients: its mean, and three details (left minus
right, top minus bottom, and diagonal), scaled so that a quadrant's mean is the cell's mean plus or minus each detail.
"""

from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]  # float32 or float64

# Rows: the top left, top right, bottom left and bottom right quadrants. Columns: the mean and the three details.
QUADRANT_SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)


def split_quadrants(grid: Floats) -> Floats:
    """(rows, columns) to (4, rows * columns / 4)."""
    rows, columns = grid.shape
    return grid.reshape(rows // 2, 2, columns // 2, 2).transpose(1, 3, 0, 2).reshape(4, -1)


def merge_quadrants(quadrants: Floats, grid_shape: tuple[int, int]) -> Floats:
    """(4, rows * columns) to (2 * rows, 2 * columns). Takes NumPy arrays and PyTorch tensors."""
    rows, columns = grid_shape
    return quadrants.reshape(2, 2, rows, columns).swapaxes(0, 2).swapaxes(1, 2).swapaxes(2, 3).reshape(2 * rows, -1)


def compute_slopes(means: Floats, xp: ModuleType = np) -> Floats:
    """(..., rows, columns) cell means to (2, 3, ..., rows * columns): two one-sided predictions of each detail.

    On a smooth scene, a detail is the sum of its two predictions.
    """
    padded = xp.concat([means[..., :1, :], means, means[..., -1:, :]], axis=-2)
    padded = xp.concat([padded[..., :1], padded, padded[..., -1:]], axis=-1)
    slopes = [
        (padded[..., 1:-1, :-2] - means) / 8,
        (padded[..., :-2, 1:-1] - means) / 8,
        (padded[..., :-2, :-2] + padded[..., 2:, 2:] - 2 * means) / 64,
        (means - padded[..., 1:-1, 2:]) / 8,
        (means - padded[..., 2:, 1:-1]) / 8,
        (2 * means - padded[..., :-2, 2:] - padded[..., 2:, :-2]) / 64,
    ]
    return xp.stack(slopes).reshape(2, 3, *means.shape[:-2], -1)


class HaarPyramid:
    """The cells of all levels in one axis, finest level first. Coefficients are (4, cell_count) arrays.

    The means of the coarsest cells (`top`) and all the details determine the image; the other means are derived.
    """

    def __init__(self, image_shape: tuple[int, int], level_count: int) -> None:
        self.image_shape = image_shape
        self.level_count = level_count
        self.top_side = 2**level_count
        rows, columns = (-(-size // self.top_side) * self.top_side for size in image_shape)
        self.shape = rows, columns
        self.grid_shapes = [(rows >> level, columns >> level) for level in range(1, level_count + 1)]
        counts = [rows * columns for rows, columns in self.grid_shapes]
        self.levels = [slice(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]
        self.top = self.levels[-1]
        self.top_count = counts[-1]
        self.cell_count = sum(counts)
        self.cell_levels = np.repeat(np.arange(level_count), counts)
        self.sides = 2 << self.cell_levels
        self.areas = (self.sides**2).astype(np.float32)
        # (2, cell_count): the row and column of each cell's top left pixel
        self.corners = np.hstack([np.indices(shape).reshape(2, -1) for shape in self.grid_shapes]) * self.sides

    def pad_image(self, image: Floats) -> Floats:
        """Extend an `image_shape` array with zeros to `shape`."""
        return np.pad(image, [(0, full - size) for full, size in zip(self.shape, self.image_shape, strict=True)])

    def analyse_image(self, image: Floats) -> Floats:
        """The (4, cell_count) coefficients of an image of `shape`."""
        coefficients = np.empty((4, self.cell_count), np.float32)
        for level, grid_shape in zip(self.levels, self.grid_shapes, strict=True):
            coefficients[:, level] = (QUADRANT_SIGNS / 4) @ split_quadrants(image)
            image = coefficients[0, level].reshape(grid_shape)
        return coefficients

    def synthesise_image(self, coefficients: Floats, signs: Floats = QUADRANT_SIGNS) -> Floats:
        """Return the image, and overwrite the derived means in `coefficients`."""
        means = coefficients[0, self.top]
        for level, grid_shape in zip(self.levels[::-1], self.grid_shapes[::-1], strict=True):
            coefficients[0, level] = means.ravel()
            means = merge_quadrants(signs @ coefficients[:, level], grid_shape)
        return means

    def synthesise_variance(self, variances: Floats) -> Floats:
        """`synthesise_image` for the variances of independent coefficients."""
        return self.synthesise_image(variances, QUADRANT_SIGNS**2)

    def find_cells(self, positions: Floats) -> NDArray[np.intp]:
        """For each cell, the cell of the same level that contains its (2, cell_count) pixel position."""
        pixels = np.clip(positions.astype(int), 0, np.array(self.shape)[:, None] - 1)
        row_steps, column_steps = (pixels - self.corners) // self.sides
        return np.arange(self.cell_count) + row_steps * (self.shape[1] // self.sides) + column_steps

    def compute_slopes(self, means: Floats) -> Floats:
        """(..., cell_count) means to (2, 3, ..., cell_count)."""
        levels = zip(self.levels, self.grid_shapes, strict=True)
        slopes = [compute_slopes(means[..., level].reshape(*means.shape[:-1], *shape)) for level, shape in levels]
        return np.concatenate(slopes, axis=-1)
