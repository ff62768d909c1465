"""Empirical Bayes: the covariance of the readings, fitted by MacKay's fixed-point updates of the evidence."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from devices.typing import Array

from .anomalies import Anomalies
from .grid_prior import WarmStart
from .motion import compute_motion_slopes, fit_displacement_variance
from .observations import Observations

type Terms = dict[Hashable, Array]  # unweighted (count, count) covariances G, or their (count,) diagonals

# Pseudo-counts, in readings, that shrink each weight towards 1.
_PSEUDO_COUNT = 1.0
_CALIBRATED_NOISE_PSEUDO_COUNT = 200.0
_MAX_LAMP_WEIGHT = 50.0  # unbounded lamp drift would explain any readings
_MAX_ITERATIONS = 5
_MAX_VAGUE_READINGS = 20  # up to this count, two iterations are required
_MIN_GAIN = 15.0  # of log evidence, for another iteration
_MIN_GAIN_PER_READING = 0.05
_MIN_ANOMALY_READINGS = 24
_MIN_MODEL_ERROR_READINGS = 200  # with fewer, fitted model error may be unresolved detail, and excuses no residual


class EvidenceFit:
    """K = L Lᵀ, the covariance of the channel-weighted intensity y: weighted terms, anomalies and a fixed part."""

    factor: Array  # L
    duals: Array  # α = K⁻¹ y
    log_evidence: float  # the log marginal likelihood of y, up to a constant

    def __init__(
        self,
        observations: Observations,
        scene_terms: Terms,
        nuisance_terms: Terms,
        fixed_covariance: Array,
        warm_start: WarmStart,
    ) -> None:
        self._observations = observations
        self._intensity = observations.intensity @ observations.channel_weights
        self._terms = scene_terms | nuisance_terms
        self._nuisance_terms = nuisance_terms
        self._fixed_covariance = fixed_covariance
        self.weights = {name: warm_start.weights.get(name, 1.0) for name in self._terms}
        self.weights["motion"] = warm_start.weights.get("motion", 0.0)  # the variance of the scene's displacement
        self._motion_slopes = compute_motion_slopes(observations, warm_start.image)
        self.has_moved_far = False  # from the warm start, whose image is then a poor one to build a covariance around
        self._set_anomalies(warm_start.anomalies or Anomalies.make_empty(observations.shape))

    def maximize_evidence(self, *, is_noise_calibrated: bool, min_score: float) -> None:
        """Alternate between the weights and the anomalies, while the evidence rises fast. Call it once."""
        count = self._observations.reading_count
        min_gain = _MIN_GAIN + _MIN_GAIN_PER_READING * count
        initial_evidence = self.log_evidence
        for iteration in range(_MAX_ITERATIONS):
            previous_evidence = self.log_evidence
            self._update_weights(is_noise_calibrated)
            is_last_required = iteration >= (count <= _MAX_VAGUE_READINGS)
            if count >= _MIN_ANOMALY_READINGS and min_score < np.inf and is_last_required:
                whitened = self.factor.T @ self.duals
                anomalies = self.anomalies.update_atoms(self._observations.masks, self.factor, whitened, min_score)
                if anomalies is not self.anomalies:
                    self._set_anomalies(anomalies)
            if is_last_required and self.log_evidence - previous_evidence < min_gain:
                break
        self.has_moved_far = bool(self.log_evidence - initial_evidence > 4 * min_gain)
        del self._terms, self._fixed_covariance

    @property
    def displacement(self) -> Array:
        """The scene's (2,) displacement over the run, in cells."""
        return self.weights["motion"] * self.duals @ self._motion_slopes

    def cross_validate(self, indices: NDArray[np.int64]) -> tuple[Array, Array, Array]:
        """Return some readings' leave-one-out residuals, and their variances due to the scene and to nuisance terms."""
        one_hot = (np.arange(len(self.duals))[:, None] == indices).astype(float)
        precisions = lapack.dpotrs(self.factor, one_hot, lower=True)[0]
        variances = 1 / np.sum(precisions * one_hot, axis=0)
        contrasts = precisions * variances
        nuisance_covariance = self._sum_terms(self._nuisance_terms, np.zeros(self.factor.shape))
        nuisance_variances = np.sum(contrasts * (nuisance_covariance @ contrasts), axis=0)
        scene_variances = np.maximum(variances - nuisance_variances, 0)
        if len(self.duals) < _MIN_MODEL_ERROR_READINGS:
            nuisance_variances -= self.weights["model_error"] * self._nuisance_terms["model_error"] @ contrasts**2
        return self.duals[indices] * variances, scene_variances, np.maximum(nuisance_variances, 0)

    def _set_anomalies(self, anomalies: Anomalies) -> None:
        self.anomalies = anomalies
        self._anomaly_codes = anomalies.project_masks(self._observations.masks)
        self._factorize_covariance()

    def _sum_terms(self, terms: Terms, total: Array) -> Array:
        """Add the motion term and the weighted `terms` to the (count, count) `total`, in place."""
        if self.weights["motion"]:
            total += self.weights["motion"] * self._motion_slopes @ self._motion_slopes.T
        for name, term in terms.items():
            if term.ndim == 1:
                total.flat[:: len(total) + 1] += self.weights[name] * term
            else:
                blas.daxpy(term.ravel(), total.ravel(), a=self.weights[name])
        return total

    def _factorize_covariance(self) -> None:
        """Jitter grows until Cholesky succeeds, which matters only where rounding error exceeds the noise."""
        float32_names = [name for name in self._terms if isinstance(name, tuple) or name == "white"]
        rounding = 1e-6 * sum(self.weights[name] * np.abs(self._terms[name].diagonal()) for name in float32_names)
        for jitter in 10.0 ** np.arange(-13, 2):
            covariance = self._sum_terms(self._terms, self._fixed_covariance.copy())
            np.fill_diagonal(covariance, covariance.diagonal() * (1 + jitter) + rounding + 1e-100)
            if self.anomalies:  # this fills one triangle only
                blas.dsyrk(1, self._anomaly_codes, beta=1, c=covariance.T, lower=True, overwrite_c=True)
            self.factor, status = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            if status == 0:
                break
        self.duals = lapack.dpotrs(self.factor, self._intensity, lower=True)[0]
        self.log_evidence = float(-0.5 * self._intensity @ self.duals - np.log(self.factor.diagonal()).sum())

    def _update_weights(self, is_noise_calibrated: bool) -> None:
        """Apply w ← (w² αᵀ G α + n) / (w tr(K⁻¹ G) + n), with pseudo-count n."""
        duals = self.duals
        if not self._observations.is_signed:
            self.weights["motion"] = fit_displacement_variance(
                self._motion_slopes, self.factor, duals, self.weights["motion"]
            )
        precision = lapack.dpotri(self.factor, lower=True, overwrite_c=True)[0].T  # one triangle of K⁻¹
        for name, term in self._terms.items():
            if term.ndim == 1:
                energy, trace = duals**2 @ term, precision.diagonal() @ term
            else:
                energy = duals @ term @ duals
                trace = 2 * np.vdot(precision, term) - precision.diagonal() @ term.diagonal()
            pseudo_count = _CALIBRATED_NOISE_PSEUDO_COUNT if name == "noise" and is_noise_calibrated else _PSEUDO_COUNT
            weight = self.weights[name]
            numerator = weight**2 * max(energy, 0) + pseudo_count
            self.weights[name] = float(numerator / (weight * max(trace, 0) + pseudo_count))
        self.weights["lamp"] = min(self.weights["lamp"], _MAX_LAMP_WEIGHT)
        self._factorize_covariance()
