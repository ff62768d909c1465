"""Tells a strategy the corrected readings. To revise those already told, it replays the run to a new strategy."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..measurement import MAX_BATCH_PIXELS, Batch, Bench, Noise
from ..reconstruction.interface import Predictor
from ..strategies.interface import StrategyFactory
from .assessment import Assessment
from .series import Series

_REPLAY_GROWTH = 0.4  # in a replay, the new exposures between predictions, relative to the earlier ones
_MAX_REVISION = 0.01  # mean squared change of the told readings, over the variance of the latest residuals
_MAX_NOISE_RATIO = 3.0


class StrategyFeed:
    """`noise` is that of `bench`, for the weighted mean of the channels."""

    def __init__(
        self,
        bench: Bench,
        noise: Noise,
        make_strategy: StrategyFactory,
        iterate_batches: Callable[[int], Iterator[Batch[Masks]]],
    ) -> None:
        self.strategy = make_strategy(bench)
        self._bench = bench
        self._stated_noise = self._forwarded_noise = noise
        self._make_strategy = make_strategy
        self._iterate_batches = iterate_batches
        self._pending: list[tuple[Batch[Masks], Series]] = []
        self._pending_count = self._pending_pixel_count = 0
        self._forwarded: list[Array] = []  # (count, channels) intensities
        self._forwarded_count = 0
        self._compared_assessment: Assessment | None = None

    def ask(self, max_exposures: int | None) -> Batch[Masks] | None:
        batch = self.strategy.ask(max_exposures)
        if batch is None:
            return None
        mask_count = len(batch.masks)
        exceeds_budget = max_exposures is not None and mask_count > max_exposures
        if mask_count == 0 or len(batch.tags) != mask_count or exceeds_budget:
            raise ValueError(
                f"the strategy's ask({max_exposures}) returned {mask_count} masks and {len(batch.tags)} tags: "
                "expected one tag per mask, and from 1 to max_exposures masks"
            )
        return batch

    @property
    def has_predictor(self) -> bool:
        return hasattr(getattr(self.strategy, "reconstructor", None), "compute_residuals")

    def compute_residuals(self, batch: Batch[Masks], intensity: Array) -> Array | None:
        predictor: Predictor = self.strategy.reconstructor  # type: ignore[attr-defined]
        return predictor.compute_residuals(batch, intensity)

    def add_batch(self, batch: Batch[Masks], part: Series) -> None:
        self._pending.append((batch, part))
        self._pending_count += len(part)
        self._pending_pixel_count += 0 if isinstance(batch.masks, IndexedMasks) else batch.masks.size

    def is_update_due(self, needs_prediction: bool) -> bool:
        """For a replay, in which no `ask` prompts an update."""
        has_grown = self._pending_count > _REPLAY_GROWTH * self._forwarded_count
        return (needs_prediction and has_grown) or self._pending_pixel_count >= MAX_BATCH_PIXELS

    def update_strategy(self, assessment: Assessment | None, *, may_rebuild: bool) -> None:
        """Tell the pending batches. `assessment` may end before they do."""
        if may_rebuild and assessment is not None and assessment is not self._compared_assessment:
            self._compared_assessment = assessment
            if self._is_noise_outdated(assessment) or self._are_readings_outdated(assessment):
                self._rebuild_strategy(assessment)
        for batch, part in self._pending:
            start, intensity = self._forwarded_count, part.intensity
            if assessment is not None and start < len(assessment.series):
                intensity = assessment.intensity[start : start + len(part)]
            elif assessment is not None and not assessment.light.is_constant:
                arguments = start + np.arange(len(part)), part.times
                intensity = assessment.restore_small_drift(assessment.remove_light(intensity, *arguments), *arguments)
            self._forwarded.append(intensity)
            self._forwarded_count += len(part)
            self.strategy.tell(batch, intensity.copy())
        self._pending.clear()
        self._pending_count = self._pending_pixel_count = 0

    def _are_readings_outdated(self, assessment: Assessment) -> bool:
        count = min(self._forwarded_count, len(assessment.series))
        if not count:
            return False
        self._forwarded = [np.concatenate(self._forwarded)]
        forwarded, revised = self._forwarded[0][:count].mean(axis=1), assessment.intensity[:count].mean(axis=1)
        series, residuals = assessment.series, assessment.residuals
        predicted_scales = residuals.scales[np.isfinite(series.predictions) & ~series.is_control & ~series.is_repeat]
        tolerances = np.fmax(residuals.noise_stds[:count], predicted_scales.min() if len(predicted_scales) else 0)
        squared_change = np.nansum(((forwarded - revised) / tolerances) ** 2)
        return bool(squared_change > _MAX_REVISION * count + 4 or np.any(np.isnan(forwarded) != np.isnan(revised)))

    def _is_noise_outdated(self, assessment: Assessment) -> bool:
        levels = np.array([0, np.nan_to_num(assessment.light.brightness) / 2])
        ratios = assessment.noise.compute_variance(levels) / self._forwarded_noise.compute_variance(levels)
        return bool(np.abs(np.log(ratios)).max() > np.log(_MAX_NOISE_RATIO))

    def _rebuild_strategy(self, assessment: Assessment) -> None:
        noise, stated = assessment.noise, self._stated_noise
        shot_ratio = noise.shot / stated.shot if stated.shot else 1
        floor, shot = self._bench.noise.floor * noise.floor / stated.floor, self._bench.noise.shot * shot_ratio
        strategy = self._make_strategy(replace(self._bench, noise=Noise(floor, shot, noise.flicker)))
        if strategy is self.strategy:  # a factory that returns one object can't start again
            return
        revised = assessment.intensity[: self._forwarded_count]
        if self._forwarded:
            revised = np.concatenate([revised, np.concatenate(self._forwarded)[len(revised) :]])
        self.strategy, self._forwarded, self._forwarded_noise = strategy, [revised], noise
        start = 0
        for masks, tags in self._iterate_batches(0):
            if (count := min(len(tags), len(revised) - start)) <= 0:
                break
            strategy.tell(Batch(masks[:count], tags[:count]), revised[start : start + count].copy())
            start += count
