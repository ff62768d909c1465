"""Outlier-resistant estimators for a series of readings under one mask. Axis 0 is time."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devices.typing import Array

MIN_VARIANCE = 1e-14  # keeps the inverse variance of a noiseless bench finite
_OUTLIER_Z_SCORE = 6
_NOISELESS_OUTLIER_FRACTION = 0.05  # of the amplitude


def estimate_scale(deviations: Array) -> Array:
    """The standard deviation along axis 0 of zero-mean normal `deviations`, of which up to 20 % may be outliers."""
    return np.quantile(np.abs(deviations), 0.8, axis=0) / 1.28


def find_outliers(deviations: Array, amplitude: ArrayLike) -> NDArray[np.bool_]:
    """True beyond 6 standard deviations. In a series that is mostly constant, beyond 5 % of the signal's amplitude."""
    scale = estimate_scale(deviations)
    threshold = np.where(
        scale > 0, _OUTLIER_Z_SCORE * scale, _NOISELESS_OUTLIER_FRACTION * np.abs(np.asarray(amplitude))
    )
    return np.abs(deviations) > threshold


def estimate_moments(series: Array, amplitude: ArrayLike) -> tuple[Array, Array]:
    """The mean and the variance without outliers. The variance includes drift."""
    median = np.median(series, axis=0)
    deviations = series - median
    is_inlier = ~find_outliers(deviations, amplitude)
    return median + deviations.mean(axis=0, where=is_inlier), deviations.var(axis=0, where=is_inlier)


def estimate_white_noise_variance(series: Array, amplitude: ArrayLike | None = None) -> Array:
    """The variance from first differences, which reject slow drift. With `amplitude`, outliers are excluded."""
    differences = np.diff(series, axis=0)
    if amplitude is None or not len(differences):
        return np.sum(differences**2, axis=0) / (2 * max(len(differences), 1))
    return np.mean(differences**2, axis=0, where=~find_outliers(differences, amplitude)) / 2


def estimate_quantization_step(differences: Array) -> Array:
    """(channels,) the largest ADC step that divides all (count, channels) differences between readings.

    The candidates are 1/1 to 1/32 of the smallest nonzero difference. The step is 0 if none divides them all.
    """
    magnitudes = np.abs(differences)
    smallest = np.min(magnitudes, axis=0, initial=1e300, where=magnitudes > 0)
    candidates = smallest / np.arange(1, 33)[:, None]  # (32, channels)
    quotients = magnitudes[:, None] / candidates
    is_divisor = (np.abs(quotients - np.rint(quotients)) < 0.02).all(axis=0)
    return np.max(candidates * is_divisor, axis=0) * magnitudes.any(axis=0)


def has_continuous_noise(differences: Array) -> bool:
    """Whether (count,) differences between readings are all nonzero, with no common quantization step."""
    return bool(len(differences) > 2 and differences.all() and not estimate_quantization_step(differences[:, None])[0])
