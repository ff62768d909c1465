"""Inversion of basis coefficients without a prior. Coefficients that were not measured count as 0."""

import numpy as np
from scipy.fft import idctn

from devices.typing import Array, Shape

from ..numerics.walsh import WalshTransform
from .coefficients import Coefficients
from .operators import PatternOperator, solve_conjugate_gradient

_RIDGE = 1e-3  # relative to a pattern's squared norm


def invert_walsh(walsh: WalshTransform, coefficients: Coefficients) -> Array:
    """Return the (rows, columns, channels) minimum-norm image, from inner products with ±1 patterns."""
    operator = PatternOperator(walsh, coefficients.indices)
    pixel_count = walsh.shape[0] * walsh.shape[1]

    def apply_gram(weights: Array) -> Array:
        return operator.measure_images(operator.apply_adjoint(weights)) + _RIDGE * pixel_count * weights

    if walsh.size in (pixel_count, len(coefficients.indices)):  # an orthogonal basis, or a complete tight frame
        weights = coefficients.values.T / walsh.size
    else:
        weights = solve_conjugate_gradient(apply_gram, coefficients.values.T, np.ones(1))
    return np.moveaxis(operator.apply_adjoint(weights), 0, -1)


def invert_dct(shape: Shape, coefficients: Coefficients) -> Array:
    """Return the (rows, columns, channels) image, from orthonormal DCT coefficients with row-major indices."""
    spectrum = np.zeros((shape[0] * shape[1], coefficients.values.shape[1]))
    spectrum[coefficients.indices] = coefficients.values
    return idctn(spectrum.reshape(*shape, -1), axes=(0, 1), norm="ortho")
