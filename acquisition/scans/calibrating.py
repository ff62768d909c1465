"""A relative calibration from a recording's own readings."""

from typing import NamedTuple

import numpy as np

from devices.typing import Array

from ..calibration import Calibration
from ..measurement import Noise
from ..runs.run import Run
from .demodulation import Demodulator
from .design import find_design
from .diagnosis import (
    MIN_DIAGNOSED_COUNT,
    OFFSET_NOTE,
    ORDER_ADVICE,
    describe_bench,
    diagnose_layout,
    has_plausible_total,
)
from .estimation import invert_coefficients, supply_total
from .noise import estimate_noise_variance
from .screening import demodulate_scan
from .texture_model import fit_texture_model
from .unstructured import Projections, correct_light, drop_missing, load_projections, subtract_pairs

MIN_READINGS = 4
_MIN_TEXTURE_EVIDENCE = 3  # a deviance


class _Estimate(NamedTuple):
    offset: Array  # (channels,)
    gain: float
    noise_variance: Array  # (channels,) in the unit of the readings
    notes: tuple[str, ...]


def estimate_calibration(run: Run) -> Calibration:
    """Return a calibration in whose units the scene has a mean of 0.5. Raise ValueError if there is no scene."""
    readings = run.get_readings()
    values = readings.values.take(run.camera.scene_channels, axis=1)
    values[~readings.valid] = np.nan
    valid_count = np.count_nonzero(readings.valid)
    del readings  # a copy, which is large for a spectral scan
    if valid_count < MIN_READINGS:
        raise ValueError(f"the recording has {valid_count} valid readings, and needs at least {MIN_READINGS}")
    if np.array_equal(np.nanmin(values, axis=0), np.nanmax(values, axis=0)):
        raise ValueError("every reading is the same: the recording contains no signal")
    if design := find_design(run):
        offset, gain, variance, notes = _calibrate_scan(demodulate_scan(design, values))
    else:
        offset, gain, variance, notes = _calibrate_projections(correct_light(load_projections(run, values))[0])
    noise = Noise(variance / gain**2 + 1e-12, np.zeros_like(offset))
    return Calibration(run.camera, offset, np.full_like(offset, gain), noise, absolute=False, notes=notes)


def _calibrate_scan(demodulator: Demodulator) -> _Estimate:
    design = demodulator.design
    if len(demodulator.coefficients.indices) < 2:
        raise ValueError("the masks determine no detail: each Fourier frequency needs two or more distinct phases")
    notes = (*describe_bench(demodulator), *diagnose_layout(demodulator))
    coefficients = demodulator.coefficients
    coefficients = coefficients._replace(values=coefficients.values.mean(axis=1, keepdims=True))
    if design.is_raster:
        gain = 2 * coefficients.values.mean() / design.transform.size**0.5
    else:
        image = invert_coefficients(design.transform, supply_total(design.transform, coefficients))
        gain = 2 * (image.mean() if has_plausible_total(demodulator) else np.abs(image).mean())
    return _Estimate(demodulator.offset, gain or 1, estimate_noise_variance(demodulator), notes)


def _calibrate_projections(projections: Projections) -> _Estimate:
    differences = subtract_pairs(projections)
    fitted = drop_missing(differences or projections)
    offset, mean, texture_std, variance, texture_evidence = fit_texture_model(fitted)
    if differences is not None:
        half_area = projections.shape[0] * projections.shape[1] / 2
        level = np.nanmean(projections.values, axis=0)
        offset = None if mean is None else level * (1 - mean * half_area / level.mean())
        mean = level.mean() / half_area if mean is None else mean
        variance = variance / 2
    notes = []
    if texture_evidence < _MIN_TEXTURE_EVIDENCE and len(fitted.values) >= MIN_DIAGNOSED_COUNT:
        notes.append(
            f"The readings hardly depend on the masks. Unless the scene is blank or only points, {ORDER_ADVICE}."
        )
    if offset is None:
        notes.append(OFFSET_NOTE)
        offset = np.zeros_like(variance)
    return _Estimate(offset, 2 * mean if mean else texture_std, variance, tuple(notes))
