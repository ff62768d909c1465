"""An image and its expected error from Walsh coefficients, by empirical Bayes on a fixed Gaussian prior."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import solve_triangular

from devices.typing import Array, Shape

from ..numerics.walsh import Indices, WalshTransform
from ..priors.stationary import StationaryGaussianPrior
from .coefficients import Coefficients
from .wiener import WienerEstimator

if TYPE_CHECKING:
    from ..priors.exemplars import Exemplars

_NUGGET = 0.01  # of a pattern's prior variance, added to its noise so that the solver converges sooner
_EVIDENCE_PATTERN_COUNT = 128  # the leading patterns, on which a model is compared with the power law
_CONTRAST_GRID = np.geomspace(1e-3, 30, 46)  # the scene's variance relative to the prior's
_UNEXPLAINED_FRACTION = 0.6  # of the unmeasured patterns' variance, given the measured ones


class ScanEstimator:
    """Holds no state of a run, so runs share it. Coefficients must have sorted indices that include pattern 0."""

    def __init__(self, shape: Shape, exemplars: Exemplars | None) -> None:
        if exemplars is None:
            self._prior = StationaryGaussianPrior.power_law(shape)
        else:
            self._prior = StationaryGaussianPrior.from_exemplars(exemplars)
        self.walsh = WalshTransform(shape)
        self._wiener = WienerEstimator(self._prior, self.walsh, absolute=False)
        self._variances = self._wiener.variances
        self.order = self._prior.order_walsh_patterns(self.walsh)
        self.fallback: ScanEstimator | None = None if exemplars is None else get_scan_estimator(shape, None)
        self._means = self.walsh.transform(self._prior.mean[None])[0]

    def select_by_evidence(self, coefficients: Coefficients) -> ScanEstimator:
        """Return this estimator, or the fallback if that gives the leading patterns a higher marginal likelihood."""
        if self.fallback is None:
            return self
        indices, rows, ranks = np.intersect1d(coefficients.indices, self._evidence_indices, return_indices=True)
        losses = []
        for estimator, covariance in zip((self, self.fallback), self._evidence_covariances, strict=True):
            normalized = estimator._normalize_coefficients(coefficients)
            residuals, noise_variances = (array[rows].mean(axis=1) for array in normalized)
            noise_variances += 1e-4 * estimator._variances[indices]
            factor = np.linalg.cholesky(covariance[np.ix_(ranks, ranks)] + np.diag(noise_variances))
            squared_distance = np.sum(solve_triangular(factor, residuals, lower=True) ** 2) + 1e-9
            losses.append(len(rows) / 2 * np.log(squared_distance) + np.log(factor.diagonal()).sum())
        return self.fallback if losses[1] < losses[0] else self

    def estimate_image(self, coefficients: Coefficients) -> Array:
        """Return the (rows, columns, channels) posterior mean."""
        variances = coefficients.variances / self._estimate_contrast(coefficients)
        variances += _NUGGET * self._variances[coefficients.indices, None] * self._estimate_scale(coefficients) ** 2
        variances[0] = coefficients.variances[0]
        return self._wiener.estimate_image(coefficients._replace(variances=variances))

    def estimate_rmse(self, coefficients: Coefficients) -> Array:
        """Return the (channels,) expected rms error, from the unmeasured patterns and the noise in the others."""
        variance_scale = self._estimate_scale(coefficients) ** 2 * self._estimate_contrast(coefficients)
        prior_variances = self._variances[coefficients.indices, None] * variance_scale
        unmeasured_variance = np.delete(self._unaliased_variances, coefficients.indices).sum() * variance_scale
        posterior_variance = np.sum(1 / (1 / prior_variances + 1 / coefficients.variances), axis=0)
        total_variance = _UNEXPLAINED_FRACTION * unmeasured_variance + posterior_variance
        return np.sqrt(total_variance / (self.walsh.size * self._prior.mean.size))

    def _estimate_scale(self, coefficients: Coefficients) -> Array:
        """Return the (channels,) brightness relative to the prior's mean."""
        return np.hypot(coefficients.values[0], coefficients.variances[0] ** 0.5) / self._means[0]

    def _normalize_coefficients(self, coefficients: Coefficients) -> tuple[Array, Array]:
        """Return the (count, channels) residuals from the prior's mean and the noise variances, at its brightness."""
        scale = self._estimate_scale(coefficients)
        return coefficients.values / scale - self._means[coefficients.indices, None], coefficients.variances / scale**2

    def _estimate_contrast(self, coefficients: Coefficients) -> Array:
        """Return the (channels,) MAP contrast from the finer half of the patterns; near 1 where noise dominates."""
        prior_variances = self._variances[coefficients.indices]
        count = len(prior_variances)
        rows = np.argsort(prior_variances[1:])[: count // 2 : count // 512 + 1] + 1
        residuals, noise_variances = (array[rows] for array in self._normalize_coefficients(coefficients))
        variances = _CONTRAST_GRID[:, None, None] * prior_variances[rows, None] + noise_variances
        losses = np.sum(residuals**2 / variances + np.log(variances), axis=1) + np.log(_CONTRAST_GRID[:, None]) ** 2
        return _CONTRAST_GRID[losses.argmin(axis=0)]

    @property
    def _evidence_indices(self) -> Indices:
        return self.order[1:_EVIDENCE_PATTERN_COUNT]

    @cached_property
    def _evidence_covariances(self) -> list[Array]:
        """The covariance of the leading patterns' coefficients, under this prior and under the power law."""
        patterns = self.walsh.make_patterns(self._evidence_indices)
        priors = self._prior, StationaryGaussianPrior.power_law(self.walsh.shape)
        return [self.walsh.transform(prior.apply_covariance(patterns))[:, self._evidence_indices] for prior in priors]

    @cached_property
    def _unaliased_variances(self) -> Array:
        """(size,) variances on an even grid: coarse detail that aliases to a fine pattern is measured elsewhere."""
        if self.walsh.grid == tuple(self.walsh.shape):
            return self._variances
        padding = np.column_stack([(0, 0), np.subtract(self.walsh.grid, self.walsh.shape)])
        return WalshTransform(self.walsh.grid).compute_variances(np.pad(self._prior.compute_total_spectrum(), padding))


@lru_cache(maxsize=4)
def get_scan_estimator(shape: Shape, exemplars: Exemplars | None) -> ScanEstimator:
    return ScanEstimator(shape, exemplars)
