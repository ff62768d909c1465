"""What the picture formats store beside the pixel values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..outcome import Outcome
from ..run import Run


def describe_run(run: Run, outcome: Outcome) -> dict[str, Any]:
    """Return the JSON values that a reader needs to interpret the picture."""
    return {
        "ending": outcome.ending,
        "exposures": run.exposures,
        "calibrated": run.calibrated,
        "unit": run.unit,
        "notes": list(outcome.notes),
        "wavelengths": run.settings.wavelengths or None,
        "metadata": run.settings.metadata,
    }


def get_pixel_size(metadata: Mapping[str, Any]) -> float | None:
    """Return `metadata["pixel_size_um"]`, if it is a length that a TIFF resolution can hold."""
    size = metadata.get("pixel_size_um")
    return size if isinstance(size, int | float) and 1e-6 < size < 1e9 else None


def format_wavelengths(run: Run) -> list[str]:
    return [f"{wavelength:.8g} nm" for wavelength in run.settings.wavelengths or ()]


def make_bands(run: Run, outcome: Outcome) -> NDArray[np.float32]:
    """Return the picture as (channels, rows, columns). If some pixels are not valid, only those are 0, for nodata."""
    bands = np.moveaxis(np.atleast_3d(outcome.image), 2, 0).astype("<f4", order="C")
    if (valid_pixels := run.valid_pixels) is not None:
        bands[(bands == 0) & valid_pixels] = np.finfo(np.float32).tiny
    return bands
