"""Screens the references that open an uncalibrated run, before its calibration is derived from them."""

import numpy as np

from devices.camera import Readings

from ..measurement import ALL_OFF, ALL_ON
from .series import Flags, Indices

_MAX_SCORE = 12  # median absolute deviations
_MIN_ERROR = 0.01  # of the amplitude
_MIN_PAIR_ERROR = 0.1  # for two readings, whose noise is unknown
_MIN_SETTLED_FRACTION = 0.1


def screen_references(readings: Readings, tags: Indices) -> tuple[Flags, bool]:
    """Flag the outliers among the readings of each tag, and say whether the rest can be trusted.

    Readings that approach their level from the previous one are lag, which the calibration must see.
    """
    groups = {tag: np.flatnonzero((tags == tag) & readings.valid) for tag in dict.fromkeys(tags.tolist())}
    is_outlier = np.zeros(len(tags), bool)
    if not len(groups[ALL_OFF]) or not len(groups[ALL_ON]):
        return is_outlier, False
    changes = np.median(readings.values[groups[ALL_ON]], axis=0) - np.median(readings.values[groups[ALL_OFF]], axis=0)
    values = np.where(readings.valid[:, None], readings.values, 0) @ np.sign(changes)
    levels = {tag: np.quantile(values[rows], 0.5, method="lower") for tag, rows in groups.items() if len(rows)}
    amplitude = abs(levels[ALL_ON] - levels[ALL_OFF])
    dark_errors = np.abs(values[groups[ALL_OFF]] - levels[ALL_OFF])
    max_pair_error = max(_MIN_PAIR_ERROR * amplitude, _MAX_SCORE * np.quantile(dark_errors, 0.5, method="lower"))
    is_trusted = True
    previous_level = levels[ALL_OFF]
    for tag, level in levels.items():
        rows = groups[tag]
        errors = np.abs(values[rows] - level)
        if len(rows) > 2:
            is_deviant = errors > max(_MAX_SCORE * np.median(errors), _MIN_ERROR * amplitude)
        else:
            level, is_deviant = values[rows[-1]], np.array([errors.max() > max_pair_error, False])
        progress = (values[rows] - previous_level) / (level - previous_level or np.nan)
        is_settling = np.logical_and.accumulate((np.abs(progress - 0.45) < 0.55) & (np.diff(progress, prepend=-1) > 0))
        if is_deviant[0]:
            is_lag = is_settling[0] and progress[0] > _MIN_SETTLED_FRACTION
            is_trusted &= bool(is_lag or (len(rows) > 2 and not is_settling[0]))
        if len(rows) > 2:
            is_outlier[rows] = is_deviant & ~is_settling
        previous_level = level
    return is_outlier, is_trusted
