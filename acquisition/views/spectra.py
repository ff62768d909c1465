"""The figure of a picture with several channels. Call it inside `apply_style()`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from devices.typing import Array

from ..runs.result import Result
from . import style
from .plots import PANELS_PER_ROW, compute_common_range, compute_panel_height, draw_image, get_unit_label

_PIXEL_COLOURS = style.VERMILION, style.GREEN, style.ORANGE
_MIN_RESIDUAL_FRACTION = 1e-3  # of the largest spectrum's energy; below it, a spectrum is a mixture of earlier ones


def plot_channels(result: Result) -> Figure:
    """Up to eight channels, the mean spectrum, and the spectra of the most distinct pixels."""
    cube = result.image
    count = cube.shape[2]
    wavelengths = result.wavelengths
    positions = np.arange(count) if wavelengths is None else wavelengths
    order = np.argsort(positions, kind="stable")
    channels = order[np.unique(np.linspace(0, count - 1, PANELS_PER_ROW).round().astype(int))]
    panel_height = compute_panel_height(result, min(style.WIDTH / len(channels), 2.2)) + 0.4
    plot = style.create_figure(panel_height + 3)
    top, bottom = plot.subfigures(2, squeeze=False, height_ratios=[panel_height, 3]).flat
    value_range = compute_common_range((cube[..., channel] for channel in channels), result.valid_pixels)
    panels = top.subplots(1, len(channels), squeeze=False)[0]
    for panel, channel in zip(panels, channels, strict=True):
        title = f"Channel {channel}" if wavelengths is None else f"{wavelengths[channel]:.5g} nm"
        draw_image(panel, cube[..., channel], title, value_range, valid_pixels=result.valid_pixels)

    spectra = cube[result.valid_pixels][:, order]
    axes = bottom.subplots()
    line_options: dict = {"marker": "o" if count <= 16 else "", "linestyle": "-"}
    axes.plot(positions[order], spectra.mean(axis=0), color=style.BLUE, label="Mean", **line_options)
    low, high = np.quantile(spectra, [0.1, 0.9], axis=0)
    axes.fill_between(
        positions[order], low, high, color=style.SKY, alpha=0.3, linewidth=0, label="Middle 80 % of pixels"
    )
    coordinates = np.argwhere(result.valid_pixels)
    for index, colour in zip(select_distinct_spectra(spectra, len(_PIXEL_COLOURS)), _PIXEL_COLOURS, strict=False):
        row, column = coordinates[index]
        label = f"Row {row}, column {column}"
        axes.plot(positions[order], spectra[index], color=colour, linewidth=1, label=label, **line_options)
        panels[0].plot(column, row, marker="o", color=colour, markerfacecolor="none", markersize=8, clip_on=False)
    axes.set(xlabel="Channel" if wavelengths is None else "Wavelength (nm)")
    axes.set(ylabel=f"Brightness ({get_unit_label(result)})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=wavelengths is None, steps=[1, 2, 5, 10]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return plot


def select_distinct_spectra(spectra: Array, max_count: int) -> list[int]:
    """Return the row indices of the endmembers of (pixels, channels) `spectra`, by successive projections."""
    residuals = np.nan_to_num(spectra)
    energies = np.vecdot(residuals, residuals)
    min_energy = _MIN_RESIDUAL_FRACTION * energies.max()
    indices: list[int] = []
    while len(indices) < max_count and energies.max() > min_energy:
        indices.append(index := int(energies.argmax()))
        residuals -= np.outer(residuals @ residuals[index], residuals[index] / energies[index])
        energies = np.vecdot(residuals, residuals)
    return indices
