"""The masks of a Fourier scan, from frequencies and phases in the units that labs use."""

import numpy as np

from devices.mask_bank import IndexedMasks, Indices
from devices.typing import Array, Shape

from ..banks.patterns import FourierBank

_MAX_FREQUENCY_ERROR = 0.02  # cycles per field, from the rounding of cycles per pixel


def convert_to_cycles_per_field(frequencies: Array, shape: Shape) -> Array:
    """(rows, 2) frequencies are cycles per pixel if all are below 1, and whole cycles fit in the field."""
    cycles = frequencies * shape
    is_per_pixel = np.abs(frequencies).max() < 1 and np.abs(cycles - np.rint(cycles)).max() < _MAX_FREQUENCY_ERROR
    return np.rint(cycles) if is_per_pixel else frequencies


def convert_to_degrees(phases: Array) -> Array:
    """Phases are degrees if any exceeds 2π. Even steps of a cycle may be integers, cycles or π. Others are radians."""
    distinct = np.unique(phases)
    steps = np.diff(distinct)
    if len(distinct) > 2 and distinct[0] in (0, 1) and np.all(steps == 1):
        return (phases - distinct[0]) * 360 / len(distinct)
    for period in (1, 2):
        if len(distinct) > 2 and np.allclose(steps, period / len(distinct), rtol=0.03):
            return phases * 360 / period
    return phases if np.abs(phases).max() > 6.3 else np.degrees(phases)


def repeat_phases(phases: Array, frequencies: Indices) -> Array:
    """Return the (exposures,) phases of a scan that takes all `phases` at each of its (exposures, 2) `frequencies`."""
    count = len(phases)
    if len(frequencies) % count or np.ptp(frequencies.reshape(-1, count, 2), axis=1).any():
        raise ValueError(f"{count} phases need {count} columns of readings, or {count} consecutive rows per frequency")
    return np.tile(phases, len(frequencies) // count)


def make_fourier_masks(shape: Shape, frequencies: Indices, degrees: Array, is_signed: bool) -> IndexedMasks:
    if np.any(np.ptp(frequencies, axis=0) > shape) or np.any(np.abs(frequencies).max(axis=0) >= shape):
        raise ValueError(
            f"frequencies from {frequencies.min(axis=0).tolist()} to {frequencies.max(axis=0).tolist()} "
            f"exceed the shape {shape[0]}x{shape[1]}: give the vertical column first, and check the shape"
        )
    phases, phase_indices = np.unique(np.round(degrees, 1) % 360, return_inverse=True)
    bank = FourierBank(shape, phases.tolist(), "signed" if is_signed else "raised")
    return IndexedMasks(bank, bank.encode_indices(frequencies, phase_indices))
