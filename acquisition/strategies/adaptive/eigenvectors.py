"""The leading eigenvectors of the posterior covariance Σ, by two steps of randomised subspace iteration."""

import numpy as np
from scipy.linalg import eigh

from devices.typing import Array

from ...numerics.linalg import orthonormalize_columns
from ...numerics.resampling import blur_stack, flatten_stack
from ...reconstruction.gaussian.posterior import GaussianPosterior

_OVERSAMPLING_FACTOR = 1.05  # probes per eigenvector
_EXTRA_PROBE_COUNT = 14
_SHIFT_FRACTION = 0.6  # of the subspace's smallest eigenvalues


def find_leading_eigenvectors(
    posterior: GaussianPosterior, count: int, spacing: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return (cells, count) orthonormal eigenvectors and their smallest eigenvalue.

    `spacing` is the distance in cells that the masks resolve. The second step applies Σ − s I, whose shift s attenuates
    the many eigenvalues just below the leading ones.
    """
    probe_count = min(int(count * _OVERSAMPLING_FACTOR) + _EXTRA_PROBE_COUNT, posterior.mean.size)
    probes = blur_stack(rng.random((*posterior.shape, probe_count), np.float32) - 0.5, 0.4 * spacing)
    basis = orthonormalize_columns(flatten_stack(apply_valid_covariance(posterior, probes)))
    products = flatten_stack(apply_valid_covariance(posterior, basis.reshape(*posterior.shape, -1)))
    tail = np.s_[:, -(probe_count // 4 + 1) :]  # QR has removed the largest eigenvectors from these columns
    shift = _SHIFT_FRACTION * max(float(np.einsum("ij,ij->j", basis[tail], products[tail]).mean()), 0)
    products -= np.float32(shift) * basis
    scale = max(products.max(), -products.min()) + np.float32(1e-30)
    products /= scale
    powers, vectors = eigh(products.T @ products, driver="evd", check_finite=False)
    singular_values = np.sqrt(np.maximum(powers[-count:], 1e-7 * powers[-1]) + np.float32(1e-30))
    eigenvalue = float(scale) * float(singular_values[0]) + shift
    return products @ (vectors[:, -count:] / singular_values), max(eigenvalue, 1e-30)


def apply_valid_covariance(posterior: GaussianPosterior, stack: Array) -> Array:
    """Apply Σ, restricted to the valid cells."""
    if posterior.support.min() == 1:
        return posterior.apply_covariance(stack)
    support = posterior.support[:, :, None].astype(np.float32)
    return support * posterior.apply_covariance(support * stack)
