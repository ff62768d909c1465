import numpy as np
import pytest
from scipy.fft import dctn

from acquisition.numerics.transforms import FourierTransform, RasterTransform


@pytest.mark.parametrize("transform_type", [FourierTransform, RasterTransform])
@pytest.mark.parametrize("shape", [(4, 6), (5, 3), (1, 8)])
def test_fast_operations_match_an_orthogonal_dense_matrix(transform_type, shape):
    transform = transform_type(shape)
    patterns = transform.make_patterns(np.arange(transform.size))
    matrix = patterns.reshape(transform.size, -1)
    images = np.random.default_rng(0).random((2, *shape))
    vectors = images.reshape(2, -1)
    assert np.allclose(matrix @ matrix.T, transform.size * np.eye(transform.size))
    assert np.allclose(transform.transform(images), vectors @ matrix.T)
    assert np.allclose(transform.adjoint(vectors).reshape(2, -1), vectors @ matrix)
    powers = dctn(patterns, axes=(1, 2), norm="ortho") ** 2
    assert np.allclose(transform.compute_variances(images[0]), np.tensordot(powers, images[0], 2))
