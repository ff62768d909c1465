"""Robust tracking of the level of a series of readings that would be constant on an ideal bench."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter, uniform_filter1d

from devices.typing import Array

MIN_WINDOW = 65  # samples in the running median
MIN_RELATIVE_LIGHT = 0.25  # below this fraction of its usual level, the lamp counts as off
_MIN_Z_SCORE = 7  # of a trend, or of a dependence on the covariate
_MEDIAN_EFFICIENCY = 1.25 * 1.48  # a median's standard error, per median absolute deviation over √count
_OUTLIER_FACTOR = 5  # times the 90th percentile: 8σ for a Gaussian, and tolerant of heavy tails
_MIN_NOTED_CHANGE = 0.02


class Level(NamedTuple):
    """A sample's level is `trend` + `slope` × its covariate."""

    trend: Array  # (count,) constant unless the change is significant
    slope: float  # 0 unless significant
    weights: Array  # (count,) inverse variances; 0 for outliers and missing samples


def find_outliers(deviations: Array) -> NDArray[np.bool_]:
    """Return which of (count,) deviations from a level are gross. Up to a tenth may be. NaN is not an outlier."""
    magnitudes = np.abs(deviations[np.isfinite(deviations)])
    if len(magnitudes) < 8:
        return np.zeros(len(deviations), bool)
    return np.abs(deviations) > _OUTLIER_FACTOR * np.quantile(magnitudes, 0.9)


def fit_level(samples: Array, stds: Array, covariate: Array, window: int = MIN_WINDOW) -> Level:
    """Fit (count,) `samples` in time order, which have relative standard deviations `stds`, and NaN where missing."""
    is_present = np.isfinite(samples)
    if not is_present.any():
        return Level(np.zeros(len(samples)), 0, np.zeros(len(samples)))
    values, stds = samples[is_present], stds[is_present]
    rounding = 1e-9 * np.median(np.abs(values))
    slope = _fit_slope(values, stds, covariate[is_present], window, rounding)
    values = values - slope * covariate[is_present]

    trend = median_filter(values, window)
    standard_errors = _MEDIAN_EFFICIENCY * median_filter(np.abs(values - trend), window) / window**0.5
    standard_errors = np.maximum(standard_errors, np.median(standard_errors))
    if np.all(np.abs(trend - np.median(values)) <= _MIN_Z_SCORE * standard_errors + rounding):
        trend[:] = np.median(values)
    deviations = values - trend
    weights = np.zeros(len(samples))
    weights[is_present] = ~(find_outliers(deviations / stds) & (np.abs(deviations) > rounding)) / stds**2
    return Level(np.interp(np.arange(len(samples)), np.flatnonzero(is_present), trend), slope, weights)


def describe_light_change(relative_light: Array) -> tuple[str, ...]:
    """Return a note if the (count,) light, relative to that at the start, changed noticeably."""
    change = relative_light[np.abs(relative_light - 1).argmax()] - 1
    if abs(change) < _MIN_NOTED_CHANGE:
        return ()
    return (f"The light changed by {change:+.0%} during the recording. The readings were scaled to its start.",)


def _fit_slope(values: Array, stds: Array, covariate: Array, window: int, rounding: float) -> float:
    """Regress high-passed values on the high-passed covariate, so that a change over time does not bias the slope."""
    regressor = (covariate - uniform_filter1d(covariate, window)) / stds
    if len(values) < MIN_WINDOW or np.ptp(covariate) == 0:
        return 0
    slope = 0.0
    for _ in range(3):
        detrended = values - slope * covariate
        residuals = (detrended - median_filter(detrended, window)) / stds
        residuals[find_outliers(residuals)] = 0
        slope += regressor @ residuals / (regressor @ regressor)
    standard_error = np.linalg.norm(regressor * residuals) / (regressor @ regressor)
    return slope if abs(slope) > _MIN_Z_SCORE * standard_error + rounding else 0
