"""Least-squares inversion of a scan, without a prior."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array, Shape

# One or more nonempty batches of (count, rows, columns) masks with their finite (count, channels) intensities.
type Measurements = Iterable[tuple[Array, Array]]

MAX_DENSE_PIXELS = 96 * 96
_MAX_NOISE_GAIN = 20  # in variance, relative to orthogonal masks; a square random matrix has thousands


def solve_normal_equations(measurements: Measurements, shape: Shape, channel_count: int) -> Array | None:
    """The (rows, columns, channels) image for any masks.

    None above `MAX_DENSE_PIXELS`, or if the masks are rank-deficient or exceed `_MAX_NOISE_GAIN`.
    """
    pixel_count = shape[0] * shape[1]
    if pixel_count > MAX_DENSE_PIXELS:
        return None
    gram = np.zeros((pixel_count, pixel_count))
    backprojection = np.zeros((pixel_count, channel_count))
    for masks, intensity in measurements:
        matrix = masks.reshape(len(masks), pixel_count)
        gram += matrix.T @ matrix
        backprojection += matrix.T @ intensity
    cholesky_factor, is_singular = lapack.dpotrf(gram)
    if is_singular:
        return None
    noise_gain = np.sum(lapack.dtrtri(cholesky_factor)[0] ** 2) * np.trace(gram) / pixel_count**2
    if not noise_gain < _MAX_NOISE_GAIN:  # also rejects NaN
        return None
    return lapack.dpotrs(cholesky_factor, backprojection)[0].reshape(*shape, -1)
