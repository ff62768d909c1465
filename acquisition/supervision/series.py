"""A run's exposures as a time series, without their masks."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..measurement import ALL_OFF, ALL_ON, REPEAT_TAG_OFFSET, Batch, Bench, Noise

type Indices = NDArray[np.int64]
type Flags = NDArray[np.bool_]

_MAX_BRIGHTNESS = 1e9  # relative to the white target; instruments report an overflow as a value such as 9.9e37
_WIDE_FRACTION = 0.2
_TOLERANCE = 1e-6  # of the sums that identify a mask


@dataclass(frozen=True, eq=False)
class Series:
    """Each field has one row per exposure."""

    intensity: Array  # (count, channels); NaN where invalid or overflowed
    values: Array  # the weighted mean of the channels
    is_overflow: Flags
    times: Array  # seconds
    tags: Indices
    open_fractions: Array  # of the all-on mask; NaN if a bank can't tell
    signatures: Array  # a fixed random projection of each mask, 1 for the all-on mask
    predictions: Array  # of `values` by the strategy, before it was told them; NaN if it made none
    is_batch_start: Flags

    @classmethod
    def concatenate(cls, parts: list[Series]) -> Series:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.tags)

    @cached_property
    def sources(self) -> Indices:
        """For a repeat, the index of the exposure that it repeats. Otherwise the exposure's own index."""
        return np.where(self.is_repeat, REPEAT_TAG_OFFSET - self.tags, np.arange(len(self)))

    @cached_property
    def is_repeat(self) -> Flags:
        offsets = REPEAT_TAG_OFFSET - self.tags
        return (offsets >= 0) & (offsets < np.arange(len(self)))

    @cached_property
    def is_all_off(self) -> Flags:
        return (self.tags == ALL_OFF) | ((self.open_fractions < _TOLERANCE) & ~self.is_repeat)

    @cached_property
    def is_all_on(self) -> Flags:
        return (self.tags == ALL_ON) | ((self.open_fractions > 1 - _TOLERANCE) & ~self.is_repeat)

    @cached_property
    def is_wide(self) -> Flags:
        return self.open_fractions > _WIDE_FRACTION

    @cached_property
    def partners(self) -> Indices:
        """The index of an adjacent exposure with the complementary mask, or else the exposure's own index."""
        fractions, signatures = self.open_fractions, self.signatures
        is_eligible = self.is_wide & ~self.is_repeat
        mismatch = np.abs(fractions[:-1] + fractions[1:] - 1) + np.abs(signatures[:-1] + signatures[1:] - 1)
        starts = np.flatnonzero((mismatch < _TOLERANCE) & is_eligible[:-1] & is_eligible[1:])
        starts = starts[np.diff(starts, prepend=-2) > 1]
        partners = np.arange(len(self))
        partners[starts], partners[starts + 1] = starts + 1, starts
        return partners

    @cached_property
    def is_paired(self) -> Flags:
        return self.partners != np.arange(len(self))

    @cached_property
    def control_fractions(self) -> Array:
        """The part of the scene's light in a control: all-off 0, all-on 1, the mean of a pair 0.5. Otherwise NaN."""
        return np.select([self.is_all_off, self.is_all_on, self.is_paired], [0.0, 1.0, 0.5], np.nan)

    @cached_property
    def is_control(self) -> Flags:
        """Whether the reading, or the mean of its pair, is independent of the scene's detail."""
        return ~np.isnan(self.control_fractions)

    def average_pairs(self, values: Array) -> Array:
        return (values + values[self.partners]) / 2


class SeriesEncoder:
    """Reduces a bench's batches to `Series`, and its noise to that of the weighted mean of the channels."""

    def __init__(self, bench: Bench, open_pixels: Flags | None) -> None:
        camera, noise = bench.camera, bench.noise
        weights = 1 / (noise.compute_variance(np.array(camera.pixel_count / 2)) + 1e-30)
        weights = np.minimum(weights, np.median(weights))  # a channel without signal has no noise either
        self._channel_weights = weights / weights.sum()
        squares = self._channel_weights**2
        self.noise = Noise(noise.floor @ squares, noise.shot @ squares, noise.flicker)
        self._max_intensity = _MAX_BRIGHTNESS * camera.pixel_count
        is_open = np.ones(camera.pixel_count) if open_pixels is None else open_pixels.ravel()
        projections = np.stack([is_open, is_open * np.random.default_rng(0).random(camera.pixel_count)])
        self._projections = (projections / projections.sum(axis=1, keepdims=True)).T

    def combine_channels(self, intensity: Array) -> Array:
        return intensity @ self._channel_weights

    def encode_batch(self, batch: Batch[Masks], intensity: Array, times: Array) -> Series:
        """`intensity` is (count, channels). The predictions are NaN, for the caller to fill in."""
        count = len(intensity)
        is_overflow = np.abs(intensity).max(axis=1) > self._max_intensity
        if is_overflow.any():
            intensity = np.where(is_overflow[:, None], np.nan, intensity)
        predictions = np.full(count, np.nan)
        if isinstance(batch.masks, IndexedMasks):
            fractions, signatures = batch.masks.bank.project_masks(batch.masks.indices, self._projections).T
        else:
            fractions, signatures = (batch.masks.reshape(count, -1) @ self._projections).T
        values = self.combine_channels(intensity)
        is_batch_start = np.arange(count) == 0
        return Series(
            intensity, values, is_overflow, times, batch.tags, fractions, signatures, predictions, is_batch_start
        )
