"""Measurement of known masks on a steady target, despite invalid readings, outliers and drift."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import ceil
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from devices.camera import Camera, Readings
from devices.mask_bank import IndexedMasks, Indices, MaskBank
from devices.typing import Array, Shape

from .calibration import Calibration
from .converter import ReadingConverter
from .errors import BenchFaultError
from .noise import find_outliers

type MaskSpec = float | NDArray[Any] | Callable[[], NDArray[Any]]  # a uniform grey level, a mask, or a mask factory

MAX_EXPOSURES = 20_000  # repeats for dim light stop short of this
_MAX_ATTEMPTS = 6


class Sampler:
    """Measures masks, and passes the exposure count of each batch to `on_progress`."""

    def __init__(self, camera: Camera, on_progress: Callable[[int], object]) -> None:
        self.camera = camera
        self.description = camera.description
        self.exposure_count = 0
        self.dropout_count = 0  # outliers below the expected intensity
        self.spike_count = 0  # outliers above it
        self.lamp_variance = 0.0  # relative, including fluctuations too slow for `Noise.flicker`
        self.quantization_variance = 0.0  # of the ADC, if no noise dithers it, so that repeats do not reduce it
        self.failed_channels = np.zeros(len(camera.description.scene_channels), bool)  # saturated, or not numbers
        self._on_progress = on_progress
        self._converter: ReadingConverter | None = None

    def measure_raw(self, masks: Iterable[MaskSpec]) -> Readings:
        self._converter = None  # its state would lack these readings
        return self._expose_masks(masks)

    def measure_intensity(self, masks: Sequence[MaskSpec], calibration: Calibration) -> Array:
        """(masks, channels) finite intensities in white pixels. Masks with invalid readings are measured again."""
        converter = self._converter = self._converter or ReadingConverter(calibration)
        converter.calibration = calibration
        if warmup_count := converter.warmup_count:
            converter.convert_readings(self._expose_masks([0.0] * warmup_count))
        intensity = np.empty((len(masks), calibration.channel_count))
        pending = np.arange(len(masks))
        repeat_count = 1
        for _ in range(_MAX_ATTEMPTS):
            readings = self._expose_masks(masks[index] for index in pending.repeat(repeat_count).tolist())
            trailer_length = converter.get_trailer_length(readings)
            trailer = self._expose_masks([0.0] * trailer_length) if trailer_length else None
            converted = converter.convert_readings(readings, trailer)[: len(readings.valid)]
            intensity[pending] = converted[repeat_count - 1 :: repeat_count]
            pending = np.flatnonzero(np.isnan(intensity).any(axis=1))
            if not len(pending):
                return intensity
            repeat_count = 1 + calibration.warmup_count
        raise BenchFaultError(
            "link",
            f"{len(pending)} of {len(masks)} readings are saturated, stale or NaN after {_MAX_ATTEMPTS} attempts",
        )

    def find_outliers(self, series: Array) -> NDArray[np.bool_]:
        """Flag and count the outliers of a (readings,) intensity series under one mask."""
        deviations = series - np.median(series)
        is_outlier = find_outliers(deviations, self.description.pixel_count)
        is_outlier &= np.abs(deviations) > 5e-3 * self.description.pixel_count
        self.count_outliers(deviations[is_outlier])
        return is_outlier

    def count_outliers(self, deviations: Array) -> None:
        self.dropout_count += int(np.count_nonzero(deviations < 0))
        self.spike_count += int(np.count_nonzero(deviations > 0))

    def compute_variance(self, intensity: Array, calibration: Calibration) -> Array:
        """The expected variance of the weighted channel mean at each `intensity`, with the lamp's slow fluctuations."""
        slow_variance = max(self.lamp_variance - calibration.noise.flicker, 0)
        return calibration.compute_combined_variance(intensity) + slow_variance * intensity**2

    def get_pass_count(self, calibration: Calibration, limit: int = 4) -> int:
        """Readings per calibration mask: from 2, which exposes outliers, to `limit`, increasing with the noise."""
        pixel_count = self.description.pixel_count
        relative_std = np.sqrt(self.compute_variance(np.array(float(pixel_count)), calibration)) / pixel_count
        return int(np.clip(ceil(relative_std / 1e-3), 2, limit))

    def make_dither(self, open_count: int, shift: int = 0) -> Callable[[], NDArray[np.bool_]]:
        """A binary mask with `open_count` evenly spread pixels. Over all shifts, each pixel is open equally often."""
        return lambda: (self._dither_ranks + shift) % self.description.pixel_count < open_count

    @cached_property
    def _dither_ranks(self) -> NDArray[np.int32]:
        """(rows, columns) the order of an R2 low-discrepancy sequence, which starts at the centre."""
        row_offsets, column_offsets = (np.arange(length) - length // 2 for length in self.description.shape)
        phases = np.add.outer(0.7548777 * row_offsets, 0.5698403 * column_offsets) % 1
        return phases.argsort(axis=None).argsort().astype(np.int32).reshape(phases.shape)

    def _expose_masks(self, masks: Iterable[MaskSpec]) -> Readings:
        indices_by_key: dict[object, tuple[int, MaskSpec]] = {}
        indices = [
            indices_by_key.setdefault(mask if isinstance(mask, float) else (id(mask),), (len(indices_by_key), mask))[0]
            for mask in masks
        ]
        bank = _SpecBank(self.description.shape, [mask for _, mask in indices_by_key.values()])
        chunks = []
        for chunk in self.camera.expose(IndexedMasks(bank, np.array(indices))):
            chunks.append(chunk)
            self.exposure_count += len(chunk.valid)
            self._on_progress(len(chunk.valid))
        return Readings.concatenate(chunks)


class _SpecBank(MaskBank):
    """The distinct masks of one batch, so that a device with a mask memory receives each only once."""

    kind = "calibration"
    is_reusable = False

    def __init__(self, shape: Shape, masks: Sequence[MaskSpec]) -> None:
        self.shape = shape
        self.is_binary = all(mask in (0, 1) for mask in masks if isinstance(mask, float))
        self._masks = masks

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return {"id": uuid4().hex}

    def __len__(self) -> int:
        return len(self._masks)

    def render(self, indices: Indices) -> Array:
        stack = np.empty((len(indices), *self.shape))
        for row, index in enumerate(indices.tolist()):
            mask = self._masks[index]
            stack[row] = mask() if callable(mask) else mask
        return stack
