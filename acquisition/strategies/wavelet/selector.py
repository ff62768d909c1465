"""In each round, measure the wavelet coefficients whose errors the network predicts to be largest."""

from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ...banks.random_binary import WindowedRandomBank
from ...banks.wavelet_spots import WaveletSpotBank
from ...measurement import ALL_OFF, ALL_ON, Batch, Bench
from ...numerics.spline_wavelets import HAAR
from ...numerics.wavelet_pyramid import make_pyramid
from ...reconstruction.wavelet.inference import score_masks
from ...reconstruction.wavelet.reconstructor import WaveletReconstructor
from ..cost_model import BANK_ROUND_SECONDS
from .detail_search import DetailSearch
from .encoder_choice import TYPICAL_BRIGHTNESS, choose_adaptive_encoder, choose_bank_encoder, restore_encoder
from .encoders import Encoder, SpotEncoder, TileEncoder

_ADAPTIVE_GROWTH = 0.35  # exposures in a round, over those so far
_FOLLOWING_GROWTH = 0.15  # unexpected detail is followed a few coefficients further in each round
_BANK_GROWTH = 1.0  # where time matters more
_MIN_ROUND = 32  # exposures
_OVERLAP_SIGMA = 0.6  # cells: a wavelet reaches into the cells around its own
_FIRST_ROUND_FRACTION = 1 / 7  # of the budget, at most, for whole coarse levels


class WaveletSelector:
    """With `bank_size`, all masks come from a fixed bank of at most that many."""

    def __init__(
        self,
        bench: Bench,
        reconstructor: WaveletReconstructor,
        *,
        exposures: int | None,
        bank_size: int | None = None,
        search: DetailSearch | None = None,
    ) -> None:
        self._bench = bench
        self._reconstructor = reconstructor
        self._budget = exposures or max(bench.camera.pixel_count // 4, _MIN_ROUND)
        self._level_numbers = make_pyramid(bench.camera.shape, HAAR).level_numbers
        self._exposure_count = 0
        self._round_count = 0
        self._min_round = _MIN_ROUND
        self._encoder: Encoder | None = None
        self._search = search
        if bank_size is not None:
            self._encoder = choose_bank_encoder(bench, self._budget, bank_size)
            costs = bench.camera.costs
            if costs.exposure:  # a round must be worth its latency and its pass of the network
                self._min_round = max(int(2 * (costs.batch + BANK_ROUND_SECONDS) / costs.exposure), _MIN_ROUND)

    def ask(self, max_exposures: int | None) -> Batch | None:
        remaining = 2 * self._budget - self._exposure_count if max_exposures is None else max_exposures
        if self._encoder is None and self._reconstructor.brightness is None:
            return self._make_references(np.array([ALL_OFF, ALL_ON])[:remaining])
        self._encoder = self._encoder or choose_adaptive_encoder(self._bench, self._budget, self._brightness)
        if self._reconstructor.update_estimate() is None:
            masks = self._encoder.encode_round(self._score_coarse_levels(remaining).ravel(), remaining)
        elif self._search and (probes := self._search.choose_probes(self._exposure_count, remaining)):
            return Batch(probes, np.full(len(probes), self._round_count))
        else:
            size = self._plan_round(remaining)
            scores = self._score_coefficients(self._encoder).ravel()
            masks = self._encoder.encode_round(scores, size) or self._encoder.encode_round(scores, remaining)
        if masks is None:  # a group needs at least two exposures
            return self._make_references(np.array([ALL_ON])) if remaining == 1 and not self._is_bank else None
        is_dark = (masks.indices == 0) & isinstance(masks.bank, WaveletSpotBank)
        return Batch(masks, np.where(is_dark, ALL_OFF, self._round_count))

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._exposure_count += len(intensity)
        if self._search and isinstance(batch.masks, IndexedMasks) and isinstance(batch.masks.bank, WindowedRandomBank):
            self._search.add_readings(batch.masks, intensity)
        if isinstance(batch.masks, IndexedMasks) and batch.tags.max() >= self._round_count:
            if not self._round_count:  # a resumed run continues with the kind of masks that it began with
                restored = restore_encoder(self._bench, self._budget, self._brightness, batch.masks.bank)
                self._encoder = restored or self._encoder
            self._round_count = int(batch.tags.max()) + 1

    @property
    def _brightness(self) -> float:
        return self._reconstructor.brightness or TYPICAL_BRIGHTNESS

    @property
    def _is_bank(self) -> bool:
        return isinstance(self._encoder, SpotEncoder | TileEncoder)

    def _make_references(self, tags: Array) -> Batch:
        return Batch((tags == ALL_ON)[:, None, None] * np.ones(self._bench.camera.shape), tags)

    def _score_coarse_levels(self, remaining: int) -> Array:
        """Request the coarse levels whole. Even a sparse scene needs most of their coefficients."""
        counts = np.bincount(self._level_numbers.ravel().astype(int))[::-1].cumsum()
        max_count = max(_FIRST_ROUND_FRACTION * remaining, min(1.1 * self._min_round, remaining / 3))
        level_count = max(int(np.count_nonzero(counts <= max_count)), 2)
        scores = self._level_numbers * (self._level_numbers >= len(counts) - level_count)
        scores[0, 0] *= self._reconstructor.brightness is None  # the references have measured the root
        return scores

    def _score_coefficients(self, encoder: Encoder) -> Array:
        noise = self._bench.noise
        shot, floor = float(np.median(noise.shot)) * self._brightness, float(np.median(noise.floor))
        variances = encoder.compute_noise(shot, floor, 4.0**self._level_numbers) / self._bench.camera.channels
        errors = self._reconstructor.compute_selection_errors()
        if self._search:
            errors = self._search.raise_errors(errors, *self._reconstructor.get_coefficients())
        return score_masks(errors, variances + 1e-20) * self._valid_fractions

    def _plan_round(self, remaining: int) -> int:
        """Return the next round's exposures, in even geometric steps to the budget."""
        count = self._exposure_count
        growth = max(_BANK_GROWTH if self._is_bank else _ADAPTIVE_GROWTH, self._min_round / count)
        if self._search and self._search.has_located_detail:
            growth = _FOLLOWING_GROWTH
        round_count = max(round(np.log1p(remaining / count) / np.log1p(growth)), 1)
        return min(max(round(count * ((1 + remaining / count) ** (1 / round_count) - 1)), self._min_round), remaining)

    @cached_property
    def _valid_fractions(self) -> Array | float:
        """The (rows, columns) fraction of each wavelet that is valid."""
        if self._bench.valid_pixels is None:
            return 1.0
        pyramid = make_pyramid(self._bench.camera.shape, HAAR)
        approximation = self._bench.valid_pixels.astype(np.float32)
        fractions = np.ones_like(approximation)
        for level in pyramid.levels:
            approximation = level.analyze(approximation)[level.corner]
            overlaps = gaussian_filter(approximation / level.white, _OVERLAP_SIGMA)
            fractions[level.block] = overlaps[np.ix_(*level.positions)].round(6)
        return fractions
