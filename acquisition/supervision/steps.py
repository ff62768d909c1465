"""Locates each step between the controls on either side, from residuals and by bisection with repeats."""

from dataclasses import replace

import numpy as np

from devices.typing import Array

from .light import Light
from .residuals import Residuals, compute_robust_cost
from .series import Indices, Series

_MAX_REPEATS = 24  # for one step
_MIN_EFFECT = 5  # noise standard deviations by which a step must change a reading for its repeat to be informative
_TOLERANCE = 4  # of the cost


def locate_steps(series: Series, values: Array, light: Light, residuals: Residuals) -> tuple[Light, list[int]]:
    """Return `light` with its steps located in uncorrected `values`, and the exposures whose repeats would help."""
    requests: list[int] = []
    repeats = np.flatnonzero(series.is_repeat & np.isfinite(values))
    for number, step in enumerate(light.steps):
        indices = np.arange(step.earliest, step.latest)
        before, after = (
            _move_step(light, number, position).correct_values(values, np.arange(len(series)), series.times)
            for position in (step.latest, step.earliest)
        )
        repeated_values = np.full(len(series), np.nan)
        later = repeats[repeats >= step.latest]
        repeated_values[series.sources[later]] = after[later]
        # Entry k of each cost is for the position `step.earliest + k`.
        repeat_costs, prediction_costs = (
            _compute_costs(scores[0][indices], scores[1][indices])
            for scores in (
                [(side - repeated_values) / (1.5 * residuals.noise_stds) for side in (before, after)],
                [(series.average_pairs(side) - residuals.expected) / residuals.scales for side in (before, after)],
            )
        )
        allowed = np.flatnonzero(repeat_costs <= repeat_costs.min() + _TOLERANCE)
        best = int(allowed[(prediction_costs + repeat_costs)[allowed].argmin()])
        light = _move_step(light, number, int(step.earliest + best))

        is_repeated = np.isin(indices, series.sources[series.is_repeat])
        is_informative = (np.abs(before - after) > _MIN_EFFECT * residuals.noise_stds) & ~series.is_control
        is_candidate = is_informative[indices] & ~is_repeated & ~series.is_repeat[indices]
        candidates = allowed[0] + np.flatnonzero(is_candidate[allowed[0] : allowed[-1]])
        if is_repeated.sum() < _MAX_REPEATS:
            requests += indices[_choose_repeats(candidates, best, bisects=bool(is_repeated.any()))].tolist()
    return light, requests


def _move_step(light: Light, number: int, position: int) -> Light:
    steps = list(light.steps)
    steps[number] = steps[number]._replace(position=position)
    return replace(light, steps=tuple(steps))


def _compute_costs(scores_before: Array, scores_after: Array) -> Array:
    """Return the (count + 1,) costs of a step before each exposure, or after the last."""
    differences = compute_robust_cost(scores_before) - compute_robust_cost(scores_after)
    return np.append(0, np.cumsum(np.nan_to_num(differences)))


def _choose_repeats(candidates: Indices, best: int, *, bisects: bool) -> Indices:
    """First the candidates on either side of the `best` position, and later those that divide the range too."""
    rank = int(np.searchsorted(candidates, best))
    ranks = [rank - 1, rank, *((len(candidates) // 3, 2 * len(candidates) // 3) if bisects else ())]
    return candidates[sorted({rank for rank in ranks if 0 <= rank < len(candidates)})]
