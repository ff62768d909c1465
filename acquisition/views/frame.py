"""Renders one frame of the live view as plain HTML and SVG. A matplotlib figure would slow the run."""

import io
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from devices.typing import Array

from ..calibration.calibration import Unit
from ..controller.loop import Step
from ..measurement import Picture
from ..metrics import compute_rms, convert_rmse_to_psnr
from ..numerics.display import ValueRange, compute_display_range, convert_to_grey_or_rgb, normalize_to_range
from .display import (
    compute_channel_rms,
    format_error,
)
from .page import TEMPLATES


def render_frame(
    status: str,
    step: Step,
    readings: Array,
    picture: Picture | None,
    picture_exposures: int,
    error_history: Mapping[int, float],
    unit: Unit,
) -> str:
    """`readings` are the (count,) latest, and `error_history` maps exposure counts to the expected RMSE."""
    mask = step.last_mask
    facts = {"Run": status, "Exposures": f"{step.exposures:,}" + (f" of {step.budget:,}" if step.budget else "")}
    images = {"Current mask": encode_png_base64(mask, (mask.min(), mask.max() + 1e-12) if mask.min() < 0 else (0, 1))}
    exposure_numbers = step.exposures + np.arange(1 - len(readings), 1)
    charts = {"Latest readings (detector's unit)": _build_chart(exposure_numbers, readings)}
    if picture is not None:
        image = convert_to_grey_or_rgb(picture.image)
        caption = f"Picture, drawn at exposure {picture_exposures:,}"
        images = {caption: encode_png_base64(image, compute_display_range(image))} | images
        if picture.error_map is not None:
            facts["Expected error"] = format_error(compute_rms(picture.error_map), unit)
            error_map = compute_channel_rms(picture.error_map)
            value_range = compute_display_range(error_map)
            caption = f"Expected error, 0 (dark) to {value_range[1]:.2g}"
            images[caption] = encode_png_base64(error_map, value_range, "magma")
            if unit == "detector":
                charts["Expected rms error"] = _build_chart(list(error_history), list(error_history.values()))
            else:
                psnrs = [convert_rmse_to_psnr(rmse) for rmse in error_history.values()]
                charts["Expected PSNR (dB)"] = _build_chart(list(error_history), psnrs)
    notes = picture.notes if picture else ()
    return TEMPLATES.get_template("frame.html").render(facts=facts, images=images, charts=charts, notes=notes)


def encode_png_base64(image: Array, value_range: ValueRange, colormap: str = "gray") -> str:
    normalized = normalize_to_range(image, value_range)
    pixels = matplotlib.colormaps[colormap](normalized, bytes=True) if image.ndim == 2 else np.uint8(255 * normalized)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=1)
    return b64encode(buffer.getvalue()).decode()


def _build_chart(exposures: ArrayLike, values: ArrayLike) -> dict[str, Any]:
    """The points and labelled ticks of a scatter plot, in percent of each axis."""
    points = np.column_stack([exposures, values]).astype(float)
    heights: NDArray[np.float64] = points[:, 1]
    is_finite = np.isfinite(heights)
    points = points[is_finite]
    chart: dict[str, Any] = {"x": [], "y": []}
    for axis, column in zip("xy", points.T, strict=True) if len(points) else ():
        locator = MaxNLocator(4, steps=[1, 2, 5, 10], integer=axis == "x")
        ticks = np.asarray(locator.tick_values(*locator.nonsingular(column.min(), column.max())))
        chart[axis] = [(100 * index / (len(ticks) - 1), f"{tick:,.7g}") for index, tick in enumerate(ticks)]
        column[:] = 100 * (column - ticks[0]) / (ticks[-1] - ticks[0])
    return chart | {"points": points.round(1).tolist()}
