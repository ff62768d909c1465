"""Projected gradient ascent on the squared error that a round of noisy masks M is expected to remove.

With posterior covariance Σ and noise covariance R, that is tr(Σ M W), where Wᵀ = Σ M (Mᵀ Σ M + R)⁻¹ is the Kalman gain.
R grows with the light that a mask admits.
"""

from typing import NamedTuple, Self

import numpy as np

from devices.typing import Array

from ...measurement import Noise
from ...numerics.linalg import compute_symmetric_product
from ...numerics.resampling import flatten_stack, resample_stack
from ...reconstruction.gaussian.posterior import GaussianPosterior
from .eigenvectors import apply_valid_covariance

_STEP_SIZE = 2.0  # relative to the inverse curvature
_MOMENTUM = 0.7
_LAMP_VARIANCE = 1e-6  # of the relative drift that a round's readings share


class ScalarNoiseModel(NamedTuple):
    """The variance of the channel-weighted reading is `floor + shot * intensity + flicker * intensity²`."""

    floor: float
    shot: float
    flicker: float

    @classmethod
    def from_posterior(cls, posterior: GaussianPosterior, noise: Noise, repeat_count: int) -> Self:
        """Return the noise of the mean of `repeat_count` readings, with the posterior's channel and noise weights."""
        weights = posterior.observations.channel_weights**2 * posterior.weights["noise"] / repeat_count
        return cls(float(noise.floor @ weights), float(noise.shot @ weights), noise.flicker / repeat_count)


def optimize_masks(posterior: GaussianPosterior, masks: Array, noise: ScalarNoiseModel, step_count: int) -> Array:
    """Return an improved stack of masks in [0, 1]. Their grid may be finer than the posterior's."""
    shape = masks.shape[:2]
    support = posterior.support[:, :, None].astype(np.float32)
    scene = resample_stack(np.maximum(posterior.mean[:, :, None], 0) * support, shape)
    step: Array | float = 0.0
    for _ in range(step_count):
        intensity = (scene.ravel() @ flatten_stack(masks)).astype(float)
        probes = resample_stack(masks, posterior.shape)
        products = flatten_stack(apply_valid_covariance(posterior, probes))
        covariance = compute_symmetric_product(flatten_stack(probes), products)
        variances = noise.floor + (noise.shot + noise.flicker * intensity) * intensity
        covariance += np.diag(variances + 1e-5 * np.abs(covariance.diagonal()) + 1e-30)
        precision = np.linalg.inv(covariance + _LAMP_VARIANCE * np.outer(intensity, intensity))
        gains = products @ precision.astype(np.float32)
        gram = gains.T @ gains
        gradient = apply_valid_covariance(posterior, gains.reshape(probes.shape))
        gradient -= (products @ gram).reshape(probes.shape)
        energies = gram.diagonal().astype(float)
        noise_slopes = energies * (noise.shot / 2 + noise.flicker * intensity)
        gradient = resample_stack(gradient, shape) - scene * noise_slopes.astype(np.float32)
        gradient *= np.minimum(_STEP_SIZE * precision.diagonal() / (energies**2 + 1e-100), 1e20).astype(np.float32)
        step = np.clip(masks + gradient + _MOMENTUM * step, 0, 1) - masks
        masks = masks + step
    return masks.clip(0, 1)
