"""The detector's response to steps between all-off and all-on: its recording, and its whole-exposure delay."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from devices.camera import Readings
from devices.typing import Array

from .channels import find_failed_channels, mask_channels
from .corrections import Coupling
from .noise import estimate_scale
from .sampler import Sampler

MAX_DELAY = 16
PLATEAU_LENGTH = 64  # settled exposures of one mask, from which its mean and noise are estimated
SETTLING_LENGTH = 8
# Unequal blocks, so that no delay maps one step to another; then the two plateaus, and a dark tail.
_BLOCK_LENGTHS = [8, 9, 10, 11, 12, 13] + [SETTLING_LENGTH + PLATEAU_LENGTH] * 2 + [2 * MAX_DELAY]
OFF_PLATEAU, ON_PLATEAU = (slice(stop - PLATEAU_LENGTH, stop) for stop in np.cumsum(_BLOCK_LENGTHS)[-3:-1].tolist())
_MIN_ONSET = 0.005  # of the largest change after a step


class StepRecording:
    """Consecutive exposures of all-off (0) and all-on (1) masks, with the corrections found so far."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self._levels = (np.arange(len(_BLOCK_LENGTHS)) % 2.0).repeat(_BLOCK_LENGTHS)
        self.raw = sampler.measure_raw(self._levels.tolist())
        plateaus = (self.raw.values[span] for span in (OFF_PLATEAU, ON_PLATEAU))
        sampler.failed_channels = find_failed_channels(sampler.description, *plateaus)
        self.delay = 0
        self.coupling: Coupling | None = None
        self.never_repeats = False

    @property
    def levels(self) -> Array:
        """(exposures,) the masks whose readings have arrived."""
        return self._levels[: len(self._levels) - self.delay]

    def extend_levels(self, levels: Iterable[float]) -> None:
        added = np.array(list(levels), float)
        self.raw = Readings.concatenate([self.raw, self.sampler.measure_raw(added.tolist())])
        self._levels = np.append(self._levels, added)

    def get_readings(self) -> Readings:
        """The readings of `levels`, without failed channels and AC coupling, and invalid where stale."""
        camera = self.sampler.description
        values, times, valid = readings = mask_channels(camera, self.raw, self.sampler.failed_channels)
        if self.never_repeats:
            valid = valid & ~readings.find_repeats(None)
        readings = Readings(values[self.delay :].copy(), times[: len(self.levels)], valid[self.delay :])
        if self.coupling is not None:
            scene_readings = readings._replace(values=readings.values[:, camera.scene_channels])
            readings.values[:, camera.scene_channels] += self.coupling.integrate_state(scene_readings)
        return readings

    def get_scene_values(self) -> Array:
        """(exposures, channels) of `get_readings`, without the monitor channel, and NaN where invalid."""
        values, _, valid = self.get_readings()
        return np.where(valid[:, None], values[:, self.sampler.description.scene_channels], np.nan)


def get_step_windows(levels: Array, series: Array, start: int, stop: int) -> tuple[Array, Array]:
    """The (steps, ..., stop - start) values of `series` around each step in `levels`, and the (steps,) signs."""
    indices = np.flatnonzero(np.diff(levels)) + 1
    indices = indices[(indices + start >= 0) & (indices + stop <= len(levels))]
    return sliding_window_view(series, stop - start, axis=0)[indices + start], 2 * levels[indices] - 1


def compute_median(samples: Array) -> Array:
    """The median along axis 0 of the finite values, and 0 where there are none."""
    return np.nanmedian(np.where(np.isnan(samples).all(axis=0), 0, samples), axis=0)


def find_onset(recording: StepRecording) -> tuple[int, int]:
    """The channel with the clearest steps, and the exposures from a step to its first significant change."""
    curvature = np.diff(np.pad(recording.get_scene_values(), ((2, 0), (0, 0)), "edge"), 2, axis=0)
    windows, signs = get_step_windows(recording.levels, curvature, 0, MAX_DELAY + 1)
    onsets = compute_median(windows * signs[:, None, None])  # (channels, delays)
    noise_std = np.maximum(
        *(estimate_scale(np.nan_to_num(curvature[span][MAX_DELAY:])) for span in (OFF_PLATEAU, ON_PLATEAU))
    )
    peaks = np.abs(onsets).max(axis=1)
    thresholds = np.maximum(5 * 1.25 * noise_std / np.sqrt(len(signs)), _MIN_ONSET * peaks)
    channel = int(np.argmax(peaks / (thresholds + 1e-300)))
    return channel, int(np.argmax(np.abs(onsets[channel]) > thresholds[channel]))
