"""The HTML report of a run, and the summary that a notebook displays."""

import json
import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from devices.typing import Array

from ..calibration.calibration import UNIT_DESCRIPTIONS
from ..io.atomic import PathLike, validate_output_path
from ..io.images import read_picture
from ..metrics import compute_brightness_scale, compute_psnr, compute_rmse, convert_rmse_to_psnr
from ..model import Model
from ..replaying import replay
from ..runs.outcome import ResultWarning
from ..runs.result import Result
from . import plots, spectra, style, tree
from .display import format_duration, format_error, make_log_spaced_integers
from .page import Page

_CURVE_POINTS = 9
_METHOD_KEYS = ("strategy", "model", "reconstructor")  # the settings that determine how a picture is reconstructed
_SETTING_LABELS = {
    "exposures": "budget (exposures)",
    "references": "opening reference exposures",
    "quality": "quality asked (dB)",
    "integration_time": "integration time (s)",
    "model": "model's fingerprint",
    "strategy_model": "fingerprint of the model that selected the masks",
}


def report(
    result: Result,
    path: PathLike,
    *,
    scene: ArrayLike | PathLike | None = None,
    model: Model | None = None,
    title: str = "Run report",
    overwrite: bool = False,
) -> None:
    """Write a run as one self-contained HTML page.

    With the true `scene`, an array or an image file, the page also has the error against exposures.
    That curve is reconstructed from the readings, so pass the run's `model`.
    """
    if validate_output_path(path, overwrite).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"a report's path must end in .html, not {path}")
    if model is not None and model.fingerprint != result.run.settings.model:
        raise ValueError("the run was not made with this model: to use it, reconstruct the run with it first")
    true_scene = None if scene is None else _load_scene(scene, result)
    with style.apply_style():
        page = build_summary_page(result, true_scene, title)
        if result.metadata:
            page.add_heading("Metadata")
            page.add_table(("Key", "Value"), ((key, _format_metadata(value)) for key, value in result.metadata.items()))
        if result.image.ndim == 3:
            page.add_heading("Channels")
            caption = "Channels on one grey scale, and spectra. Circles mark the pixels whose spectra differ most."
            page.add_figure(spectra.plot_channels(_match_brightness(result, true_scene)), caption)
        if true_scene is not None and result.exposures:
            _add_error_curve(page, result, true_scene, model)
        if result.parents is not None and result.visited:
            page.add_heading("Walk")
            caption = f"The walk measured {len(result.visited):,} of the tree's {len(result.parents):,} atoms."
            page.add_figure(
                tree.plot_walk(result.parents, result.visited), f"{caption} It goes on below significant ones."
            )
        if result.exposures:
            page.add_heading("Masks")
            legend = "Grey is zero." if result.camera.signed else "White passes light."
            page.add_figure(plots.plot_masks(result), f"Masks as they were shown, by exposure. {legend}")
            page.add_heading("Readings")
            page.add_figure(plots.plot_readings(result), "Raw readings, in the order taken.")
        if result.residuals is not None:
            caption = "Residuals: each reading, corrected for changes in the light, less the value that was expected."
            page.add_figure(plots.plot_residuals(result.residuals, result.readings.times), caption)
    page.add_heading("Set-up")
    page.add_table(("Setting", "Value"), _collect_setup_rows(result).items())
    page.save(path, overwrite)
    if result.incomplete_note:
        warnings.warn(f"{path}: {result.incomplete_note}", ResultWarning, stacklevel=2)


