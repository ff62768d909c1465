"""Number formats and reductions that all views share."""

import numpy as np

from devices.typing import Array

from ..calibration.calibration import Unit
from ..metrics import convert_rmse_to_psnr


def format_error(rmse: float, unit: Unit = "white") -> str:
    """The detector's unit has no peak value, and so no PSNR."""
    return f"{rmse:.2g} rms" + ("" if unit == "detector" else f" ({convert_rmse_to_psnr(rmse):.1f} dB)")


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def compute_channel_rms(errors: Array) -> Array:
    """Reduce (rows, columns[, channels]) to (rows, columns)."""
    return np.sqrt(np.mean(np.atleast_3d(errors) ** 2, axis=2))


def make_log_spaced_integers(first: int, last: int, max_count: int) -> list[int]:
    """At most `max_count` distinct integers from `first` to `last`, about evenly spaced on a log scale."""
    count = min(max_count, last - first + 1)
    return np.maximum(np.geomspace(first, last, count).round(), first + np.arange(count)).astype(int).tolist()
