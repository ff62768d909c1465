"""Noise estimation for images (rows, columns, bands)."""

import numpy as np
import scipy.fft
from numpy.typing import NDArray
from scipy import ndimage

from devices.typing import Array

from ..numerics.patches import extract_patches

_BLOCK_SIZE = 8
_MIN_BLOCK_COUNT = 4
_HIGH_FREQUENCY = 10  # the smallest sum of a DCT coefficient's two indices that counts as high frequency


def find_noisy_values(image: Array) -> NDArray[np.bool_]:
    """A mask like `image`, False for NaN and inside constant areas of 5×5 or more, such as fill or saturation."""
    is_valid = np.isfinite(image)
    values = np.where(is_valid, image, 0)
    differs = np.zeros(image.shape, bool)
    differs[:-1] = values[1:] != values[:-1]
    differs[:, :-1] |= values[:, 1:] != values[:, :-1]
    dilated = ndimage.maximum_filter(differs, 4, origin=-1, axes=(0, 1))
    return is_valid & ndimage.minimum_filter(dilated, 5, origin=2, axes=(0, 1))


def find_populated_bands(is_valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For `is_valid` (..., bands), whether each band has more than half the largest band's count of valid values."""
    counts = is_valid.reshape(-1, is_valid.shape[-1]).sum(axis=0)
    return counts > counts.max() / 2


def estimate_noise(image: Array) -> Array:
    """Standard deviations (bands,), which are 0 for unpopulated bands.

    They are those of the high DCT frequencies in the least textured blocks, after regression on the other bands.
    """
    blocks = _split_into_blocks(np.where(find_noisy_values(image), image, np.nan))
    is_complete: NDArray[np.bool_] = np.isfinite(blocks.sum(axis=(1, 2)))
    bands = np.flatnonzero(find_populated_bands(is_complete)) if len(blocks) else np.empty(0, int)
    blocks = blocks[is_complete[:, bands].all(axis=1)][..., bands]
    block_count = len(blocks) if len(bands) else 0
    if block_count < _MIN_BLOCK_COUNT:
        raise ValueError(
            f"cannot estimate noise: found {block_count} valid {_BLOCK_SIZE}x{_BLOCK_SIZE} blocks, "
            f"need at least {_MIN_BLOCK_COUNT}; pass noise= (--noise)"
        )
    # Clipping removes noise, so clipped blocks are ranked last.
    is_extreme = (blocks == blocks.min(axis=(0, 1, 2))) | (blocks == blocks.max(axis=(0, 1, 2)))
    is_clipped = is_extreme.mean(axis=(1, 2)).max(axis=1) > 0.1
    spectra = scipy.fft.dctn(blocks.astype(float), axes=(1, 2), norm="ortho")
    frequency = np.add.outer(np.arange(_BLOCK_SIZE), np.arange(_BLOCK_SIZE))
    low_frequencies = spectra[:, (frequency > 0) & (frequency < _HIGH_FREQUENCY)]
    high_frequencies = spectra[:, frequency >= _HIGH_FREQUENCY]
    # Ranking by low frequencies alone leaves the noise in the high frequencies unbiased.
    texture_energy = np.sum(low_frequencies**2 / np.mean(low_frequencies**2 + 1e-60, axis=(0, 1)), axis=(1, 2))
    selected_indices = np.lexsort((texture_energy, is_clipped))[: max(block_count // 4, len(bands), 16)]
    coefficients = high_frequencies[selected_indices].reshape(-1, len(bands))
    gram = coefficients.T @ coefficients
    precision = np.linalg.inv(gram + np.diag(1e-9 * gram.diagonal() + 1e-60))
    degrees_of_freedom = max(len(coefficients) - len(bands) + 1, 1)
    noise_std = np.zeros(image.shape[2])
    noise_std[bands] = 1 / np.sqrt(precision.diagonal() * degrees_of_freedom)
    return noise_std


def _split_into_blocks(image: Array) -> Array:
    """The complete, disjoint blocks, as (count, _BLOCK_SIZE, _BLOCK_SIZE, bands)."""
    if min(image.shape[:2]) < _BLOCK_SIZE:
        return np.empty((0, _BLOCK_SIZE, _BLOCK_SIZE, image.shape[2]))
    blocks = extract_patches(image, _BLOCK_SIZE, stride=_BLOCK_SIZE, pad_mode=None)
    return blocks.reshape(-1, *blocks.shape[2:])
