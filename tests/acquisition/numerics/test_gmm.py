import numpy as np
from scipy.stats import multivariate_normal

from acquisition.numerics.gmm import fit_gaussian_mixture

RNG = np.random.default_rng(0)
SAMPLES = np.vstack([RNG.normal(0, [1, 3], (3000, 2)), RNG.normal([9, 0], 0.5, (1000, 2))])


def test_fit_recovers_generating_parameters():
    mixture = fit_gaussian_mixture(SAMPLES, 2, iteration_count=40)
    order = np.argsort(-mixture.weights)
    np.testing.assert_allclose(mixture.weights[order], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(mixture.means[order], [[0, 0], [9, 0]], atol=0.15)
    np.testing.assert_allclose(mixture.covariances[order], [np.diag([1, 9]), np.eye(2) / 4], rtol=0.1, atol=0.2)


def test_log_joint_and_responsibilities_match_scipy():
    mixture = fit_gaussian_mixture(SAMPLES, 3, iteration_count=2)
    expected = np.array(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(SAMPLES)
            for weight, mean, covariance in zip(*mixture, strict=True)
        ]
    )
    np.testing.assert_allclose(mixture.compute_log_joint(SAMPLES), expected, rtol=1e-4)
    posterior = np.exp(expected) / np.exp(expected).sum(axis=0)
    np.testing.assert_allclose(mixture.compute_responsibilities(SAMPLES), posterior, atol=2 * np.exp(-4))


def test_identical_samples_give_one_component_at_the_variance_floor():
    mixture = fit_gaussian_mixture(np.ones((50, 3)), 4, variance_floor=0.01)
    np.testing.assert_allclose(mixture.covariances, [0.01 * np.eye(3)], atol=1e-7)
