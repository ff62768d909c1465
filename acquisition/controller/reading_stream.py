"""Pairs each batch with its intensities, and schedules the all-off exposures that the corrections need."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from devices.camera import Camera, Readings
from devices.mask_bank import Masks
from devices.typing import Array

from ..calibration import Calibration, ReadingConverter
from ..calibration.channels import describe_channels, find_failed_channels, find_stuck_channels
from ..measurement import ALL_OFF, Batch
from .mask_commands import encode_commands


class ConvertedBatch(NamedTuple):
    batch: Batch[Masks]
    readings: Readings
    intensity: Array  # (exposures, channels) white pixels, NaN where unusable


class ReadingStream:
    """Holds a batch back until its trailer has been measured. All state derives from `add_batch` and `end_session`."""

    def __init__(self, calibration: Calibration) -> None:
        self._converter = ReadingConverter(calibration)
        self._pending: tuple[Batch[Masks], Readings] | None = None
        self._has_detected_light = False

    @property
    def calibration(self) -> Calibration:
        """The initial calibration, without any channel that was out of range from the start of the run."""
        return self._converter.calibration

    def get_dark_count(self, max_exposures: int | None) -> int:
        """The number of all-off exposures that must come next. They also use up a budget too small for a batch."""
        count = self._converter.warmup_count
        if self._pending is not None:
            count = self._converter.get_trailer_length(self._pending[1])
        if max_exposures is not None and max_exposures - count <= self._converter.max_trailer_length:
            return max_exposures
        return count

    def get_batch_limit(self, max_exposures: int | None) -> int | None:
        return None if max_exposures is None else max_exposures - self._converter.max_trailer_length

    def add_batch(self, batch: Batch[Masks], readings: Readings) -> Iterator[ConvertedBatch]:
        """Yield the batches that can now be converted, in order."""
        if not self._has_detected_light:
            is_lit = batch.tags != ALL_OFF
            self._has_detected_light = bool(is_lit.any())
            self._exclude_stuck_channels(readings.values, readings.values[is_lit])
        if self._pending is not None and (batch.tags == ALL_OFF).all():
            (held_batch, held_readings), self._pending = self._pending, None
            intensity = self._converter.convert_readings(held_readings, readings)
            yield ConvertedBatch(held_batch, held_readings, intensity[: len(held_batch.tags)])
            yield ConvertedBatch(batch, readings, intensity[len(held_batch.tags) :])
            return
        yield from self.flush_pending()
        self._pending = batch, readings
        if not self._converter.get_trailer_length(readings) or self._converter.warmup_count:
            yield from self.flush_pending()

    def flush_pending(self) -> Iterator[ConvertedBatch]:
        """Yield a batch whose trailer is missing, because the run stopped. Its last intensities may be NaN."""
        if self._pending is not None:
            (batch, readings), self._pending = self._pending, None
            yield ConvertedBatch(batch, readings, self._converter.convert_readings(readings))

    def end_session(self) -> Iterator[ConvertedBatch]:
        """Like `flush_pending`, before a pause in which the detector's state decays."""
        yield from self.flush_pending()
        self._converter.reset_detector()

    def _exclude_stuck_channels(self, values: Array, lit_values: Array) -> None:
        calibration = self.calibration
        is_stuck = find_stuck_channels(calibration.camera, values)
        if len(lit_values):
            is_stuck |= find_failed_channels(calibration.camera, np.zeros_like(lit_values), lit_values)
        is_stuck &= calibration.gain != 0
        if is_stuck.any() and calibration.balance is None:
            notes = calibration.notes + describe_channels(is_stuck, "were saturated or not numbers")
            self._converter.calibration = replace(calibration.exclude_channels(is_stuck), notes=notes)


def measure_intensity(camera: Camera, calibration: Calibration, masks: Masks) -> Array:
    """Return the (exposures, channels) intensity of `masks`, outside any run."""
    stream = ReadingStream(calibration)

    def measure_batch(commands: Masks, tag: int) -> list[ConvertedBatch]:
        readings = Readings.concatenate(list(camera.expose(commands)))
        return list(stream.add_batch(Batch(commands, np.full(len(commands), tag)), readings))

    def measure_darks() -> list[ConvertedBatch]:
        count = stream.get_dark_count(None)
        return measure_batch(np.zeros((count, *camera.description.shape)), ALL_OFF) if count else []

    measure_darks()
    converted = [*measure_batch(encode_commands(calibration, masks), 0), *measure_darks(), *stream.flush_pending()]
    return converted[0].intensity
