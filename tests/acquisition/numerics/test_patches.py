import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acquisition.numerics.patches import blend_patches, extract_patches
from acquisition.numerics.sparse_coding import make_dct_dictionary, sparse_denoise


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 6), st.sampled_from([(), (3,)]))
def test_blend_inverts_extract(row_count, column_count, patch_size, channel_shape):
    image = np.random.default_rng(0).random((row_count, column_count, *channel_shape))
    np.testing.assert_allclose(blend_patches(extract_patches(image, patch_size)), image)


@pytest.mark.parametrize(
    ("pad_mode", "pad_width"), [("reflect", [(3, 5), (3, 3)]), ("symmetric", [(3, 5), (3, 3)]), (None, 0)]
)
def test_strided_patches_match_slices_of_padded_image(pad_mode, pad_width):
    image = np.arange(90.0).reshape(10, 9)
    padded = np.pad(image, pad_width, pad_mode or "edge")
    expected = [
        [padded[top : top + 6, left : left + 6] for left in range(0, padded.shape[1] - 5, 3)]
        for top in range(0, len(padded) - 5, 3)
    ]
    np.testing.assert_array_equal(extract_patches(image, 6, stride=3, pad_mode=pad_mode), expected)


def test_sparse_denoise_reduces_error():
    clean = np.outer(np.sin(np.arange(24) / 3), np.cos(np.arange(20) / 4))
    noisy = np.random.default_rng(0).normal(clean, 0.1)
    assert np.std(sparse_denoise(noisy, make_dct_dictionary(8), 0.1) - clean) < 0.06
