"""The relative calibration of a video that has no white target, from a few reference masks on the scene."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from devices import Camera
from devices.camera import Readings

from ..calibration import Calibration, calibrate_from_references
from ..calibration.noise import estimate_quantization_step
from ..measurement import ALL_OFF, ALL_ON
from ..runs.mask_codec import pack_masks
from ..runs.run import Chunk, slice_readings

_PARTLY_OPEN = -3  # the tag of a mask that probes the ADC's step
_MAX_REFERENCE_COUNT = 8  # of each kind
_MIN_DITHERED_LEVELS = 3


def calibrate_on_scene(
    camera: Camera, valid_pixels: NDArray[np.bool_], dark: Calibration | None, exposure_count: int
) -> tuple[Calibration, Chunk]:
    """Return the calibration, and its exposures, which are at most 3/8 of `exposure_count`."""
    description = camera.description
    count = min(_MAX_REFERENCE_COUNT, exposure_count // 8)
    open_count = int(valid_pixels.sum())
    tags = np.repeat([ALL_OFF, ALL_ON], count)
    masks = (tags == ALL_ON)[:, None, None] * valid_pixels.astype(float)
    readings = camera.measure(masks)
    off, on = (slice_readings(readings, tags == tag) for tag in (ALL_OFF, ALL_ON))
    calibration = calibrate_from_references(
        description, off, on, dark=dark, open_count=None if valid_pixels.all() else open_count
    )
    if len(np.unique(off.values, axis=0)) < _MIN_DITHERED_LEVELS:
        # The noise is below the ADC's step, which then limits how small a spot can be read.
        ranks = np.cumsum(valid_pixels).reshape(valid_pixels.shape)
        probes = (ranks <= np.geomspace(1, open_count, count)[:, None, None]) * valid_pixels.astype(float)
        readings = Readings.concatenate([readings, camera.measure(probes)])
        tags = np.append(tags, [_PARTLY_OPEN] * count)
        masks = np.concatenate([masks, probes])
        differences = np.diff(readings.values[readings.valid][:, description.scene_channels], axis=0)
        steps = estimate_quantization_step(differences / np.where(calibration.gain, calibration.gain, np.inf))
        floor = calibration.noise.floor + steps[calibration.picture_channels] ** 2 / 12
        calibration = replace(calibration, noise=replace(calibration.noise, floor=floor))
    return calibration, Chunk(0, 0, pack_masks(masks, description), tags, readings)
