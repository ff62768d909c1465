"""The figures of a report. Call them inside `apply_style()`."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from devices.typing import Array

from ..measurement import ReadingResiduals
from ..numerics.display import ValueRange, compute_display_range, convert_to_grey_or_rgb, normalize_to_range
from ..runs.result import Result
from . import style
from .display import (
    compute_channel_rms,
    make_log_spaced_integers,
)

PANELS_PER_ROW = 8
_UNIT_LABELS = {"white": "white = 1", "sample": "sample = 0.5", "detector": "detector's unit", "relative": "relative"}
_TITLE_HEIGHT = 0.3  # inches
_INVALID_COLOUR = (0.78, 0.88, 0.95, 1.0)  # RGBA


def draw_image(
    axes: Axes,
    image: Array,
    title: str,
    value_range: ValueRange,
    colormap: str = "gray",
    valid_pixels: NDArray[np.bool_] | None = None,
) -> ScalarMappable:
    """Draw a (rows, columns[, channels]) image over `value_range`, and return the mapping for a colour bar."""
    rows, columns = image.shape[:2]
    aspect = np.clip(rows / columns, 1 / 4, 4) * columns / rows  # stretch a line scan to keep it visible
    axes.imshow(
        normalize_to_range(convert_to_grey_or_rgb(image), value_range), cmap=colormap, vmin=0, vmax=1, aspect=aspect
    )
    if valid_pixels is not None:
        axes.imshow(np.where(valid_pixels[..., None], 0, _INVALID_COLOUR), aspect=aspect)
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=style.GREY)
    return ScalarMappable(Normalize(*value_range), colormap)


def compute_common_range(images: Iterable[Array], valid_pixels: NDArray[np.bool_]) -> ValueRange:
    """Return one display range for several (rows, columns[, channels]) images."""
    displayed = [convert_to_grey_or_rgb(image) for image in images]
    return compute_display_range(np.concatenate(displayed), np.tile(valid_pixels, (len(displayed), 1)))


def plot_picture(result: Result, scene: Array | None = None) -> Figure:
    """The picture, with its expected error, the scene and the true error where they are known."""
    pictures = {"Picture": result.image} | ({} if scene is None else {"Scene": scene})
    errors = {} if result.error_map is None else {"Expected error": compute_channel_rms(result.error_map)}
    errors |= {} if scene is None else {"True error": compute_channel_rms(result.image - scene)}
    count = len(pictures) + len(errors)
    panel_width = min(style.WIDTH / count, 4.0)
    plot = style.create_figure(compute_panel_height(result, panel_width) + 1.0, panel_width * count)
    panels = iter(plot.subplots(1, count, squeeze=False)[0])
    unit = get_unit_label(result)
    for images, colormap, label in ((pictures, "gray", "Brightness"), (errors, "magma", "Error")):
        if images:
            value_range = compute_common_range(images.values(), result.valid_pixels)
            group = [next(panels) for _ in images]
            mappables = [
                draw_image(axes, images[name], name, value_range, colormap, result.valid_pixels)
                for axes, name in zip(group, images, strict=True)
            ]
            colorbar_options: dict = {
                "location": "bottom",
                "shrink": 0.85,
                "aspect": 18 * len(group),
                "ticks": MaxNLocator(5, steps=[1, 2, 5, 10]),
            }
            plot.colorbar(mappables[0], ax=group, label=f"{label} ({unit})", **colorbar_options)
    return plot


def plot_masks(result: Result) -> Figure:
    """The strategy's masks, from first to last. The sample is log-spaced, because early masks vary more."""
    reference_count = result.run.settings.references
    skipped_count = reference_count if result.exposures > reference_count else 0  # reference masks are uniform
    offsets = make_log_spaced_integers(1, result.exposures - skipped_count, 3 * PANELS_PER_ROW)
    exposure_numbers = [skipped_count + offset for offset in offsets]
    rows = -(-len(exposure_numbers) // PANELS_PER_ROW)
    panel_height = compute_panel_height(result, 0.93 * style.WIDTH / PANELS_PER_ROW)
    plot = Figure((style.WIDTH, rows * (panel_height + _TITLE_HEIGHT) + 0.05))  # a layout engine would take a second
    top, bottom = 1 - _TITLE_HEIGHT / plot.get_figheight(), 0.05 / plot.get_figheight()
    plot.subplots_adjust(0.005, bottom, 0.995, top, wspace=0.07, hspace=_TITLE_HEIGHT / panel_height)
    for panel_number, exposure_number in enumerate(exposure_numbers, 1):
        mask = result.masks[exposure_number - 1]
        peak = float(np.abs(mask).max()) or 1
        value_range = (-peak, peak) if result.camera.signed else (0, 1)
        draw_image(plot.add_subplot(rows, PANELS_PER_ROW, panel_number), mask, f"{exposure_number:,}", value_range)
    return plot


def plot_readings(result: Result) -> Figure:
    """Each raw reading, and when it was taken."""
    values, times, valid = result.readings
    exposure_numbers = np.arange(1, len(valid) + 1)
    count = values.shape[1]
    series = {f"Channel {channel}": values[valid, channel] for channel in range(count)}
    if count > 3:
        scene_channels = list(result.camera.scene_channels)
        series = {f"Mean of {len(scene_channels)} channels": values[valid][:, scene_channels].mean(axis=1)}
    plot = style.create_figure(4.8)
    height_ratios = [2, 1] if times.any() else [1]  # recorded data may come without times
    reading_axes, *time_axes = plot.subplots(
        len(height_ratios), sharex=True, squeeze=False, height_ratios=height_ratios
    ).flat
    if count == 3:
        reading_axes.set_prop_cycle(color=[style.VERMILION, style.GREEN, style.BLUE], marker=list("os^"))
    marker_size = float(np.clip(80 / np.sqrt(len(valid)), 1, 5))
    for label, line in series.items():
        reading_axes.plot(
            exposure_numbers[valid], line, linestyle="", markersize=marker_size, label=label if count > 1 else None
        )
    if not valid.all():
        top_edge_options = {"transform": reading_axes.get_xaxis_transform(), "color": style.BLACK, "clip_on": False}
        reading_axes.plot(
            exposure_numbers[~valid],
            np.ones(len(valid))[~valid],
            "x",
            linestyle="",
            label="Left out",
            **top_edge_options,
        )
    if count > 1 or not valid.all():
        plot.legend(loc="outside upper right", ncols=4, markerscale=max(4 / marker_size, 1))
    reading_axes.set(ylabel="Reading (detector's unit)")
    for axes in time_axes:
        axes.plot(exposure_numbers, times, marker="")
        axes.set_ylabel("Bench time (s)")
    plot.axes[-1].set_xlabel("Exposure")
    reading_axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    plot.align_ylabels()
    return plot


def plot_residuals(residuals: ReadingResiduals, times: Array) -> Figure:
    """Residuals against the (exposures,) `times`, or the exposure number without them."""
    values, is_rejected = residuals
    positions = times if times.any() else np.arange(1, len(values) + 1)
    kept = np.abs(values[~is_rejected & np.isfinite(values)])
    linear_range = max(float(np.median(kept)) * 3, 1e-6) if len(kept) else 1.0
    limit = 3 * max(np.nanmax(np.abs(values), initial=0), linear_range)
    plot = style.create_figure(3.2)
    axes = plot.subplots()
    axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(linear_range)))
    axes.yaxis.set_major_formatter("{x:g}")
    marker_size = float(np.clip(80 / np.sqrt(len(values)), 1, 5))
    axes.plot(positions[~is_rejected], values[~is_rejected], linestyle="", markersize=marker_size, label="Used")
    if is_rejected.any():
        shown = np.nan_to_num(values[is_rejected], nan=limit)  # an overflow has no residual
        label = f"Rejected ({is_rejected.sum():,})"
        axes.plot(positions[is_rejected], shown, "x", color=style.VERMILION, label=label, clip_on=False)
        plot.legend(loc="outside upper right", ncols=2)
    axes.set(
        ylim=(-limit, limit), ylabel="Residual (white pixels)", xlabel="Bench time (s)" if times.any() else "Exposure"
    )
    return plot


def draw_psnr_curves(axes: Axes, curves: Mapping[str, Mapping[int, float]]) -> None:
    """Named curves of PSNR against exposures."""
    for label, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), label=label)
    axes.set(xscale="log", xlabel="Exposures", ylabel="PSNR (dB)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend()


def compute_panel_height(result: Result, width: float) -> float:
    rows, columns = result.camera.shape
    return width * float(np.clip(rows / columns, 0.3, 1.3))


def get_unit_label(result: Result) -> str:
    return _UNIT_LABELS[result.unit]
