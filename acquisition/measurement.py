"""The data types of a measurement: bench, noise, batch and picture."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description
from devices.mask_bank import Masks
from devices.typing import Array

MAX_BATCH_PIXELS = 2**23  # bounds a batch's memory

# Tags of reference masks. A strategy's own tags are non-negative.
ALL_OFF = -1
ALL_ON = -2
VALIDATION = -10  # a random mask, whose reading checks the stated error
REPEAT_TAG_OFFSET = -(1 << 32)  # the tag of a repeat is this, less the index of the exposure that it repeats


def get_max_batch_size(pixel_count: int) -> int:
    """The number of masks of `pixel_count` pixels that fit in one batch; at least 1."""
    return max(MAX_BATCH_PIXELS // pixel_count, 1)


@dataclass(frozen=True)
class Noise:
    """The noise of a calibrated reading. The unit is the white pixel: one open pixel on the white target."""

    floor: Array  # (channels,) variance with the mask closed
    shot: Array  # (channels,) variance per white pixel of intensity
    flicker: float = 0.0  # relative variance of the lamp from one reading to the next, common to all channels

    def compute_variance(self, intensity: Array) -> Array:
        """The variance of readings of the given (..., channels) intensity."""
        light = np.maximum(intensity, 0)
        return self.floor + (self.shot + self.flicker * light) * light


@dataclass(frozen=True)
class Bench:
    """The properties of the bench that a strategy may use."""

    camera: Description  # without any monitor channel
    noise: Noise
    calibrated: bool  # if False, intensity is in relative units and `noise` is estimated from a few readings
    # (rows, columns) True where a pixel is lit and inside the region of interest; None if all are. The others are
    # closed in every dense mask as it is shown and told, and 0 in the final picture.
    valid_pixels: NDArray[np.bool_] | None = None
    valid_channels: NDArray[np.bool_] | None = None  # (channels,) likewise; the others have an intensity of 0


class Batch[M: Masks = Any](NamedTuple):
    masks: M  # (exposures, rows, columns) transmission of each pixel, or indices into a bank
    tags: NDArray[np.int64]  # (exposures,) stored with the run, so that `tell` can identify a mask without `ask`


class ReadingResiduals(NamedTuple):
    values: Array  # (exposures,) each reading less its expected value, in white pixels; NaN if either is unknown
    is_rejected: NDArray[np.bool_]  # (exposures,)

    def prepend_exposures(self, count: int) -> ReadingResiduals:
        padding = (count, 0)
        return ReadingResiduals(np.pad(self.values, padding, constant_values=np.nan), np.pad(self.is_rejected, padding))


@dataclass(frozen=True)
class Picture:
    image: Array  # (rows, columns, channels)
    error_map: Array | None = None  # (rows, columns, channels) expected rms error
    visited: tuple[int, ...] = ()  # indices of tree atoms, in the order measured
    notes: tuple[str, ...] = ()  # messages for the user
    error_margin: float = 0.0  # dB by which the expected PSNR must exceed a target, since it is itself uncertain
    residuals: ReadingResiduals | None = None
