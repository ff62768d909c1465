"""Checks a stated error against the residuals of readings that the estimate has not used."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

_SCALES_DB = np.linspace(-20, 60, 321)
# The prior on the scale is a Student's t in dB: a stated error is usually right to 2 dB, but can be far too low.
_PRIOR_WIDTH_DB = 2.0
_PRIOR_DEGREES_OF_FREEDOM = 3
_UPPER_QUANTILE = 0.98
_TOLERANCE_DB = 1.3
_MAX_MARGIN_DB = 2.0  # in dim light no practical number of residuals gives a tight bound


class ErrorScale(NamedTuple):
    estimate: float = 1.0  # the true mean squared error over the stated one
    margin: float = _MAX_MARGIN_DB  # in dB: with it, the true error rarely exceeds the estimate by `_TOLERANCE_DB`


def estimate_error_scale(residuals: Array, error_variances: Array | float, noise_variances: Array) -> ErrorScale:
    """Return the posterior of s in `residuals ~ N(0, s * error_variances + noise_variances)`, all (count,).

    `error_variances` are what the stated error predicts. Without informative residuals the estimate stays near 1.
    """
    variances = 10 ** (_SCALES_DB[:, None] / 10) * error_variances + noise_variances + 1e-100
    log_densities = -0.5 * np.sum(np.log(variances) + residuals**2 / variances, axis=1)
    squared_scores = (_SCALES_DB / _PRIOR_WIDTH_DB) ** 2
    log_densities -= (_PRIOR_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(squared_scores / _PRIOR_DEGREES_OF_FREEDOM)
    densities = np.exp(log_densities - log_densities.max())
    probabilities = (np.cumsum(densities) - densities / 2) / densities.sum()
    median, upper_bound = np.interp([0.5, _UPPER_QUANTILE], probabilities, _SCALES_DB).tolist()
    return ErrorScale(10 ** (median / 10), min(max(upper_bound - median - _TOLERANCE_DB, 0), _MAX_MARGIN_DB))
