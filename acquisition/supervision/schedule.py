"""Decides when a run needs reference masks, and where a strategy's batch is split to make room for them."""

import numpy as np

from devices.typing import Array

from ..measurement import ALL_OFF, ALL_ON, Bench
from .assessment import Assessment

_INTERVAL = 128  # exposures between references in a steady light
_MAX_INTERVAL_COUNT = 32  # in a budget
_MIN_CHECKED_BUDGET = 48  # a smaller one can't afford a reference
_OVERHEAD_FACTOR = 30  # an interval's bench time, relative to that of starting a batch
_MIN_TAIL = 8  # exposures that may remain unchecked at the end of a run
_MIN_SLOW_EXPOSURE = 1e-3  # seconds
_QUIET_FRACTION = 0.3
_MIN_ANOMALY = 4e-3  # of the brightness
_MAX_REFERENCE_FRACTION = 0.15
_MAX_OPENING_ATTEMPTS = 3
_PAIR = [ALL_OFF, ALL_ON]
_BURST = [ALL_ON, ALL_OFF, ALL_ON, ALL_ON, ALL_OFF, ALL_ON, ALL_OFF]  # measures short-term noise and slope
_PROBE_LENGTH = 24  # consecutive all-on masks, which show whether flicker is periodic
_MIN_PROBED_BUDGET = 12 * _PROBE_LENGTH
_MIN_PROBED_NOISE = 1e-3  # of the brightness


