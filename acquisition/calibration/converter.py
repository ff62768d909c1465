"""Conversion of a stream of raw readings to intensities, with the state that spans batches."""

import numpy as np

from devices.camera import Readings
from devices.typing import Array

from .calibration import Calibration

_ANCHOR_LENGTH = 4  # all-off readings whose median is the dark level behind an AC coupling
_MAX_UNANCHORED_TIME = 8  # time constants over which the coupling's state is integrated without a new anchor
_MAX_PAUSE_DECAY = 1e-3  # of that state in a pause, during which the light is uncertain
_MIN_TOTAL_READINGS = 8  # from which balanced detection takes the brightness


class ReadingConverter:
    """Converts consecutive batches. Some corrections need all-off exposures, which the caller must provide:

    `warmup_count` of them before a batch, whose intensities it may discard, and a trailer of `get_trailer_length`
    directly after one. A trailer flushes a delayed detector, and gives the dark level behind an AC coupling.
    """

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self._total: float | None = None  # the light in both arms of a balanced detector, at the start
        self.reset_detector()

    def reset_detector(self) -> None:
        """Discard the detector's state, after a pause of unknown length."""
        self._history: Readings | None = None  # the last readings, after the coupling is undone
        self._last_raw: Readings | None = None
        self._delayed_times: Array = np.empty(0)
        self._coupling_state: Array | None = None  # (channels,) what the coupling subtracted from the last reading
        self._unanchored_time = 0.0

    @property
    def warmup_count(self) -> int:
        calibration = self.calibration
        if self._history is not None or calibration.lag is None:
            return 0
        return calibration.warmup_count + (
            0 if calibration.coupling is None else calibration.delay + self._anchor_length
        )

    @property
    def max_trailer_length(self) -> int:
        """The most that `get_trailer_length` can return for the next batch."""
        return self.calibration.delay + max(self._anchor_length, self._missing_total_count)

    def get_trailer_length(self, readings: Readings) -> int:
        """The number of all-off exposures that must follow the batch of these `readings`."""
        if self.calibration.coupling is not None and self._needs_anchor(readings):
            return self.max_trailer_length
        return self.calibration.delay + max(self._missing_total_count - len(readings.valid), 0)

    def convert_readings(self, readings: Readings, trailer: Readings | None = None) -> Array:
        """(exposures, channels) white pixels under each mask of a batch and its trailer; NaN where unusable."""
        calibration = self.calibration
        delay = calibration.delay
        needs_anchor = calibration.coupling is not None and self._needs_anchor(readings)
        if trailer is not None:
            readings = Readings.concatenate([readings, trailer])
        if delay:  # a reading belongs to the time of its mask
            times = np.concatenate([self._delayed_times, readings.times])
            self._delayed_times = times[-delay:]
            readings = readings._replace(times=np.pad(times, (delay, 0), "edge")[-len(readings.valid) - delay : -delay])
        if calibration.coupling is not None:
            dark_count = len(readings.valid) if self.warmup_count else 0 if trailer is None else len(trailer.valid)
            settled_count = max(dark_count - delay - calibration.settling_count, 0)
            readings = self._undo_coupling(readings, settled_count if needs_anchor else 0)
        intensity = calibration.compute_intensity(readings, self._history)
        if history_length := calibration.history_length:
            history = readings if self._history is None else Readings.concatenate([self._history, readings])
            self._history = history.get_last(history_length)
        if delay:
            intensity = np.pad(intensity, ((0, delay), (0, 0)), constant_values=np.nan)[delay:]
        if (balance := calibration.balance) is None:
            return intensity
        if self._total is None:
            self._total = balance.measure_total(intensity)
        return balance.cancel_flicker(intensity, self._total)

    @property
    def _anchor_length(self) -> int:
        return 0 if self.calibration.coupling is None else _ANCHOR_LENGTH + self.calibration.settling_count

    @property
    def _missing_total_count(self) -> int:
        return _MIN_TOTAL_READINGS if self.calibration.balance is not None and self._total is None else 0

    def _needs_anchor(self, readings: Readings) -> bool:
        coupling, last = self.calibration.coupling, self._last_raw
        assert coupling is not None
        if self._coupling_state is None or last is None or self._unanchored_time > _MAX_UNANCHORED_TIME:
            return True
        rates = coupling.compute_rates(np.append(last.times, readings.times))
        has_pause = rates.max() > 1.5 * coupling.rate + _MAX_PAUSE_DECAY
        return bool(has_pause or not self.calibration.mask_dead_channels(readings).valid.all())

    def _undo_coupling(self, readings: Readings, anchor_length: int) -> Readings:
        """Add the coupling's state. The last `anchor_length` readings are dark, which fixes its constant."""
        calibration = self.calibration
        assert calibration.coupling is not None
        channels = calibration.camera.scene_channels
        count = len(readings.valid)
        readings = calibration.mask_dead_channels(readings)
        if calibration.never_repeats:
            readings = readings._replace(valid=readings.valid & ~readings.find_repeats(self._last_raw))
        stream = readings if self._last_raw is None else Readings.concatenate([self._last_raw, readings])
        self._last_raw = readings.get_last(1)
        states = calibration.coupling.integrate_state(stream._replace(values=stream.values[:, channels]))[-count:]
        values = readings.values.copy()
        is_anchor = readings.valid & (np.arange(count) >= count - anchor_length)
        if is_anchor.any():
            restored = values[:, channels] + states
            anchors = restored[is_anchor]
            dark_level = np.median(anchors, axis=0)
            states += calibration.offset - dark_level
            self._unanchored_time = 0.0
        elif self._coupling_state is not None:
            states += self._coupling_state
            self._unanchored_time += count * calibration.coupling.rate
        else:
            return readings._replace(valid=np.zeros(count, bool))
        self._coupling_state = states[-1]
        values[:, channels] += states
        return readings._replace(values=values)
