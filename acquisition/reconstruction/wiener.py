"""The Wiener estimate, m + C Mᵀ (M C Mᵀ + N)⁻¹ (y − M m), for any mask operator M and a prior (m, C)."""

import numpy as np

from devices.typing import Array

from ..numerics.transforms import PatternTransform
from ..numerics.walsh import WalshTransform
from ..priors.stationary import MAX_TRAINING_VALUES, StationaryGaussianPrior
from .coefficients import Coefficients
from .operators import MaskOperator, PatternOperator, solve_conjugate_gradient

_JITTER = 1e-5  # of a pattern's prior variance, added to its noise
_SHRINKAGES = (0.02, 0.1, 0.3, 0.6, 0.9, 1.0)
_DEFAULT_SHRINKAGE = 0.9  # for too few images to validate on
_MAX_VALIDATION_IMAGES = 64
_MAX_VALIDATION_PATTERNS = 256


def solve_wiener(
    operator: MaskOperator,
    prior: StationaryGaussianPrior,
    readings: Array,
    noise_variances: Array,
    prior_variances: Array | None = None,
) -> Array:
    """Return the (count, rows, columns) posterior means for (count, masks) readings.

    With `prior_variances`, the (masks,) diagonal of M C Mᵀ, the solve is matrix-free, and `noise_variances` may be
    (count, masks). Without it, the masks × masks matrix is formed, and `noise_variances` must be (masks,).
    """

    def apply_system(weights: Array) -> Array:
        images = prior.apply_covariance(operator.apply_adjoint(weights))
        return operator.measure_images(images) + noise_variances * weights

    innovations = readings - operator.measure_images(prior.mean[None])
    if prior_variances is None:
        weights = np.linalg.solve(apply_system(np.eye(readings.shape[1])), innovations.T).T
    else:
        weights = solve_conjugate_gradient(apply_system, innovations, prior_variances + noise_variances)
    return prior.mean + prior.apply_covariance(operator.apply_adjoint(weights))


class WienerEstimator:
    """The Wiener estimate from pattern coefficients, with the prior scaled to the brightness that pattern 0 shows.

    If `absolute`, the prior is in the unit of the readings, and is scaled only if the brightness is 2σ from its mean.
    """

    def __init__(self, prior: StationaryGaussianPrior, transform: PatternTransform, *, absolute: bool) -> None:
        self.prior = prior
        self.transform = transform
        self.variances = prior.compute_pattern_variances(transform)  # (size,)
        self._absolute = absolute

    def estimate_image(self, coefficients: Coefficients) -> Array:
        """Return the (rows, columns, channels) posterior mean, from inner products with the patterns."""
        scales = self._estimate_scales(coefficients)
        prior_variances = self.variances[coefficients.indices]
        images = solve_wiener(
            PatternOperator(self.transform, coefficients.indices),
            self.prior,
            (coefficients.values / scales).T,
            (coefficients.variances / scales**2).T + _JITTER * prior_variances,
            prior_variances,
        )
        return np.moveaxis(images, 0, -1) * scales

    def _estimate_scales(self, coefficients: Coefficients) -> Array:
        """Return the (channels,) brightness of the scene relative to the prior's mean."""
        indices, values, variances = coefficients
        expected_total = self.prior.mean.sum()
        if indices[0] != 0 or not self.prior.mean.min() >= 0 < expected_total:
            return np.ones(values.shape[1])
        scales = np.hypot(values[0], variances[0] ** 0.5) / expected_total + 1e-100
        is_typical = (values[0] - expected_total) ** 2 < 4 * self.variances[0]
        return np.where(self._absolute & is_typical, 1.0, scales)


def fit_wiener_prior(images: Array) -> StationaryGaussianPrior:
    """Fit a prior to (count, rows, columns) images, with the shrinkage that is best on a validation split of them."""
    images = np.asarray(images[:: -(-np.size(images) // MAX_TRAINING_VALUES)], np.float32)
    shrinkage = _DEFAULT_SHRINKAGE
    if validation_count := min(len(images) // 8, _MAX_VALIDATION_IMAGES):
        prior = StationaryGaussianPrior.from_images(images[:-validation_count])
        scenes = images[-validation_count:]
        shrinkage = min(_SHRINKAGES, key=lambda value: _compute_scan_loss(prior.shrink_components(value), scenes))
    return StationaryGaussianPrior.from_images(images).shrink_components(shrinkage)


def _compute_scan_loss(prior: StationaryGaussianPrior, scenes: Array) -> float:
    """Return the mean log squared error of a short, noiseless Hadamard scan of (count, rows, columns) scenes."""
    walsh = WalshTransform(prior.mean.shape)
    indices = prior.order_walsh_patterns(walsh)[: min(prior.mean.size // 16 + 1, _MAX_VALIDATION_PATTERNS)]
    operator = PatternOperator(walsh, indices)
    jitter = _JITTER * prior.compute_pattern_variances(walsh)[indices]
    errors = solve_wiener(operator, prior, operator.measure_images(scenes), jitter) - scenes
    return float(np.log((errors**2).mean(axis=(1, 2)) + 1e-12).mean())
