"""One pass over a run's series: the light, the noise, the rejected readings, and the corrected intensity."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from devices.typing import Array

from ..measurement import Noise
from .controls import Controls
from .light import Light, Tone
from .light_fit import fit_lights
from .outliers import Verdicts, find_blackouts, judge_readings
from .residuals import Residuals, compute_residuals, compute_robust_cost, measure_noise
from .ripple import MIN_RIPPLE_READINGS, fit_ripple
from .series import Flags, Indices, Series
from .steps import locate_steps

# A strategy cancels or tracks a smaller drift itself, which saves telling it revised readings. Relative to brightness.
MIN_CORRECTED_DRIFT = 0.02
_MAX_RESIDUAL_COST = 30.0
_MAX_TESTED_COST = 35.0  # χ² above the best fit, within which an alternative's steps are tested by repeats
_MIN_RIPPLE = 2e-4  # of the brightness
_MIN_LIT_SCORE = 4  # noise standard deviations
_MIN_SMOOTH_CONTROLS = 5  # all-on readings; a drift can pass through fewer by chance
_MIN_FLICKER = 3e-3  # between sparse controls, less can't be told from the quickest part of a drift
_SEARCH_GROWTH = 1.25  # of the exposures or the controls, before a ripple search that found nothing is repeated
_TONE_PENALTY = 2.0  # χ² by which ripple must improve the fit of the controls


@dataclass(frozen=True, eq=False)
class Assessment:
    series: Series
    light: Light
    noise: Noise  # of the weighted mean of the channels, after the correction
    residuals: Residuals
    verdicts: Verdicts
    is_blackout: Flags
    step_requests: list[int]  # exposures whose repeats would locate a step
    has_unconfirmed_ripple: bool
    searched_counts: tuple[int, int]  # exposures and controls at the last ripple search that found nothing

    @cached_property
    def has_large_drift(self) -> bool:
        return bool(self.light.get_drift_sizes(len(self.series)).max() > MIN_CORRECTED_DRIFT)

    @cached_property
    def intensity(self) -> Array:
        """(count, channels) for the strategy. A repeat replaces its rejected original, and is NaN itself."""
        series, verdicts = self.series, self.verdicts
        indices = np.arange(len(series))
        intensity = self.remove_light(series.intensity, indices, series.times)[verdicts.replacements]
        intensity[verdicts.is_rejected[verdicts.replacements] | series.is_repeat] = np.nan
        return self.restore_small_drift(intensity, indices, series.times)

    def compute_raw_residuals(self) -> Array:
        """(count,) corrected readings less their expected values, those of blackouts included. Otherwise NaN."""
        series = self.series
        values = self.light.correct_values(series.values, np.arange(len(series)), series.times)
        expected = self.residuals.expected[series.sources]
        is_paired = series.is_paired[series.sources]  # then the complement's reading gives the expected value
        partner_values = values[self.verdicts.replacements[series.partners[series.sources]]]
        return values - np.where(is_paired, 2 * expected - partner_values, expected)

    def remove_light(self, intensity: Array, indices: Indices, times: Array) -> Array:
        """Return (count, channels) `intensity` as it would have been at the start. `indices` may be later ones."""
        if self.light.is_constant:
            return intensity
        gains, offsets = self.light.compute_levels(indices, times)
        dark_levels, spectrum = self._ambient_light
        return (intensity - dark_levels - offsets[:, None] * spectrum) / gains[:, None] + dark_levels

    def restore_small_drift(self, intensity: Array, indices: Indices, times: Array) -> Array:
        if self.light.is_constant or self.has_large_drift:
            return intensity
        gains, offsets = self.light.keep_drift().compute_levels(indices, times)
        dark_levels, spectrum = self._ambient_light
        return (intensity - dark_levels) * gains[:, None] + dark_levels + offsets[:, None] * spectrum

    @cached_property
    def _ambient_light(self) -> tuple[Array, Array]:
        """The (channels,) all-off intensity at the start, and its change per unit of the light's offset."""
        series = self.series
        indices = np.flatnonzero(series.is_all_off & np.isfinite(series.values) & ~self.verdicts.is_rejected)
        offsets = self.light.compute_levels(indices, series.times[indices])[1]
        # Ridge regression of each channel's difference from the weighted mean.
        design = np.column_stack([np.ones(len(indices)), offsets])
        differences = series.intensity[indices] - series.values[indices, None]
        ridge = np.diag([1e-9, 10 * float(self.noise.floor) + 1e-30])
        intercepts, slopes = np.linalg.solve(design.T @ design + ridge, design.T @ differences)
        return self.light.dark_level + intercepts, 1 + slopes


