"""The observations so far, and the choice by evidence between the learned and the generic prior."""

from dataclasses import dataclass, replace

import numpy as np

from ...numerics.resampling import downscale_shape
from .covariance import Weights
from .grid_prior import GridPrior, WarmStart
from .motion import register_masks
from .observations import Observations
from .posterior import GaussianPosterior

# Masks are designed at half resolution while that grid has at least this many cells, in all and per reading.
_MIN_COARSE_CELLS = 900
_MIN_COARSE_CELLS_PER_READING = 7

# The priors are compared between these reading counts, if `max_weight_ratio` reaches the threshold.
_MIN_COMPARISON_READINGS = 14
_MAX_COMPARISON_READINGS = 700
_WEIGHT_RATIO_THRESHOLD = 1.5
# Below this reading count exemplars can hallucinate, so their log evidence must exceed the generic prior's.
_MIN_TRUSTED_READINGS = 200
_EXEMPLAR_MARGIN = 1.0
# Otherwise a switch in either direction needs this margin of log evidence.
_SWITCH_MARGIN = 4.0
_SWITCH_MARGIN_PER_READING = 0.08
_DECISIVE_MARGIN = 6.0  # beyond the required one; it postpones the next comparison
_OUTLIER_THRESHOLD = 2.5  # above it, the learned prior is discarded for the rest of the run

_MAX_COLD_READINGS = 200
_MAX_NEGATIVE_ENERGY = 0.01  # as a fraction of the mean's energy
_MODEL_ERROR_WEIGHTS = (1e4, 1e6, 1e8)  # initial values for restarts
_MISMATCH_WEIGHT = 1e5  # errors of 0.3 % of the illumination
# Of a new anomaly. A false one costs mask design one exposure, but would show in a picture.
_MIN_DESIGN_SCORE = 25.0
_MIN_PICTURE_SCORE = 45.0
_MIN_DISPLACEMENT = 0.25  # cells; the posterior itself corrects less than that
_MAX_REGISTRATIONS = 3
_NUISANCE_TERMS = ("noise", "model_error", "lamp", "ambient", "motion")


