"""Weighted least squares with selection of the model order, so that only significant effects are corrected."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from devices.typing import Array

MIN_EFFECT_SIZE = 1e-3  # as a fraction of the all-on intensity; smaller effects are not corrected
_SIGNIFICANCE_LEVEL = 1e-6


def fit_best_model(design_matrices: Sequence[Array], values: Array, standard_errors: Array) -> Array:
    """The coefficients of one of several linear models of (count,) `values`.

    `design_matrices` have shape (count, parameters), in order of increasing size. Of those that pass a
    likelihood-ratio test against the first, the one of lowest AIC is selected; the first if none passes.
    """
    targets = values / standard_errors
    designs = [matrix / standard_errors[:, None] for matrix in design_matrices]
    fits = [np.linalg.lstsq(design, targets, rcond=1e-9)[0] for design in designs]
    chi_squared = np.array([np.sum((targets - design @ fit) ** 2) for design, fit in zip(designs, fits, strict=True)])
    extra_parameters = np.array([len(fit) - len(fits[0]) for fit in fits])
    # The standard errors are estimates: rescale by the largest model's reduced chi-squared, and by at least 2.
    chi_squared /= max(2.0, chi_squared[-1] / max(len(values) - len(fits[-1]), 1))
    significant = chi_squared[0] - chi_squared > get_critical_chi_squared(np.maximum(extra_parameters, 1))
    return fits[np.argmin(np.where(significant, chi_squared + 2 * extra_parameters, np.inf))]


def get_critical_chi_squared(degrees_of_freedom: ArrayLike) -> Array:
    from scipy.special import chdtri  # scipy is slow to import

    return chdtri(np.asarray(degrees_of_freedom), _SIGNIFICANCE_LEVEL)


def make_spline_basis(positions: Array, count: int) -> Array:
    """(positions, count) clamped B-splines of degree up to 3 on [0, 1]. Each row sums to 1."""
    from scipy.interpolate import BSpline

    degree = min(3, count - 1)
    knots = np.pad(np.linspace(0, 1, count - degree + 1), degree, mode="edge")
    return BSpline.design_matrix(positions.clip(0, 1), knots, degree).toarray()
