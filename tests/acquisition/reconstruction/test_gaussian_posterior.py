"""The matrix-free posterior against dense Gaussian conditioning on an 8×8 tile."""

from typing import NamedTuple

import numpy as np
import pytest

from acquisition import samples
from acquisition.priors.exemplars import Exemplars
from acquisition.priors.prior import load_generic_prior, normalize_rms
from acquisition.reconstruction.gaussian.grid_prior import GridPrior, WarmStart
from acquisition.reconstruction.gaussian.observations import Observations
from acquisition.reconstruction.gaussian.posterior import GaussianPosterior

SHAPE = (8, 8)
PIXEL_COUNT = 64
MASK_COUNT = 24
NOISE_STD = 0.05
IDENTITY = np.eye(PIXEL_COUNT, dtype=np.float32).reshape(*SHAPE, PIXEL_COUNT)


class DenseSolution(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float


def make_grid_prior(term, scene):
    exemplars = None
    if term == "exemplars":
        rows = normalize_rms(samples.generated("parts", 40, SHAPE, 0)).reshape(40, -1)
        basis = np.linalg.svd(rows, full_matrices=False)[2][:16].T
        exemplars = Exemplars(basis.reshape(*SHAPE, -1), rows @ basis, np.array(5.0), np.array(0.25))
    return GridPrior(load_generic_prior().scales, exemplars, (0, 1, 0, 1), scene.T if term == "reference" else None)


def observe_scene(scene):
    rng = np.random.default_rng(0)
    masks = rng.random((*SHAPE, MASK_COUNT), np.float32)
    masks[:, :, :2] = [0, 1]
    intensity = rng.normal(np.tensordot(scene, masks), NOISE_STD)[:, None]
    times = 20 * np.arange(MASK_COUNT)
    return Observations(masks, intensity, np.full_like(intensity, NOISE_STD**2), intensity[:, 0], times)


def solve_dense(prior, observations, warm_start, weights):
    low_rank, multiscale = prior.build_covariance(observations, warm_start)
    low_rank.set_weights(weights)
    multiscale.set_weights(weights)
    scene_covariance = multiscale.matmat(IDENTITY) + low_rank.compute_quadratic_form(low_rank.project_stack(IDENTITY))

    masks, intensity = observations.masks.reshape(PIXEL_COUNT, -1).T.astype(float), observations.intensity[:, 0]
    offset_variance = 1e-2 * intensity.max() ** 2 + NOISE_STD**2
    drift = sum(weights[name] * term for name, term in observations.compute_drift_covariances().items())
    noise = weights["noise"] * NOISE_STD**2 + weights["model_error"] * observations.compute_model_error_variances()
    reading_covariance = masks @ scene_covariance @ masks.T + offset_variance + drift + np.diag(noise)

    gain = np.linalg.solve(reading_covariance, masks @ scene_covariance).T
    squared_distance = intensity @ np.linalg.solve(reading_covariance, intensity)
    return DenseSolution(
        mean=gain @ intensity,
        covariance=scene_covariance - gain @ masks @ scene_covariance,
        log_evidence=-0.5 * (squared_distance + np.linalg.slogdet(reading_covariance)[1]),
    )


@pytest.mark.parametrize("term", ["patches", "exemplars", "reference"])
def test_posterior_matches_dense_solve(term):
    scene = samples.generated("parts", 1, SHAPE, 1)[0]
    prior, observations = make_grid_prior(term, scene), observe_scene(scene)
    warm_start = GaussianPosterior(prior, observations, WarmStart.fit_uniform(observations)).make_warm_start()
    posterior = GaussianPosterior(prior, observations, warm_start)
    expected = solve_dense(prior, observations, warm_start, posterior.weights)

    np.testing.assert_allclose(posterior.mean.ravel(), expected.mean, atol=1e-4)
    covariance = posterior.apply_covariance(IDENTITY).reshape(PIXEL_COUNT, PIXEL_COUNT)
    np.testing.assert_allclose(covariance, expected.covariance, atol=1e-3 * expected.covariance.max())
    assert posterior.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)


def test_model_error_fitted_to_few_readings_does_not_excuse_validation_residuals():
    rng = np.random.default_rng(0)
    masks = (rng.random((*SHAPE, MASK_COUNT)) < 0.25).astype(np.float32)
    intensity = (0.5 * masks.sum(axis=(0, 1)) * rng.normal(1, 0.1, MASK_COUNT))[:, None]
    times = np.arange(MASK_COUNT)
    observations = Observations(masks, intensity, np.full_like(intensity, 1e-6), intensity[:, 0], times)
    image = np.full(SHAPE, 0.5, np.float32)
    warm_start = WarmStart(image, image, variance_reduction=1e-4, weights={"model_error": 1e8})
    posterior = GaussianPosterior(GridPrior(load_generic_prior().scales, None), observations, warm_start)
    assert posterior.validate_variances(times).estimate > 5
