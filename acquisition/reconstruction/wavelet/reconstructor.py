"""The reconstructor for wavelet masks. Its cost is linear in the pixels, so it serves fields of any size."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ...banks.wavelet_groups import WaveletGroupBank
from ...banks.wavelet_spots import WaveletSpotBank
from ...measurement import ALL_OFF, ALL_ON, Batch, Bench, Picture
from ...numerics.spline_wavelets import HAAR
from ...numerics.wavelet_pyramid import WaveletPyramid, make_pyramid
from .accumulator import ProductAccumulator
from .baseline import fit_baseline
from .decoding import Products, decode_round
from .inference import CoefficientReadings
from .spectra import (
    NETWORK_COMPONENT_COUNT,
    compute_cube,
    fit_spectral_basis,
    predict_child_energies,
    shrink_component,
)
from .tracker import Tracker

_MIN_PREDICTED_GROUP = 4  # readings


class _State(NamedTuple):
    accumulator: ProductAccumulator
    tracker: Tracker
    readings: CoefficientReadings  # of the guide, less `baseline`
    baseline: Array | float  # coefficients of the part of the reference picture that the readings confirm


class WaveletReconstructor:
    """`reference` is an earlier picture. The network then estimates the scene's difference from it.

    A mask's tag is the number of its round.
    """

    def __init__(self, bench: Bench, weights: Mapping[str, Array], reference: Array | None = None) -> None:
        self._bench = bench
        self._weights = weights
        self._reference = reference
        self._dark = np.zeros(bench.camera.channels)
        self._total: Array | None = None  # (channels,) intensity under the all-on mask
        self._state: _State | None = None  # from the first usable round on
        self._round: list[tuple[IndexedMasks, Array]] = []  # masks of one bank, and their intensities
        self._round_tag = 0

    @property
    def brightness(self) -> float | None:
        """The scene's mean, from the opening references; None without them."""
        return None if self._total is None else float(self._total.mean()) / self._bench.camera.pixel_count

    def tell(self, batch: Batch, intensity: Array) -> None:
        is_usable = np.isfinite(intensity).all(axis=1)
        if len(darks := intensity[is_usable & (batch.tags == ALL_OFF)]):
            self._dark = np.median(darks, axis=0)
        if self._state is None and len(totals := intensity[is_usable & (batch.tags == ALL_ON)]):
            self._total = np.median(totals, axis=0) - self._dark
        masks = batch.masks
        if not (isinstance(masks, IndexedMasks) and isinstance(masks.bank, WaveletSpotBank | WaveletGroupBank)):
            return
        tag = int(batch.tags.max())
        if self._round and (0 <= tag != self._round_tag or masks.bank.key != self._round[0][0].bank.key):
            self.update_estimate()  # in a replayed run; a selector has called it already
        self._round.append((masks, intensity))
        vars(self).pop("_next_state", None)
        vars(self).pop("_picture", None)
        self._round_tag = max(tag, self._round_tag)

    def compute_residuals(self, batch: Batch, intensity: Array) -> Array | None:
        """The masks of a group share a pedestal, so the median of their readings predicts each of them."""
        masks = batch.masks
        if not (isinstance(masks, IndexedMasks) and isinstance(masks.bank, WaveletGroupBank)):
            return None
        residuals = intensity.mean(axis=1)
        for group in np.split(residuals, np.flatnonzero(np.diff(masks.bank.find_groups(masks.indices))) + 1):
            values = group[np.isfinite(group)]
            group -= np.median(values) if len(values) >= _MIN_PREDICTED_GROUP else np.nan
        return residuals

    def update_estimate(self) -> Tracker | None:
        """End the round: take its readings into the guide's estimate. Return None until a reading is usable."""
        self._state = self._next_state
        self._round = []
        return self._state and self._state.tracker

    def get_coefficients(self) -> tuple[Array, Array]:
        """Return the guide's (rows, columns) coefficients, and which are measured, as of the last update."""
        assert self._state is not None
        return self._state.tracker.coefficients[0], self._state.readings.is_measured[0]

    def compute_selection_errors(self) -> Array:
        """Return each coefficient's (rows, columns) expected squared error, as a mean over the channels."""
        assert self._state is not None
        accumulator, tracker, _, _ = self._state
        if len(accumulator.blend) == 1:
            return tracker.errors[0]
        basis = fit_spectral_basis(accumulator)
        energies = np.zeros_like(tracker.errors[0])
        for mixture, spectrum in list(zip(basis.mixtures, basis.spectra, strict=True))[: 2 * NETWORK_COMPONENT_COUNT]:
            readings = accumulator.get_readings(mixture)
            energies += shrink_component(tracker.pyramid, readings)[0] ** 2 * np.mean(spectrum**2)
        is_open = (readings.is_measured[0] == 0) & (tracker.errors[0] > 0)
        colour_errors = predict_child_energies(tracker.pyramid, energies) * is_open
        return tracker.errors[0] + colour_errors / (np.mean(basis.slopes**2) + 1e-30)

    def picture(self) -> Picture:
        camera = self._bench.camera
        if self._next_state is None:
            mean = np.zeros(camera.channels) if self._total is None else self._total.clip(0) / camera.pixel_count
            uniform = np.ones((*camera.shape, 1)) * mean
            return Picture(uniform, 0.5 * uniform + 0.5 * (self._total is None))
        return self._picture

    @cached_property
    def _picture(self) -> Picture:
        camera, state = self._bench.camera, self._next_state
        assert state is not None
        tracker = state.tracker.reach_full_resolution(state.readings)
        pyramid = tracker.pyramid
        image = pyramid.synthesize(tracker.coefficients + state.baseline)[0, :, :, None]
        variances = _spread_errors(pyramid, tracker.errors[0])[:, :, None]
        if camera.channels > 1:
            image, variances = compute_cube(state.accumulator, tracker, image, variances)
        return Picture(image if camera.signed else np.maximum(image, 0), np.sqrt(variances))

    @cached_property
    def _next_state(self) -> _State | None:
        """The state after the round so far."""
        if not self._round or not len((products := decode_round(self._bench, self._round, self._dark)).values):
            return self._state
        accumulator, tracker = self._state[:2] if self._state else self._start_estimate(products)
        accumulator = accumulator.add_products(products)
        readings = accumulator.get_readings()
        baseline: Array | float = 0.0
        if self._reference is not None:
            reference = np.atleast_3d(self._reference)
            guide = reference @ accumulator.blend if reference.shape[2] > 1 else reference[:, :, 0]
            baseline = fit_baseline(tracker.pyramid, readings, guide)
            explained = tracker.pyramid.read_profiles(baseline, readings.includes_cell_sums)
            readings = readings._replace(values=readings.values - explained)
        return _State(accumulator, tracker.follow_readings(readings), readings, baseline)

    def _start_estimate(self, products: Products) -> tuple[ProductAccumulator, Tracker]:
        bank = self._round[0][0].bank
        pyramid = make_pyramid(bank.shape, bank.order if isinstance(bank, WaveletGroupBank) else HAAR)
        accumulator = ProductAccumulator(pyramid, isinstance(bank, WaveletSpotBank), products)
        if self._total is not None:
            variances = self._bench.noise.compute_variance(self._total) + self._bench.noise.floor
            accumulator = accumulator.add_products(Products(np.zeros(1, np.int64), self._total[None], variances[None]))
        return accumulator, Tracker.create(pyramid, self._weights)


def _spread_errors(pyramid: WaveletPyramid, errors: Array) -> Array:
    """Return each pixel's variance, with each coefficient's error spread evenly over its cell."""
    variances = errors[:1, :1]
    for level in reversed(pyramid.levels):
        variances = variances.copy()
        for band in level.bands:
            variances[: errors[band].shape[0], : errors[band].shape[1]] += errors[band]
        row_count, column_count = level.gain.shape
        enlarged = variances.repeat(2, axis=0).repeat(2, axis=1)[:row_count, :column_count]
        variances = enlarged * (variances.sum() / (enlarged.sum() + 1e-30))
    return variances
