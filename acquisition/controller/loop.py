"""The acquisition loop: ask for a batch, measure it, record it, tell the strategy."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from devices import Camera, DeviceError
from devices.camera import Description, Readings
from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..measurement import Batch, Picture
from ..runs.mask_codec import pack_masks
from ..runs.run import Chunk, Run
from ..runs.run_file import RunFile
from .calibrated_strategy import CalibratedStrategy

_COMMIT_INTERVAL = 0.25  # seconds between commits within a long batch


@dataclass(eq=False)
class Step:
    """The argument of an observer: sent after each batch, and a few times a second within a long one."""

    exposures: int  # taken so far
    budget: int | None
    shown: Masks  # since the previous step; those of a bank are not rendered
    readings: Readings  # raw readings of `masks`
    picture: Callable[[], Picture]  # reconstructs from the completed batches; expensive
    camera: Description

    @cached_property
    def masks(self) -> Array:
        """The (count, rows, columns) masks shown since the previous step."""
        return self.camera.render_masks(self.shown)

    @property
    def last_mask(self) -> Array:
        return np.asarray(self.camera.render_masks(self.shown[-1:])[0])


Observer = Callable[[Step], object]


class Controller:
    """Drives a camera with a strategy, appending every exposure to `run` and, if given, to `run_file`."""

    def __init__(
        self,
        camera: Camera,
        strategy: CalibratedStrategy,
        run: Run,
        run_file: RunFile | None,
        observers: Sequence[Observer],
        progress: bool = False,
    ) -> None:
        self._progress = progress
        self._camera = camera
        self._strategy = strategy
        self._run = run
        self._run_file = run_file
        self._observers = observers
        self._budget = run.settings.exposures
        self._time_origin = camera.clock() - run.last_time

    @property
    def bench_time(self) -> float:
        return self._camera.clock() - self._time_origin

    @property
    def _remaining_exposures(self) -> int | None:
        return None if self._budget is None else self._budget - self._run.exposures

    def run_loop(self) -> None:
        """Measure batches until the budget is spent or the strategy is done."""
        while self._remaining_exposures != 0 and (batch := self._strategy.ask(self._remaining_exposures)) is not None:
            batch_start = self._run.exposures
            readings = self._measure_batch(batch, batch_start)
            self._strategy.tell(batch, readings)
            self._notify_observers(batch, batch_start)
        self._strategy.verify_signal()

    def _measure_batch(self, batch: Batch, batch_start: int) -> Readings:
        """Return the batch's readings. Those received are recorded even if an exception ends the batch."""
        if isinstance(batch.masks, IndexedMasks):
            self._camera.load_bank(batch.masks.bank, progress=self._progress)
        mask_count = len(batch.tags)
        reading_count = 0
        next_commit_time = time.monotonic() + _COMMIT_INTERVAL
        parts: list[Readings] = []
        try:
            for part in self._camera.expose(batch.masks):
                reading_count += len(part.valid)
                if reading_count > mask_count:
                    break
                parts.append(part)
                if reading_count < mask_count and time.monotonic() > next_commit_time:
                    self._commit_readings(batch, batch_start, parts)
                    self._notify_observers(batch, batch_start)
                    next_commit_time = time.monotonic() + _COMMIT_INTERVAL
        finally:
            self._commit_readings(batch, batch_start, parts)
        if reading_count != mask_count:
            raise DeviceError(f"{self._run.camera.name} returned {reading_count} readings for {mask_count} masks")
        return Readings.concatenate(parts)

    def _commit_readings(self, batch: Batch, batch_start: int, parts: list[Readings]) -> None:
        """Append the uncommitted `parts` as one chunk. Idempotent, so it may be repeated after an interruption."""
        if committed_count := self._run.exposures - batch_start:
            part_stops = list(accumulate(len(part.valid) for part in parts))
            parts = parts[bisect_right(part_stops, committed_count) :]
        if not parts:
            return
        values, times, valid = Readings.concatenate(parts)
        span = slice(committed_count, committed_count + len(valid))
        chunk = Chunk(
            start=batch_start + committed_count,
            batch=batch_start,
            masks=pack_masks(batch.masks[span], self._run.camera),
            tags=batch.tags[span],
            readings=Readings(values, times - self._time_origin, valid),
        )
        if self._run_file is not None:
            self._run_file.append_chunk(chunk)
        self._run.chunks.append(chunk)

    def _notify_observers(self, batch: Batch, batch_start: int) -> None:
        if not self._observers:
            return
        chunk = self._run.chunks[-1]
        masks = batch.masks[chunk.start - batch_start : chunk.stop - batch_start]
        step = Step(chunk.stop, self._budget, masks, chunk.readings, self._strategy.picture, self._run.camera)
        for observer in self._observers:
            observer(step)
