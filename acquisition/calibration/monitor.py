"""Flicker correction from a monitor channel, which measures the lamp alone, and its estimator."""

from typing import NamedTuple

import numpy as np

from devices.camera import Description
from devices.typing import Array

from .errors import BenchFaultError


class Monitor(NamedTuple):
    """The linear dependence of each channel on the monitor. Slopes are fitted, as the monitor's offset is unknown."""

    baseline: Array  # the monitor's mean reading at calibration
    offset_slope: Array  # (channels,) change of the all-off reading per unit of the monitor's reading
    gain_slope: Array  # (channels,) relative change of the gain per unit of the monitor's reading

    def correct_flicker(self, signal: Array, monitor_values: Array) -> Array:
        """Normalise offset-subtracted (exposures, channels) `signal` to the baseline. NaN below 10 % of its gain."""
        deviation = monitor_values[:, None] - self.baseline
        relative_gain = 1 + self.gain_slope * deviation
        return (signal - self.offset_slope * deviation) / np.where(relative_gain > 0.1, relative_gain, np.nan)


def fit_monitor(camera: Description, off_values: Array, on_values: Array) -> Monitor:
    """Fit to consecutive all-off and all-on readings, each (exposures, channels) including the monitor channel."""
    monitor_off, monitor_on = off_values[:, camera.monitor], on_values[:, camera.monitor]
    baseline = monitor_on.mean()
    if abs(baseline - monitor_off.mean()) > 0.2 * abs(baseline) + 5 * monitor_on.std():
        raise BenchFaultError(
            "signal",
            f"the monitor, channel {camera.monitor}, follows the mask (all-off {monitor_off.mean():.4g}, "
            f"all-on {baseline:.4g}): it must receive light from the lamp only",
        )
    off, on = off_values[:, camera.scene_channels], on_values[:, camera.scene_channels]
    amplitude = on.mean(axis=0) - off.mean(axis=0)
    off_slope = _fit_slope(off, monitor_off, np.zeros_like(amplitude))
    on_slope = _fit_slope(on, monitor_on, off_slope + (amplitude / baseline if baseline else 0))
    gain_slope = np.divide(on_slope - off_slope, amplitude, out=np.zeros_like(amplitude), where=amplitude != 0)
    return Monitor(np.asarray(baseline), off_slope, gain_slope)


def _fit_slope(values: Array, monitor_values: Array, expected_slope: Array) -> Array:
    """(channels,) the regression slope of first differences, or `expected_slope` if within 4 standard errors of it."""
    x, y = np.diff(monitor_values), np.diff(values, axis=0)
    if not x.any():
        return expected_slope
    slope = x @ y / (x @ x)
    standard_error = np.std(y - np.outer(x, slope), axis=0) / np.sqrt(x @ x)
    return np.where(np.abs(slope - expected_slope) > 4 * standard_error, slope, expected_slope)
