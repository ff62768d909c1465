"""Validation masks for any strategy that states an error: how many to show, and when `quality` is reached."""

from dataclasses import replace
from typing import Any

import numpy as np

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ..banks.random_binary import RandomBinaryBank
from ..measurement import VALIDATION, Batch, Bench, Picture, get_max_batch_size
from ..metrics import compute_expected_psnr
from ..reconstruction.held_out import HeldOutReconstructor
from .composed import ComposedStrategy
from .interface import MaskSelector
from .options import StrategyOptions

_BUDGET_FRACTION = 0.02
_MAX_MASK_COUNT = 32  # they give the mean squared error to ±1.1 dB
_MIN_MASK_COUNT_TO_STOP = 16
_MIN_HELD_OUT_COUNT = 4
_FIRST_ROUND_EXPOSURES = 48


def count_validation_masks(budget: int) -> int:
    """Return the validation masks of a run that spends all of `budget`."""
    return min(round(_BUDGET_FRACTION * budget), _MAX_MASK_COUNT)


def count_masks_to_stop(exposure_count: int) -> int:
    """Return the validation masks that a run needs before it stops early, after `exposure_count` exposures."""
    return min(max(exposure_count // 10, _MIN_MASK_COUNT_TO_STOP), _MAX_MASK_COUNT)


def count_missing_exposures(picture: Picture, target_psnr: float, exposure_count: int) -> int:
    """Return the exposures to take before the next check against `target_psnr`; 0 if `picture` reaches it."""
    assert picture.error_map is not None
    shortfall = target_psnr + picture.error_margin - compute_expected_psnr(picture.error_map)
    return 0 if shortfall <= 0 else int(exposure_count * min(0.08 + shortfall / 5, 1)) + 1  # doubling gains about 3 dB


def add_validation(strategy: ComposedStrategy, bench: Bench, options: StrategyOptions) -> ComposedStrategy:
    """Return `strategy` with an error map that held-out validation masks correct, and with a stop at `quality`."""
    reconstructor = HeldOutReconstructor(bench, strategy.reconstructor)
    selector = ValidatingSelector(bench, strategy.selector, reconstructor, options)
    return replace(strategy, selector=selector, reconstructor=reconstructor)


class ValidatingSelector:
    """Shows validation masks before those of `selector`, so that every picture of a run can be checked."""

    def __init__(
        self, bench: Bench, selector: MaskSelector, reconstructor: HeldOutReconstructor, options: StrategyOptions
    ) -> None:
        self._bench = bench
        self._selector = selector
        self._reconstructor = reconstructor
        self._target_psnr = options.quality
        self._max_exposures = options.exposures or bench.camera.pixel_count * 9 // 8 + _MAX_MASK_COUNT  # a full scan
        self._bank = RandomBinaryBank(bench.camera.shape, _MAX_MASK_COUNT)
        self._exposure_count = 0
        self._round_end = _FIRST_ROUND_EXPOSURES + _MIN_MASK_COUNT_TO_STOP
        self._validation_count = 0
        self._is_validating = False  # the last batch had validation masks, and may have been cut short
        self._planned_count = count_validation_masks(self._max_exposures)

    def ask(self, max_exposures: int | None) -> Batch[Any] | None:
        remaining = self._max_exposures - self._exposure_count if max_exposures is None else max_exposures
        count = self._planned_count if self._target_psnr is None else count_masks_to_stop(self._exposure_count)
        is_due = (
            self._validation_count < count
            if self._is_validating
            else count - self._validation_count >= _MIN_HELD_OUT_COUNT
        )
        if is_due and count - self._validation_count <= remaining // 4:
            return self._make_validation_batch(count)
        if self._target_psnr is None:
            return self._selector.ask(max_exposures)
        if self._exposure_count >= self._round_end:
            missing = count_missing_exposures(self._reconstructor.picture(), self._target_psnr, self._exposure_count)
            self._round_end = self._exposure_count + missing
        round_size = min(self._round_end - self._exposure_count, remaining)
        if round_size <= 0:
            return None
        # The rest of a round may be too small for a group of masks, which must not end the run.
        return self._selector.ask(round_size) or self._selector.ask(min(round_size + _FIRST_ROUND_EXPOSURES, remaining))

    def tell(self, batch: Batch[Any], intensity: Array) -> None:
        self._exposure_count += len(batch.tags)
        self._is_validating = batch.tags[0] == VALIDATION
        if self._is_validating:
            self._validation_count += len(batch.tags)
        else:
            self._selector.tell(batch, intensity)

    def _make_validation_batch(self, stop_index: int) -> Batch[Any]:
        masks: Any = IndexedMasks(self._bank, np.arange(self._validation_count, stop_index))
        if self._bench.valid_pixels is not None:  # the error is stated for these only
            masks = np.asarray(masks[: get_max_batch_size(self._bench.camera.pixel_count)], float)
            masks = masks * self._bench.valid_pixels
        return Batch(masks, np.full(len(masks), VALIDATION))
