"""Maps masks to the pixels of a screen or micromirror array, with spatial dithering for grey levels."""

import numpy as np
from numpy.typing import NDArray

from ..typing import Array, Shape, validate_shape


class PanelMapping:
    """Centres a mask on a panel. Each mask pixel is a square of `cell` × `cell` panel pixels."""

    def __init__(self, shape: Shape, panel_shape: Shape, cell: int | None) -> None:
        self.shape = validate_shape(shape)
        self.panel_shape = panel_shape
        self.cell = cell or max(1, min(panel_shape[0] // shape[0], panel_shape[1] // shape[1]))
        height = shape[0] * self.cell
        width = shape[1] * self.cell
        if height > panel_shape[0] or width > panel_shape[1]:
            raise ValueError(
                f"{shape[0]}x{shape[1]} cells of {self.cell} need {height}x{width} pixels, "
                f"and the device has {panel_shape[0]}x{panel_shape[1]}: choose a smaller shape or cell"
            )
        self.top = top = (panel_shape[0] - height) // 2
        self.left = left = (panel_shape[1] - width) // 2
        self._region = np.s_[..., top : top + height, left : left + width]
        # Dither thresholds from the R2 low-discrepancy sequence, so that any number of open mirrors is uniform.
        row_index, column_index = np.indices((self.cell, self.cell))
        order = np.argsort((0.7548776662 * row_index + 0.5698402910 * column_index).ravel() % 1)
        self._thresholds = np.tile(np.argsort(order).reshape(row_index.shape), shape).astype(
            np.min_scalar_type(self.cell**2)
        )

    def render_greyscale(self, mask: Array) -> NDArray[np.uint8]:
        """Render a (rows, columns) mask as an 8-bit frame of shape `panel_shape`."""
        frame = np.zeros(self.panel_shape, np.uint8)
        frame[self._region] = self._upsample_cells(np.rint(mask * 255).astype(np.uint8))
        return frame

    def render_dithered(self, masks: Array) -> NDArray[np.bool_]:
        """Render (count, rows, columns) masks as C-ordered (count, *panel_shape) frames, True for an open mirror."""
        counts = np.rint(masks * self.cell**2).astype(self._thresholds.dtype)
        frames = np.zeros((len(masks), *self.panel_shape), bool)
        np.greater(self._upsample_cells(counts), self._thresholds, out=frames[self._region])
        return frames

    def _upsample_cells(self, cells: NDArray[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
        return cells.repeat(self.cell, axis=-1).repeat(self.cell, axis=-2)
