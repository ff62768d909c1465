"""Principal component analysis. Neither function centres the samples: the caller subtracts the mean if needed."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from devices.typing import Array

MAX_GRAM_SIZE = 4096  # the side of the largest matrix that the exact method decomposes
_RANK_TOLERANCE = 1e-10  # relative to the largest eigenvalue
_BLOCK_SIZE = 2048  # samples summed in their own precision, before accumulating in float64


class PrincipalComponents(NamedTuple):
    axes: Array  # (rank, features), orthonormal rows in descending order of singular value
    singular_values: Array  # (rank,)


def compute_exact_pca(samples: Array) -> PrincipalComponents:
    """All components of `samples` (count, features) in float64, from the smaller of the two Gram matrices.

    Each axis has a non-negative sum. With more features than samples, axes of zero variance are omitted.
    If both dimensions exceed `MAX_GRAM_SIZE`, evenly spaced samples are used, at most that many.
    """
    sample_count, feature_count = samples.shape
    if feature_count <= min(sample_count, MAX_GRAM_SIZE):
        blocks = np.array_split(samples, -(-sample_count // _BLOCK_SIZE))
        eigenvalues, eigenvectors = np.linalg.eigh(sum((block.T @ block).astype(float) for block in blocks))
        axes = eigenvectors.T
    else:
        subset = samples[:: -(-sample_count // MAX_GRAM_SIZE)].astype(float)
        eigenvalues, eigenvectors = np.linalg.eigh(subset @ subset.T)
        is_significant = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
        eigenvalues = eigenvalues[is_significant]
        axes = (eigenvectors[:, is_significant] / np.sqrt(eigenvalues)).T @ subset
    axes *= np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    return PrincipalComponents(np.ascontiguousarray(axes[::-1]), np.sqrt(np.maximum(eigenvalues[::-1], 0)))


def compute_randomized_pca(
    samples: Array, rank: int, rng: np.random.Generator, *, oversampling: int = 48, iteration_count: int = 3
) -> PrincipalComponents:
    """The leading `min(rank, count, features)` components of `samples` (count, features), by subspace iteration.

    Float32 samples give float32 components. The subspace has `rank + oversampling` dimensions.
    """
    subspace = rng.standard_normal((samples.shape[1], min(rank + oversampling, *samples.shape)), np.float32)
    for _ in range(iteration_count):
        left_subspace = qr(samples @ subspace, mode="economic")[0]
        subspace = qr(samples.T @ left_subspace, mode="economic")[0]
    projections = (samples @ subspace).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(projections.T @ projections)
    axes = (subspace @ eigenvectors[:, ::-1][:, :rank].astype(subspace.dtype)).T
    return PrincipalComponents(axes, np.sqrt(np.maximum(eigenvalues[::-1][:rank], 0)).astype(subspace.dtype))
