"""Dense linear algebra, specialised for speed."""

import numpy as np
from scipy.linalg import blas, lapack

from devices.typing import Array

from ..parallel import run_concurrently

_BLOCK_SIZE = 64  # rows of a symmetric product


def orthonormalize_columns(columns: Array) -> Array:
    """Return a float32 basis of the span of (length, count) `columns`, by regularised Cholesky QR."""
    columns = columns / (max(columns.max(), -columns.min()) + np.float32(1e-30))
    gram = (columns.T @ columns).astype(float)
    gram[np.diag_indices_from(gram)] += 1e-6 * gram.trace() / len(gram) ** 0.5 + 1e-30
    inverse = lapack.dtrtri(lapack.dpotrf(gram)[0])[0].astype(np.float32)
    return blas.strmm(1, inverse, columns.T, trans_a=True, overwrite_b=True).T


def compute_inverse_sqrt(gram: Array) -> Array:
    """Return the inverse square root of a symmetric matrix, with its condition number clipped to 1e4."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues = np.maximum(eigenvalues, 1e-4 * eigenvalues[-1])
    return (eigenvectors / np.sqrt(eigenvalues + np.float32(1e-30))) @ eigenvectors.T


def compute_symmetric_product(left: Array, right: Array) -> Array:
    """Return leftᵀ right, which must be symmetric, from its upper block triangle. Both are (length, count)."""
    count = left.shape[1]
    product = np.empty((count, count))

    def fill_alternate_blocks(first_row: int) -> None:
        for start in range(first_row, count, 2 * _BLOCK_SIZE):
            rows = np.s_[start : start + _BLOCK_SIZE]
            product[rows, start:] = left[:, rows].T @ right[:, start:]
            product[start:, rows] = product[rows, start:].T

    work_size = left.size if count > 2 * _BLOCK_SIZE else 0
    run_concurrently(lambda: fill_alternate_blocks(0), lambda: fill_alternate_blocks(_BLOCK_SIZE), work_size)
    return product