class _Fit(NamedTuple):
    light: Light
    white_noise: Noise  # without the flicker of `light`
    noise: Noise
    residuals: Residuals
    step_requests: list[int]
    cost: float  # of the controls and repeats
    residual_cost: float


def assess_series(series: Series, stated_noise: Noise, previous: Assessment | None = None) -> Assessment:
    """`stated_noise` is the calibration's, for the weighted mean of the channels. `previous` is of a prefix."""
    is_blackout = find_blackouts(series, float(np.sqrt(stated_noise.floor)))
    values = np.where(is_blackout, np.nan, series.values)
    fit = _fit_series(series, values, Light(), stated_noise)
    if opening_count := _count_faulty_opening(series, fit.light):
        values[:opening_count] = np.nan
        fit = _fit_series(series, values, Light(), stated_noise)
    tones: tuple[Tone, ...] = ()
    counts, searched_counts = (len(series), int(series.is_control.sum())), (0, 0)
    if previous is not None and np.less(counts, _SEARCH_GROWTH * np.array(previous.searched_counts)).all():
        searched_counts = previous.searched_counts
    elif _may_have_ripple(series, fit) and not (tones := _propose_tones(series, values, fit)):
        searched_counts = counts
    known_tones = () if previous is None else previous.light.tones
    if confirmed_tones := _confirm_tones(series, values, fit, tones, known_tones):
        fit = _fit_series(series, values, replace(fit.light, tones=confirmed_tones), stated_noise)
        confirmed_tones = _confirm_tones(series, values, fit, _propose_tones(series, values, fit), confirmed_tones)
    if fit.light.tones or (not fit.light.is_constant and fit.noise.flicker > stated_noise.flicker):
        fit = _fit_series(series, values, replace(fit.light, tones=confirmed_tones), stated_noise)
    is_lost = series.is_overflow | (np.isnan(values) & np.isfinite(series.values))
    verdicts = judge_readings(series, _correct_values(series, values, fit.light), fit.light, fit.residuals, is_lost)
    return Assessment(
        series,
        fit.light,
        fit.noise,
        fit.residuals,
        verdicts,
        is_blackout,
        fit.step_requests,
        has_unconfirmed_ripple=bool(tones) and not confirmed_tones,
        searched_counts=searched_counts,
    )


def _fit_series(series: Series, values: Array, previous: Light, stated_noise: Noise) -> _Fit:
    """Keep the tones of `previous`, measure the noise that it leaves, and fit the rest of the light."""
    noise = measure_noise(
        series, _correct_values(series, values, previous), stated_noise, has_ripple=bool(previous.tones)
    )
    lights = _fit_controls(series, values, previous, noise)
    fits = [_complete_fit(series, values, replace(light, tones=previous.tones), noise, cost) for cost, light in lights]
    # Predictions that were made from wrong readings favour the wrong light, so their influence is bounded.
    max_residual_cost = min(fit.residual_cost for fit in fits) + _MAX_RESIDUAL_COST
    costs = np.array([fit.cost + min(fit.residual_cost, max_residual_cost) for fit in fits])
    best = fits[costs.argmin()]
    requests = [fits[index].step_requests for index in np.flatnonzero(costs < costs.min() + _MAX_TESTED_COST)]
    return best._replace(step_requests=best.step_requests or max(requests, key=len))