class Schedule:
    """A strategy that `can_predict` relies on single readings, and so needs more references than a differential one."""

    def __init__(self, bench: Bench, budget: int | None, *, can_predict: bool, is_timed: bool) -> None:
        self._is_calibrated = bench.calibrated
        self._can_predict = can_predict
        costs = bench.camera.costs
        # The exposures that take `_OVERHEAD_FACTOR` times as long as an extra batch.
        span = _OVERHEAD_FACTOR * costs.batch / (costs.exposure + costs.upload or np.inf)
        if is_timed:  # the strategy's masks are stored on the device, and references are not
            span = 10 * _OVERHEAD_FACTOR * (costs.batch + costs.upload) / (costs.exposure or np.inf)
        self._budget = budget or np.inf
        self._min_tail = max(_MIN_TAIL, int(span) // 2)
        self._interval = max(_INTERVAL, (budget or 0) // _MAX_INTERVAL_COUNT, int(span))
        if can_predict and self._interval == _INTERVAL and _MIN_CHECKED_BUDGET <= self._budget <= 1.25 * _INTERVAL:
            self._interval = int(0.6 * self._budget)
        self.next_reference = self._interval  # an exposure count, before which no periodic reference is due
        # Where an assessment takes as long as many exposures, a run without faults has one before its last rounds.
        is_fast = is_timed and 0 < costs.exposure < _MIN_SLOW_EXPOSURE
        self._quiet_until = _QUIET_FRACTION * self._budget if is_fast and budget else None
        self._previous: Assessment | None = None
        self._last_anomaly = -np.inf  # an exposure count

    def may_skip_assessment(self, latest: Assessment | None, count: int) -> bool:
        if self._quiet_until is None:
            return False
        if latest is None:
            return count < self._quiet_until
        return latest.light.is_constant and not latest.verdicts.is_rejected.any() and not latest.verdicts.requests

    def choose_references(self, assessment: Assessment, count: int, remaining: float, queued_count: int) -> list[int]:
        """Return the tags of the references that are due after `count` exposures.

        `queued_count` masks of the strategy's batch are left. References come early at the end of a batch, so that the
        next one is chosen from correct readings.
        """
        series = assessment.series
        is_usable = np.isfinite(assessment.residuals.values)
        for is_kind in (series.is_all_off, series.tags == ALL_ON):
            if 0 < is_kind.sum() <= _MAX_OPENING_ATTEMPTS and not is_usable[is_kind].any() and is_kind[-2:].any():
                return _PAIR
        has_anomaly = self._detect_anomaly(assessment)
        may_probe = self._budget >= _MIN_PROBED_BUDGET and remaining > 4 * _PROBE_LENGTH
        if may_probe and (probe_length := self._choose_probe_length(assessment)):
            self._last_anomaly = count + probe_length
            return [ALL_ON] * probe_length
        off_count, on_count = (np.count_nonzero(series.tags == tag) for tag in _PAIR)
        # All-off exposures beyond the pairs are those that a delayed or AC-coupled detector needs.
        if on_count + min(off_count, on_count) > _MAX_REFERENCE_FRACTION * count + len(_BURST):
            return []
        if has_anomaly and count - self._last_anomaly > len(_BURST) and remaining > 1:
            self._last_anomaly = count
            return _BURST if self._budget > 2 * _INTERVAL and remaining > 3 * len(_BURST) else _PAIR
        if assessment.verdicts.is_tail_suspect and remaining > 2 * len(_PAIR):
            return _PAIR
        if assessment.has_large_drift and remaining <= len(_PAIR):
            return _PAIR[::-1]
        self.next_reference = count + self._count_until_reference(assessment, count, queued_count) - 1
        if self.next_reference <= count and remaining > _MIN_TAIL:
            if assessment.light.tones and series.is_all_on.sum() < _PROBE_LENGTH + len(_BURST):
                return _BURST  # the ripple's phase at a second time fixes its frequency
            return _PAIR if self._interval >= _INTERVAL else [ALL_ON]
        return []

    def limit_part(self, assessment: Assessment | None, count: int, remaining: float, queued_count: int) -> float:
        """Return the most exposures to take before the next check. The end of a budget is kept for repeats."""
        limit = remaining - remaining // 8 if self._min_tail < remaining // 2 < np.inf else remaining
        if assessment is None:
            return limit - limit % 2 if limit < remaining else limit
        if assessment.has_large_drift and remaining > len(_PAIR):
            limit = min(limit, remaining - len(_PAIR))
        until_reference = self._count_until_reference(assessment, count, queued_count)
        if not assessment.series.is_paired[-_INTERVAL // 2 :].any() and remaining - until_reference > _MIN_TAIL:
            limit = min(limit, until_reference if until_reference > 1 else self._interval)  # overdue ones were withheld
        return limit if limit == remaining or limit < 2 else limit - limit % 2  # pairs stay adjacent

    def _choose_probe_length(self, assessment: Assessment) -> int:
        """Against flicker a strategy chooses small masks, which hide ripple that could be cancelled.

        Half a probe fixes the phase of ripple that was found in the residuals.
        """
        noise, level = assessment.noise, assessment.light.brightness / 2
        length = _PROBE_LENGTH // 2 if assessment.light.tones else _PROBE_LENGTH
        if not self._can_predict or assessment.series.is_all_on.sum() >= length:
            return 0
        flicker_variance: Array | float = noise.flicker * level**2
        shot_variance: Array | float = noise.shot * level
        if not self._is_calibrated and shot_variance > (_MIN_PROBED_NOISE * level) ** 2:
            flicker_variance, shot_variance = flicker_variance + shot_variance, 0  # its references can't tell which
        return length if assessment.light.tones or flicker_variance > noise.floor + shot_variance else 0

    def _count_until_reference(self, assessment: Assessment, count: int, queued_count: int) -> int:
        series = assessment.series
        controls = np.flatnonzero(series.is_all_on | series.is_paired)
        if len(controls) and series.is_paired[controls[-1]] and len(series) - controls[-1] < self._interval:
            return self._interval  # the strategy's own pairs track the light
        is_unsteady = assessment.has_large_drift or count - self._last_anomaly < self._interval // 2
        interval = self._interval / (2 if is_unsteady else 1)
        elapsed_count = count - (int(controls[-1]) if len(controls) else 0)
        if not self._can_predict:
            return int(max(interval, (count - elapsed_count) / 2)) - elapsed_count
        if not queued_count:
            return int(0.7 * interval) - elapsed_count
        span = elapsed_count + queued_count  # divided evenly, so that a reference ends the batch
        return int(span / max(round(span / interval - 0.1), 1)) - elapsed_count + 1

    def _detect_anomaly(self, assessment: Assessment) -> bool:
        """Whether the latest controls contradict the light as it was known before them."""
        previous, self._previous = self._previous, assessment
        if previous is None:
            return False
        series, light, start = assessment.series, previous.light, len(previous.series)
        is_first_ripple = assessment.has_unconfirmed_ripple and self._last_anomaly < 0
        if is_first_ripple or len(assessment.light.steps) > len(light.steps):
            return True
        indices = start + np.flatnonzero(series.is_all_on[start:] | (series.tags[start:] == ALL_OFF))
        values = light.correct_values(series.values[indices], indices, series.times[indices])
        signals = series.control_fractions[indices] * light.brightness
        limits = 5 * np.sqrt(2 * previous.noise.compute_variance(signals)) + _MIN_ANOMALY * abs(light.brightness)
        return bool((np.abs(values - light.dark_level - signals) > limits).any())
