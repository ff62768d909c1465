"""The model of changing light: a reading is `dark_level + offset + gain × signal`, with a gain of 1 at the start."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from devices.typing import Array

from .series import Indices

_MIN_GAIN = 0.02


class Step(NamedTuple):
    position: int  # index of the first exposure after the step
    earliest: int  # the range of `position` that the controls allow
    latest: int
    gain: float  # the changes
    offset: float


class Tone(NamedTuple):
    """One sinusoid of the ripple."""

    frequency: float  # radians per second, or per exposure
    uses_clock: bool
    is_lamp: bool  # it multiplies the signal; otherwise it is added
    amplitude: complex

    def compute_values(self, indices: Indices, times: Array) -> Array:
        return np.real(self.amplitude * np.exp(1j * self.frequency * (times if self.uses_clock else indices)))


@dataclass(frozen=True, eq=False)
class Light:
    dark_level: float = 0.0  # the all-off value at the start
    brightness: float = np.nan  # the all-on value at the start, less `dark_level`
    pair_level: float = np.nan  # likewise, the mean of a complementary pair
    drift: Array = field(default_factory=lambda: np.zeros((3, 1)))  # rows: exposure index, gain − 1, offset
    steps: tuple[Step, ...] = ()
    tones: tuple[Tone, ...] = ()
    flicker: tuple[float, float] = (0, 0)  # the variances of the gain and of the offset that remain uncorrected

    @property
    def is_constant(self) -> bool:
        return not (self.steps or self.tones or self.drift[1:].any())

    def get_drift_sizes(self, stop: int) -> Array:
        """The largest (2,) drifts of the lamp and of the ambient light before exposure `stop`, over `brightness`."""
        return np.abs(self.drift[1:, self.drift[0] <= stop]).max(axis=1) / [1, np.fmax(self.brightness, 1e-30)]

    def keep_drift(self) -> Light:
        return replace(self, steps=(), tones=())

    def compute_levels(self, indices: Indices, times: Array) -> tuple[Array, Array]:
        """Return the (count,) gains and offsets."""
        knots, gain_drift, offset_drift = self.drift
        gains, offsets = 1 + np.interp(indices, knots, gain_drift), np.interp(indices, knots, offset_drift)
        for step in self.steps:
            gains += step.gain * (indices >= step.position)
            offsets += step.offset * (indices >= step.position)
        gains *= 1 + sum(tone.compute_values(indices, times) for tone in self.tones if tone.is_lamp)
        offsets += sum(tone.compute_values(indices, times) for tone in self.tones if not tone.is_lamp)
        return np.maximum(gains, _MIN_GAIN), offsets

    def correct_values(self, values: Array, indices: Indices, times: Array) -> Array:
        """Return (count,) `values` as they would have been at the start."""
        if self.is_constant:
            return values
        gains, offsets = self.compute_levels(indices, times)
        return (values - self.dark_level - offsets) / gains + self.dark_level