def build_summary_page(result: Result, scene: Array | None = None, title: str = "") -> Page:
    """The key values, the notes and the picture."""
    page = Page(title)
    is_scaled, is_calibrated = result.unit != "white", result.calibrated
    result = _match_brightness(result, scene)
    facts = {
        "Strategy": result.run.settings.strategy,
        "Pixels": " × ".join(map(str, result.image.shape)),
        "Exposures": f"{result.exposures:,}",
        "Bench time": format_duration(result.bench_time) if result.bench_time else "not recorded",
    }
    valid_pixels = result.valid_pixels
    if not valid_pixels.all():
        facts["Valid pixels"] = f"{valid_pixels.sum():,} of {valid_pixels.size:,}"
    if result.expected_error is not None:
        facts["Expected error"] = format_error(result.expected_error, result.unit)
    if scene is not None:
        facts["True error"] = format_error(compute_rmse(result.image[valid_pixels], scene[valid_pixels]))
    page.add_facts(facts)
    if result.incomplete_note:
        page.add_note(result.incomplete_note)
    for note in result.notes:
        page.add_note(note)
    caption = "The picture that the readings give."
    if result.image.ndim == 3:
        is_rgb = result.image.shape[2] == 3
        caption = "Channels 0, 1 and 2 as red, green and blue." if is_rgb else "The mean over the channels."
    if not valid_pixels.all():
        caption += " Pale blue pixels are unlit, or outside the region of interest."
    if not is_calibrated:
        caption += " The run had no calibration, so its units are relative."
    if scene is not None and is_scaled:
        caption += " The picture is scaled to the scene's mean brightness."
    with style.apply_style():
        page.add_figure(plots.plot_picture(result, scene), caption)
    return page


def _load_scene(scene: ArrayLike | PathLike, result: Result) -> Array:
    shape = result.image.shape
    true_scene = read_picture(scene, result.camera.shape, len(result.camera.scene_channels))
    if np.atleast_3d(true_scene).shape != np.atleast_3d(result.image).shape:
        raise ValueError(f"the scene has shape {true_scene.shape}, but the run's picture has {shape}")
    if not np.isfinite(true_scene).all():
        raise ValueError("the scene has values that are not finite")
    return true_scene.reshape(shape)


def _match_brightness(result: Result, scene: Array | None) -> Result:
    """Scale a result without a white target to the mean of `scene`. Its unit is then relative."""
    if scene is None or result.unit == "white":
        return result
    scale = compute_brightness_scale(result.image[result.valid_pixels], scene[result.valid_pixels])
    error_map = None if result.error_map is None else result.error_map * abs(scale)
    calibration = result.run.calibration and replace(result.run.calibration, absolute=False)
    run = replace(result.run, calibration=calibration)
    return replace(result, image=result.image * scale, error_map=error_map, run=run)


def _add_error_curve(page: Page, result: Result, scene: Array, model: Model | None) -> None:
    first_count = min(max(result.exposures // 64, 2), result.exposures)
    counts = make_log_spaced_integers(first_count, result.exposures, _CURVE_POINTS)
    valid_pixels = result.valid_pixels
    true_psnrs = {}
    expected_psnrs = {}
    for partial_result in replay(result, model, counts):
        is_original_method = all(partial_result.settings[key] == result.settings[key] for key in _METHOD_KEYS)
        partial_result = _match_brightness(
            result if is_original_method and partial_result.exposures == result.exposures else partial_result, scene
        )
        true_psnrs[partial_result.exposures] = compute_psnr(partial_result.image[valid_pixels], scene[valid_pixels])
        if partial_result.expected_error is not None:
            expected_psnrs[partial_result.exposures] = convert_rmse_to_psnr(partial_result.expected_error)
    page.add_heading("Error against exposures")
    if not is_original_method:
        advice = " For the run's own curve, give its model." if result.run.settings.model else ""
        page.add_note(f"This curve is the generic model's use of the readings, so it differs from the picture.{advice}")
    plot = style.create_figure(3.6)
    curves = {"True": true_psnrs} | ({"Expected by the run": expected_psnrs} if expected_psnrs else {})
    plots.draw_psnr_curves(plot.subplots(), curves)
    page.add_figure(plot, "The picture from the run's first exposures. Each 6 dB more is half the rms error.")


def _collect_setup_rows(result: Result) -> dict[str, object]:
    camera = result.camera
    rows = {
        "camera": camera.name,
        "grey levels": camera.levels or "continuous",
        **camera.settings,
        "calibrated": "yes" if result.calibrated else "no",
        "unit": UNIT_DESCRIPTIONS[result.unit],
        **result.settings,
        "ending": result.ending,
        "metadata": None,  # it has its own table
    }
    if (wavelengths := result.wavelengths) is not None:
        rows["wavelengths"] = f"{len(wavelengths):,}, from {wavelengths.min():.6g} to {wavelengths.max():.6g} nm"
    return {
        _SETTING_LABELS.get(name, name.replace("_", " ")): _format_value(value) for name, value in rows.items() if value
    }


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items())
    return "yes" if value is True else str(value)


def _format_metadata(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
