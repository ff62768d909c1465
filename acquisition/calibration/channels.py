"""Dead and saturated channels, which are left out so that they do not invalidate the readings of the others."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description, Readings
from devices.typing import Array

type ChannelFlags = NDArray[np.bool_]  # (channels,) without the monitor channel

_MAX_SATURATED_FRACTION = 0.1  # of the channels; if more saturate, the light is too bright
_MAX_NAMED_RANGES = 12


def find_out_of_range(camera: Description, values: Array) -> NDArray[np.bool_]:
    """True where raw `values` are saturated or not finite."""
    return ~(np.abs(values) < (camera.full_scale or np.inf))


def is_small_minority(flags: ChannelFlags) -> bool:
    return int(np.count_nonzero(flags)) <= _MAX_SATURATED_FRACTION * len(flags)


def find_failed_channels(camera: Description, *series: Array) -> ChannelFlags:
    """The channels to leave out, given raw (readings, channels) `series` under different masks.

    These are the channels that are out of range under every mask, unless all are, and a small minority that
    saturates under some.
    """
    is_out = np.array(
        [find_out_of_range(camera, values[:, camera.scene_channels]).mean(axis=0) > 0.5 for values in series]
    )
    is_failed = (
        is_out.any(axis=0) if is_small_minority(is_out.any(axis=0) & ~is_out.all(axis=0)) else is_out.all(axis=0)
    )
    return is_failed & ~is_failed.all()


def find_stuck_channels(camera: Description, values: Array) -> ChannelFlags:
    """The few channels that are out of range in all of two or more raw (readings, channels) `values`."""
    is_stuck = find_out_of_range(camera, values[:, camera.scene_channels]).all(axis=0)
    is_few = is_small_minority(is_stuck) or np.count_nonzero(is_stuck) == 1 < len(is_stuck)
    return is_stuck & (is_few and len(values) > 1)


def mask_channels(camera: Description, readings: Readings, is_excluded: ChannelFlags) -> Readings:
    """Set the excluded channels to 0, and make the readings valid in which only they were out of range."""
    if not is_excluded.any():
        return readings
    values = readings.values.copy()
    was_out = find_out_of_range(camera, values).any(axis=1)
    values[:, np.compress(is_excluded, camera.scene_channels)] = 0
    is_recovered = was_out & ~find_out_of_range(camera, values).any(axis=1)
    return Readings(values, readings.times, readings.valid | is_recovered)


def describe_channels(flags: ChannelFlags, cause: str) -> tuple[str, ...]:
    """A note that names the flagged channels, or no note if there are none."""
    indices = np.flatnonzero(flags).tolist()
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    listing = ", ".join(names[:_MAX_NAMED_RANGES]) + ", ..." * (len(names) > _MAX_NAMED_RANGES)
    return (
        (f"{len(indices)} of {len(flags)} channels {cause}, and are 0 in the picture: {listing}.",) if indices else ()
    )
