"""A raster scan: one spot per exposure. A budget below the pixel count enlarges the spots."""

import numpy as np

from devices.typing import Array

from ...measurement import Batch, Bench, get_max_batch_size
from ...numerics.walsh import Indices
from ...reconstruction.raster import DARK_TAG, SPOT_TAG, RasterReconstructor
from ..composed import ComposedStrategy

_DARK_PERIOD = 32  # exposures from one all-off mask to the next


def build_raster(bench: Bench) -> ComposedStrategy:
    return ComposedStrategy(RasterSelector(bench), RasterReconstructor(bench))


class RasterSelector:
    def __init__(self, bench: Bench) -> None:
        self._camera = bench.camera
        self._is_valid = np.ones(bench.camera.shape, bool) if bench.valid_pixels is None else bench.valid_pixels
        self._exposure_count = 0

    def ask(self, max_exposures: int | None) -> Batch | None:
        pixel_count = int(self._is_valid.sum())
        start = self._exposure_count
        stop = pixel_count + -(-pixel_count // (_DARK_PERIOD - 1)) if max_exposures is None else start + max_exposures
        exposure_indices = np.arange(start, min(stop, start + get_max_batch_size(self._camera.pixel_count)))
        if not len(exposure_indices):
            return None
        dark_count = -(-stop // _DARK_PERIOD)
        spot_labels = self._label_spots(stop - dark_count)
        is_spot = exposure_indices % _DARK_PERIOD > 0
        spot_indices = (exposure_indices - exposure_indices // _DARK_PERIOD - 1) % (spot_labels.max() + 1)
        masks = (spot_labels == np.where(is_spot, spot_indices, -2)[:, None, None]).astype(float)
        if self._camera.signed:
            masks /= np.sqrt(masks.sum(axis=(1, 2), keepdims=True).clip(1))
        return Batch(masks, np.where(is_spot, SPOT_TAG, DARK_TAG))

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._exposure_count += int(np.sum(batch.tags >= 0))

    def _label_spots(self, max_spot_count: int) -> Indices:
        """Return each pixel's (rows, columns) spot index, or -1 if invalid, for at most `max_spot_count` spots."""
        labels = np.full(self._camera.shape, -1)
        grid_count = max_spot_count * self._is_valid.size // int(self._is_valid.sum())
        while True:  # spots at the edge of the valid pixels are partial, so the first grid may have too many
            spots, labels[self._is_valid] = np.unique(self._label_grid(grid_count)[self._is_valid], return_inverse=True)
            if len(spots) <= max(max_spot_count, 1):
                return labels
            grid_count = grid_count * 15 // 16

    def _label_grid(self, max_spot_count: int) -> Indices:
        """Return each pixel's (rows, columns) cell index, on the finest even grid of at most `max_spot_count` cells."""
        row_count, column_count = self._camera.shape
        max_grid_rows = min(row_count, max(max_spot_count, 1))
        grid_rows = int(np.clip((max_spot_count * row_count / column_count) ** 0.5, 1, max_grid_rows))
        grid_columns = int(np.clip(max_spot_count // grid_rows, 1, column_count))
        row_labels = np.arange(row_count) * grid_rows // row_count
        return np.add.outer(row_labels * grid_columns, np.arange(column_count) * grid_columns // column_count)
