"""Disturbances of the light, and flaws of the detector. Signals are fractions of the white target's."""

from collections import deque
from math import exp, sin, sqrt, tau

import numpy as np

from devices.typing import Array

from .rig import Rig

_PINK_TIME_CONSTANTS = 3.0 ** np.arange(9) / 2  # in exposures; equal power at each gives a 1/f spectrum
_BLEACHING_EXPOSURES = 1000
_SPIKE_HEIGHTS = 0.01, 0.2
_RESPONSE_PEDESTAL = 0.01  # stray light, which bounds the slope of a power law


class Disturbances:
    """Call `advance_exposure` once per exposure. Steps and bleaching start when a sample is placed."""

    def __init__(self, rig: Rig, rng: np.random.Generator) -> None:
        self._rig = rig
        self._rng = rng
        self._ripple_phase = rng.uniform(0, tau)
        self._pink_decays = np.exp(-1 / _PINK_TIME_CONSTANTS)
        self._pink_states = rng.standard_normal(len(_PINK_TIME_CONSTANTS))
        self._dark_count = 0  # exposures left in the current dropout
        self._sample_exposures: int | None = None  # None on the white target
        self.lamp_gain = 1.0
        self.sample_gain = 1.0
        self.stray_light = 0.0

    def set_scene(self, *, is_white_target: bool) -> None:
        self._sample_exposures = None if is_white_target else 0

    def advance_exposure(self, elapsed: float) -> None:
        rig, rng = self._rig, self._rng
        self.lamp_gain, self.sample_gain, self.stray_light = 1.0, 1.0, 0.0
        if rig.ripple:
            self._ripple_phase += tau * rig.ripple_frequency * elapsed
            self.lamp_gain += rig.ripple * sin(self._ripple_phase)
        if rig.pink_noise:
            innovations = np.sqrt(1 - self._pink_decays**2) * rng.standard_normal(len(self._pink_decays))
            self._pink_states = self._pink_decays * self._pink_states + innovations
            self.lamp_gain += rig.pink_noise * self._pink_states.sum() / sqrt(len(self._pink_states))
        if self._sample_exposures is not None:
            self.sample_gain = (1 - rig.bleaching) ** (self._sample_exposures / _BLEACHING_EXPOSURES)
            if self._sample_exposures >= rig.step_at:
                self.lamp_gain *= 1 + rig.lamp_step
                self.stray_light = rig.ambient_step
            self._sample_exposures += 1
        if rig.dropouts and not self._dark_count and rng.random() < rig.dropouts / rig.burst_length:
            self._dark_count = rig.burst_length
        if self._dark_count:
            self._dark_count -= 1
            self.lamp_gain = 0.0
        if rig.spikes and rng.random() < rig.spikes:
            self.stray_light += rng.uniform(*_SPIKE_HEIGHTS)


def apply_detector_response(rig: Rig, light: float) -> float:
    if rig.dead_time_loss:
        light /= 1 + light * rig.dead_time_loss / (1 - rig.dead_time_loss)
    if rig.response_exponent == 1:
        return light
    dark, white, signal = ((max(level, 0) + _RESPONSE_PEDESTAL) ** rig.response_exponent for level in (0, 1, light))
    return (signal - dark) / (white - dark)


class Amplifier:
    """AC coupling and a delay of whole exposures, for signals without the dark offset."""

    def __init__(self, rig: Rig, channel_count: int) -> None:
        self._rig = rig
        self._state: Array = np.zeros(channel_count)
        self._last_signals: Array = np.zeros(channel_count)
        self._is_coupled = np.arange(channel_count) < channel_count - rig.monitor
        self._queue = deque([[0.0] * channel_count] * rig.reading_delay)

    def filter_signals(self, signals: list[float], elapsed: float) -> list[float]:
        """The output for one exposure, `elapsed` seconds after the last."""
        if self._rig.coupling_time:
            decay = exp(-elapsed / self._rig.coupling_time)
            self._state = self._last_signals + decay * (self._state - self._last_signals)
            self._last_signals = np.array(signals)
            signals = (self._last_signals - self._state * self._is_coupled).tolist()
        self._queue.append(signals)
        return self._queue.popleft()
