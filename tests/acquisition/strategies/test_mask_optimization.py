"""Mask design against the dense posterior covariance of a 16×16 field."""

from functools import cache

import numpy as np
import pytest

from acquisition import samples
from acquisition.priors.prior import load_generic_prior
from acquisition.reconstruction.gaussian.grid_prior import GridPrior, WarmStart
from acquisition.reconstruction.gaussian.observations import Observations
from acquisition.reconstruction.gaussian.posterior import GaussianPosterior
from acquisition.strategies.adaptive.eigenvectors import find_leading_eigenvectors
from acquisition.strategies.adaptive.mask_optimization import ScalarNoiseModel, optimize_masks

SHAPE = (16, 16)
PIXEL_COUNT = 256


@cache
def fit_posterior():
    """Return a posterior after 60 random masks, and its dense covariance."""
    masks = np.random.default_rng(0).random((*SHAPE, 60), np.float32)
    intensity = np.tensordot(samples.photographs(1, SHAPE, 0)[0], masks)[:, None]
    observations = Observations(masks, intensity, np.full_like(intensity, 0.01), intensity[:, 0], np.arange(60))
    prior = GridPrior(load_generic_prior().scales, None)
    warm_start = GaussianPosterior(prior, observations, WarmStart.fit_uniform(observations)).make_warm_start()
    posterior = GaussianPosterior(prior, observations, warm_start)
    identity = np.eye(PIXEL_COUNT, dtype=np.float32).reshape(*SHAPE, -1)
    return posterior, posterior.apply_covariance(identity).reshape(PIXEL_COUNT, -1).astype(float)


def compute_error_reduction(masks, noise):
    posterior, covariance = fit_posterior()
    masks = masks.reshape(PIXEL_COUNT, -1)
    intensity = posterior.mean.ravel() @ masks
    noise_variances = noise.floor + noise.shot * intensity + noise.flicker * intensity**2
    products = covariance @ masks
    return np.trace(np.linalg.solve(masks.T @ products + np.diag(noise_variances), products.T @ products))


def test_eigenvectors_capture_leading_variance():
    posterior, covariance = fit_posterior()
    basis, eigenvalue = find_leading_eigenvectors(posterior, 30, 1.7, np.random.default_rng(0))
    expected = np.linalg.eigvalsh(covariance)[-30:]
    np.testing.assert_allclose(basis.T @ basis, np.eye(30), atol=1e-2)
    assert np.trace(basis.T @ covariance @ basis) > 0.93 * expected.sum()
    assert eigenvalue == pytest.approx(expected[0], rel=0.3)


@pytest.mark.parametrize("noise", [(1, 0, 0), (1e-4, 0.01, 0), (1e-4, 0, 1e-4)], ids=["read", "shot", "flicker"])
def test_optimization_increases_error_reduction(noise):
    noise = ScalarNoiseModel(*noise)
    masks = np.random.default_rng(1).random((*SHAPE, 20), np.float32).round()
    optimized = optimize_masks(fit_posterior()[0], masks, noise, step_count=2)
    assert 0 <= optimized.min() <= optimized.max() <= 1
    assert compute_error_reduction(optimized, noise) > 1.5 * compute_error_reduction(masks, noise)
