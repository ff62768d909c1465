"""Rejection of dropouts and spikes in a scan, from the redundancy that its masks happen to have."""

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .demodulation import Demodulator
from .design import ScanDesign
from .levels import MIN_RELATIVE_LIGHT, find_outliers

type Flags = NDArray[np.bool_]

# A curved response also shifts the level of a group with a large coefficient, but by less than this fraction of the
# group's largest deviation. One bad reading shifts it by all of its error.
_MIN_SHIFT_RATIO = 0.67
_MIN_SHIFT = 0.03  # of a reading; a smaller error counts as noise
_GROSS_SHIFT = 0.6  # of a reading; harmonics, and curvature in a group whose other readings swing widely, give less
_MIN_HALF_STEP = 0.005  # of the light
_MAX_UNIFORM_RATIO = 20  # between two estimates of the total light, on the most nonlinear detector
_MIN_SUSPECT_AMPLITUDE = 0.5  # a coefficient over the total light; a dropout gives 1
_MIN_NEGATIVE_FRACTION = 0.005  # of the suspects' energy


def demodulate_scan(design: ScanDesign, values: Array) -> Demodulator:
    """Fit (exposures, channels) `values` without their NaN rows, and without the outliers of the channels' mean."""
    signal = values.mean(axis=1)
    demodulator = Demodulator(design, signal[:, None], np.isfinite(signal))
    for find_faults in (
        _find_bad_uniform_readings,
        _find_unlit_readings,
        _find_straddled_steps,
        _find_imbalances,
        _find_impossible_readings,
    ):
        if (faults := find_faults(demodulator, signal) & demodulator.valid).any():
            demodulator = Demodulator(design, signal[:, None], demodulator.valid & ~faults)
    return demodulator if values.shape[1] == 1 else Demodulator(design, values, demodulator.valid)


def _find_bad_uniform_readings(demodulator: Demodulator, signal: Array) -> Flags:
    """Each all-on or all-off reading gives the total light by its distance from the level. These must agree."""
    design = demodulator.design
    faults = np.zeros(len(signal), bool)
    rows = np.flatnonzero(design.is_uniform & demodulator.valid & (np.abs(design.amplitudes[:, 0]) > 0.1))
    if not design.pedestal or not len(rows) or len(rows) == demodulator.valid.sum():
        return faults
    deviations = signal - demodulator.levels[design.groups, 0]
    totals = deviations[rows] / design.amplitudes[rows, 0]
    total_without_offset = np.median(demodulator.levels) / design.pedestal
    scatter = np.median(np.abs(deviations[demodulator.valid]))
    if len(rows) > 1:
        best = totals[np.abs(totals - total_without_offset).argmin()]
        is_consistent = (totals * best > 0) & (np.abs(totals) < _MAX_UNIFORM_RATIO * abs(best))
        is_consistent &= np.abs(totals) > abs(best) / _MAX_UNIFORM_RATIO
        faults[rows] = ~is_consistent & (np.abs(totals - best) > _MAX_UNIFORM_RATIO * scatter)
    elif abs(total_without_offset) > _MAX_UNIFORM_RATIO * scatter:
        faults[rows] = not -0.5 < totals[0] / total_without_offset < _MAX_UNIFORM_RATIO
    return faults


def _find_unlit_readings(demodulator: Demodulator, signal: Array) -> Flags:
    """A dropout that is longer than half of the running median's window is tracked as a level."""
    light = demodulator.levels[:, 0] - demodulator.offset[0]
    usual_light = np.median(light)
    return (light * usual_light < MIN_RELATIVE_LIGHT * usual_light**2)[demodulator.design.groups]


def _find_straddled_steps(demodulator: Demodulator, signal: Array) -> Flags:
    """A step in the light within a group leaves that group's level between those before and after it."""
    design = demodulator.design
    light = demodulator.levels[:, 0] - demodulator.offset[0]
    steps = np.diff(light - demodulator.edge_slope * design.edge_densities)
    is_between = np.append(0, steps) * np.append(steps, 0) > (_MIN_HALF_STEP * light) ** 2
    return (is_between & demodulator.is_balanced & demodulator.is_patterned)[design.groups]


def _find_imbalances(demodulator: Demodulator, signal: Array) -> Flags:
    """In a balanced group whose level is far off, the readings farthest from the tracked level are at fault."""
    design = demodulator.design
    levels = demodulator.levels[:, 0]
    shifts = np.where(demodulator.is_patterned, demodulator.level_residuals[:, 0], np.nan) * demodulator.reading_counts
    distances = np.where(demodulator.valid, np.abs(signal - levels[design.groups]), 0)
    max_distances = np.zeros(len(levels))
    np.maximum.at(max_distances, design.groups, distances)
    other_distances = (np.bincount(design.groups, distances) - max_distances) / (demodulator.reading_counts - 1).clip(1)
    light = np.abs(levels - demodulator.offset[0])
    min_shifts = np.clip(3 * other_distances, _MIN_SHIFT * light, _GROSS_SHIFT * light)
    if design.is_rectified:
        min_shifts = _GROSS_SHIFT * light
    is_faulty = find_outliers(shifts) & (np.abs(shifts) > np.maximum(_MIN_SHIFT_RATIO * max_distances, min_shifts))
    return is_faulty[design.groups] & (distances > 0.8 * max_distances[design.groups])


def _find_impossible_readings(demodulator: Demodulator, signal: Array) -> Flags:
    """Without a balance to check, a coefficient is at fault if it is both improbable and makes pixels negative.

    A grating in the scene gives an improbable coefficient too, but no negative light.
    """
    design = demodulator.design
    groups, estimates = demodulator.estimates
    indices, values, _ = demodulator.coefficients
    if design.is_raster or len(indices) < 2 or indices[0] != 0:
        return np.zeros(len(signal), bool)
    total = values[0, 0]
    is_suspect = find_outliers(estimates.values[:, 0] / np.sqrt(design.prior_variances[estimates.indices]))
    is_suspect &= (np.abs(estimates.values[:, 0]) > _MIN_SUSPECT_AMPLITUDE * abs(total)) & (estimates.indices > 0)
    is_suspect &= ~demodulator.is_balanced[groups]
    weights = np.zeros((2, design.transform.size))
    weights[:, indices] = values[:, 0] * np.copysign(1, total)
    weights[1, estimates.indices[is_suspect]] = 0
    images = design.transform.adjoint(weights)
    with_suspects, without_suspects = np.sum(images.clip(max=0) ** 2, axis=(1, 2))
    is_confirmed = with_suspects - without_suspects > _MIN_NEGATIVE_FRACTION * np.sum((images[0] - images[1]) ** 2)
    return np.isin(design.groups, groups[is_suspect & is_confirmed])
