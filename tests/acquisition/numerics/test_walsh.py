import numpy as np
import pytest
from scipy.fft import dctn
from scipy.ndimage import label

from acquisition.numerics.walsh import WalshTransform


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (8, 16), (5, 7), (33, 20)])
def test_fast_transform_matches_the_pattern_matrix(shape):
    walsh, images = WalshTransform(shape), np.random.default_rng(0).random((2, *shape))
    matrix = walsh.make_patterns(np.arange(walsh.size)).reshape(walsh.size, -1)
    assert np.allclose(walsh.transform(images), images.reshape(2, -1) @ matrix.T)
    assert np.allclose(walsh.adjoint(walsh.transform(images)) / walsh.size, images)


def test_pattern_index_encodes_its_sequencies():
    patterns = WalshTransform((8, 16)).make_patterns(np.arange(128))
    row_sequencies = np.count_nonzero(np.diff(patterns[:, :, 0]), 1)
    column_sequencies = np.count_nonzero(np.diff(patterns[:, 0]), 1)
    assert np.array_equal(row_sequencies * 16 + column_sequencies, np.arange(128))


def test_cake_cutting_order_sorts_by_block_count():
    walsh = WalshTransform((8, 8))
    block_counts = [
        label(pattern > 0)[1] + label(pattern < 0)[1] for pattern in walsh.make_patterns(walsh.order_by_block_count())
    ]
    assert block_counts == sorted(block_counts) and block_counts[-1] == 64


def test_variances_match_the_dct_spectrum():
    walsh, spectrum = WalshTransform((6, 8)), np.random.default_rng(0).random((6, 8))
    dct_coefficients = dctn(walsh.make_patterns(np.arange(walsh.size)), axes=(1, 2), norm="ortho")
    assert np.allclose(walsh.compute_variances(spectrum), (dct_coefficients**2 * spectrum).sum(axis=(1, 2)))
