"""Tests whether the detector receives any light through the masks."""

import numpy as np

from .assessment import Assessment

NO_LIGHT_MESSAGE = (
    "the readings don't follow the mask: they are all at the dark level. Check that the lamp is on, the shutter open "
    "and the detector uncovered"
)
NO_READING_MESSAGE = "no reading is usable: each is saturated, stale or not finite. Check the detector and its range"
_MIN_SCORE = 4


def find_signal_fault(assessment: Assessment) -> str | None:
    """Return the message for a run that has no signal so far, or whose latest all-on mask was dark."""
    series = assessment.series
    is_usable = np.isfinite(series.values)
    is_open = ~series.is_all_off & ~(series.open_fractions <= 0)
    if not is_open.any():
        return None
    if not is_usable.any():
        return NO_READING_MESSAGE
    if not (is_open & is_usable).any():
        return None
    dark_values, open_values = series.values[is_usable & series.is_all_off], series.values[is_usable & is_open]
    signals = open_values - (dark_values.min() if len(dark_values) else 0)
    mean_signal = open_values.mean() - (dark_values.mean() if len(dark_values) else 0)
    noise_std = np.sqrt(assessment.noise.floor)
    mean_error = noise_std * np.sqrt(1 / len(open_values) + (1 / len(dark_values) if len(dark_values) else 0))
    has_signal = signals.max() > 2 * _MIN_SCORE * noise_std or mean_signal > _MIN_SCORE * mean_error
    return None if has_signal else NO_LIGHT_MESSAGE
