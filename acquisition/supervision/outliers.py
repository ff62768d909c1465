"""Decides which readings are faults. A surprising reading may be real detail, so its repeats decide."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

from ..measurement import ALL_OFF, ALL_ON
from .light import Light
from .residuals import Residuals
from .series import Flags, Indices, Series

_DARK_SCORE = 4  # noise standard deviations
_DARK_FRACTION = 0.05  # of the expected signal
_MIN_LIT_SCORE = 10
_SUSPECT_SCORE = 6  # robust standard deviations
_GROSS_SCORE = 12
_MIN_UNPREDICTED_ERROR = 0.01  # of the brightness
_MIN_REFERENCE_ERROR = 5e-4  # likewise; a quiet detector sees ambient drift that is too small to be fitted
_MAX_COPIES = 4
_FALSE_ALARM_RATE = 0.004  # repeats per exposure that may confirm real detail, for dark and for other suspects
_RARE_DARK_RATE = 0.05  # a scene seldom has so few dark readings
_AUDIT_RATE = 0.06
_MIN_AUDITED_FAULT_RATE = 0.002


class Verdicts(NamedTuple):
    is_rejected: Flags  # (count,)
    is_dropout: Flags  # (count,) rejected and dark
    replacements: Indices  # (count,) the exposure whose value stands for each; its own index unless a repeat's does
    requests: list[int]  # exposures to repeat, the most urgent first
    is_tail_suspect: bool  # the latest readings may have been taken in a different light


def find_blackouts(series: Series, noise_std: float) -> Flags:
    """Flag each stretch of dark readings that includes a dark all-on mask or pair, if another one was lit."""
    values, indices = series.values, np.arange(len(series))
    off_indices = np.flatnonzero(series.is_all_off & np.isfinite(values))
    dark_levels = np.zeros(len(series))
    if len(off_indices):
        nearest = np.rint(np.interp(indices, off_indices, np.arange(len(off_indices)))).astype(np.int64)
        dark_levels = values[off_indices[nearest]]
    brightness = (series.average_pairs(values) - dark_levels) / np.where(series.is_paired, 0.5, 1)
    is_bright_control = series.is_all_on | series.is_paired
    lit = brightness[is_bright_control & (brightness > 2 * _MIN_LIT_SCORE * noise_std)]
    if not len(lit):
        return np.zeros(len(series), bool)
    limit = _DARK_FRACTION * np.median(lit)
    is_failed_control = is_bright_control & (brightness < max(limit, _DARK_SCORE * noise_std))
    is_dark = is_failed_control | ~(values - dark_levels > 1.5 * _DARK_SCORE * noise_std)
    stretches = np.cumsum(~is_dark)
    is_blackout = is_dark & np.isin(stretches, stretches[is_failed_control]) & np.isfinite(values)
    # An all-off reading next to one failed control is probably valid.
    return is_blackout & ~(series.is_all_off & (np.bincount(stretches, is_failed_control)[stretches] < 2))


def judge_readings(series: Series, values: Array, light: Light, residuals: Residuals, is_lost: Flags) -> Verdicts:
    """`values` are corrected for `light`. Readings that are `is_lost` are known faults, and NaN."""
    count, sources = len(series), series.sources
    is_dark, is_deviant, is_impossible = _classify_readings(series, values, light, residuals)
    is_suspect = is_dark | is_deviant | is_impossible
    is_rejected = is_lost | is_impossible
    replacements = np.arange(count)
    scene_scales = residuals.scales[~series.is_control & ~series.is_repeat]
    tolerances = _SUSPECT_SCORE * residuals.noise_stds + 3e-3 * np.abs(values - light.dark_level)
    tolerances += np.where(is_suspect[sources], 0.1 * np.abs(values - residuals.expected[sources]), 0)
    tolerances += 0.5 * (scene_scales.min() if np.isfinite(scene_scales).any() else 0)

    is_repeated = np.isin(np.arange(count), sources[series.is_repeat])
    undecided, confirmed_dark = [], []
    for source in np.flatnonzero(is_repeated).tolist():
        all_copies = np.flatnonzero(sources == source)
        copies = all_copies[np.isfinite(values[all_copies]) & ~is_impossible[all_copies]]
        if not len(copies):
            undecided += [source] * (len(all_copies) < _MAX_COPIES and bool(is_rejected[all_copies[-1]]))
            continue
        agrees = np.abs(values[copies, None] - values[copies]) <= np.minimum.outer(*[tolerances[copies]] * 2)
        is_supported, is_plausible = agrees.sum(axis=1) > 1, ~is_suspect[copies]
        distances = np.abs(values[copies] - residuals.expected[source])
        best = np.lexsort([distances, ~is_supported, ~is_plausible, ~is_supported | is_dark[copies]])[0]
        is_rejected[copies[~agrees[best]]] = True
        replacements[source] = copies[best] if is_rejected[source] else source
        if not is_supported[best] and is_plausible.sum() != 1 and len(all_copies) < _MAX_COPIES:
            undecided.append(source)
        elif is_dark[copies[best]] and len(all_copies) == 2:
            confirmed_dark.append(source)

    is_reference = (series.tags == ALL_OFF) | (series.tags == ALL_ON)
    is_original = ~series.is_repeat & ~is_reference
    is_open = is_original & ~is_repeated
    is_failed = (is_rejected | is_rejected[series.partners]) & is_original
    requests = undecided + np.flatnonzero(is_open & is_rejected).tolist()
    priorities = np.nan_to_num(np.abs(residuals.scores), nan=0) + np.nan_to_num(residuals.expected) * 1e-9
    for is_kind in (is_dark, is_deviant & ~is_dark):
        fault_count = np.count_nonzero(is_kind & is_failed & is_repeated)
        false_alarm_count = np.count_nonzero(is_kind & ~is_failed & is_repeated)
        candidates = np.flatnonzero(is_kind & is_open & ~is_rejected)
        is_gross = _find_gross_suspects(series, values, residuals, is_dark, candidates)
        allowance = int(_FALSE_ALARM_RATE * count) + 2 * fault_count + 2 * int(is_gross.any()) - false_alarm_count
        allowance += int(is_kind is is_dark and 0 < np.count_nonzero(is_dark) <= _RARE_DARK_RATE * count)
        requests += candidates[np.argsort(-priorities[candidates])][: max(allowance, 0)].tolist()
        # Until it is repeated, a suspect is judged by how the earlier ones of its kind turned out.
        if not false_alarm_count or fault_count > 2 * false_alarm_count:
            is_rejected[candidates[is_gross]] = True
        if fault_count > 2 * false_alarm_count + 1:
            is_likely = is_dark | (priorities > _GROSS_SCORE)
            is_rejected[candidates[is_likely[candidates] & ~series.is_paired[candidates]]] = True
    is_rejected |= is_deviant & is_reference
    is_dropout = is_rejected & (is_dark | (is_lost & ~series.is_overflow))
    if is_dropout.any() or np.count_nonzero(is_dark) == 2:
        requests += confirmed_dark  # both readings may be dropouts
    is_spike = is_rejected & ~is_dropout & is_repeated
    requests += _choose_audits(residuals, is_spike, is_open & ~series.is_paired)
    is_unchecked = np.cumsum(series.is_control[::-1])[::-1] == 0  # no control follows
    is_tail_suspect = is_unchecked[-1] and (is_suspect[-3:].sum() > 1 or (is_spike & is_unchecked).any())
    return Verdicts(is_rejected, is_dropout, replacements, list(dict.fromkeys(requests)), bool(is_tail_suspect))


def _classify_readings(series: Series, values: Array, light: Light, residuals: Residuals) -> tuple[Flags, Flags, Flags]:
    """Flag readings that are unexpectedly dark, far from their expected value, or outside the range of any scene."""
    sources, noise_stds = series.sources, residuals.noise_stds
    signals, expected = values - light.dark_level, residuals.expected[sources] - light.dark_level
    is_predicted = np.isfinite(series.predictions)[sources]
    is_dark = (signals < _DARK_SCORE * noise_stds + _DARK_FRACTION * expected) & (
        expected > _MIN_LIT_SCORE * noise_stds
    )
    if np.mean(is_dark & ~series.is_repeat) > 0.15:  # a sparse scene
        is_dark &= is_predicted | series.is_paired[sources]
    errors = np.where(series.is_repeat & ~series.is_paired[sources], signals - expected, residuals.values)
    paired_repeats = np.flatnonzero(series.is_repeat & series.is_paired[sources])
    partner_values = values[series.partners[sources[paired_repeats]]]
    errors[paired_repeats] = (values[paired_repeats] + partner_values) / 2 - residuals.expected[sources[paired_repeats]]
    min_errors = np.where(is_predicted | series.is_paired[sources], 0, _MIN_UNPREDICTED_ERROR * light.brightness)
    min_errors = np.maximum(min_errors, _MIN_REFERENCE_ERROR * light.brightness * (series.tags == ALL_OFF))
    is_deviant = np.abs(errors) > np.maximum(_SUSPECT_SCORE * residuals.scales[sources], min_errors)
    is_dark &= is_deviant | ~series.is_paired[sources]
    margins = _GROSS_SCORE * noise_stds + 0.1 * np.abs(light.brightness)
    is_impossible = (signals < -margins) | (signals > light.brightness + 3 * margins)
    return is_dark, is_deviant, is_impossible


def _find_gross_suspects(
    series: Series, values: Array, residuals: Residuals, is_dark: Flags, candidates: Indices
) -> Flags:
    """Flag the `candidates` that a scene is unlikely to explain: detail changes the readings of most wide masks."""
    scores, is_paired = np.abs(residuals.scores[candidates]), series.is_paired[candidates]
    deviations = np.abs(values - residuals.expected)
    is_culprit = deviations[candidates] >= deviations[series.partners[candidates]]
    is_rare = np.count_nonzero(is_dark & series.is_wide) <= 0.1 * len(series) + 1
    is_predicted = np.isfinite(series.predictions[candidates])
    is_gross = (is_dark[candidates] & is_rare) | (is_predicted & (scores > 2 * _GROSS_SCORE))
    return np.where(is_paired, is_culprit & (scores > _SUSPECT_SCORE), is_gross & series.is_wide[candidates])


def _choose_audits(residuals: Residuals, is_spike: Flags, is_open: Flags) -> list[int]:
    """On a bench with spikes, repeat the exposures whose predictions were too uncertain to show one."""
    sizes = np.abs(residuals.values[is_spike & np.isfinite(residuals.values)])
    count = len(is_open)
    if len(sizes) < max(_MIN_AUDITED_FAULT_RATE * count, 1):
        return []
    is_blind = _SUSPECT_SCORE * residuals.scales > sizes.min() / 2
    largest = np.argsort(-residuals.scales, kind="stable")[: int(_AUDIT_RATE * count)]
    return largest[(is_blind & is_open)[largest]].tolist()
