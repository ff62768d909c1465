"""The grid of cells that the posterior lives on. Binning bounds the cost per exposure on a large field."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from devices.typing import Array, Shape

from ...measurement import Bench
from ...numerics.resampling import apply_separable, downscale_shape, resample_stack
from ...priors.prior import Prior, load_generic_prior
from .grid_prior import GridPrior

MAX_CELL_COUNT = 72 * 72
_TAG_FLAG = 1 << 40  # above any other selector's tags
_SINGLE_TILE_FIELDS = 1 << 24 | 1 << 16  # format 1 counted rows and columns of tiles there


@dataclass(frozen=True)
class CellGrid:
    field_shape: Shape  # in pixels
    binning_level: int = 0  # a cell is 2**binning_level pixels wide
    window: tuple[slice, slice] = (slice(None), slice(None))  # in cells: the part of the field that a tile covers

    @classmethod
    def fit_field(cls, field_shape: Shape) -> Self:
        """Return the finest grid of at most `MAX_CELL_COUNT` cells."""
        level = 0
        while np.prod(downscale_shape(field_shape, level)) > MAX_CELL_COUNT:
            level += 1
        return cls(field_shape, level)

    @classmethod
    def from_tag(cls, field_shape: Shape, tag: int) -> Self:
        """Decode a mask's tag. Another selector's masks may have any detail, so they get a cell for each pixel."""
        return cls(field_shape, tag >> 32 & 0xFF if cls.is_own_tag(tag) else 0)

    @staticmethod
    def is_own_tag(tag: int) -> bool:
        return tag >> 40 == 1

    @property
    def tag(self) -> int:
        """The tag of masks on this grid. Runs store it, so its bit fields are part of the file format."""
        return _TAG_FLAG | self.binning_level << 32 | _SINGLE_TILE_FIELDS

    @property
    def shape(self) -> Shape:
        rows, columns = self._cell_ranges
        return len(rows), len(columns)

    @property
    def cell_size(self) -> int:
        return 1 << self.binning_level

    def restrict_prior(self, prior: Prior, bench: Bench, reference_image: Array | None) -> GridPrior:
        rows, columns = self._cell_ranges
        height, width = downscale_shape(self.field_shape, self.binning_level)
        exemplars, refiner = prior.exemplars, prior.refiner
        if self.shape != self.field_shape:
            exemplars = exemplars and replace(exemplars, basis=self._bin_stack(exemplars.basis))
            refiner = None  # it is fine-tuned on whole, unbinned fields only
        reference_image, support = (
            None if image is None else self._bin_stack(image[:, :, None])[:, :, 0]
            for image in (reference_image, bench.valid_pixels)
        )
        return GridPrior(
            prior.scales,
            exemplars,
            (rows.start / height, rows.stop / height, columns.start / width, columns.stop / width),
            reference_image,
            is_noise_calibrated=bench.calibrated,
            level=self.binning_level,
            refiner=refiner or load_generic_prior().refiner,
            support=None if support is None else support + np.float32(1e-9),
        )

    def bin_masks(self, masks: Array) -> Array:
        """Convert (count, rows, columns) masks to a (cell rows, cell columns, count) stack."""
        return self._bin_stack(np.moveaxis(masks, 0, -1))

    def expand_masks(self, stack: Array) -> Array:
        """Convert a stack over the cells to (count, rows, columns) masks."""
        masks = np.zeros((stack.shape[2], *self.field_shape))
        window = masks[:, *self._pixel_slices]
        if self.binning_level:
            stack = stack.repeat(self.cell_size, axis=0).repeat(self.cell_size, axis=1)
        window[:] = np.moveaxis(stack[: window.shape[1], : window.shape[2]], -1, 0)
        return masks

    def interpolate_cube(self, cube: Array) -> Array:
        """Convert (cell rows, cell columns, channels) sums over cells to (rows, columns, channels) pixel values."""
        padded_shape = self.shape[0] * self.cell_size, self.shape[1] * self.cell_size
        field = np.zeros((*self.field_shape, cube.shape[2]))
        window = field[self._pixel_slices]
        window[:] = resample_stack(cube, padded_shape)[: window.shape[0], : window.shape[1]] / self.cell_size
        return field

    @property
    def _cell_ranges(self) -> tuple[range, range]:
        height, width = downscale_shape(self.field_shape, self.binning_level)
        return range(height)[self.window[0]], range(width)[self.window[1]]

    @property
    def _pixel_slices(self) -> tuple[slice, ...]:
        return tuple(slice(cells.start * self.cell_size, cells.stop * self.cell_size) for cells in self._cell_ranges)

    def _bin_stack(self, stack: Array) -> Array:
        """Average a (rows, columns, count) stack over each cell, in float32."""
        stack = np.ascontiguousarray(stack[self._pixel_slices], np.float32)
        if not self.binning_level:
            return stack
        size = self.cell_size
        row_matrix, column_matrix = (
            np.eye(-(-length // size), dtype=np.float32).repeat(size, axis=1)[:, :length] / size
            for length in stack.shape[:2]
        )
        return apply_separable(row_matrix, column_matrix, stack)
