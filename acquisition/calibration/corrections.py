"""Models of the mask, the detector and its amplifier, each with its inverse."""

from functools import cached_property
from math import ceil, inf, log
from typing import NamedTuple

import numpy as np

from devices.camera import Readings
from devices.typing import Array

CONTINUOUS_LEVEL_COUNT = 2**16  # the table size for a mask without discrete levels


class Response:
    """A (levels,) lookup table of transmission, increasing from 0 to 1. Leakage at level 0 is part of the offset."""

    def __init__(self, table: Array) -> None:
        self.table = table

    def encode_masks(self, masks: Array) -> Array:
        return _apply_table(self._inverse_table, masks)

    def compute_transmission(self, commands: Array) -> Array:
        return _apply_table(self.table, commands)

    @property
    def mid_grey_transmission(self) -> float:
        return float(self.compute_transmission(np.array([0.5]))[0])

    @cached_property
    def _inverse_table(self) -> Array:
        """(CONTINUOUS_LEVEL_COUNT,) the grey level, from 0 to 1, nearest to each target transmission."""
        midpoints = (self.table[1:] + self.table[:-1]) / 2
        indices = np.searchsorted(midpoints, np.linspace(0, 1, CONTINUOUS_LEVEL_COUNT))
        indices[-1] = len(self.table) - 1  # all-on maps to the top level even if the curve saturates below it
        return indices / (len(self.table) - 1)


class DetectorCurve(NamedTuple):
    """A monotonic detector response, as two (channels, points) tables that increase along each row.

    Both are fractions of the all-on signal at calibration. They extend far beyond the range that was measured.
    """

    measured: Array
    linear: Array

    @property
    def mid_signal(self) -> float:
        """The signal at half of the light, of the least linear channel."""
        signals = [float(np.interp(0.5, linear, measured)) for measured, linear in zip(*self, strict=True)]
        return max(signals, key=lambda signal: abs(signal - 0.5))

    def linearize_signal(self, signal: Array) -> Array:
        """Invert the response for (exposures, channels) fractions of the all-on signal."""
        return np.column_stack([np.interp(*arguments) for arguments in zip(signal.T, *self, strict=True)])

    def compute_noise_gain(self, light: Array) -> Array:
        """(levels, channels) the slope of the inverse at (levels,) fractions of the all-on light."""
        return np.column_stack(
            [
                np.interp(light, linear[:-1], np.diff(linear) / np.diff(measured))
                for measured, linear in zip(*self, strict=True)
            ]
        )


class Coupling(NamedTuple):
    """AC coupling: reading = signal − state; next state = state + rate·(reading − baseline)."""

    rate: float  # per exposure
    period: float  # seconds per exposure; 0 if the rate is independent of elapsed time
    baseline: Array  # (channels,) the reading under constant light

    def compute_rates(self, times: Array) -> Array:
        """(exposures - 1,) the rate from each exposure to the next. A mask is held until the next exposure."""
        intervals = np.maximum(np.diff(times), 0) / self.period if self.period else np.ones(len(times) - 1)
        return 1 - (1 - self.rate) ** intervals

    def integrate_state(self, readings: Readings) -> Array:
        """(exposures, channels) the change of the state since the first reading. An invalid one counts as the last."""
        values, times, valid = readings
        last_valid = np.maximum.accumulate(np.arange(len(valid)) * valid)[:-1]
        excess = np.where(valid[last_valid, None], values[last_valid] - self.baseline, 0)
        return np.pad(np.cumsum(self.compute_rates(times)[:, None] * excess, axis=0), ((1, 0), (0, 0)))


class Lag(NamedTuple):
    """reading = intensity + carryover·(state − intensity); next state = intensity + decay·(state − intensity)."""

    carryover: float  # weight of the previous state in a reading
    decay: float  # fraction of the state that remains after one exposure
    period: float  # seconds per exposure; 0 if the decay is independent of elapsed time
    tolerance: float = 1e-4  # maximum weight of an unknown state in a valid reading
    blanking_timeout: float = inf  # seconds of pause after which the device may have blanked its mask

    @property
    def error_gain(self) -> float:
        """The factor by which the inverse filter propagates a state error to the next exposure."""
        return abs(self.decay - self.carryover) / (1 - self.carryover)

    @property
    def warmup_count(self) -> int:
        # A pause may follow, which multiplies the state error by carryover / (1 - carryover).
        return self._count_settling_exposures(self.tolerance * min(1, (1 - self.carryover) / self.carryover))

    @property
    def settling_count(self) -> int:
        """Exposures after a step until an uncorrected reading is within `tolerance`."""
        return 1 + max(0, ceil(log(self.tolerance / self.carryover) / log(max(self.decay, 1e-9))))

    @property
    def history_length(self) -> int:
        # Pauses change the error gain, so this has a margin over the length for a constant period.
        return 8 + 2 * self._count_settling_exposures(self.tolerance / 100)

    def apply_filter(self, intensity: Array, times: Array) -> Array:
        """(exposures,) readings of (exposures,) `intensity`, starting in the steady state."""
        state = intensity[0]
        states = []
        for value, decay in zip(intensity.tolist(), self._compute_decays(times), strict=True):
            states.append(state)
            state = value + decay * (state - value)
        return intensity + self.carryover * (np.array(states) - intensity)

    def invert_filter(self, readings: Array, times: Array) -> Array:
        """(exposures, channels) intensity. NaN while the state is unknown: at the start, after NaN or blanking."""
        intensity = np.full_like(readings, np.nan)
        weight = self.carryover / (1 - self.carryover)
        state = np.nan
        uncertainty = inf  # weight of the unknown initial state in `state`
        max_interval = self.period + self.blanking_timeout if self.period else inf
        blanked = np.diff(times, prepend=times[0]) > max_interval
        for index, (reading, decay) in enumerate(zip(readings, self._compute_decays(times), strict=True)):
            if np.isnan(reading[0]):
                uncertainty = inf
                continue
            if uncertainty > 1 or blanked[index]:
                state = reading
                uncertainty = 1.0
            estimate = reading + weight * (reading - state)
            if uncertainty * weight <= self.tolerance:
                intensity[index] = estimate
            state = estimate + decay * (state - estimate)
            uncertainty *= abs(decay - self.carryover) / (1 - self.carryover)
        return intensity

    def _count_settling_exposures(self, tolerance: float) -> int:
        """Exposures until the weight of an unknown initial state is below `tolerance`."""
        attenuation = tolerance * (1 - self.carryover) / self.carryover
        return 1 + max(0, ceil(log(attenuation) / log(max(self.error_gain, 1e-9))))

    def _compute_decays(self, times: Array) -> list[float]:
        """The decay of each exposure, whose mask is held until the next exposure starts."""
        if not self.period:
            return [self.decay] * len(times)
        return (self.decay ** np.maximum(np.diff(times, append=times[-1]) / self.period, 0.5)).tolist()


def _apply_table(table: Array, values: Array) -> Array:
    """Nearest-neighbour lookup of `values` from 0 to 1."""
    return table.take((values * (len(table) - 1.0) + 0.5).astype(np.intp), mode="clip")
