"""From the readings of wavelet masks to the scene's inner products with wavelet profiles."""

from typing import NamedTuple

import numpy as np

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ...banks.wavelet_groups import Indices, WaveletGroupBank
from ...banks.wavelet_spots import WaveletSpotBank
from ...measurement import Bench


class Products(NamedTuple):
    coefficients: Indices  # (count,) flat indices in Mallat layout
    values: Array  # (count, channels)
    variances: Array  # (count, channels) of the noise


def decode_round(bench: Bench, parts: list[tuple[IndexedMasks, Array]], dark: Array) -> Products:
    """Decode the masks of one bank and their (exposures, channels) intensities. `dark` is the all-off intensity."""
    bank = parts[0][0].bank
    indices = np.concatenate([masks.indices for masks, _ in parts])
    intensity = np.concatenate([intensity for _, intensity in parts])
    is_usable = np.isfinite(intensity).all(axis=1)
    if isinstance(bank, WaveletGroupBank):
        return _decode_groups(bench, bank, indices[is_usable], intensity[is_usable])
    assert isinstance(bank, WaveletSpotBank)
    is_usable &= indices > 0
    return _decode_spots(bench, bank, indices[is_usable], intensity[is_usable] - dark)


def _decode_spots(bench: Bench, bank: WaveletSpotBank, indices: Indices, intensity: Array) -> Products:
    """Return twice each spot's intensity, which is its profile's product plus its cell's sum. The root's is single."""
    factors = np.where(indices[:, None] == 1, 1, 2)
    variances = bench.noise.compute_variance(intensity)
    return Products(bank.coefficients[indices - 1], factors * intensity, factors**2 * variances)


def _decode_groups(bench: Bench, bank: WaveletGroupBank, indices: Indices, intensity: Array) -> Products:
    """Demultiplex each group of which more than half was read."""
    group_indices = bank.find_groups(indices)
    order = np.argsort(group_indices, kind="stable")
    decoded = [Products(indices[:0], intensity[:0], intensity[:0])]
    sorted_indices = group_indices[order]
    boundaries = np.flatnonzero(np.diff(sorted_indices)) + 1
    for positions in np.split(order, boundaries) if len(order) else ():
        group_index = int(group_indices[positions[0]])
        rows = indices[positions] - bank.starts[group_index]
        size = bank.starts[group_index + 1] - bank.starts[group_index]
        counts = np.bincount(rows, minlength=size)
        if 2 * np.count_nonzero(counts) <= size:
            continue
        group, scale, readings = bank.groups[group_index], bank.get_scale(group_index), intensity[positions]
        weights = bank.get_weights(group_index, rows)
        values = scale * weights.T @ (readings - readings.mean(axis=0)) / len(rows)
        noise = bench.noise.compute_variance(readings).mean(axis=0)
        if not bank.is_binary and bench.camera.levels is not None:
            noise = noise + _compute_quantization_variance(bench, readings)
        imbalance = np.var(counts) / np.mean(counts) ** 2  # the crosstalk that missing or repeated rows cause
        variances = scale**2 * noise / len(rows) + imbalance * np.mean(values**2, axis=0)
        decoded.append(Products(group, values, np.broadcast_to(variances, values.shape)))
    return Products(*map(np.concatenate, zip(*decoded, strict=True)))


def _compute_quantization_variance(bench: Bench, readings: Array) -> Array:
    """Rounding errors are uniform. The masks pass about a fifth of the light in their support, at most white."""
    assert bench.camera.levels is not None
    return 2 * np.abs(readings.mean(axis=0)) / (12 * (bench.camera.levels - 1) ** 2)
