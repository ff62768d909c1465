"""Estimation of the lit pixels, by a quadtree that is refined where the illumination has edges."""

from math import ceil, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array, Shape

from .calibration import Calibration
from .cells import measure_cells, plan_groups
from .sampler import MAX_EXPOSURES, Sampler

MIN_ILLUMINATION = 0.05  # of the typical; a darker pixel is unlit
MIN_DEFICIT = 0.01  # of a coarse cell's light: the smallest dark feature that is searched for
_INITIAL_GRID_SIZE = 16
_MAX_CELLS = 2**16  # per level; a finer pattern is not resolved
_MAX_REPEATED_CELLS = 2048  # more are measured in one pass, unless noise or outliers need more
_RESERVED_EXPOSURES = 4000  # for the flat field and the curve, which follow
_TARGET_ERROR = 0.08  # of the typical illumination
_PRIOR_STD = 0.35  # of a cell around its interpolated value, relative to the illumination nearby


class Aperture(NamedTuple):
    is_lit: NDArray[np.bool_]  # (rows, columns)
    max_illumination: Array  # (rows, columns) an upper bound, which is tight at edges


def measure_aperture(sampler: Sampler, calibration: Calibration) -> Aperture:
    from scipy.ndimage import maximum_filter  # scipy is slow to import

    shape = sampler.description.shape
    size = 2 ** max(ceil(log2(max(shape) / _INITIAL_GRID_SIZE)), 0)
    is_selected = np.ones(_get_grid_shape(shape, size), bool)
    density, errors = np.reshape(_measure_level(sampler, calibration, is_selected, size, 1.0), (2, *is_selected.shape))
    envelope = maximum_filter(density - 2 * errors, 5)
    min_deficit = MIN_DEFICIT
    while size > 1:
        typical = _get_typical_density(density)
        tolerance = np.maximum(5 * errors, min(max(min_deficit, 0.7 / size**2), 0.4) * envelope.clip(typical / 10))
        is_noisy = bool(np.quantile(errors, 0.9) * size**2 > typical / 10)  # a single pixel may go unnoticed
        size //= 2
        min_deficit *= 2
        grid_shape = _get_grid_shape(shape, size)
        predicted = _interpolate_grid(density, grid_shape)
        is_selected = _select_cells(density, tolerance, predicted, typical, is_noisy)
        density, errors, envelope = (_repeat_grid(grid, grid_shape) for grid in (density, errors, envelope))
        if not 0 < np.count_nonzero(is_selected) <= _MAX_CELLS:
            density[is_selected] = predicted[is_selected]
            continue
        measured, measured_errors = _measure_level(sampler, calibration, is_selected, size, typical)
        prior_variance = (_PRIOR_STD * envelope[is_selected].clip(typical / 10)) ** 2
        weights = prior_variance / (prior_variance + measured_errors**2)
        density[is_selected] = weights * measured + (1 - weights) * predicted[is_selected]
        errors[is_selected] = np.sqrt(weights * measured_errors**2)
        if weights.mean() > 0.9:
            envelope = maximum_filter(density - 2 * errors, 5)
    typical = _get_typical_density(density)
    return Aperture(density > np.clip(5 * errors, MIN_ILLUMINATION * typical, typical / 2), density + 4 * errors)


def _select_cells(
    density: Array, tolerance: Array, predicted: Array, typical: float, is_noisy: bool
) -> NDArray[np.bool_]:
    """The cells of the next level, on the grid of `predicted`, that may contain an edge."""
    from scipy.ndimage import grey_closing, grey_opening, maximum_filter, minimum_filter

    peak, trough = maximum_filter(density, 3), minimum_filter(density, 3)
    has_light = density > np.minimum(tolerance, typical / 2)
    is_near_edge = (peak - trough > np.maximum(0.35 * peak, tolerance)) & (peak > 2 * MIN_ILLUMINATION * typical)
    is_mixed = has_light & (
        (is_near_edge & (density < peak - tolerance))
        | (density < grey_closing(density, 3) - tolerance)  # a small dark feature
        | (grey_opening(density, 3) < MIN_ILLUMINATION * typical)  # a small lit one
    )
    is_mixed, is_near_edge, peak = (_repeat_grid(grid, predicted.shape) for grid in (is_mixed, is_near_edge, peak))
    is_selected = is_mixed | (is_near_edge & (predicted > 0.12 * peak) & (predicted < 0.88 * peak))
    if is_noisy and np.count_nonzero(is_near_edge) <= _MAX_REPEATED_CELLS:
        is_selected |= is_near_edge
    is_dense = is_selected.mean() > 0.5 and is_selected.size <= 2 * _MAX_REPEATED_CELLS
    return is_selected | is_dense


def _measure_level(
    sampler: Sampler, calibration: Calibration, is_selected: NDArray[np.bool_], size: int, typical: float
) -> tuple[Array, Array]:
    """The (cells,) mean illumination of the selected cells of `size`² pixels, and its standard errors."""
    shape = sampler.description.shape
    cell_count = int(np.count_nonzero(is_selected))
    cell_labels = np.where(is_selected, np.cumsum(is_selected).reshape(is_selected.shape) - 1, -1)
    labels = cell_labels[np.ix_(*(np.arange(length) // size for length in shape))]
    areas = np.bincount(labels[labels >= 0])
    cell_light = 0.7 * typical * areas.mean()
    error = plan_groups(sampler, calibration, cell_count, cell_light)[1] / (typical * areas.mean())
    allowance = (MAX_EXPOSURES - _RESERVED_EXPOSURES - sampler.exposure_count) * 0.8 / size**1.5
    pass_count = min(ceil((error / _TARGET_ERROR) ** 2), int(allowance / cell_count))
    pass_count = max(pass_count, 2 if cell_count <= _MAX_REPEATED_CELLS else 1)
    light, errors = measure_cells(sampler, calibration, labels, cell_light, pass_count)
    return light / areas, errors / areas


def _get_grid_shape(shape: Shape, size: int) -> Shape:
    return -(-shape[0] // size), -(-shape[1] // size)


def _get_typical_density(density: Array) -> float:
    """The mean weighted by light, which unlit cells do not lower."""
    return float(np.sum(density**2) / max(density.sum(), 1e-30))


def _repeat_grid[T: np.generic](grid: NDArray[T], shape: tuple[int, ...]) -> NDArray[T]:
    return grid.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]


def _interpolate_grid(grid: Array, shape: Shape) -> Array:
    from scipy.ndimage import zoom

    return zoom(grid, 2, order=1, mode="nearest", grid_mode=True)[: shape[0], : shape[1]]