@dataclass(frozen=True)
class Inference:
    """An immutable state, so that a picture can be taken without affecting later masks."""

    prior: GridPrior
    fallback_prior: GridPrior | None
    observations: Observations | None = None
    posterior: GaussianPosterior | None = None  # given `observations`, possibly at half resolution
    pending_observations: tuple[Observations, ...] = ()
    next_comparison: int = _MIN_COMPARISON_READINGS  # a reading count
    is_decided: bool = False  # the latest comparison favoured the learned prior by `_DECISIVE_MARGIN`
    uses_fallback: bool = False

    @property
    def has_model_mismatch(self) -> bool:
        """Whether the fitted model error far exceeds the noise."""
        if self.posterior is None or (weight := self.posterior.weights["model_error"]) < _MISMATCH_WEIGHT:
            return False
        observations = self.posterior.observations
        model_error_variance = weight * observations.compute_model_error_variances().mean()
        return bool(model_error_variance > 10 * observations.noise_variances.mean())

    @property
    def _active_prior(self) -> GridPrior:
        return self.fallback_prior if self.uses_fallback and self.fallback_prior else self.prior

    def add_observations(self, observations: Observations) -> Inference:
        return replace(self, pending_observations=(*self.pending_observations, observations))

    def update_posterior(self, *, for_picture: bool, has_fine_masks: bool = False) -> Inference:
        """Return the state conditioned on all observations.

        Unless it is `for_picture`, it serves only mask design, at half resolution while the masks allow that.
        """
        is_coarse = self.posterior and self.observations and self.posterior.shape != self.observations.shape
        if not self.pending_observations and not (for_picture and is_coarse):
            return self
        pending = list(self.pending_observations)
        new = Observations.concatenate(pending).average_repeats() if pending else None
        observations = Observations.concatenate([part for part in (self.observations, new) if part is not None])
        fitter = _Fitter.choose_grid(observations, for_picture, has_fine_masks)
        posterior = self._restart_if_negative(fitter, self._fit_posterior(fitter, new))
        return replace(self, observations=observations, pending_observations=())._select_prior(fitter, posterior)

    def compensate_motion(self) -> tuple[GaussianPosterior, float]:
        """Return the posterior of the scene at its mean position, and the distance in cells that it moved."""
        assert self.posterior is not None and self.observations is not None
        posterior, displacement = self.posterior, np.zeros(2)
        for _ in range(_MAX_REGISTRATIONS):
            if np.hypot(*posterior.fit.displacement) < _MIN_DISPLACEMENT:
                break
            displacement += posterior.fit.displacement
            fitter = _Fitter(register_masks(self.observations, displacement), is_coarse=False, is_for_picture=True)
            posterior = fitter.fit_posterior(self._active_prior, replace(posterior.make_warm_start(), anomalies=None))
        return posterior, float(np.hypot(*displacement))

    def _fit_posterior(self, fitter: _Fitter, new: Observations | None) -> GaussianPosterior:
        """Start from the previous posterior, unless it had too few of the readings."""
        count = fitter.observations.reading_count
        previous = self.posterior
        if previous and previous.observations.masks.any() and count <= 3 * previous.observations.reading_count + 8:
            warm_start = previous.make_warm_start(new and new.resample_masks(previous.shape))
            return fitter.fit_posterior(self._active_prior, warm_start)
        return fitter.fit_cold_posterior(self._active_prior)

    def _restart_if_negative(self, fitter: _Fitter, posterior: GaussianPosterior) -> GaussianPosterior:
        """A negative mean indicates model error fitted as detail. Restart with larger weights, and keep the best."""
        if fitter.observations.reading_count < _MIN_COMPARISON_READINGS or fitter.observations.is_signed:
            return posterior
        for weight in _MODEL_ERROR_WEIGHTS:
            is_negative = np.sum(np.minimum(posterior.mean, 0) ** 2) > _MAX_NEGATIVE_ENERGY * np.sum(posterior.mean**2)
            if is_negative and weight > posterior.weights["model_error"]:
                warm_start = replace(WarmStart.fit_uniform(fitter.observations), weights={"model_error": weight})
                candidate = fitter.fit_posterior(self._active_prior, warm_start, 1)
                if candidate.log_evidence > posterior.log_evidence:
                    posterior = candidate
        return posterior

    def _select_prior(self, fitter: _Fitter, posterior: GaussianPosterior) -> Inference:
        """Return the state with `posterior`, or with that of the other prior if the evidence favours it."""
        count = fitter.observations.reading_count
        if self.fallback_prior and count > 5 and posterior.outlier_score > _OUTLIER_THRESHOLD:
            posterior = fitter.fit_cold_posterior(self.fallback_prior)
            return Inference(self.fallback_prior, None, self.observations, posterior, uses_fallback=True)
        is_picture_at_risk = fitter.is_for_picture and self.prior.exemplars and 5 < count < _MIN_TRUSTED_READINGS
        is_due = count >= self.next_comparison or (is_picture_at_risk and not self.is_decided)
        is_good_fit = posterior.max_weight_ratio < _WEIGHT_RATIO_THRESHOLD
        if self.fallback_prior is None or not is_due or count > _MAX_COMPARISON_READINGS or is_good_fit:
            return replace(self, posterior=posterior)

        weights: Weights = {name: posterior.weights[name] for name in _NUISANCE_TERMS}
        other_prior = self.prior if self.uses_fallback else self.fallback_prior
        candidate = fitter.fit_posterior(other_prior, replace(posterior.make_warm_start(), weights=weights))
        learned, generic = (candidate, posterior) if self.uses_fallback else (posterior, candidate)
        excess = learned.log_evidence - generic.log_evidence - self._get_required_margin(count)
        is_decided = excess > _DECISIVE_MARGIN
        return replace(
            self,
            posterior=generic if excess < 0 else learned,
            next_comparison=count * (9 if is_decided else 3),
            is_decided=is_decided,
            uses_fallback=excess < 0,
        )

    def _get_required_margin(self, reading_count: int) -> float:
        """Return the log evidence that the learned prior needs over the generic one."""
        hysteresis = _SWITCH_MARGIN + _SWITCH_MARGIN_PER_READING * reading_count
        if self.uses_fallback:
            return hysteresis
        return _EXEMPLAR_MARGIN if self.prior.exemplars and reading_count < _MIN_TRUSTED_READINGS else -hysteresis


@dataclass(frozen=True)
class _Fitter:
    """Fits posteriors to one set of observations, at full or half resolution."""

    observations: Observations
    is_coarse: bool
    is_for_picture: bool = False

    @classmethod
    def choose_grid(cls, observations: Observations, for_picture: bool, has_fine_masks: bool) -> _Fitter:
        coarse_shape = downscale_shape(observations.shape, 1)
        min_cells = max(_MIN_COARSE_CELLS, _MIN_COARSE_CELLS_PER_READING * observations.reading_count)
        if for_picture or has_fine_masks or np.prod(coarse_shape) < min_cells:
            return cls(observations, is_coarse=False, is_for_picture=for_picture)
        return cls(observations.resample_masks(coarse_shape), is_coarse=True)

    def fit_cold_posterior(self, prior: GridPrior) -> GaussianPosterior:
        """Fit without an earlier posterior. Many readings take their warm start from the first half, recursively."""
        count = self.observations.reading_count
        if count <= _MAX_COLD_READINGS:
            return self.fit_posterior(prior, WarmStart.fit_uniform(self.observations), 0 if count < 8 else 2)
        first_half, second_half = self.observations.split_readings(count // 2)
        previous = replace(self, observations=first_half).fit_cold_posterior(prior)
        return self.fit_posterior(prior, previous.make_warm_start(second_half))

    def fit_posterior(self, prior: GridPrior, warm_start: WarmStart, refit_count: int = 0) -> GaussianPosterior:
        shape = self.observations.shape
        prior = prior.downscale_grid(shape) if self.is_coarse else prior
        prior = replace(prior, min_anomaly_score=_MIN_PICTURE_SCORE if self.is_for_picture else _MIN_DESIGN_SCORE)
        posterior = GaussianPosterior(prior, self.observations, warm_start.resample_images(shape))
        for _ in range(max(refit_count, posterior.fit.has_moved_far)):
            posterior = GaussianPosterior(prior, self.observations, posterior.make_warm_start())
        return posterior
