"""A camera composed of a mask driver and a detector driver."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike

from .camera import Camera, Readings
from .components import Detector, Mask, SequencedMask
from .errors import DeviceError
from .mask_bank import IndexedMasks, MaskBank, Masks
from .typing import Array

_MAX_SEQUENCE_SECONDS = 0.5  # readings are yielded after each sequence
_PREFETCH_COUNT = 96  # masks uploaded together, when they are displayed one by one


class PairedCamera(Camera):
    """A mask and a detector, which it owns and closes."""

    def __init__(self, mask: Mask, detector: Detector) -> None:
        self.mask = mask
        self.detector = detector
        self._sequencer = mask if isinstance(mask, SequencedMask) else None
        self._lock = Lock()
        self._closed = False
        if detector.max_triggered_count:
            if not self._sequencer:
                raise ValueError(f"{detector.name} is triggered, but {mask.description.name} has no trigger output")
            detector.set_trigger_period(mask.description.costs.exposure)
        self._update_description()

    def _update_description(self) -> None:
        mask = self.mask.description
        detector = self.detector
        costs = mask.costs
        self._group_size = 1  # masks per round trip
        if self._sequencer and detector.max_triggered_count:
            limits = detector.max_triggered_count, self._sequencer.max_sequence_length
            self._group_size = max(1, min(*limits, int(_MAX_SEQUENCE_SECONDS / costs.exposure)))
            costs = replace(costs, exposure=costs.exposure + costs.batch / self._group_size)
        else:
            costs = replace(costs, exposure=costs.exposure + costs.batch + detector.read_duration, batch=0.0)
        self.description = replace(
            mask,
            name=f"{mask.name} + {detector.name}",
            channels=detector.channels,
            full_scale=detector.full_scale,
            monitor=detector.monitor,
            wavelengths=detector.wavelengths,
            costs=costs,
            settings={**mask.settings, **detector.settings},
        )

    def _expose(self, masks: Masks) -> Iterator[Readings]:
        period = self.mask.description.costs.exposure
        start = prefetch_end = 0
        while start < len(masks):
            with self._lock_devices():
                if self._sequencer and self._group_size == 1 and start >= prefetch_end:
                    slots = next(self._sequencer.slots.assign_slots(masks[start : start + _PREFETCH_COUNT]))
                    prefetch_end = start + len(slots)
                values = np.array(self._expose_prefix(masks[start : start + self._group_size]), float)
            count = len(values)
            times = self.clock() - period * np.arange(count)[::-1]
            yield Readings(values.reshape(count, -1), times, np.ones(count, bool))
            start += count

    def _expose_indexed(self, masks: IndexedMasks) -> Iterator[Readings]:
        return self._expose(masks)

    def _expose_prefix(self, masks: Masks) -> ArrayLike | list[ArrayLike]:
        """Expose as many of `masks` as fit in the device's memory, at least one, and return a reading for each."""
        if not self._sequencer:
            self.mask.show(self.description.render_masks(masks)[0])
            return [self.detector.read()]
        slots = next(self._sequencer.slots.assign_slots(masks))
        if not self.detector.max_triggered_count:
            self._sequencer.show_slot(int(slots[0]))
            return [self.detector.read()]
        self._sequencer.prepare_sequence(slots)
        return self.detector.read_triggered(len(slots), self._sequencer.start_sequence)

    def has_bank(self, bank: MaskBank) -> bool:
        return self._sequencer is not None and self._sequencer.slots.has_bank(bank)

    def _upload_bank(self, bank: MaskBank) -> Iterator[int]:
        if self._sequencer:
            with self._lock_devices():
                yield from self._sequencer.slots.upload_bank(bank)
                self._sequencer.flush_uploads()

    @contextmanager
    def _lock_devices(self) -> Iterator[None]:
        """Keep other threads from changing the mask or its memory."""
        with self._lock:
            if self._closed:
                raise DeviceError(f"{self.description.name} is closed")
            yield

    def _show(self, mask: Array) -> None:
        with self._lock_devices():
            self.mask.show(mask)

    def wait(self, seconds: float) -> None:
        self.mask.wait(seconds)

    @property
    def integration_time(self) -> float:
        return self.detector.integration_time

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        self.detector.integration_time = seconds
        self._update_description()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with ExitStack() as cleanup:
                cleanup.callback(self.detector.close)
                self.mask.close()
