"""The default mask selector: batch-sequential Bayesian experimental design on the Gaussian posterior."""

from collections import deque

import numpy as np

from devices.typing import Array

from ...banks.random_binary import RandomBinaryBank
from ...measurement import ALL_OFF, ALL_ON, VALIDATION, Batch, Bench, get_max_batch_size
from ...parallel import limit_blas_threads
from ...reconstruction.gaussian.grid import CellGrid
from ...reconstruction.gaussian.posterior import GaussianPosterior
from ...reconstruction.gaussian.reconstructor import GaussianReconstructor
from ..cost_model import MAX_GAUSSIAN_EXPOSURES
from ..validation import count_masks_to_stop, count_missing_exposures, count_validation_masks
from .mask_design import design_inclusion_masks, design_masks
from .mask_optimization import ScalarNoiseModel

_GROWTH_RATE = 0.6  # a round's masks, relative to all earlier masks
_MIN_ROUND_MASKS = 4
_MIN_READINGS_TO_STOP = 13
_MIN_CHECKED_ROUND_MASKS = 64
_REFERENCE_POSITION = 0.85  # in the last round; the exposures after it can pay for repeats
_CELLS_PER_FIRST_READING = 28  # validation masks need full resolution, so they start where the coarse grid ends
_MAX_USUAL_ANOMALIES = 4
_MAX_INCLUSION_SHARE = 0.15  # of a round


