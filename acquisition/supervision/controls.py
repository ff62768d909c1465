"""The readings of controls, binned by kind and time."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

from .series import Indices, Series

_MAX_BINS = 48  # for each kind of control
_MIN_PAIRS_PER_BIN = 3  # so that the median rejects an outlier
_MAX_BINNED_SPACING = 10  # exposures per pair; the medians of sparser pairs would turn a drift into steps


class Controls(NamedTuple):
    """Bins of consecutive controls of one kind, in the order of `centres`."""

    starts: Indices  # exposure indices
    centres: Indices
    stops: Indices
    fractions: Array
    values: Array
    counts: Array  # the variance of a value is that of one reading over this

    @classmethod
    def from_series(cls, series: Series, values: Array) -> Controls | None:
        """`values` are NaN where unusable. Return None if no control is usable."""
        means = series.average_pairs(values)
        is_usable = np.isfinite(means) & (series.partners >= np.arange(len(series)))
        bins = []
        for fraction in (0.0, 0.5, 1.0):
            indices = np.flatnonzero(is_usable & (series.control_fractions == fraction))
            has_dense_pairs = fraction == 0.5 and len(indices) * _MAX_BINNED_SPACING >= len(series)
            size = max(-(-len(indices) // _MAX_BINS), _MIN_PAIRS_PER_BIN if has_dense_pairs else 1) | 1
            padding = np.arange(len(indices) - size, len(indices))[: size * (len(indices) % size > 0)]
            if len(indices) >= size:
                groups = np.append(indices[: len(indices) // size * size], indices[padding]).reshape(-1, size)
                count = max(0.64 * size, 1) * (2 if fraction == 0.5 else 1)
                fields = groups[:, 0], groups[:, size // 2], series.partners[groups[:, -1]], fraction
                bins.append(np.broadcast_arrays(*fields, np.median(means[groups], axis=1), count))
        if not bins:
            return None
        columns = [np.concatenate(column) for column in zip(*bins, strict=True)]
        return cls(*(column[np.argsort(columns[1], kind="stable")] for column in columns))
