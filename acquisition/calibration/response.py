"""Estimation of the mask's response curve, from grey level to transmission."""

from collections.abc import Sequence

import numpy as np

from devices.typing import Array

from .calibration import Calibration
from .corrections import CONTINUOUS_LEVEL_COUNT, Response
from .regression import MIN_EFFECT_SIZE, fit_best_model
from .repeats import measure_transmission
from .sampler import Sampler


def measure_response(sampler: Sampler, calibration: Calibration) -> Response | None:
    """A power law plus a piecewise linear residual, or None if the response is linear within the noise.

    16 grey levels test linearity, 52 fit the gamma, and 256 are measured only if a significant residual remains.
    """
    from scipy.optimize import isotonic_regression, minimize_scalar  # scipy is slow to import

    level_count = sampler.description.levels or CONTINUOUS_LEVEL_COUNT
    if level_count == 2 or calibration.has_noisy_greys:
        return None
    samples = np.empty((3, 0))  # rows: grey level, transmission, standard error

    def measure_grey_levels(count: int, pass_count: int) -> None:
        nonlocal samples
        indices = np.unique(np.rint(np.linspace(0, level_count - 1, count)))[1:-1]
        levels = indices / (level_count - 1)
        transmission, standard_errors = measure_transmission(sampler, levels.tolist(), calibration, pass_count)
        samples = np.hstack([samples, [levels, transmission @ calibration.channel_weights, standard_errors]])

    def compute_chi_squared(gamma: float) -> float:
        levels, transmission, standard_errors = samples
        return float(np.sum(((transmission - levels**gamma) / standard_errors) ** 2))

    def fit_residual(gamma: float, knot_counts: Sequence[int]) -> Array:
        """(knots,) the deviation from the power law."""
        levels, transmission, standard_errors = samples
        designs = [_make_linear_basis(levels, min(count, level_count)) for count in knot_counts]
        return np.pad(fit_best_model(designs, transmission - levels**gamma, standard_errors), 1)

    measure_grey_levels(16, sampler.get_pass_count(calibration, 8))
    # Quantization error does not average out over repeats, and would be fitted as a nonlinearity.
    quantization_margin = 0 if calibration.never_repeats else 3 * calibration.relative_noise
    if np.abs(fit_residual(1.0, [2, 3, 6, 16])).max() < MIN_EFFECT_SIZE + quantization_margin:
        return None
    measure_grey_levels(52, 2)
    gamma = minimize_scalar(compute_chi_squared, bounds=(0.1, 10), options={"xatol": 1e-9}).x
    residual = fit_residual(gamma, [2, 4, 6, 16, 52])
    if np.abs(residual).max() > MIN_EFFECT_SIZE / 10:
        measure_grey_levels(256, 2)
        residual = fit_residual(gamma, [2, 4, 6, 16, 52, 86, 256])
    levels = np.linspace(0, 1, level_count)
    curve = levels**gamma + np.interp(levels, np.linspace(0, 1, len(residual)), residual)
    table = isotonic_regression(curve).x.clip(0, 1)
    table[[0, -1]] = 0, 1
    return Response(table)


def _make_linear_basis(levels: Array, knot_count: int) -> Array:
    """(levels, knot_count - 2) linear B-splines on the interior knots, which are 0 at levels 0 and 1."""
    return np.maximum(0, 1 - np.abs(levels[:, None] * (knot_count - 1) - np.arange(1, knot_count - 1)))
