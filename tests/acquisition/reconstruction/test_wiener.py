import numpy as np
import pytest

from acquisition import samples
from acquisition.numerics.walsh import WalshTransform
from acquisition.reconstruction.drift import compute_drift_basis, compute_drift_covariance
from acquisition.reconstruction.operators import DenseOperator, PatternOperator
from acquisition.reconstruction.wiener import fit_wiener_prior, solve_wiener

SHAPE = (6, 8)
MASK_COUNT = 20
OPERATORS = {
    "dense": DenseOperator(np.random.default_rng(0).normal(size=(MASK_COUNT, *SHAPE))),
    "walsh": PatternOperator(WalshTransform(SHAPE), np.random.default_rng(0).permutation(64)[:MASK_COUNT]),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint_passes_the_dot_test(name):
    rng = np.random.default_rng(1)
    images = rng.normal(size=(2, *SHAPE))
    weights = rng.normal(size=(2, MASK_COUNT))
    expected = np.vdot(images, OPERATORS[name].apply_adjoint(weights))
    assert np.vdot(OPERATORS[name].measure_images(images), weights) == pytest.approx(expected)


@pytest.mark.parametrize("matrix_free", [True, False])
@pytest.mark.parametrize("name", OPERATORS)
def test_wiener_estimate_matches_the_information_form(name, matrix_free):
    operator = OPERATORS[name]
    scenes = samples.generated("leaves", 7, SHAPE)
    prior = fit_wiener_prior(scenes[2:])
    pixel_basis = np.eye(48).reshape(48, *SHAPE)
    covariance = prior.apply_covariance(pixel_basis).reshape(48, 48)
    masks = operator.measure_images(pixel_basis).T
    noise_variances = np.linspace(0.01, 0.1, MASK_COUNT)
    readings = operator.measure_images(scenes[:2])

    precision = np.linalg.inv(covariance) + masks.T / noise_variances @ masks
    information = np.linalg.solve(covariance, prior.mean.ravel()) + readings / noise_variances @ masks
    prior_variances = np.diag(masks @ covariance @ masks.T) if matrix_free else None
    images = solve_wiener(operator, prior, readings, noise_variances, prior_variances)
    np.testing.assert_allclose(images.reshape(2, -1), np.linalg.solve(precision, information.T).T, atol=1e-3)


@pytest.mark.parametrize("stop", [1, 5, 200, 2000])
def test_drift_basis_factorizes_the_drift_covariance(stop):
    times = np.arange(0, stop, stop // 100 + 1)
    basis = compute_drift_basis(times)
    np.testing.assert_allclose(basis @ basis.T, compute_drift_covariance(times), atol=0.01)
