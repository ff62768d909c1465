"""The strategy wrapper that adds references and repeats, and passes on corrected readings."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from devices import DeviceError
from devices.mask_bank import IndexedMasks, Masks, concatenate_masks
from devices.typing import Array

from ..measurement import ALL_OFF, ALL_ON, MAX_BATCH_PIXELS, REPEAT_TAG_OFFSET, Batch, Bench, Picture, ReadingResiduals
from ..strategies.interface import StrategyFactory
from .assessment import Assessment, assess_series
from .feed import StrategyFeed
from .notes import describe_faults
from .resuming import verify_scene
from .schedule import Schedule
from .series import Flags, Indices, Series, SeriesEncoder
from .signal import NO_LIGHT_MESSAGE, find_signal_fault

_MAX_OPENING_WAIT = 32  # exposures of references, for light to appear
_MAX_BLACKOUT_WAIT = 256  # likewise, for it to return
_MIN_REPLAYED_PREDICTION = 48  # exposures; a replay skips the earlier predictions, which are too vague to pay


class SupervisedStrategy:
    """All that determines the picture derives from `tell`. `iterate_batches(start)` yields the batches told so far.

    Unless `is_interruptible`, the strategy's batches stay whole, and it gets no exposure that it did not ask for until
    a fault is evident or it is done. `may_predict` says that its reconstructor chose the masks, so that their residuals
    are of similar size. `open_pixels` are those that an all-on mask opens, or None for all.
    """

    def __init__(
        self,
        bench: Bench,
        make_strategy: StrategyFactory,
        iterate_batches: Callable[[int], Iterator[Batch[Masks]]],
        *,
        open_pixels: Flags | None,
        budget: int | None,
        is_interruptible: bool,
        may_predict: bool,
        least_time: bool,
    ) -> None:
        self._camera = bench.camera
        self._iterate_batches = iterate_batches
        self._is_interruptible = is_interruptible
        self._encoder = SeriesEncoder(bench, open_pixels)
        self._feed = StrategyFeed(bench, self._encoder.noise, make_strategy, iterate_batches)
        self._can_predict = may_predict and self._feed.has_predictor and not bench.camera.signed
        self._schedule = Schedule(bench, budget, can_predict=self._can_predict, is_timed=least_time)
        self._parts: list[Series] = []
        self._count = self._last_batch_size = 0
        self._assessment: Assessment | None = None
        self._needs_assessment = False
        self._queue: Batch[Masks] | None = None  # the rest of the strategy's latest batch
        self._reserve = 0  # exposures that the strategy has kept for after that batch
        self._is_live = False  # False while stored batches are replayed
        self._wait_count = 0

    def ask(self, max_exposures: int | None) -> Batch[Masks] | None:
        self._is_live = True
        if self._camera.signed:
            self._update_strategy()
            return self._feed.ask(max_exposures)
        remaining = np.inf if max_exposures is None else max_exposures
        assessment = self._assess_if_due(remaining)
        is_current = assessment is not None and len(assessment.series) == self._count
        if assessment is not None and is_current and (batch := self._choose_checks(assessment, remaining)) is not None:
            self._needs_assessment = True
            return Batch(batch.masks[:max_exposures], batch.tags[:max_exposures])
        if self._queue is None or remaining <= self._reserve:
            self._update_strategy()
            if (queue := self._feed.ask(max_exposures)) is None:
                return self._choose_repeats(self._assess_series(), remaining) if self._count else None
            left_count = remaining - len(queue.tags)
            self._queue, self._reserve = queue, int(left_count) if left_count < self._count / 16 else 0
        masks, tags = self._queue
        size = min(len(tags), remaining - self._reserve)
        if self._is_interruptible and size > 2:
            size = min(size, self._schedule.limit_part(assessment, self._count, remaining, len(tags)))
        size = int(size)
        self._queue = Batch(masks[size:], tags[size:]) if size < len(tags) else None
        return Batch(masks[:size], tags[:size])

    def tell(self, batch: Batch[Masks], intensity: Array, times: Array) -> None:
        """Add a batch, its (count, channels) intensity, and its (count,) times in seconds."""
        part = self._encoder.encode_batch(batch, intensity, times)
        is_predicted = self._can_predict and int(batch.tags.min()) > REPEAT_TAG_OFFSET
        is_predicted &= self._is_live or self._count >= _MIN_REPLAYED_PREDICTION
        if not self._is_live and self._feed.is_update_due(is_predicted):
            self._assess_if_due(np.inf)
            self._update_strategy(may_rebuild=is_predicted)
        if is_predicted:
            corrected = part.intensity
            if self._assessment is not None:
                corrected = self._assessment.remove_light(corrected, self._count + np.arange(len(part)), times)
            if (residuals := self._feed.compute_residuals(batch, corrected)) is not None:
                part.predictions[:] = self._encoder.combine_channels(corrected) - residuals
        self._feed.add_batch(batch, part)
        self._parts.append(part)
        self._count += len(part)
        self._last_batch_size = len(part)
        self._needs_assessment |= is_predicted or bool(batch.tags[-1] < 0)

    def picture(self) -> Picture:
        if self._camera.signed or not self._count:
            self._update_strategy()
            return self._feed.strategy.picture()
        assessment = self._assess_series()
        self._update_strategy()
        picture = self._feed.strategy.picture()
        verdicts = assessment.verdicts
        residuals = ReadingResiduals(assessment.compute_raw_residuals(), verdicts.is_rejected)
        return replace(picture, notes=(*picture.notes, *describe_faults(assessment)), residuals=residuals)

    def verify_signal(self) -> None:
        """Raise DeviceError if no reading shows any light."""
        if self._count and not self._camera.signed and (message := find_signal_fault(self._assess_series())):
            raise DeviceError(message)

    def verify_scene(self, measure_intensity: Callable[[Masks], Array]) -> None:
        """Raise ValueError if a few of the masks told so far no longer give their readings."""

        def measure_values(indices: Indices) -> Array:
            values = np.empty(0)
            while len(values) < len(indices):
                intensity = measure_intensity(self._fetch_masks(indices[len(values) :]))
                values = np.append(values, self._encoder.combine_channels(intensity))
            return values

        if self._count and not self._camera.signed:
            verify_scene(self._assess_series(), measure_values)

    def _choose_checks(self, assessment: Assessment, remaining: float) -> Batch[Masks] | None:
        """Return references or repeats, if any are due."""
        if self._is_waiting_for_light(assessment):
            return self._make_references([ALL_OFF, ALL_ON])
        if not self._is_interruptible and not assessment.verdicts.is_rejected.any():
            return None
        queued_count = 0 if self._queue is None else len(self._queue.tags)
        if tags := self._schedule.choose_references(assessment, self._count, remaining, queued_count):
            return self._make_references(tags)
        return self._choose_repeats(assessment, remaining)

    def _is_waiting_for_light(self, assessment: Assessment) -> bool:
        series = assessment.series
        is_blackout = assessment.is_blackout[-1]
        message = NO_LIGHT_MESSAGE if is_blackout else None
        if not is_blackout and (series.is_all_on | series.is_paired).any():
            message = find_signal_fault(assessment)
        self._wait_count = 0 if message is None else self._wait_count + 2
        if self._wait_count > (_MAX_BLACKOUT_WAIT if is_blackout else _MAX_OPENING_WAIT):
            raise DeviceError(f"after exposure {self._count - self._wait_count + 2:,}, {message}")
        return message is not None

    def _choose_repeats(self, assessment: Assessment, remaining: float) -> Batch[Masks] | None:
        indices = np.unique((assessment.step_requests or assessment.verdicts.requests)[: int(min(remaining, 256))])
        if not len(indices):
            return None
        masks = self._fetch_masks(indices)
        return Batch(masks, REPEAT_TAG_OFFSET - indices[: len(masks)])

    def _fetch_masks(self, indices: Indices) -> Masks:
        """Return the masks of as many of the sorted `indices` as fit in one batch, at least one."""
        parts: list[Masks] = []
        count = 0
        while count < len(indices) and count * self._camera.pixel_count < MAX_BATCH_PIXELS:
            masks = next(self._iterate_batches(int(indices[count]))).masks
            if parts and _get_bank_key(masks) != _get_bank_key(parts[0]):
                break
            offsets = indices[count:] - indices[count]
            parts.append(masks[offsets[offsets < len(masks)]])
            count += len(parts[-1])
        return concatenate_masks(parts)

    def _make_references(self, tags: list[int]) -> Batch[Masks]:
        return Batch(np.multiply.outer(np.equal(tags, ALL_ON), np.ones(self._camera.shape)), np.array(tags))

    def _assess_if_due(self, remaining: float) -> Assessment | None:
        """An assessment takes O(count), so that of a strategy with short batches is repeated only as the run grows."""
        if self._schedule.may_skip_assessment(self._assessment, self._count):
            return self._assessment
        new_count = self._count - (len(self._assessment.series) if self._assessment else 0)
        is_long_batch = self._last_batch_size >= max(16, self._count / 32)
        is_reference_due = self._count - new_count < self._schedule.next_reference <= self._count
        has_grown = new_count >= min(max(self._count / 2, 16), remaining)
        is_due = self._needs_assessment or is_long_batch or is_reference_due or has_grown
        return self._assess_series() if new_count and is_due and not self._camera.signed else self._assessment

    def _assess_series(self) -> Assessment:
        if self._assessment is None or len(self._assessment.series) < self._count:
            self._parts = [Series.concatenate(self._parts)]
            self._assessment = assess_series(self._parts[0], self._encoder.noise, self._assessment)
        self._needs_assessment = False
        return self._assessment

    def _update_strategy(self, *, may_rebuild: bool = True) -> None:
        self._feed.update_strategy(self._assessment, may_rebuild=may_rebuild)


def _get_bank_key(masks: Masks) -> str | None:
    return masks.bank.key if isinstance(masks, IndexedMasks) else None
