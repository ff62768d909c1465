"""A run in memory: its setup, and every mask and raw reading in order."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description, Readings
from devices.mask_bank import IndexedMasks, Masks, concatenate_masks
from devices.typing import Array

from ..calibration import Calibration
from ..calibration.calibration import Unit
from ..measurement import Batch, get_max_batch_size
from .mask_codec import decode_masks, pack_masks
from .roi import combine_valid_pixels, decode_roi
from .settings import RunSettings


class Chunk(NamedTuple):
    """Consecutive exposures of one batch, committed together."""

    start: int  # index of its first exposure
    batch: int  # index of its batch's first exposure
    masks: bytes | IndexedMasks  # from `pack_masks`
    tags: NDArray[np.int64]  # (exposures,)
    readings: Readings

    @property
    def stop(self) -> int:
        return self.start + len(self.tags)


@dataclass(eq=False)
class Run:
    camera: Description
    calibration: Calibration | None
    settings: RunSettings
    reference: Array | None = None  # (rows, columns[, channels]) earlier picture of the scene
    parents: NDArray[np.int64] | None = None  # (atoms,) parent indices of the tree that is walked
    chunks: list[Chunk] = field(default_factory=list)
    file_notes: tuple[str, ...] = ()  # about the state of the file that it was read from

    @property
    def exposures(self) -> int:
        return self.chunks[-1].stop if self.chunks else 0

    @property
    def calibrated(self) -> bool:
        """Whether intensities are in absolute units."""
        return self.unit != "relative"

    @property
    def unit(self) -> Unit:
        return "relative" if self.calibration is None else self.calibration.unit

    @property
    def valid_pixels(self) -> NDArray[np.bool_] | None:
        """(rows, columns) True where a pixel is lit and inside the region of interest; None if all are."""
        roi = None if self.settings.roi is None else decode_roi(self.settings.roi, self.camera.shape)
        return combine_valid_pixels(roi, self.calibration.flat if self.calibration else None)

    @property
    def open_pixels(self) -> NDArray[np.bool_] | None:
        """(rows, columns) True where dense masks may pass light; None if everywhere.

        A wavelet bank passes light outside the region of interest too, and its reference masks must do the same.
        """
        if self.settings.selector in ("wavelet", "wavelet-bank"):
            return combine_valid_pixels(None, self.calibration.flat if self.calibration else None)
        return self.valid_pixels

    @property
    def last_time(self) -> float:
        """Seconds from the start of the run to its last reading."""
        return float(self.chunks[-1].readings.times[-1]) if self.chunks else 0.0

    def get_readings(self) -> Readings:
        empty = Readings(np.empty((0, self.camera.channels)), np.empty(0), np.empty(0, bool))
        return Readings.concatenate([empty, *(chunk.readings for chunk in self.chunks)])

    def decode_chunk_masks(self, chunk: Chunk) -> Masks:
        """Return the chunk's masks. Those of a bank stay indices."""
        masks = chunk.masks
        return decode_masks(masks, len(chunk.tags), self.camera) if isinstance(masks, bytes) else masks

    def iterate_dense_batches(self, start: int = 0) -> Iterator[tuple[Batch, Readings]]:
        """Like `iterate_batches`, but render a bank's masks as they were shown, in batches of bounded size."""
        for (masks, tags), readings in self.iterate_batches(start):
            size = get_max_batch_size(self.camera.pixel_count) if isinstance(masks, IndexedMasks) else len(tags)
            for offset in range(0, len(tags), size):
                span = slice(offset, offset + size)
                yield Batch(self.camera.render_masks(masks[span]), tags[span]), slice_readings(readings, span)

    def iterate_batches(self, start: int = 0) -> Iterator[tuple[Batch, Readings]]:
        """Yield the exposures from index `start` on, grouped into their original batches."""
        for _, group in groupby((chunk for chunk in self.chunks if chunk.stop > start), attrgetter("batch")):
            chunks = list(group)
            span = slice(max(start - chunks[0].start, 0), None)
            masks = concatenate_masks([self.decode_chunk_masks(chunk) for chunk in chunks])
            tags = np.concatenate([chunk.tags for chunk in chunks])
            readings = Readings.concatenate([chunk.readings for chunk in chunks])
            yield Batch(masks[span], tags[span]), slice_readings(readings, span)

    def truncate_exposures(self, count: int) -> Run:
        """Return a copy with only the first `count` exposures."""
        chunks = [chunk for chunk in self.chunks if chunk.start < count]
        if chunks and (last := chunks[-1]).stop > count:
            span = slice(count - last.start)
            masks = pack_masks(self.decode_chunk_masks(last)[span], self.camera)
            chunks[-1] = last._replace(masks=masks, tags=last.tags[span], readings=slice_readings(last.readings, span))
        return replace(self, chunks=chunks)


class MaskSequence(Sequence[Array]):
    """A run's masks, decoded on access with a cache of one chunk. A slice gives a (count, rows, columns) array."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._cached_start = 0
        self._cached_masks: Masks = np.empty(0)

    def __len__(self) -> int:
        return self._run.exposures

    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return np.array([self[mask_index] for mask_index in selection]).reshape(-1, *self._run.camera.shape)
        if not 0 <= selection - self._cached_start < len(self._cached_masks):
            chunk = self._run.chunks[bisect_right(self._run.chunks, selection, key=attrgetter("stop"))]
            self._cached_masks = self._run.decode_chunk_masks(chunk)
            self._cached_start = chunk.start
        row = selection - self._cached_start
        return self._run.camera.render_masks(self._cached_masks[row : row + 1])[0].copy()


def slice_readings(readings: Readings, span: slice | NDArray[np.bool_]) -> Readings:
    return Readings(readings.values[span], readings.times[span], readings.valid[span])
