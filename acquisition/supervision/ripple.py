"""Finds sinusoids in the lamp and in the ambient light, by a weighted periodogram of the residuals."""

from itertools import product

import numpy as np

from devices.typing import Array

from .light import Tone
from .periodogram import find_peak
from .residuals import Residuals
from .series import Indices, Series

MIN_RIPPLE_READINGS = 20
_MAX_READINGS = 2**14  # the latest; they fix a frequency well enough
_MAX_TONES = 4
_MAX_EMPHASIS = 20
_MAX_SCORE = 5  # a larger residual, relative to its neighbours', gets less weight


def fit_ripple(series: Series, residuals: Residuals, signals: Array, gains: Array) -> tuple[Tone, ...]:
    """`residuals` include the ripple. `signals` are the lamp's parts of the readings, and `gains` the lamp's level.

    The order of the masks can make a scene's residuals periodic, so the caller must confirm each tone.
    """
    is_usable = np.isfinite(residuals.scores + residuals.scales) & ~series.is_repeat
    indices = np.flatnonzero(is_usable)[-_MAX_READINGS:]
    if len(indices) < MIN_RIPPLE_READINGS or not series.is_control[indices].any():
        return ()
    scales, values = residuals.scales[indices], residuals.values[indices]
    # Controls are searched with the weight of their spread. If ripple causes it, they are far more precise.
    emphasis = np.ones(len(indices))
    for fraction in (0, 0.5, 1):
        if (is_kind := series.control_fractions[indices] == fraction).any():
            ratio = max(np.median(np.abs(values / scales)[is_kind]), 1)
            scales[is_kind] *= ratio
            emphasis[is_kind] = min(ratio, _MAX_EMPHASIS)
    weights = 1 / np.maximum(scales, np.abs(values) / _MAX_SCORE)
    weights[np.abs(values) > 4 * _MAX_SCORE * scales] = 0
    factors = {True: np.nan_to_num(signals), False: 1 / gains}
    if (is_all_on := series.is_all_on[indices]).sum() >= MIN_RIPPLE_READINGS:
        precise_weights = weights * np.where(is_all_on, _MAX_EMPHASIS, emphasis)
        if tones := _fit_tones(series, indices, values, factors, precise_weights, precise_weights):
            return tones
    return _fit_tones(series, indices, values, factors, weights, weights * emphasis)


def _fit_tones(
    series: Series,
    indices: Indices,
    residuals: Array,
    factors: dict[bool, Array],
    search_weights: Array,
    weights: Array,
) -> tuple[Tone, ...]:
    """`residuals` and the weights are for `indices`. `factors` scale a tone in each exposure, by `Tone.is_lamp`."""
    remainder, partners = residuals * weights, series.partners[indices]
    search_ratios = np.divide(search_weights, weights, out=np.zeros_like(weights), where=weights > 0)
    axes = {False: np.arange(len(series), dtype=float)}
    if np.ptp(intervals := np.diff(series.times[indices]) / np.diff(indices)) > 1e-6 * np.median(intervals) > 0:
        axes[True] = series.times

    def fit_tone(frequency: float, uses_clock: bool, is_lamp: bool) -> tuple[float, Tone, Array]:
        """Return the explained χ², the tone, and its weighted values."""
        axis, factor = axes[uses_clock], factors[is_lamp]
        wave = weights * sum(factor[rows] * np.exp(1j * frequency * axis[rows]) for rows in (indices, partners)) / 2
        design = np.stack([wave.real, -wave.imag, weights * factor[indices]])  # the last is the light's level
        gram = design @ design.T
        coefficients = np.linalg.solve(gram + np.eye(3) * (1e-9 * gram.trace() + 1e-100), design @ remainder)
        values = coefficients @ design
        return values @ values, Tone(frequency, uses_clock, is_lamp, complex(*coefficients[:2])), values

    tones: list[Tone] = []
    while len(tones) < _MAX_TONES:
        fits = []
        for uses_clock, is_lamp in product(axes, factors):
            envelope = search_weights * factors[is_lamp][indices]
            if (peak := find_peak(axes[uses_clock][indices], remainder * search_ratios, envelope)) is None:
                continue
            frequency, spacing = peak
            for _ in range(3):  # parabolic interpolation
                left, centre, right = (fit_tone(frequency + k * spacing, uses_clock, is_lamp)[0] for k in (-1, 0, 1))
                frequency += spacing * np.clip((right - left) / max(2 * (2 * centre - left - right), 1e-30), -1, 1)
                spacing /= 3
            fits.append(fit_tone(frequency, uses_clock, is_lamp))
        if not fits:
            break
        _, tone, values = max(fits, key=lambda fit: fit[0])
        tones.append(tone)
        remainder = remainder - values
    return tuple(tones)
