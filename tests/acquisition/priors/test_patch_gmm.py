import numpy as np

from acquisition.priors.patch_gmm import PATCH_SIZE, PATCH_STRIDE, PatchCovariance


def test_patch_covariance_matches_sum_of_blocks():
    rng = np.random.default_rng(0)
    blocks = rng.normal(size=(4, 5, PATCH_SIZE**2, PATCH_SIZE**2))
    image = rng.normal(size=(8, 11))
    padded = np.pad(image, [(PATCH_STRIDE, 4)] * 2)
    expected = np.zeros_like(padded)
    for row, column in np.ndindex(4, 5):
        top, left = row * PATCH_STRIDE, column * PATCH_STRIDE
        patch = np.s_[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
        expected[patch] += (blocks[row, column] @ padded[patch].ravel()).reshape(PATCH_SIZE, PATCH_SIZE)

    cell_blocks = blocks.reshape(4, 5, *(2, PATCH_STRIDE) * 4).transpose(0, 1, 2, 4, 6, 8, 7, 9, 3, 5)
    covariance = PatchCovariance(cell_blocks.reshape(4, 5, 2, 2, 2, 2, PATCH_STRIDE**2, PATCH_STRIDE**2))
    product = covariance.matmat(image[:, :, None])[:, :, 0]
    np.testing.assert_allclose(product, expected[PATCH_STRIDE:-4, PATCH_STRIDE:-4], atol=1e-4)
