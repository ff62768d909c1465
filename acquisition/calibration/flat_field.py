"""Estimation of the flat field: a tensor-product B-spline surface over the lit pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .aperture import MIN_DEFICIT, MIN_ILLUMINATION, measure_aperture
from .calibration import Calibration
from .cells import measure_cells
from .errors import NO_SIGNAL_MESSAGE, BenchFaultError
from .regression import MIN_EFFECT_SIZE, fit_best_model, make_spline_basis
from .repeats import measure_transmission
from .sampler import Sampler

_MIN_COVERAGE = 0.8  # of the smooth surface; a pixel with less is left out
_MAX_FITS = 3


class _SurfaceFit(NamedTuple):
    surface: Array  # (rows, columns)
    is_resolved: bool  # the blocks are all lit, and a surface of less than the highest order explains them


def measure_flat_field(sampler: Sampler, calibration: Calibration) -> Array | None:
    """(rows, columns) illumination relative to its mean and 0 where unlit, or None if it is uniform within the noise.

    It is measured on 8×8 blocks. If those do not resolve it, the lit pixels are found, and measured on 16×16.
    """
    is_lit = np.ones(sampler.description.shape, bool)
    surface, is_resolved = _fit_surface(sampler, calibration, is_lit, grid_size=8)
    if not is_resolved:
        is_lit, max_illumination = measure_aperture(sampler, calibration)
        if not is_lit.any():
            raise BenchFaultError("signal", NO_SIGNAL_MESSAGE)
        for _ in range(_MAX_FITS):  # a smooth surface can't correct the aperture's rim, or the shadow of dust
            surface, _ = _fit_surface(sampler, calibration, is_lit, grid_size=16)
            is_shaded = is_lit & (max_illumination < _MIN_COVERAGE * surface)
            is_lit = is_lit & ~is_shaded
            if is_shaded.sum() <= 0.002 * is_lit.sum():
                break
    if is_lit.all() and surface.std() < MIN_EFFECT_SIZE:
        return None
    flat_field = np.maximum(surface, MIN_ILLUMINATION * surface[is_lit].mean()) * is_lit
    lit_fraction = 1.0
    if not is_lit.all():  # dim and partly covered pixels were in the all-on reading
        transmission, errors = measure_transmission(sampler, [~is_lit], calibration, 8)
        unlit_fraction = float(transmission[0] @ calibration.channel_weights)
        lit_fraction -= unlit_fraction if unlit_fraction > 3 * errors[0] else 0
    return flat_field * (lit_fraction / flat_field.mean())


def _fit_surface(sampler: Sampler, calibration: Calibration, is_lit: NDArray[np.bool_], grid_size: int) -> _SurfaceFit:
    """Fit the light of the lit pixels in `grid_size`² blocks, with the lowest order that is significant."""
    shape = sampler.description.shape
    row_blocks, column_blocks = (np.arange(length) * grid_size // length for length in shape)
    labels = np.full(shape, -1)
    blocks, labels[is_lit], areas = np.unique(
        np.add.outer(row_blocks * grid_size, column_blocks)[is_lit], return_inverse=True, return_counts=True
    )
    pass_count = sampler.get_pass_count(calibration, 8 if grid_size == 8 else 4)
    light, errors = measure_cells(sampler, calibration, labels, is_lit.size / len(blocks), pass_count)

    orders = [
        order
        for order in range(1, grid_size * 3 // 4 + 1)
        if order == 1 or np.prod(np.minimum(shape, order)) < len(blocks)
    ]
    bases = [
        [make_spline_basis((np.arange(length) + 0.5) / length, min(length, order)) for length in shape]
        for order in orders
    ]
    selections = [
        (row_blocks == row, column_blocks == column) for row, column in zip(*np.divmod(blocks, grid_size), strict=True)
    ]
    weights = [is_lit[np.ix_(*selection)].astype(float) for selection in selections]
    designs = [
        np.array(
            [
                (row_basis[rows].T @ weight @ column_basis[columns]).ravel()
                for (rows, columns), weight in zip(selections, weights, strict=True)
            ]
        )
        for row_basis, column_basis in bases
    ]
    # The fit is of the deviation from the mean, to which the minimum-norm solution sets unconstrained coefficients.
    mean = light.sum() / areas.sum()
    coefficients = fit_best_model(designs, light - mean * areas, errors) + mean
    index = [design.shape[1] for design in designs].index(len(coefficients))
    row_basis, column_basis = bases[index]
    surface = row_basis @ coefficients.reshape(row_basis.shape[1], -1) @ column_basis.T
    tolerance = np.maximum(5 * errors, np.maximum(MIN_DEFICIT * areas, 0.7) * mean)
    is_explained = (np.abs(light - designs[index] @ coefficients) < tolerance).all()
    is_low_order = index == 0 or index < len(orders) - 1
    return _SurfaceFit(surface, bool(is_explained and is_low_order and surface.min() > 2 * MIN_ILLUMINATION * mean))
