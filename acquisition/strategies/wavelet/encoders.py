"""Ways to spend a round's exposures on the coefficients of highest score."""

from typing import Protocol

import numpy as np

from devices.mask_bank import IndexedMasks
from devices.typing import Array, Shape

from ...banks.wavelet_groups import Indices, WaveletGroupBank, WaveletTileBank, list_bands, sort_spatially
from ...banks.wavelet_spots import WaveletSpotBank
from ...numerics.spline_wavelets import HAAR, QUADRATIC

SPLINE_NOISE_FACTOR = 4.0  # variance of a multiplexed spline coefficient, over that of a Haar one


class Encoder(Protocol):
    order: int

    def encode_round(self, scores: Array, exposure_count: int) -> IndexedMasks | None:
        """Return at most `exposure_count` masks for flat `scores`. A coefficient of score 0 is not requested."""

    def compute_noise(self, shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
        """Return each coefficient's noise variance. `shot_variance` is that of one pixel of the scene."""


class SplineGroupEncoder:
    order = QUADRATIC

    def __init__(self, shape: Shape, group_size: int) -> None:
        self._shape = shape
        self._group_size = group_size

    def encode_round(self, scores: Array, exposure_count: int) -> IndexedMasks | None:
        chosen = select_largest(scores, exposure_count - -(-exposure_count // self._group_size))
        if not len(chosen):
            return None
        groups = np.array_split(sort_spatially(chosen, self._shape), -(-len(chosen) // (self._group_size - 1)))
        return _index_whole_bank(WaveletGroupBank(self._shape, QUADRATIC, groups))

    def compute_noise(self, shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
        return SPLINE_NOISE_FACTOR * _compute_haar_noise(shot_variance, floor_variance / self._group_size, cell_areas)


class HaarGroupEncoder:
    """A group lies in one band, and its size is a power of two."""

    order = HAAR

    def __init__(self, shape: Shape, group_size: int) -> None:
        self._shape = shape
        self._group_size = group_size
        self._bands = [band.ravel() for band in list_bands(shape)]

    def encode_round(self, scores: Array, exposure_count: int) -> IndexedMasks | None:
        price = scores[select_largest(scores, exposure_count)].min(initial=np.inf)  # of an exposure
        ranked = [band[select_largest(scores[band], exposure_count)] for band in self._bands]
        totals = [np.append(0, scores[band].cumsum(dtype=float)) for band in ranked]
        sizes = 1 << np.arange(1, self._group_size.bit_length())
        chosen_sizes: list[list[int]] = [[] for _ in ranked]
        counts = np.zeros(len(ranked), int)

        def compute_profits(band_index: int) -> Array:
            start, total = counts[band_index], totals[band_index]
            stops = np.minimum(start + sizes - 1, len(total) - 1)
            profits = total[stops] - total[start] - price * sizes
            return np.where(2 * (stops - start) >= sizes, np.where(profits > 0, profits, profits / sizes), -np.inf)

        profits = np.array([compute_profits(index) for index in range(len(ranked))])
        while (affordable := np.where(sizes <= exposure_count, profits, -np.inf)).max() > -np.inf:
            band_index, size_index = divmod(int(affordable.argmax()), len(sizes))
            chosen_sizes[band_index].append(int(sizes[size_index]) - 1)
            counts[band_index] = min(counts[band_index] + sizes[size_index] - 1, len(ranked[band_index]))
            exposure_count -= int(sizes[size_index])
            profits[band_index] = compute_profits(band_index)
        groups = [
            group
            for band, count, lengths in zip(ranked, counts, chosen_sizes, strict=True)
            if count
            for group in np.split(sort_spatially(band[:count], self._shape), np.cumsum(lengths)[:-1])
        ]
        return _index_whole_bank(WaveletGroupBank(self._shape, HAAR, groups)) if groups else None

    def compute_noise(self, shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
        return _compute_haar_noise(shot_variance, floor_variance / self._group_size, cell_areas)


class SpotEncoder:
    """One mask of a fixed bank for each coefficient, after an all-off mask."""

    order = HAAR

    def __init__(self, bank: WaveletSpotBank) -> None:
        self._bank = bank

    def encode_round(self, scores: Array, exposure_count: int) -> IndexedMasks | None:
        dark_count = 1 + exposure_count // 256
        chosen = np.sort(select_largest(scores[self._bank.coefficients], exposure_count - dark_count))
        return IndexedMasks(self._bank, np.append(np.zeros(dark_count, np.int64), chosen + 1)) if len(chosen) else None

    def compute_noise(self, shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
        return _compute_haar_noise(shot_variance, floor_variance, cell_areas)


class TileEncoder:
    """Whole groups of a fixed bank, by their score for each exposure."""

    order = HAAR

    def __init__(self, bank: WaveletTileBank) -> None:
        self._bank = bank
        self._sizes = np.diff(bank.starts)
        self._offsets = np.cumsum([0, *map(len, bank.groups[:-1])])

    def encode_round(self, scores: Array, exposure_count: int) -> IndexedMasks | None:
        group_scores = np.add.reduceat(scores[self._bank.coefficients], self._offsets) / self._sizes
        ranges = []
        for index in select_largest(group_scores, len(group_scores)):
            if self._sizes[index] <= exposure_count:
                exposure_count -= self._sizes[index]
                ranges.append(np.arange(*self._bank.starts[index : index + 2]))
            elif exposure_count < self._sizes.max() / 4 and ranges:
                break
        return IndexedMasks(self._bank, np.concatenate(ranges)) if ranges else None

    def compute_noise(self, shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
        return _compute_haar_noise(shot_variance, floor_variance / self._sizes.max(), cell_areas)


def select_largest(scores: Array, count: int) -> Indices:
    """Return the indices of at most `count` positive scores, the largest first."""
    candidates = np.flatnonzero(scores > 0)
    if 0 < count < len(candidates):
        candidates = candidates[np.argpartition(-scores[candidates], count - 1)[:count]]
    return candidates[np.argsort(-scores[candidates], kind="stable")][: max(count, 0)]


def _compute_haar_noise(shot_variance: float, floor_variance: float, cell_areas: Array) -> Array:
    return 2 * shot_variance + 4 * floor_variance / cell_areas


def _index_whole_bank(bank: WaveletGroupBank) -> IndexedMasks:
    return IndexedMasks(bank, np.arange(len(bank)))
