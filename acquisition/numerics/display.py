"""The mapping from a picture's values to grey levels, which exports and views share."""

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

ValueRange = tuple[float, float]  # the values displayed as black and as white

_OUTLIER_FRACTION = 0.01  # of the pixels, at most
_MIN_OUTLIER_COUNT = 8  # in a small picture
_OUTLIER_RATIO = 2  # an outlier exceeds the brightest of the other pixels by this factor
_MIN_SIGNAL_RATIO = 3  # a background whose top is less than this multiple of its negative excursions is noise
_OVERSHOOT_RATIO = 1.1  # noise and ringing take a white area this far above white


def compute_display_range(image: Array, valid_pixels: NDArray[np.bool_] | None = None, white: float = 0) -> ValueRange:
    """Return the range that shows a (rows, columns[, channels]) image, and reaches at least `white`.

    A few pixels far above the rest are clipped, unless the rest is empty background, as around fluorescent beads.
    """
    pixels = np.atleast_3d(image)
    pixels = pixels.reshape(-1, pixels.shape[2]) if valid_pixels is None else pixels[valid_pixels]
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if not len(pixels):
        return 0.0, white or 1.0
    peaks = pixels.max(axis=1)
    outlier_count = max(int(_OUTLIER_FRACTION * len(pixels)), min(_MIN_OUTLIER_COUNT, len(pixels) // 32))
    high = -np.partition(-peaks, outlier_count)[outlier_count]
    low = min(np.partition(pixels.min(axis=1), outlier_count)[outlier_count], 0)
    has_signal = high > -_MIN_SIGNAL_RATIO * low
    top = peaks[peaks <= _OUTLIER_RATIO * max(high, white)].max() if has_signal else peaks.max()
    if high <= _OVERSHOOT_RATIO * white and top <= _OVERSHOOT_RATIO**2 * white:
        top = white
    bottom = low if low < -0.5 * top else 0  # only a signed signal goes far below zero
    return float(bottom), float(top if top > bottom else 1)


def convert_to_grey_or_rgb(image: Array) -> Array:
    """Keep three channels as RGB, and average any other number."""
    return image.mean(axis=2) if image.ndim == 3 and image.shape[2] != 3 else image


def normalize_to_range(image: Array, value_range: ValueRange) -> Array:
    """Map `value_range` to [0, 1], with clipping."""
    low, high = value_range
    return np.clip(np.nan_to_num((image - low) / (high - low)), 0, 1)
