"""Conversion of imported masks and readings to a run and its picture."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description, Readings
from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..measurement import Picture, get_max_batch_size
from ..model import Model
from ..replaying import reconstruct
from ..runs.mask_codec import pack_masks
from ..runs.result import Result
from ..runs.run import Chunk, slice_readings
from ..runs.settings import CUSTOM
from ..runs.setup import MAX_EXPOSURES, create_run, validate_model
from ..scans import estimate_calibration

MAX_READING_VALUES = 2**27  # exposures × channels
_OVERFLOW = 1e30  # instruments report an overload as 9.9e37, or as the largest float


def make_readings(values: Array, times: Array | None = None, valid: NDArray[np.bool_] | bool = True) -> Readings:
    """Return the readings of (exposures, channels) `values`, invalid also where they are not finite or overflowed."""
    if len(values) > MAX_EXPOSURES or values.size > MAX_READING_VALUES:
        raise ValueError(
            f"readings of shape {values.shape} exceed the limit of {MAX_EXPOSURES:,} exposures, "
            f"or of {MAX_READING_VALUES:,} values in all"
        )
    values = np.asarray(values, float)
    if 0 < np.count_nonzero(is_dead := ~np.any(np.abs(values) < _OVERFLOW, axis=0)) < len(is_dead):
        values = np.where(is_dead, 0, values)  # a channel without any reading must not invalidate the others
    is_measured = (values.max(axis=1) < _OVERFLOW) & (values.min(axis=1) > -_OVERFLOW)
    return Readings(values, np.zeros(len(values)) if times is None else times, valid & is_measured)


def describe_bank_camera(name: str, masks: IndexedMasks, wavelengths: Array | None = None) -> Description:
    bank = masks.bank
    is_signed = bool(bank.parameters.get("signed")) or bank.parameters.get("waveform") == "signed"
    camera = Description(name, bank.shape, levels=2 if bank.is_binary else None, signed=is_signed)
    if wavelengths is None:
        return camera
    return replace(camera, channels=len(wavelengths), wavelengths=tuple(wavelengths.tolist()))


def build_result(
    camera: Description,
    masks: IndexedMasks | Callable[[slice], Masks],
    readings: Readings,
    model: Model | None,
    bands: int | None,
) -> Result:
    """Build a run, estimate its calibration, and reconstruct its picture. `readings` sets the channel count.

    masks: those of a bank, or a function from a slice of exposures to dense masks, so that a batch bounds the memory.
    bands: the number of channels into which adjacent ones are averaged.
    """
    exposure_count, channel_count = readings.values.shape
    wavelengths = camera.wavelengths
    if bands is not None:
        if not isinstance(bands, Integral) or not 1 <= bands <= channel_count:
            raise ValueError(f"bands must be from 1 to the {channel_count} recorded channels, not {bands}")
        readings = readings._replace(values=_average_bands(readings.values, bands))
        wavelengths = wavelengths and tuple(_average_bands(np.array(wavelengths), bands).tolist())
    camera = replace(camera, channels=bands or channel_count, wavelengths=wavelengths)
    validate_model(camera, model)
    run = create_run(camera, None, None, None, strategy=CUSTOM)
    run.settings = replace(run.settings, exposures=exposure_count, references=0, imported=True)
    get_masks = masks.__getitem__ if isinstance(masks, IndexedMasks) else masks
    batch_size = get_max_batch_size(camera.channels if isinstance(masks, IndexedMasks) else camera.pixel_count)
    for start in range(0, exposure_count, batch_size):
        span = slice(start, min(start + batch_size, exposure_count))
        tags = np.zeros(span.stop - start, np.int64)
        run.chunks.append(
            Chunk(start, start, pack_masks(get_masks(span), camera), tags, slice_readings(readings, span))
        )
    run.calibration = estimate_calibration(run)
    return reconstruct(Result.from_picture(run, Picture(np.empty(0)), "complete", run.last_time), model)


def _average_bands(values: Array, band_count: int) -> Array:
    """(..., channels) to (..., band_count)."""
    with np.errstate(over="ignore", invalid="ignore"):  # only in readings that are already invalid
        return np.stack([band.mean(axis=-1) for band in np.array_split(values, band_count, axis=-1)], axis=-1)
