"""The Gaussian process posterior of the scene.

C is the prior covariance, M holds the masks, y is the channel-weighted intensity, and K = L Lᵀ is its covariance.
Duals are vectors K⁻¹ y, which C M maps to images.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from devices.typing import Array

from ...numerics.linalg import compute_symmetric_product
from ...numerics.resampling import blur_stack, flatten_stack
from ...parallel import map_split_batch, run_concurrently
from ...priors.refiner import RefinerFeatures
from ..error_scale import ErrorScale, estimate_error_scale
from .bounds import enforce_bounds
from .evidence import EvidenceFit
from .grid_prior import GridPrior, WarmStart
from .observations import Observations
from .spectra import SpectralEstimate

# A covariance fitted to a blurred estimate understates the variance. These factors are empirical.
_VARIANCE_INFLATION = 2.3
_VARIANCE_INFLATION_WITH_EXEMPLARS = 1.25
_MAX_VALIDATION_COUNT = 96
_MAX_BOUNDS_REDUCTION = 0.3  # of the stated squared error


class GaussianPosterior:
    def __init__(self, prior: GridPrior, observations: Observations, warm_start: WarmStart) -> None:
        self.observations = observations
        self.shape = observations.shape
        self._prior = prior
        self._intensity = observations.intensity @ observations.channel_weights
        self._noise_variances = observations.noise_variances @ observations.channel_weights**2
        self._low_rank, self._multiscale = prior.build_covariance(observations, warm_start)
        self.support = np.ones(self.shape, np.float32) if prior.support is None else prior.support
        self.fit = self._fit_covariance(warm_start)
        self.weights, self._factor, self._duals = self.fit.weights, self.fit.factor, self.fit.duals
        self.mean = self._map_duals(self._duals[:, None])[:, :, 0]  # (rows, columns)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of y, up to a constant."""
        return self.fit.log_evidence

    @property
    def white_variance(self) -> float:
        """The variance per cell of detail that no other term explains."""
        return self._multiscale.white_variance

    @property
    def max_weight_ratio(self) -> float:
        """The largest factor between a fitted prior weight and its default: near 1 if exemplars fit, inf if absent."""
        exemplar_weight = self.weights.get("exemplars", np.inf)
        level_weights = (weight for name, weight in self.weights.items() if isinstance(name, tuple))
        return max(exemplar_weight, 0.7 / exemplar_weight, *level_weights)

    @property
    def outlier_score(self) -> float:
        return self._prior.exemplars.compute_outlier_score(self.mean) if self._prior.exemplars else 0.0

    @cached_property
    def variance_reduction(self) -> float:
        """The mean decrease of the posterior's trace per recent mask, which predicts that of the next mask."""
        count = self.observations.reading_count
        nonzero = np.flatnonzero(self.observations.masks[:, :, count // 2 :].any(axis=(0, 1))) + count // 2
        recent = nonzero[len(nonzero) * 3 // 5 :]
        indices = recent[:: 1 + len(recent) // 16] if len(recent) else np.array([count - 1])
        one_hot = (np.arange(count)[:, None] == indices).astype(float)
        updates = self._map_duals(lapack.dtrtrs(self._factor, one_hot, lower=True, trans=1)[0])
        return float(np.sum(np.sum(updates**2, axis=2, dtype=float) * self.support)) / len(indices) + 1e-30

    @cached_property
    def variances(self) -> Array:
        """(rows, columns) expected squared errors: the covariance's diagonal by 25 probes, smoothed and inflated."""
        row_indices, column_indices = np.indices(self.shape)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.shape)
        probes = signs[:, :, None] * ((row_indices % 5 * 5 + column_indices % 5)[:, :, None] == np.arange(25))
        support = self.support[:, :, None]
        probes *= support > 1e-3
        diagonal = np.sum(probes * self.apply_covariance(probes), axis=2, keepdims=True)
        sampling_ratio = self.observations.reading_count / float(support.sum())
        blurred = blur_stack(np.dstack([diagonal * support, support]), max(0.5, 0.4 / sampling_ratio**0.5))
        diagonal = blurred[:, :, 0] / (blurred[:, :, 1] + 1e-9)
        mean_variance = abs(float(np.average(diagonal, weights=self.support)))
        diagonal[self.support < 1e-3] = mean_variance  # so that invalid cells do not change a mean over the field
        return np.maximum(diagonal, 0.02 * mean_variance) * self._inflation

    @cached_property
    def spectra(self) -> SpectralEstimate:
        """For several channels."""
        return SpectralEstimate(self.observations, self._factor, self._noise_variances)

    def validate_variances(self, times: NDArray[np.int64]) -> ErrorScale:
        """Check `variances` against the leave-one-out residuals of the validation masks at exposure indices `times`."""
        indices = np.flatnonzero(np.isin(self.observations.times, times))[-_MAX_VALIDATION_COUNT:]
        if not len(indices):
            return ErrorScale()
        residuals, scene_variances, nuisance_variances = self.fit.cross_validate(indices)
        return estimate_error_scale(residuals, self._inflation * scene_variances, nuisance_variances)

    def apply_covariance(self, probes: Array) -> Array:
        """Apply the posterior covariance C − C M K⁻¹ Mᵀ C to a (rows, columns, count) stack."""
        return map_split_batch(self._apply_covariance_serially, probes)

    def make_warm_start(self, new_observations: Observations | None = None) -> WarmStart:
        """Return the state for the next fit, after a Kalman update of the mean with any `new_observations`."""
        image = self.mean if new_observations is None else self.mean + self._compute_mean_update(new_observations)
        residual = self._subtract_reference(image)
        return WarmStart(image, residual, self.variance_reduction, self.weights, self.fit.anomalies)

    def compute_refiner_features(self) -> RefinerFeatures:
        exemplar_term = self._compute_term_mean("exemplars") if self._prior.exemplars else None
        residual = self._subtract_reference(self.mean)
        return RefinerFeatures.from_posterior(residual, self.variances, exemplar_term, self.observations.reading_count)

    def estimate_cube(self) -> tuple[Array, Array]:
        """Return the refined image and its variances, both (rows, columns, channels)."""
        refinement = self._compute_refinement()[:, :, None]
        if self.observations.intensity.shape[1] == 1:
            image, variances = self.mean + refinement[:, :, 0], self.variances
            if not self.observations.is_signed:
                bounded = enforce_bounds(image, np.sqrt(variances), self.support > 0.5, self._remove_measured)
                # A projection lowers the squared error by about its squared length.
                reduction = float(np.sum((bounded - image) ** 2 * self.support) / (variances.sum() + 1e-30))
                image, variances = bounded, variances * (1 - min(reduction, _MAX_BOUNDS_REDUCTION))
            return image[:, :, None], variances[:, :, None]
        cube, variances = self._estimate_channels()
        # Each channel takes the refinement in proportion to the regression of its detail on the weighted image's.
        details = flatten_stack(cube - blur_stack(cube, 2.0))
        weighted_detail = details @ self.observations.channel_weights
        coefficients = weighted_detail @ details / (weighted_detail @ weighted_detail + 1e-100)
        return cube + refinement * coefficients, variances

    @property
    def _inflation(self) -> float:
        sampling_ratio = self.observations.reading_count / float(self.support.sum())
        inflation = _VARIANCE_INFLATION_WITH_EXEMPLARS if self._prior.exemplars else _VARIANCE_INFLATION
        return inflation ** max(1 - sampling_ratio**2, 0)

    def _fit_covariance(self, warm_start: WarmStart) -> EvidenceFit:
        """Fit the weights and the anomalies, and fix the covariance terms under them."""
        observations = self.observations
        offset_variance = 1e-2 * np.abs(self._intensity).max() ** 2 + self._noise_variances.max()  # of all-off level
        nuisance_terms: dict[Any, Array] = observations.compute_drift_covariances() | {
            "noise": self._noise_variances,
            "model_error": observations.compute_model_error_variances(),
        }
        fixed_covariance = self._low_rank.grams.pop("trend") + offset_variance
        fit = EvidenceFit(
            observations,
            self._multiscale.grams | self._low_rank.grams,
            nuisance_terms,
            fixed_covariance,
            warm_start,
        )
        fit.maximize_evidence(
            is_noise_calibrated=self._prior.is_noise_calibrated, min_score=self._prior.min_anomaly_score
        )
        ambient_covariance = fit.weights["ambient"] * nuisance_terms["ambient"][-1]
        self.dark_level = offset_variance * fit.duals.sum()  # at the first exposure
        self._offset = self.dark_level + ambient_covariance @ fit.duals
        if fit.anomalies:
            self._low_rank.add_term("anomalies", fit.anomalies.basis, np.eye(len(fit.anomalies)))
        self._multiscale.set_weights(fit.weights)
        self._low_rank.set_weights(fit.weights)
        return fit

    def _compute_refinement(self) -> Array:
        """Return the refiner's (rows, columns) predicted error, minus the part that the readings would have shown."""
        refiner = self._prior.refiner
        if refiner is None or self.observations.is_signed:  # it is trained on non-negative masks only
            return np.zeros_like(self.mean)
        return self._remove_measured(refiner.predict_error(self.compute_refiner_features()))

    def _remove_measured(self, change: Array) -> Array:
        """Return (I − C M K⁻¹ Mᵀ) `change`, for a (rows, columns) change of the image."""
        projections = (change.ravel() @ flatten_stack(self.observations.masks)).astype(float)
        return change - self._map_duals(self._solve_duals(projections[:, None]))[:, :, 0]

    def _estimate_channels(self) -> tuple[Array, Array]:
        spectra = self.spectra
        cube = self._map_duals(spectra.duals) @ spectra.mixing
        variances = self.variances[:, :, None] * (spectra.powers @ spectra.mixing**2)
        variances += spectra.compute_noise_errors(self._map_duals) @ spectra.mixing**2
        for window, profile, profile_variances, spectrum in spectra.inclusions:
            cube[window] += profile[:, :, None] * spectrum
            variances[window] += profile_variances[:, :, None] * spectrum**2
        return cube, variances

    def _compute_mean_update(self, new: Observations) -> Array:
        """Return the (rows, columns) Kalman update of the mean, with the prior covariance held fixed."""
        channel_weights = self.observations.channel_weights
        masks = flatten_stack(new.masks)
        innovations = new.intensity @ channel_weights - self._offset - self.mean.ravel() @ masks
        projections, multiscale_gram = run_concurrently(
            lambda: self._project_probes(new.masks),
            lambda: compute_symmetric_product(masks, self._multiscale.matmat(new.masks)),
            masks.size,
        )
        codes, cross_covariance = projections
        whitened = self._whiten_readings(cross_covariance)
        covariance = multiscale_gram + self._low_rank.compute_quadratic_form(codes) - whitened.T @ whitened
        noise_variances = self.weights["noise"] * new.noise_variances @ channel_weights**2
        noise_variances += self.weights["model_error"] * new.compute_model_error_variances()
        drift_std = 1e-3 * new.illumination
        covariance += np.diag(noise_variances + 1e-2 * drift_std**2) + np.outer(drift_std, drift_std)
        covariance += np.eye(len(covariance)) * (1e-5 * np.abs(covariance.diagonal()).mean() + 1e-30)
        backprojection = new.masks @ np.linalg.solve(covariance, innovations).astype(np.float32)
        return self.apply_covariance(backprojection[:, :, None])[:, :, 0]

    def _apply_covariance_serially(self, probes: Array) -> Array:
        codes, cross_covariance = self._project_probes(probes)
        duals = self._solve_duals(cross_covariance)
        products = self._multiscale.matmat(probes)
        products -= self._multiscale.cross_covariance @ duals.astype(np.float32)
        products += self._low_rank.apply_to_residual(codes, duals)
        return products.reshape(probes.shape)

    def _compute_term_mean(self, *term_names: str) -> Array:
        return self._low_rank.apply_to_residual(0, -self._duals[:, None], term_names).reshape(self.shape)

    def _subtract_reference(self, image: Array) -> Array:
        if self._prior.reference_image is None:
            return image
        reference_term = self._compute_term_mean("trend", "reference")
        return image - reference_term + reference_term.mean()

    def _project_probes(self, probes: Array) -> tuple[Array, Array]:
        """Return the probes' low-rank codes, and Mᵀ C probes."""
        codes = self._low_rank.project_stack(probes)
        multiscale_term = self._multiscale.cross_covariance.T @ flatten_stack(probes)
        return codes, multiscale_term + self._low_rank.apply_cross_covariance(codes)

    def _solve_duals(self, readings: Array) -> Array:
        return lapack.dpotrs(self._factor, readings, lower=True)[0]

    def _whiten_readings(self, readings: Array) -> Array:
        return lapack.dtrtrs(self._factor, readings, lower=True)[0]

    def _map_duals(self, duals: Array) -> Array:
        """Return C M duals as a (rows, columns, count) stack."""
        multiscale_term = self._multiscale.cross_covariance @ duals.astype(np.float32)
        return (multiscale_term + self._low_rank.apply_to_residual(0, -duals)).reshape(*self.shape, -1)
