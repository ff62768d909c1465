"""Checks, before a run is resumed, that the scene is still the one that it measured."""

from collections.abc import Callable

import numpy as np

from devices import DeviceError
from devices.typing import Array

from .assessment import Assessment
from .series import Indices
from .signal import NO_LIGHT_MESSAGE

_MASK_COUNT = 12
_MIN_MASK_COUNT = 6
_TRIMMED_COUNT = 2  # the largest errors, which may be outliers
_MAX_SCORE = 2.5  # noise standard deviations; the trimmed error of an unchanged scene is below 1
_MIN_GAIN = 0.05
_MIN_CHANGE = 0.04  # of the differences between the masks' readings


def verify_scene(assessment: Assessment, measure_values: Callable[[Indices], Array]) -> None:
    """Raise ValueError if stored exposures, measured again, differ by more than a gain, an offset and the noise."""
    series = assessment.series
    stored = assessment.light.correct_values(series.values, np.arange(len(series)), series.times)
    is_usable = np.isfinite(stored) & ~assessment.verdicts.is_rejected & ~series.is_repeat
    is_uniform = series.is_all_off | series.is_all_on
    candidates = np.flatnonzero(is_usable & ~is_uniform)
    if len(candidates) < _MIN_MASK_COUNT:
        return
    # Early masks have the largest response to a shift, and late ones the finest detail.
    ranks = np.linspace(0, 1, _MASK_COUNT) ** 2 * max(len(candidates) - _MASK_COUNT, 0) + np.arange(_MASK_COUNT)
    indices = np.unique(candidates[np.minimum(ranks.astype(np.int64), len(candidates) - 1)])
    references = [np.flatnonzero(is_usable & is_kind)[:1] for is_kind in (series.is_all_off, series.is_all_on)]
    all_indices = np.sort(np.concatenate([indices, *references]))
    stored, noise_std = stored[all_indices], np.sqrt(2 * np.mean(assessment.residuals.noise_stds[indices] ** 2))
    is_scene = np.isin(all_indices, indices)
    areas = np.nan_to_num(series.open_fractions[indices], nan=1)
    contrast = np.std(stored[is_scene] - areas * (areas @ stored[is_scene]) / (areas @ areas))

    is_dim = np.ptp(stored) < 10 * noise_std
    passes: list[Array] = []
    for _ in range(2):  # the second pass shows how noisy the bench is now
        passes.append(measure_values(all_indices))
        gain, error = _fit_line(stored, passes[-1])
        if len(passes) == 2:
            noise_std = max(noise_std, _fit_line(*passes)[1] / max(gain, 1e-30))
        is_lit = is_dim or gain > _MIN_GAIN
        if is_lit and not error > abs(gain) * max(_MAX_SCORE * noise_std, _MIN_CHANGE * contrast):
            return
    if abs(gain) <= _MIN_GAIN:
        raise DeviceError(f"can't resume: {NO_LIGHT_MESSAGE}. The run is unchanged")
    raise ValueError(
        f"can't resume: {len(indices)} of the run's masks now give other readings, so the sample has moved or changed. "
        "The run is unchanged: put the sample back and resume, or start a new run"
    )


def _fit_line(inputs: Array, outputs: Array) -> tuple[float, float]:
    """Return the slope and the rms error of the best line through two points, without the largest errors."""
    is_finite = np.isfinite(inputs + outputs)
    inputs, outputs = inputs[is_finite], outputs[is_finite]
    first, second = np.nonzero(inputs[:, None] > inputs)
    if len(inputs) <= _TRIMMED_COUNT + 2 or not len(first):
        return 1.0, 0.0
    slopes = (outputs[first] - outputs[second]) / (inputs[first] - inputs[second])
    errors = outputs - outputs[first, None] - slopes[:, None] * (inputs - inputs[first, None])
    mean_squares = np.sort(errors**2, axis=1)[:, :-_TRIMMED_COUNT].mean(axis=1)
    return float(slopes[mean_squares.argmin()]), float(np.sqrt(mean_squares.min()))
