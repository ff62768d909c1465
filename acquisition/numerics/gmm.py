"""A Gaussian mixture model with full covariances, fitted by expectation-maximisation (EM) in float32."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

_BLOCK_SIZE = 2048  # samples whitened at once, so that they stay in the CPU cache
_MIN_LOG_RATIO = -4  # of a nonzero responsibility to the sample's largest
_RELATIVE_JITTER = 1e-4  # exceeds float32 rounding error, so covariances stay positive definite


class GaussianMixture(NamedTuple):
    weights: Array  # (components,), summing to 1
    means: Array  # (components, features)
    covariances: Array  # (components, features, features)

    def compute_log_joint(self, samples: Array) -> Array:
        """log(weight × density) of each component at each of `samples` (count, features), as (components, count)."""
        whitening = np.linalg.inv(np.linalg.cholesky(self.covariances.astype(float)))
        log_normalizers = np.log(np.diagonal(whitening, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
        # In homogeneous coordinates, one matrix product both centres and whitens.
        transforms = np.concatenate([whitening.mT, -self.means[:, None] @ whitening.mT], axis=1).astype(np.float32)
        squared_distances = np.empty((len(self.weights), len(samples)), np.float32)
        for start in range(0, len(samples), _BLOCK_SIZE):
            block = samples[start : start + _BLOCK_SIZE]
            block = np.concatenate([block, np.ones((len(block), 1))], axis=1, dtype=np.float32)
            for component, transform in enumerate(transforms):
                whitened = block @ transform
                squared_distances[component, start : start + _BLOCK_SIZE] = np.vecdot(whitened, whitened)
        return (np.log(self.weights) + log_normalizers).astype(np.float32)[:, None] - 0.5 * squared_distances

    def compute_responsibilities(self, samples: Array) -> Array:
        """The E step: posterior probabilities (components, count) for `samples` (count, features).

        Small probabilities are truncated to 0, so that later steps can skip most samples.
        """
        log_ratios = self.compute_log_joint(samples)
        log_ratios -= log_ratios.max(axis=0)
        # The clamp avoids slow subnormal results.
        ratios = np.exp(np.maximum(log_ratios, _MIN_LOG_RATIO - 1)) * (log_ratios > _MIN_LOG_RATIO)
        return ratios / ratios.sum(axis=0)

    def run_em_step(self, samples: Array, variance_floor: float) -> GaussianMixture:
        """The mixture after one EM iteration on `samples` (count, features)."""
        return _run_m_step(samples, self.compute_responsibilities(samples), variance_floor)


def fit_gaussian_mixture(
    samples: Array, component_count: int, *, seed: int = 0, iteration_count: int = 20, variance_floor: float = 1e-6
) -> GaussianMixture:
    """Fit `samples` (count, features), starting from random centres. `variance_floor` is added to every variance.

    Components that lose all their samples are dropped, so the result may have fewer than `component_count`.
    """
    samples = np.asarray(samples, np.float32)
    rng = np.random.default_rng(seed)
    centered = samples - samples.mean(axis=0)
    centers = centered[rng.choice(len(samples), min(component_count, len(samples)), replace=False)]
    labels = np.argmax(centers @ centered.T - 0.5 * np.sum(centers**2, axis=1)[:, None], axis=0)
    mixture = _run_m_step(samples, (labels == np.arange(len(centers))[:, None]).astype(np.float32), variance_floor)
    for _ in range(iteration_count):
        mixture = mixture.run_em_step(samples, variance_floor)
    return mixture


def _run_m_step(samples: Array, responsibilities: Array, variance_floor: float) -> GaussianMixture:
    """The maximum-likelihood mixture for `samples` (count, features) and `responsibilities` (components, count)."""
    responsibilities = responsibilities[responsibilities.sum(axis=1) >= 0.5]
    counts = responsibilities.sum(axis=1)
    means = responsibilities @ samples / counts[:, None]
    covariances = np.empty((len(counts), samples.shape[1], samples.shape[1]), np.float32)
    for responsibility, count, mean, covariance in zip(responsibilities, counts, means, covariances, strict=True):
        member_indices = np.flatnonzero(responsibility > 0)
        deviations = samples[member_indices] - mean
        deviations *= np.sqrt(responsibility[member_indices] / count)[:, None]
        covariance[:] = deviations.T @ deviations
        np.fill_diagonal(covariance, covariance.diagonal() * (1 + _RELATIVE_JITTER) + variance_floor)
    return GaussianMixture(counts / counts.sum(), means, covariances)
