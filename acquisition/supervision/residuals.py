"""The expected value of each reading, the spread of the residuals, and the noise that the controls show."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from devices.typing import Array

from ..measurement import VALIDATION, Noise
from .light import Light
from .series import Flags, Indices, Series

_MIN_SEGMENT_LENGTH = 8
_MAX_SEGMENT_LENGTH = 64
_MAX_SEGMENT_COUNT = 24
_STD_PER_MEDIAN = 1.4826  # of the magnitude of a normal variable
_RELATIVE_ERROR = 1e-4  # of any reading
_PAIR_NONLINEARITY = 0.05  # the error of a pair's mean, relative to the difference of its readings
_MAX_NOISE_LAG = 8  # exposures
_MIN_NOISE_DIFFERENCES = 6


class Residuals(NamedTuple):
    """(count,) arrays. A pair's two exposures share the residual of their mean."""

    expected: Array
    values: Array
    scales: Array  # robust standard deviations
    noise_stds: Array

    @property
    def scores(self) -> Array:
        return self.values / self.scales


def compute_residuals(series: Series, values: Array, light: Light, noise: Noise) -> Residuals:
    """`values` are corrected for `light`, and NaN where unusable. Without a prediction, a uniform scene is expected."""
    signals, fractions = values - light.dark_level, series.open_fractions
    brightness = light.brightness
    if np.isnan(brightness) and (is_known := np.isfinite(signals) & (fractions > 0)).any():
        brightness = np.median(signals[is_known] / fractions[is_known])
    is_predicted = np.isfinite(series.predictions) & ~series.is_control
    expected = np.where(is_predicted, series.predictions, light.dark_level + np.nan_to_num(brightness) * fractions)
    expected[series.is_all_off] = light.dark_level
    expected[series.is_all_on] = light.dark_level + brightness
    expected[series.is_paired] = light.dark_level + np.nan_to_num(light.pair_level, nan=brightness / 2)
    residuals = series.average_pairs(values) - expected
    levels = np.fmax(signals, 0)
    noise_stds = np.sqrt(noise.compute_variance(levels)) + _RELATIVE_ERROR * levels

    units = np.where(is_predicted, 1, fractions)  # the uniform scene's error grows with the mask's area
    is_dark = (signals < 4 * noise_stds) & series.is_wide
    indices = np.flatnonzero(np.isfinite(residuals) & ~series.is_control & ~series.is_repeat)
    scales = np.zeros(len(series))
    is_validation = series.tags[indices] == VALIDATION
    groups = indices[is_validation], indices[~is_validation]
    for segment in chain(*(_split_segments(group, series.is_batch_start, is_predicted) for group in groups)):
        lit = segment[~is_dark[segment]] if is_dark[segment].mean() < 0.25 else segment
        scales[segment] = _estimate_scale(residuals[lit] / units[lit]) * units[segment]
    nonlinearity = _PAIR_NONLINEARITY * np.nan_to_num(np.abs(values - values[series.partners]))
    scales = np.maximum(scales, np.maximum(series.average_pairs(noise_stds), nonlinearity))
    return Residuals(expected, residuals, scales, noise_stds)


def compute_robust_cost(scores: Array) -> Array:
    """−2 log of Student's t density with 4 degrees of freedom, up to a constant."""
    return 5 * np.log1p(scores**2 / 4)


def _split_segments(indices: Indices, is_batch_start: Flags, is_predicted: Flags) -> list[Indices]:
    """Group exposures of similar spread: a batch, several short batches, or part of a long one."""
    batch_numbers = np.cumsum(is_batch_start)[indices]
    boundaries = [0]
    for start in (np.flatnonzero(np.diff(batch_numbers)) + 1).tolist():
        min_length = _MIN_SEGMENT_LENGTH if is_predicted[indices[start]] else _MAX_SEGMENT_LENGTH // 2
        if min(start - boundaries[-1], len(indices) - start) >= min_length:
            boundaries.append(start)
    parts = np.split(indices, boundaries[1:]) if len(indices) else []
    length = max(_MAX_SEGMENT_LENGTH, len(indices) // _MAX_SEGMENT_COUNT)
    return [segment for part in parts for segment in np.array_split(part, max(len(part) // length, 1))]


def _estimate_scale(residuals: Array) -> float:
    """Differences limit the estimate where a step or a burst shifts most of the segment."""
    if len(residuals) < _MIN_SEGMENT_LENGTH:
        return np.inf
    magnitudes, differences = np.sort(np.abs(residuals)), np.sort(np.abs(np.diff(residuals)))
    return _STD_PER_MEDIAN * min(magnitudes[len(magnitudes) // 2], 1.5 * differences[len(differences) // 2])


def measure_noise(series: Series, values: Array, noise: Noise, *, has_ripple: bool) -> Noise:
    """Return `noise`, changed where nearby controls contradict it. It falls only after ripple has been removed."""
    means = series.average_pairs(values)
    is_usable = np.isfinite(means) & (series.partners >= np.arange(len(series)))
    floor, shot, flicker = noise.floor, noise.shot, noise.flicker
    dark_level = 0.0
    for fraction in (0, 1, 0.5):
        indices = np.flatnonzero(is_usable & (series.control_fractions == fraction))
        if not len(indices):
            continue
        level = float(np.median(means[indices])) - dark_level
        dark_level = dark_level if fraction else level
        max_lag = np.inf if has_ripple or fraction == 0.5 else _MAX_NOISE_LAG
        differences = np.concatenate([
            (means[indices[lag:]] - means[indices[:-lag]])[indices[lag:] - indices[:-lag] <= max_lag]
            for lag in ((1,) if len(indices) > 32 else (1, 2, 3))
        ])  # fmt: skip
        if len(differences) < _MIN_NOISE_DIFFERENCES:
            continue
        if fraction == 0.5 and np.median(np.diff(indices)) > _MAX_NOISE_LAG:
            # Sparse pairs differ by the drift too. Second differences cancel its slope.
            differences = np.diff(means[indices], 2) / np.sqrt(3)
        squares = differences**2 * (1 if fraction == 0.5 else 0.5)
        variance = squares[squares <= 100 * np.quantile(squares, 0.35)].mean()
        ratio = variance / Noise(floor, shot, flicker).compute_variance(np.array(level if fraction else 0))
        threshold = 2 + 30 / len(differences)
        if not (ratio > threshold or (has_ripple and 0 < ratio < 1 / threshold)):
            continue
        if not fraction:
            floor = floor * ratio
        elif level > 0:
            floor = np.minimum(floor, variance)
            shot = np.minimum(shot, (variance - floor) / level)
            flicker = float(variance - floor - shot * level) / level**2
    return Noise(floor, shot, max(flicker, 0))
