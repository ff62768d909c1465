"""Sparse coding of image patches in an overcomplete dictionary."""

import numpy as np

from devices.typing import Array

from .patches import blend_patches, extract_patches
from .spams_library import import_spams

_RESIDUAL_FACTOR = 1.05  # pursuit stops at this multiple of the noise's standard deviation


def make_dct_dictionary(patch_size: int) -> Array:
    """Unit-norm atoms (4 × patch_size², patch_size²) of an overcomplete DCT, for zero-mean patches."""
    cosines = np.cos(np.outer(np.arange(2 * patch_size), np.arange(patch_size)) * np.pi / (2 * patch_size))
    cosines[1:] -= cosines[1:].mean(axis=1, keepdims=True)
    atoms = np.kron(cosines, cosines)
    # A zero-mean impulse replaces the constant atom, which zero-mean patches never use.
    atoms[0] = np.eye(patch_size**2)[patch_size * (patch_size + 1) // 2] - 1 / patch_size**2
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def sparse_denoise(image: Array, atoms: Array, noise_std: float) -> Array:
    """Denoise `image` (rows, columns) by orthogonal matching pursuit of each patch in `atoms` (count, patch pixels)."""
    spams = import_spams()
    pixel_count = atoms.shape[1]
    patches = extract_patches(image.astype(float), round(pixel_count**0.5))
    signals = patches.reshape(-1, pixel_count)
    means = signals.mean(axis=1, keepdims=True)
    dictionary = np.asfortranarray(atoms.T / np.linalg.norm(atoms, axis=1))
    max_squared_residual = pixel_count * (_RESIDUAL_FACTOR * noise_std) ** 2
    codes = spams.omp((signals - means).T, dictionary, L=pixel_count // 2, eps=max_squared_residual, numThreads=1)
    return blend_patches((codes.T @ dictionary.T + means).reshape(patches.shape))
