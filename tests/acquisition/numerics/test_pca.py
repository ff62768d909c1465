import numpy as np
import pytest

from acquisition.numerics.pca import compute_exact_pca, compute_randomized_pca


def make_samples(count, feature_count):
    return np.random.default_rng(0).normal(size=(count, feature_count)) * 0.8 ** np.arange(feature_count)


@pytest.mark.parametrize("shape", [(5000, 12), (12, 12), (7, 30), (1, 5)])
def test_exact_pca_matches_svd(shape):
    samples = make_samples(*shape)
    _, singular_values, axes = np.linalg.svd(samples, full_matrices=False)
    result = compute_exact_pca(samples)
    np.testing.assert_allclose(result.singular_values, singular_values, rtol=1e-6)
    np.testing.assert_allclose(result.axes, axes * np.sign(axes.sum(axis=1, keepdims=True)), atol=1e-6)


def test_exact_pca_omits_null_axes_of_wide_matrix():
    assert compute_exact_pca(make_samples(2, 30)[[0, 1, 0, 1]]).axes.shape == (2, 30)


@pytest.mark.parametrize(("shape", "expected_rank"), [((300, 100), 6), ((4, 100), 4)])
def test_randomized_pca_matches_leading_exact_components(shape, expected_rank):
    samples = make_samples(*shape)
    expected = compute_exact_pca(samples)
    result = compute_randomized_pca(samples.astype(np.float32), 6, np.random.default_rng(1))
    assert result.axes.dtype == np.float32
    np.testing.assert_allclose(result.singular_values, expected.singular_values[:expected_rank], rtol=1e-4)
    np.testing.assert_allclose(np.abs(result.axes @ expected.axes[:expected_rank].T), np.eye(expected_rank), atol=1e-3)
