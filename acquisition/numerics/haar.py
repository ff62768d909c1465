"""The two-dimensional Haar wavelet basis for any shape, as a sparse matrix with a tree over its rows."""

import numpy as np
from scipy import sparse

from devices.typing import Shape

from .walsh import Indices

MAX_PIXEL_COUNT = 2**20  # building the matrix takes about 1 kB for each pixel


def build_haar_tree(shape: Shape) -> tuple[sparse.csr_array, Indices]:
    """Return orthonormal (pixels, pixels) atoms, coarse to fine, and their (pixels,) parents.

    An atom's parent has the same orientation, one level coarser. The root is constant, and its parent is -1.
    """
    pixel_count = shape[0] * shape[1]
    if pixel_count > MAX_PIXEL_COUNT:
        raise ValueError(f"the Haar tree takes up to {MAX_PIXEL_COUNT:,} pixels, not {pixel_count:,}")
    subbands = [sparse.csr_array(np.full((1, pixel_count), pixel_count**-0.5))]
    parents = [np.array([-1])]
    finest_atoms = np.zeros((3, pixel_count), np.int64)  # by orientation: the finest atom so far that covers each pixel
    for level in range((max(shape) - 1).bit_length()):
        row_scaling, row_wavelet = _build_level(shape[0], level)
        column_scaling, column_wavelet = _build_level(shape[1], level)
        orientations = (row_wavelet, column_scaling), (row_scaling, column_wavelet), (row_wavelet, column_wavelet)
        for finest_atom, factors in zip(finest_atoms, orientations, strict=True):
            subband = sparse.csr_array(sparse.kron(*factors, format="csr"))
            atom_indices = sum(map(len, parents)) + np.arange(subband.shape[0])
            parents.append(finest_atom[subband.indices[subband.indptr[:-1]]])
            finest_atom[subband.indices] = np.repeat(atom_indices, np.diff(subband.indptr))
            subbands.append(subband)
    return sparse.vstack(subbands, format="csr"), np.concatenate(parents)


def _build_level(length: int, level: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the unit-norm scaling functions and wavelets of 2**level intervals, each as (count, length).

    An interval of one sample has no wavelet.
    """
    half_indices = np.arange(length) * 2 ** (level + 1) // length
    _, interval_indices, interval_lengths = np.unique(half_indices // 2, return_inverse=True, return_counts=True)
    steps = half_indices % 2 - (np.bincount(interval_indices, half_indices % 2) / interval_lengths)[interval_indices]
    norms = np.sqrt(np.bincount(interval_indices, steps**2))
    coordinates = interval_indices, np.arange(length)
    scaling_functions = sparse.csr_array((interval_lengths[interval_indices] ** -0.5, coordinates))
    wavelets = sparse.csr_array((-steps / np.where(norms, norms, 1)[interval_indices], coordinates))
    return scaling_functions, wavelets[np.flatnonzero(norms)]
