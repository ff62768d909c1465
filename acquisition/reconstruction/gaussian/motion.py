"""Translation of the scene at a constant velocity. A displacement is in cells, from a run's start to its end."""

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array

from ...numerics.resampling import flatten_stack
from .observations import Observations

_MIN_SCORE = 22.0  # χ² with two degrees of freedom, to detect motion: a false one would blur the picture
_MIN_AXIS_SCORE = 4.0  # to keep fitting it


def compute_motion_slopes(observations: Observations, image: Array) -> Array:
    """Return the (count, 2) derivatives of the readings of a (rows, columns) `image` by its displacement."""
    padded = np.pad(image, 1, "edge").astype(np.float32)
    gradients = np.dstack([padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]]) / 2
    return -_get_progress(observations)[:, None] * (flatten_stack(observations.masks).T @ flatten_stack(gradients))


def fit_displacement_variance(slopes: Array, factor: Array, duals: Array, old_variance: float) -> float:
    """Return the prior variance of the displacement that the readings support, or 0 if they show no motion.

    `factor` is the Cholesky factor of the readings' covariance K, which includes `old_variance`. `duals` is K⁻¹ y.
    """
    whitened = lapack.dtrtrs(factor, slopes, lower=True)[0]
    precisions, axes = np.linalg.eigh(whitened.T @ whitened)
    precisions = np.maximum(precisions, 1e-12)
    displacement = duals @ slopes @ axes / precisions
    scores = displacement**2 / np.maximum(1 / precisions - old_variance, 1e-12)
    is_moving = scores.sum() > (_MIN_AXIS_SCORE if old_variance else _MIN_SCORE)
    return float(np.mean(displacement**2 * (scores > _MIN_AXIS_SCORE))) if is_moving else 0.0


def register_masks(observations: Observations, displacement: Array) -> Observations:
    """Return the masks in the frame of the scene's mean position, which has the given (2,) `displacement`."""
    row_count, column_count = observations.shape
    masks = [
        _make_shift_matrix(row_count, row_offset).T @ mask @ _make_shift_matrix(column_count, column_offset)
        for mask, (row_offset, column_offset) in zip(
            np.moveaxis(observations.masks, 2, 0).copy(),
            np.outer(_get_progress(observations), displacement),
            strict=True,
        )
    ]
    return observations._replace(masks=np.ascontiguousarray(np.moveaxis(np.array(masks), 0, 2)))


def _get_progress(observations: Observations) -> Array:
    """Return (count,) times from −1/2 to 1/2."""
    times = observations.times
    return (times - (times.min() + times.max()) / 2) / max(float(np.ptp(times)), 1)


def _make_shift_matrix(length: int, offset: float) -> Array:
    """Return the (length, length) matrix that shifts a line by linear interpolation, and repeats its ends."""
    indices = np.arange(length, dtype=np.float32)
    sources = np.clip(indices - np.float32(offset), 0, length - 1)
    return np.maximum(1 - np.abs(sources[:, None] - indices), 0)
