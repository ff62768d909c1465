"""Balanced detection: two detectors on a DMD's two arms, whose ratio is independent of the lamp."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

_MIN_TOTAL_FRACTION = 0.2  # with less light than this in both arms, an exposure is a dropout
_MIN_VARIANCE_RATIO = 3


class Balance(NamedTuple):
    """One of two channels receives the light that the mask rejects: its intensity is `dark_level` minus that light."""

    complement: int  # index of that channel
    dark_level: float  # its intensity with the mask open
    scale: float = 1.0  # corrects its gain relative to the other's; 0 ignores it

    def split_arms(self, intensity: Array) -> tuple[Array, Array]:
        """The (exposures,) light that the mask passes and rejects, from (exposures, 2) `intensity`."""
        index = int(self.complement)
        return intensity[:, 1 - index], self.scale * (self.dark_level - intensity[:, index])

    def measure_total(self, intensity: Array) -> float | None:
        """The median light in both arms, or None if no reading is valid."""
        totals = np.add(*self.split_arms(intensity))
        return float(np.nanmedian(totals)) if np.isfinite(totals).any() else None

    def cancel_flicker(self, intensity: Array, total: float | None) -> Array:
        """(exposures, 1) the passed fraction of the light, times the `total` at the start of the run."""
        passed, rejected = self.split_arms(intensity)
        if not self.scale or total is None or total <= 0:
            return passed[:, None]
        totals = np.where(passed + rejected > _MIN_TOTAL_FRACTION * total, passed + rejected, np.nan)
        return (total * passed / totals)[:, None]


def find_complement(amplitude: Array, off_variance: Array, on_variance: Array) -> int | None:
    """The index of the channel that loses light when the mask opens, if a camera has two and the other gains it.

    The arguments are (channels,) all-on minus all-off readings, and the variances under each mask. Noise grows with
    light, which tells such a channel from an inverting amplifier. Without that evidence the polarity is positive.
    """
    if len(amplitude) != 2 or not amplitude.all():
        return None
    loses_light = off_variance > _MIN_VARIANCE_RATIO * on_variance
    loses_light |= (amplitude < 0) & (on_variance <= _MIN_VARIANCE_RATIO * off_variance)
    has_evidence = (
        on_variance.all() and (off_variance > _MIN_VARIANCE_RATIO**2 * on_variance).any()
    ) or amplitude.prod() < 0
    return int(np.argmax(loses_light)) if has_evidence and np.count_nonzero(loses_light) == 1 else None
