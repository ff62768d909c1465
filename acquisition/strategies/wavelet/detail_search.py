"""Finds detail that coarse coefficients give no sign of, such as a fine grating, by group testing on a quadtree."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.ndimage import uniform_filter

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ...banks.random_binary import OPEN_FRACTION, WindowedRandomBank
from ...measurement import Bench, Picture
from ...numerics.spline_wavelets import HAAR
from ...numerics.wavelet_pyramid import make_pyramid

type Window = list[int]  # top, bottom, left, right

_CHECK_GROWTH = 1.5  # of the exposure count, between checks of the stated error
_MIN_ERROR_RATIO = 2.5  # true over predicted squared error, from which a window is searched
_MASKS_PER_WINDOW = 7
_LEAF_SIDE = 16
_MAX_WINDOW_COUNT = 2  # followed from each stage
_MIN_REMAINING = 400  # exposures: a search and its samples take about half as many
_SEARCH_BACKOFF = 3.0  # of the exposure count, from one search to the next check
_NEIGHBOUR_CORRELATION = 0.2  # of energies in a band
_SAMPLES_PER_BAND = 6
_SAMPLED_LEVEL_COUNT = 2


class DetailSearch:
    """`get_picture` returns the network's picture, and `get_checked_picture` the same with a validated error map."""

    def __init__(
        self, bench: Bench, budget: int, get_picture: Callable[[], Picture], get_checked_picture: Callable[[], Picture]
    ) -> None:
        self._bench = bench
        self._get_picture = get_picture
        self._get_checked_picture = get_checked_picture
        self._next_check = min(budget / 4, bench.camera.pixel_count / 32)
        self._parts: list[tuple[IndexedMasks, Array]] = []  # of the latest stage
        self._located: list[Window] = []
        self._sampled: list[Window] = []

    @property
    def has_located_detail(self) -> bool:
        return bool(self._located or self._sampled)

    def add_readings(self, masks: IndexedMasks, intensity: Array) -> None:
        if self._parts and self._parts[0][0].bank.key != masks.bank.key:
            self._parts = []
        self._parts.append((masks, intensity))

    def choose_probes(self, exposure_count: int, remaining: int) -> IndexedMasks | None:
        """Return the next stage's masks, or None if no search is under way."""
        shape = self._bench.camera.shape
        windows = self._find_suspect_windows() if self._parts else []
        self._parts = []
        if not windows and not self._located and exposure_count >= self._next_check and remaining >= _MIN_REMAINING:
            self._next_check = _CHECK_GROWTH * exposure_count
            predicted, checked = (_sum_errors(get()).sum() for get in (self._get_picture, self._get_checked_picture))
            windows = [[0, shape[0], 0, shape[1]]] if checked > _MIN_ERROR_RATIO * predicted else []
        children = []
        for window in windows:
            top, bottom, left, right = window
            if remaining > _MIN_REMAINING / 2 and max(bottom - top, right - left) > _LEAF_SIDE:
                children += [
                    [*rows, *columns] for rows, columns in product(_split_range(top, bottom), _split_range(left, right))
                ]
            else:
                self._located.append(window)
        if not children:
            return None
        self._next_check = _SEARCH_BACKOFF * exposure_count
        bank = WindowedRandomBank(shape, children, _MASKS_PER_WINDOW)
        return IndexedMasks(bank, np.arange(len(bank)))

    def raise_errors(self, errors: Array, coefficients: Array, is_measured: Array) -> Array:
        """Return (rows, columns) errors that sample each located window, and spread from the detail that is found."""
        levels = enumerate(make_pyramid(errors.shape, HAAR).levels[:_SAMPLED_LEVEL_COUNT], 1)
        errors, rng = errors.copy(), np.random.default_rng(int(is_measured.sum()))
        for (number, level), window in product(levels, self._sampled + self._located):
            top, bottom, left, right = (edge >> number for edge in window)
            margin = _LEAF_SIDE >> number
            vicinity = np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
            for band in level.bands:
                flags, cells = is_measured[band][vicinity], errors[band][vicinity]
                energies = uniform_filter(coefficients[band][vicinity] ** 2 * flags, 5)
                expected = _NEIGHBOUR_CORRELATION * energies / uniform_filter(flags, 5).clip(0.01)
                np.maximum(cells, expected * (1 - flags), out=cells)
                if window in self._located:
                    cells = errors[band][top:bottom, left:right]
                    cells.flat[rng.permutation(cells.size)[: _SAMPLES_PER_BAND >> number - 1]] = errors.max()
        self._sampled, self._located = self._sampled + self._located, []
        return errors

    def _find_suspect_windows(self) -> list[Window]:
        """Return the windows whose residuals are far above their prediction, the worst first."""
        bank = self._parts[0][0].bank
        assert isinstance(bank, WindowedRandomBank)
        readings = np.full((len(bank), self._bench.camera.channels), np.nan)
        for masks, intensity in self._parts:
            is_usable = np.isfinite(intensity).all(axis=1)
            readings[masks.indices[is_usable]] = intensity[is_usable]
        picture = self._get_picture()
        errors = _sum_errors(picture)
        suspects = []
        for index, values in enumerate(readings.reshape(len(bank.windows), _MASKS_PER_WINDOW, -1)):
            area, patches = bank.render_window(index)
            predicted = np.tensordot(patches, picture.image[area], 2)
            is_usable = np.isfinite(values[:, 0])
            residuals = values - predicted
            residuals = residuals[is_usable]
            if len(residuals) > 2:
                noise = np.nanmean(self._bench.noise.compute_variance(values), axis=0).sum()
                expected = OPEN_FRACTION * (1 - OPEN_FRACTION) * errors[area].sum() + noise
                observed = residuals.var(axis=0, ddof=1).sum()
                if observed > _MIN_ERROR_RATIO * expected:
                    suspects.append((observed - expected, bank.windows[index]))
        worst = sorted(suspects, reverse=True)[:_MAX_WINDOW_COUNT]
        return [window for excess, window in worst if excess > worst[0][0] / 3]


def _sum_errors(picture: Picture) -> Array:
    assert picture.error_map is not None
    return np.sum(picture.error_map**2, axis=2)


def _split_range(start: int, stop: int) -> list[tuple[int, int]]:
    middle = (start + stop) // 2
    return [(start, middle), (middle, stop)] if stop - start > _LEAF_SIDE else [(start, stop)]
