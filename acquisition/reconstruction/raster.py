"""The reconstructor of a raster scan: each spot's reading, less the latest all-off reading."""

import numpy as np

from devices.typing import Array

from ..measurement import ALL_OFF, Batch, Bench, Picture

DARK_TAG = 0  # the scan's own all-off masks
SPOT_TAG = 1


class RasterReconstructor:
    def __init__(self, bench: Bench) -> None:
        camera = bench.camera
        self._shape = camera.shape
        self._dark_level = np.zeros(camera.channels)
        self._sums = np.zeros((camera.pixel_count, camera.channels))
        self._counts = np.zeros((camera.pixel_count, 1))

    def tell(self, batch: Batch, intensity: Array) -> None:
        for mask, tag, reading in zip(batch.masks.reshape(len(intensity), -1), batch.tags, intensity, strict=True):
            if not np.isfinite(reading).all():
                continue
            if tag in (DARK_TAG, ALL_OFF):
                self._dark_level = reading
            elif tag == SPOT_TAG and mask.any():
                in_spot = mask > mask.max() / 2
                self._sums[in_spot] += (reading - self._dark_level) / mask[in_spot].sum()
                self._counts[in_spot] += 1

    def picture(self) -> Picture:
        return Picture((self._sums / self._counts.clip(1)).reshape(*self._shape, -1))
