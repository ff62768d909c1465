import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import correlate

from acquisition.numerics.convolution import convolve_stack
from acquisition.numerics.spline_wavelets import HAAR, QUADRATIC
from acquisition.numerics.wavelet_pyramid import make_pyramid


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(st.integers(1, 40), st.integers(1, 40)), st.sampled_from([HAAR, QUADRATIC]))
def test_transform_is_orthonormal_and_a_constant_has_no_detail(shape, order):
    pyramid = make_pyramid(shape, order)
    image = np.random.default_rng(0).random(shape)
    coefficients = pyramid.analyze(image)
    assert np.linalg.norm(coefficients) == pytest.approx(np.linalg.norm(image), rel=1e-5)
    np.testing.assert_allclose(pyramid.synthesize(coefficients), image, atol=1e-5)
    np.testing.assert_allclose(pyramid.analyze(np.ones(shape)).ravel()[1:], 0, atol=1e-4)


def test_convolution_matches_scipy():
    rng = np.random.default_rng(0)
    stack, kernel = rng.random((2, 70, 9, 3), np.float32), rng.random((3, 3, 3), np.float32)
    expected = [correlate(image, kernel, mode="constant")[:, :, 1] for image in stack]
    np.testing.assert_allclose(convolve_stack(stack, kernel.reshape(-1, 1))[..., 0], expected, rtol=1e-5)
