"""The drift model of the lamp and the ambient light."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from devices.typing import Array

LAMP_DRIFT_STD = 0.004  # relative to the illumination
CORRELATION_LENGTH = 700  # exposures
_KNOT_COUNT = 33
_SMOOTHING_WIDTHS = (0.5, 1, 2, 4, 8, 16, 32)  # standard deviations of the kernel, in samples
_MEAN_OVER_MEDIAN = 2.2  # of a χ² variable with one degree of freedom
_STEP_THRESHOLD = 10  # times the mean squared residual


def compute_drift_covariance(times: NDArray[np.int64]) -> Array:
    """Return the (count, count) covariance of a unit Matérn 3/2 process that is 0 at exposure 0."""
    lags = np.arange(times.max() + 1) * (np.sqrt(3) / CORRELATION_LENGTH)
    kernel = (1 + lags) * np.exp(-lags)
    return kernel[np.abs(times[:, None] - times)] - np.outer(kernel[times], kernel[times])


def compute_drift_basis(times: NDArray[np.int64]) -> Array:
    """Return a (count, rank) factor B such that B Bᵀ approximates `compute_drift_covariance(times)`, in O(count)."""
    knots = np.unique(np.linspace(0, max(int(times.max()), 1), _KNOT_COUNT).astype(np.int64))
    eigenvalues, eigenvectors = np.linalg.eigh(compute_drift_covariance(knots))
    factor = eigenvectors * np.sqrt(eigenvalues.clip(0))
    return np.column_stack([np.interp(times, knots, column) for column in factor.T])


def smooth_drift(samples: Array, noise_variance: Array) -> tuple[Array, Array]:
    """Track a level through its (count, channels) noisy samples, in O(count).

    Return the level and the variance of its interpolation error, both (count, channels). The Gaussian kernel's width
    minimises the leave-one-out error.
    """
    if len(samples) < 3:
        return samples, np.ones_like(samples) * noise_variance

    def smooth_samples(width: float) -> tuple[Array, Array]:
        """Return the level, and the squared leave-one-out residuals."""
        sums = gaussian_filter1d(samples, width, 0, mode="constant")
        weights = gaussian_filter1d(np.ones_like(samples), width, 0, mode="constant")
        centre_weight = gaussian_filter1d(np.ones(1), width, mode="constant")
        return sums / weights, ((sums - centre_weight * samples) / (weights - centre_weight) - samples) ** 2

    level, squared_residuals = min(map(smooth_samples, _SMOOTHING_WIDTHS), key=lambda fit: fit[1].mean())
    robust_mean = _MEAN_OVER_MEDIAN * np.median(squared_residuals, axis=0)  # unaffected by steps, as after a pause
    is_step = squared_residuals > _STEP_THRESHOLD * robust_mean
    return level, np.where(is_step, squared_residuals, np.maximum(robust_mean - noise_variance, 0))
