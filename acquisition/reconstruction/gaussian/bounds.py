"""Bounds on the scene, which a Gaussian can't express: no light is negative, and none exceeds a bright background."""

from collections.abc import Callable

import numpy as np

from devices.typing import Array

_MAX_ITERATIONS = 12
_RELAXATION = 1.5
_MIN_VIOLATION = 1e-3  # of the expected squared error
_PLATEAU_QUANTILES = np.linspace(0.5, 0.95, 19)
_PLATEAU_WIDTH = 0.2  # RMS errors, on either side of its level
_MIN_PLATEAU_FRACTION = 0.25  # of the pixels
# Of the pixels above a plateau, in standard deviations. Beyond these the excess is not ringing.
_MAX_RMS_EXCESS = 1.0
_MAX_PEAK_EXCESS = 4.0


def enforce_bounds(image: Array, stds: Array, is_valid: Array, remove_measured: Callable[[Array], Array]) -> Array:
    """Alternate projections onto the bounds and onto the readings. All arrays are (rows, columns).

    `remove_measured` returns the part of a change that the readings would not have shown.
    """
    upper_bound = find_plateau(image[is_valid], stds[is_valid])
    min_energy = _MIN_VIOLATION * np.sum(stds[is_valid] ** 2)
    for _ in range(_MAX_ITERATIONS):
        # Bounded steps limit the harm where the readings contradict the bounds.
        change = np.clip(image.clip(0, upper_bound) - image, -stds, stds) * is_valid
        if np.sum(change**2) <= min_energy:
            break
        image = image + remove_measured((_RELAXATION * change).astype(np.float32))
    return image


def find_plateau(values: Array, stds: Array) -> float:
    """Return the level of an even background that no pixel significantly exceeds, such as paper; inf if none."""
    if not values.size:
        return np.inf
    levels = np.quantile(values, _PLATEAU_QUANTILES)
    is_near = np.abs(values - levels[:, None]) <= _PLATEAU_WIDTH * np.sqrt(np.mean(stds**2))
    members = values[is_near[is_near.sum(axis=1).argmax()]]
    if len(members) < _MIN_PLATEAU_FRACTION * len(values):
        return np.inf
    level = float(np.median(members))
    excess = ((values - level) / (stds + 1e-30))[values >= level]
    is_ringing = np.mean(excess**2) < _MAX_RMS_EXCESS**2 and excess.max() < _MAX_PEAK_EXCESS
    return level if is_ringing and level > max(values.mean(), 0) else np.inf