def _fit_controls(series: Series, values: Array, previous: Light, noise: Noise) -> list[tuple[float, Light]]:
    """Fit to the controls, without the ripple of `previous`."""
    if previous.tones:
        gains, offsets = replace(previous, tones=()).compute_levels(np.arange(len(series)), series.times)
        signals = _correct_values(series, values, previous) - previous.dark_level
        values = signals * gains + offsets + previous.dark_level
    controls = Controls.from_series(series, values)
    return [(0, Light())] if controls is None else fit_lights(controls, noise, len(series))


def _may_have_ripple(series: Series, fit: _Fit) -> bool:
    """Steady controls rule ripple out, unless it is part of the noise that they are compared with."""
    is_noisy = fit.noise.flicker > 0 or fit.noise.floor > (_MIN_RIPPLE * fit.light.brightness) ** 2
    all_on_count = series.is_all_on.sum()
    is_smooth = fit.light.is_constant or (not fit.light.steps and all_on_count >= _MIN_SMOOTH_CONTROLS)
    return bool(is_noisy or not is_smooth or all_on_count >= MIN_RIPPLE_READINGS)


def _propose_tones(series: Series, values: Array, fit: _Fit) -> tuple[Tone, ...]:
    light, smooth_light = fit.light, replace(fit.light, tones=())
    residuals = series.average_pairs(_correct_values(series, values, smooth_light)) - fit.residuals.expected
    gains = smooth_light.compute_levels(np.arange(len(series)), series.times)[0]
    signals = _correct_values(series, values, light) - light.dark_level
    # A dark reading's signal is its own noise, which a lamp tone in step with the masks would seem to explain.
    signals[signals < _MIN_LIT_SCORE * fit.residuals.noise_stds] = 0
    return fit_ripple(series, fit.residuals._replace(values=residuals), signals, gains)


def _confirm_tones(
    series: Series, values: Array, fit: _Fit, tones: tuple[Tone, ...], known_tones: tuple[Tone, ...]
) -> tuple[Tone, ...]:
    """Return the leading `tones` that explain the controls best, or `known_tones` if the search took a side lobe."""

    def compute_cost(candidate: tuple[Tone, ...]) -> float:
        light = replace(fit.light, tones=candidate)
        return _fit_controls(series, values, light, fit.white_noise)[0][0] + _TONE_PENALTY * bool(candidate)

    candidates = dict.fromkeys([*(tones[:count] for count in range(len(tones) + 1)), known_tones])
    return tones and min(candidates, key=compute_cost)


def _correct_values(series: Series, values: Array, light: Light) -> Array:
    return light.correct_values(values, np.arange(len(series)), series.times)


def _complete_fit(series: Series, values: Array, light: Light, white_noise: Noise, cost: float) -> _Fit:
    """Locate the steps, and add the cost of the residuals and repeats, which tell a step from a drift."""
    gain_variance, offset_variance = light.flicker
    gain_variance *= gain_variance > _MIN_FLICKER**2
    noise = Noise(white_noise.floor + offset_variance, white_noise.shot, white_noise.flicker + gain_variance)
    corrected = _correct_values(series, values, light)
    residuals = compute_residuals(series, corrected, light, noise)
    requests: list[int] = []
    if light.steps:
        light, requests = locate_steps(series, values, light, residuals)
        corrected = _correct_values(series, values, light)
        residuals = compute_residuals(series, corrected, light, noise)
    errors = np.where(series.is_repeat, corrected - corrected[series.sources], residuals.values)
    scales = np.where(series.is_repeat, 1.5 * residuals.noise_stds, residuals.scales)
    costs = np.nan_to_num(compute_robust_cost(errors / scales) + 2 * np.log(scales), posinf=0)
    repeat_cost, residual_cost = costs[series.is_repeat].sum(), costs[~series.is_control & ~series.is_repeat].sum()
    return _Fit(light, white_noise, noise, residuals, requests, cost + repeat_cost, residual_cost)


def _count_faulty_opening(series: Series, light: Light) -> int:
    """A step before the first scene reading means that the opening references were wrong. Return their count."""
    first_scene_index = int(np.argmax(~series.is_all_off & ~series.is_all_on & np.isfinite(series.values)))
    return max((step.position for step in light.steps if step.position <= first_scene_index), default=0)
