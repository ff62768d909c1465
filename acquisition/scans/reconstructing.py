"""The picture of a calibrated recording: by inversion if it is complete, and otherwise with a prior."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from devices.mask_bank import Indices
from devices.typing import Array

from ..calibration import Calibration, ReadingConverter
from ..measurement import Batch, Picture
from ..model import Model
from ..priors.stationary import StationaryGaussianPrior
from ..reconstruction.inversion import solve_normal_equations
from ..runs.run import Run
from ..strategies.interface import StrategyFactory
from .demodulation import Demodulator
from .design import find_design
from .estimation import (
    estimate_wiener_image,
    invert_complete_coefficients,
    iterate_whitened_patterns,
    restore_measured_coefficients,
    supply_total,
)
from .residuals import compute_projection_residuals, compute_scan_residuals
from .screening import demodulate_scan
from .unstructured import Projections, correct_light, drop_missing, load_projections, subtract_pairs

# A larger scan gets the Wiener estimate, which needs no matrix of masks.
_MAX_POSTERIOR_PIXELS = 72 * 72
_MAX_POSTERIOR_PATTERNS = 4096


def reconstruct_recording(run: Run, model: Model | None, make_strategy: StrategyFactory) -> Picture:
    """`make_strategy` gives the reconstructor that uses `model`. A single channel has no channel axis."""
    calibration = run.calibration
    assert calibration is not None
    valid = np.array([flag for chunk in run.chunks for flag in chunk.readings.valid], bool)
    if not valid.any():
        picture, residuals = Picture(np.zeros((*run.camera.shape, len(calibration.gain)))), None
    elif design := find_design(run):
        intensity = _convert_readings(run, calibration)
        demodulator = demodulate_scan(design, intensity)
        residuals = compute_scan_residuals(demodulator, intensity)
        picture = _reconstruct_scan(run, calibration, demodulator, model, make_strategy)
    else:
        projections, light_notes = _load_intensities(run, calibration)
        residuals = compute_projection_residuals(projections, _convert_readings(run, calibration))
        picture = _reconstruct_projections(run, calibration, projections, model, make_strategy)
        picture = replace(picture, notes=(*light_notes, *picture.notes))
    causes = {
        "saturated, missing or not finite": len(valid) - valid.sum(),
        "dropouts or spikes": 0 if residuals is None else residuals.is_rejected.sum(),
    }
    notes = [
        f"{count} of {len(valid)} readings were {cause}, and left out." for cause, count in causes.items() if count
    ]
    channels = 0 if len(calibration.gain) == 1 else slice(None)
    error_map = None if picture.error_map is None else picture.error_map[..., channels].astype(float)
    image = picture.image[..., channels].astype(float)
    return Picture(image, error_map, notes=(*notes, *picture.notes, *calibration.notes), residuals=residuals)


def invert_complete_scan(run: Run, calibration: Calibration) -> Array | None:
    """Return the (rows, columns, channels) least-squares image, or None if the masks don't determine every pixel."""
    if design := find_design(run):
        coefficients = demodulate_scan(design, _convert_readings(run, calibration)).coefficients
        return invert_complete_coefficients(design.transform, coefficients)
    return _invert_projections(drop_missing(_load_intensities(run, calibration)[0]))


def _convert_readings(run: Run, calibration: Calibration) -> Array:
    return ReadingConverter(calibration).convert_readings(run.get_readings())


def _reconstruct_scan(
    run: Run, calibration: Calibration, demodulator: Demodulator, model: Model | None, make_strategy: StrategyFactory
) -> Picture:
    design, transform = demodulator.design, demodulator.design.transform
    coefficients = demodulator.coefficients if design.is_raster else supply_total(transform, demodulator.coefficients)
    if model is None and (image := invert_complete_coefficients(transform, coefficients)) is not None:
        return Picture(image)
    if run.camera.pixel_count <= _MAX_POSTERIOR_PIXELS and len(coefficients.indices) <= _MAX_POSTERIOR_PATTERNS:
        batches = iterate_whitened_patterns(transform, coefficients)
        picture = _apply_strategy(run, calibration, make_strategy, batches, signed=True)
        return picture if model else restore_measured_coefficients(transform, coefficients, picture)
    learned = model and model.prior
    shape = transform.shape
    prior = StationaryGaussianPrior.from_prior(learned, shape) if learned else StationaryGaussianPrior.power_law(shape)
    notes = ("The model was not used: a scan of this size needs one with a prior.",) if model and not learned else ()
    image = estimate_wiener_image(transform, coefficients, prior, calibration.noise.floor)
    return Picture(image, notes=notes)


def _reconstruct_projections(
    run: Run, calibration: Calibration, projections: Projections, model: Model | None, make_strategy: StrategyFactory
) -> Picture:
    if (differences := subtract_pairs(projections)) is not None:
        projections = _whiten_differences(differences, 2 * np.nanmean(projections.values, axis=0))
    projections = drop_missing(projections)
    if model is None and (image := _invert_projections(projections)) is not None:
        return Picture(image)
    return _apply_strategy(run, calibration, make_strategy, projections.iterate_batches(), signed=projections.signed)


def _load_intensities(run: Run, calibration: Calibration) -> tuple[Projections, tuple[str, ...]]:
    """Return transmissions with their intensities, and notes."""
    readings = run.get_readings()
    raw = load_projections(run, np.where(readings.valid[:, None], readings.values, np.nan))
    raw, notes = correct_light(raw) if run.settings.imported else (raw, ())  # as when the calibration was estimated
    intensity = ReadingConverter(calibration).convert_readings(readings._replace(values=raw.values))
    projections = replace(raw, get_masks=lambda rows: calibration.compute_transmission(raw.get_masks(rows)))
    return replace(projections, values=intensity), notes


def _whiten_differences(differences: Projections, total: Array) -> Projections:
    """Prepend an all-on mask with the (channels,) `total`, and scale to the noise of one reading."""

    def get_masks(rows: Indices) -> Array:
        return np.where(rows[:, None, None] == 0, 1, differences.get_masks(np.maximum(rows - 1, 0))) / 2**0.5

    return replace(differences, get_masks=get_masks, values=np.vstack([total, differences.values]) / 2**0.5)


def _invert_projections(projections: Projections) -> Array | None:
    count, channel_count = projections.values.shape
    if count < projections.shape[0] * projections.shape[1]:
        return None
    return solve_normal_equations(projections.iterate_batches(), projections.shape, channel_count)


def _apply_strategy(
    run: Run,
    calibration: Calibration,
    make_strategy: StrategyFactory,
    batches: Iterable[tuple[Array, Array]],
    *,
    signed: bool,
) -> Picture:
    strategy = make_strategy(calibration.make_bench(replace(run.camera, signed=signed, levels=None)))
    for masks, intensity in batches:
        strategy.tell(Batch(masks, np.zeros(len(masks), np.int64)), intensity)
    return strategy.picture()
