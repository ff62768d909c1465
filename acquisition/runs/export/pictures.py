"""Writers of the picture as .npy, PNG, TIFF and CSV."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ...calibration.calibration import UNIT_DESCRIPTIONS
from ...numerics.display import compute_display_range, convert_to_grey_or_rgb, normalize_to_range
from ..outcome import Outcome
from ..run import Run
from .annotations import describe_run, format_wavelengths, get_pixel_size, make_bands

_GDAL_NODATA_TAG = 42113


def write_npy(run: Run, outcome: Outcome, path: Path) -> None:
    with _open_buffer(path) as buffer:
        np.save(buffer, outcome.image)


def write_png(run: Run, outcome: Outcome, path: Path) -> None:
    """An 8-bit preview: three channels are RGB, and any other number is averaged."""
    black, white = compute_png_range(run, outcome)
    text = PngInfo()
    text.add_text("Description", describe_png_scale(run, outcome))
    text.add_text("laser", json.dumps(describe_run(run, outcome) | {"black": black, "white": white}))
    pixels = 255 * normalize_to_range(convert_to_grey_or_rgb(outcome.image), (black, white))
    Image.fromarray(np.rint(pixels).astype(np.uint8)).save(path, pnginfo=text)


def compute_png_range(run: Run, outcome: Outcome) -> tuple[float, float]:
    """Return the values of grey levels 0 and 255. They are 0 and 1 whenever that shows the picture."""
    image = convert_to_grey_or_rgb(outcome.image)
    if run.unit in ("white", "sample"):
        return compute_display_range(image, run.valid_pixels, white=1)
    black, white = compute_display_range(image, run.valid_pixels)
    if run.unit == "detector":
        return black, white
    return black, max(white, min(2 * white, 1))  # relative units may be arbitrarily small


def describe_png_scale(run: Run, outcome: Outcome) -> str:
    black, white = compute_png_range(run, outcome)
    description = f"Grey levels 0 to 255 are values from {black:.3g} to {white:.3g} ({UNIT_DESCRIPTIONS[run.unit]})."
    peaks = np.atleast_3d(convert_to_grey_or_rgb(outcome.image)).max(axis=2)
    if clipped_count := np.count_nonzero(peaks > white + (white - black) / 255):
        description += f" {clipped_count:,} pixel(s) of up to {np.nanmax(peaks):.3g} are clipped."
    return description


def write_tiff(run: Run, outcome: Outcome, path: Path) -> None:
    pages = make_bands(run, outcome) if outcome.image.ndim == 3 else make_bands(run, outcome)[0]
    metadata: dict[str, Any] = {"axes": "CYX"[-pages.ndim :], "Info": json.dumps(describe_run(run, outcome), indent=1)}
    options: dict[str, Any] = {}
    if labels := format_wavelengths(run):
        metadata["Labels"] = labels
    if pixel_size := get_pixel_size(run.settings.metadata):
        metadata["unit"] = "um"
        options["resolution"] = 1 / pixel_size, 1 / pixel_size
    if run.valid_pixels is not None:
        options["extratags"] = [(_GDAL_NODATA_TAG, "s", 0, "0", False)]
    with _open_buffer(path) as buffer:
        tifffile.imwrite(buffer, pages, imagej=True, metadata=metadata, **options)


def write_csv(run: Run, outcome: Outcome, path: Path) -> None:
    """A single channel as a matrix; several as one line per pixel."""
    table = outcome.image
    names = []
    if table.ndim == 3:
        names = ["row", "column", *(format_wavelengths(run) or (f"channel_{index}" for index in range(table.shape[2])))]
        columns = [*np.indices(table.shape[:2]), table]
        if run.valid_pixels is not None:
            names.append("valid")
            columns.append(run.valid_pixels)
        table = np.dstack(columns).reshape(-1, len(names))
    np.savetxt(path, table, "%.12g", ",", header=",".join(names), comments="")


@contextmanager
def _open_buffer(path: Path) -> Iterator[io.BytesIO]:
    """Write through memory, because NumPy's own file writes don't reliably report a full disk."""
    buffer = io.BytesIO()
    yield buffer
    path.write_bytes(buffer.getbuffer())
