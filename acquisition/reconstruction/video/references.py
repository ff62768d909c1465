"""The light of a reference mask at each exposure of a frame."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from ...numerics.haar_pyramid import Floats

_MEDIAN_WINDOW = 5


def interpolate_references(
    is_reference: NDArray[np.bool_], light: Floats, variances: Floats, default: float
) -> tuple[Floats, Floats]:
    """Return the (exposures,) level and its variance. It is `default` if under two reference readings are valid."""
    positions = np.flatnonzero(is_reference & np.isfinite(light))
    if len(positions) < 2:
        return np.full(len(light), default), np.zeros(len(light))
    levels = light[positions]
    std = np.sqrt(np.median(variances[positions]))
    median = np.median(levels)
    local_medians = median_filter(levels, _MEDIAN_WINDOW, mode="mirror") if len(levels) >= _MEDIAN_WINDOW else median
    tolerance = 5 * std + 4 * np.median(np.abs(levels - median)) / np.sqrt(len(levels))
    levels = np.where(np.abs(levels - local_medians) > tolerance, local_medians, levels)
    levels[1:-1] += np.clip(np.diff(levels, 2) / 4, -2 * std, 2 * std)  # smooths noise, and keeps steps
    # A step between two references, as at a scene cut, leaves the level between them unknown.
    steps = np.diff(levels)
    step_variances = np.maximum((steps - np.median(steps)) ** 2 - 9 * std**2, 0) / 4
    exposures = np.arange(len(light))
    intervals = np.clip(np.searchsorted(positions, exposures) - 1, 0, len(steps) - 1)
    return np.interp(exposures, positions, levels), std**2 / 3 + step_variances[intervals]
