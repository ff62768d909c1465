"""The Lomb-Scargle periodogram with a floating mean, by FFT on a grid."""

import numpy as np
from scipy.fft import next_fast_len, rfft

from devices.typing import Array

_MAX_GRID_SIZE = 2**18
_MAX_PERIOD = 100  # sampling intervals; slower changes are drift
_MIN_SIGNIFICANCE = 32  # χ² with 2 degrees of freedom
_SHORT_SERIES_LENGTH = 100  # below it, 1/f noise often resembles a sinusoid, so more significance is needed
_MAX_WINDOW_GAIN = 2  # of a peak's power, by the correction for uneven sampling
_NEIGHBOURHOOD = 64  # bins on either side of a peak


def find_peak(positions: Array, samples: Array, envelope: Array) -> tuple[float, float] | None:
    """Return the angular frequency of a significant sinusoid under `envelope`, and the spacing of the search."""
    positions = positions - positions[0]
    interval, total = float(np.median(np.diff(positions))), envelope @ envelope
    # Uneven timing resolves frequencies above half the sampling rate, which a finer grid includes.
    is_uniform = np.quantile(np.abs(np.diff(positions) - interval), 0.75) < 0.01 * interval
    step = max(interval if is_uniform else interval / 6, 4 * positions.max() / _MAX_GRID_SIZE)
    if not (step > 0 and total > 0) or positions.min() < 0:
        return None
    envelope = envelope / np.sqrt(total)
    samples = samples - envelope * (envelope @ samples)
    cells = np.rint(positions / step).astype(np.int64)
    size = next_fast_len(4 * int(cells.max() + 1), real=True)
    first = int(size * step / min(_MAX_PERIOD * interval, 1.2 * positions.max())) + 1

    def compute_spectrum(values: Array) -> Array:
        return rfft(np.bincount(cells, values).astype(np.float32), size)

    products = compute_spectrum(envelope * samples)
    threshold = _MIN_SIGNIFICANCE * (1 + (_SHORT_SERIES_LENGTH * np.sum(envelope**4)) ** 2 / 5)
    min_power = min(threshold * np.median(samples**2), samples @ samples / 2)
    # Most series have no candidate, and so need neither the window nor a second transform.
    bins = first + np.flatnonzero(np.abs(products[first : size // 2]) > np.sqrt(min_power / (2 * _MAX_WINDOW_GAIN)))
    if not len(bins):
        return None
    window = compute_spectrum(envelope**2)

    def compute_powers(spectrum: Array, bins: Array) -> Array:
        doubled = window[np.minimum(2 * bins, size - 2 * bins)]
        norms = 1 - np.abs(window[bins]) ** 2
        skews = np.where(4 * bins > size, doubled.conj(), doubled) - window[bins] ** 2
        numerators = 2 * (norms * np.abs(spectrum[bins]) ** 2 - np.real(skews.conj() * spectrum[bins] ** 2))
        return numerators / np.maximum(norms**2 - np.abs(skews) ** 2, 1e-3)

    powers = compute_powers(products, bins)
    best, spacing = int(bins[powers.argmax()]), 2 * np.pi / (size * step)
    if powers.max() < min_power:
        return None
    phases = best * spacing * positions
    design = envelope[:, None] * np.column_stack([np.cos(phases), np.sin(phases), np.ones_like(phases)])
    remainder = samples - design @ np.linalg.lstsq(design, samples)[0]
    # The neighbourhood's power keeps 1/f noise from passing as a tone.
    neighbours = np.arange(max(best - _NEIGHBOURHOOD, first), min(best + _NEIGHBOURHOOD, size // 2))
    local_variance = np.median(compute_powers(compute_spectrum(envelope * remainder), neighbours)) / np.log(4)
    variance = max(np.average(remainder**2, weights=envelope**2), local_variance)
    return (best * spacing, spacing) if powers.max() > threshold * variance else None