class AdaptiveSelector:
    """Designs masks from the posterior of `reconstructor`, which must be told each batch first.

    It spends `exposures`, or stops when the expected PSNR reaches `quality`, in dB. On a binned grid it shows no
    validation masks, since they could not reveal the error within a cell.
    """

    def __init__(
        self,
        bench: Bench,
        reconstructor: GaussianReconstructor,
        *,
        exposures: int | None = None,
        quality: float | None = None,
    ) -> None:
        self._bench = bench
        self._reconstructor = reconstructor
        self._planned_exposures = exposures or max(bench.camera.pixel_count // 4, 32)
        self._target_psnr = quality
        self._exposure_count = 0
        self._missing_reference_tags = [ALL_OFF, ALL_ON]  # a run starts with these
        self._queue: deque[tuple[int, Array]] = deque()  # the round's tags and remaining mask stacks

    def ask(self, max_exposures: int | None) -> Batch | None:
        remaining = 2 * self._planned_exposures - self._exposure_count if max_exposures is None else max_exposures
        if remaining <= 0:
            return None
        if tags := self._missing_reference_tags[:remaining]:
            masks = np.stack([np.full(self._bench.camera.shape, float(tag == ALL_ON)) for tag in tags])
            return Batch(masks, np.array(tags))
        grid = self._reconstructor.ensure_grid()
        if not self._queue:
            with limit_blas_threads():
                self._queue.extend((tag, stack) for tag, stack in self._plan_round(grid, remaining) if stack.size)
        return self._dequeue_batch(grid, remaining) if self._queue else None

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._exposure_count += len(intensity)
        has_started = batch.tags.max() >= 0
        self._missing_reference_tags = [
            tag for tag in self._missing_reference_tags if not has_started and tag not in batch.tags
        ]

    def _plan_round(self, grid: CellGrid, remaining: int) -> list[tuple[int, Array]]:
        """Return the next tags and mask stacks: none if the target PSNR is reached, or if no reading is valid."""
        posterior = self._reconstructor.update_posterior(for_picture=self._target_psnr is not None)
        if posterior is None:
            return []
        # Masks are repeated where distinct ones would cost host time and add little.
        budget = max(self._planned_exposures, self._exposure_count + remaining)
        repeat_count = -(-budget // min(MAX_GAUSSIAN_EXPOSURES, max(2 * grid.shape[0] * grid.shape[1], 8)))
        round_size = self._choose_round_size(posterior.observations.reading_count, -(-remaining // repeat_count))
        validation_count = 0 if grid.binning_level else self._count_validation_masks(posterior, round_size)
        indices = len(self._reconstructor.validation_times) + np.arange(validation_count)
        stacks = [(VALIDATION, np.moveaxis(RandomBinaryBank(grid.shape).render(indices), 0, -1))]
        if not round_size:
            return stacks
        # No later round's residuals would reveal a step of the light in the last one, so it includes a reference.
        reference_count = int(remaining <= round_size * repeat_count and round_size >= _MIN_CHECKED_ROUND_MASKS)
        count = max(round_size - (validation_count + reference_count) // repeat_count, 1)
        rng = np.random.default_rng(self._exposure_count)
        if self._bench.camera.channels > 1 and posterior.shape == grid.shape:
            stacks.append((grid.tag, design_inclusion_masks(posterior, int(_MAX_INCLUSION_SHARE * count), rng)))
            count -= stacks[-1][1].shape[2] // repeat_count
        masks = design_masks(
            posterior,
            count,
            grid.shape,
            noise=ScalarNoiseModel.from_posterior(posterior, self._bench.noise, repeat_count),
            levels=self._bench.camera.levels,
            horizon=max(self._planned_exposures / ((1 + _GROWTH_RATE) * self._exposure_count), 1),
            rng=rng,
        )
        masks = masks.repeat(repeat_count, axis=2) if repeat_count > 1 else masks
        head, tail = np.split(masks, [int(_REFERENCE_POSITION * count) * repeat_count], axis=2)
        references = np.ones((*grid.shape, reference_count), np.float32)
        return [*stacks, (grid.tag, head), (ALL_ON, references), (grid.tag, tail)]

    def _choose_round_size(self, reading_count: int, max_masks: int) -> int:
        size = max(int(reading_count * _GROWTH_RATE), _MIN_ROUND_MASKS)
        if self._target_psnr is not None and reading_count >= _MIN_READINGS_TO_STOP:
            size = min(size, count_missing_exposures(self._reconstructor.picture(), self._target_psnr, reading_count))
        if max_masks <= 1.3 * size:
            return max_masks
        if self._target_psnr is not None:
            return size
        # Grow geometrically to the budget, since a small last round would cost as much as a full one.
        round_count = max(round(np.log1p(max_masks / reading_count) / np.log1p(size / reading_count)), 2)
        return max(round(reading_count * ((1 + max_masks / reading_count) ** (1 / round_count) - 1)), 1)

    def _count_validation_masks(self, posterior: GaussianPosterior, round_size: int) -> int:
        """Return how many of the round's masks are random: few, unless the scene has detail that the prior lacks."""
        end, budget = self._exposure_count + round_size, self._planned_exposures
        shown_count = len(self._reconstructor.validation_times)
        if not round_size:  # the target is reached, if enough validation masks confirm it
            return max(count_masks_to_stop(end) - shown_count, 0)
        if self._target_psnr is not None:
            total = min(end // 8, count_masks_to_stop(end))
        elif end >= min(budget, self._bench.camera.pixel_count / _CELLS_PER_FIRST_READING):
            total = round(count_validation_masks(budget) * (end / budget) ** 0.5)
        else:
            return 0
        # Where white variance nears the leading eigenvalues, a random mask is as informative as a designed one.
        white_count = int(round_size / 2 * min(posterior.white_variance / posterior.variance_reduction, 1) ** 2)
        anomaly_count = min(len(posterior.fit.anomalies) - _MAX_USUAL_ANOMALIES, round_size // 4)
        return min(max(total - shown_count, white_count, anomaly_count), round_size - 1)

    def _dequeue_batch(self, grid: CellGrid, remaining: int) -> Batch:
        capacity = min(remaining, get_max_batch_size(self._bench.camera.pixel_count))
        stacks: list[Array] = []
        tags: list[int] = []
        while self._queue and (size := capacity - len(tags)):
            tag, stack = self._queue.popleft()
            if stack.shape[2] > size:
                self._queue.appendleft((tag, stack[:, :, size:]))
            stacks.append(stack[:, :, :size])
            tags += [tag] * stacks[-1].shape[2]
        return Batch(grid.expand_masks(np.concatenate(stacks, axis=2)), np.array(tags))
