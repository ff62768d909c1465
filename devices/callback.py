"""A camera defined by a user-supplied measurement function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from time import perf_counter, sleep
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .camera import Camera, Costs, Description, Readings
from .errors import DeviceError
from .mask_bank import IndexedMasks, Indices, MaskBank, Masks
from .mask_slots import MaskSlots
from .metadata import normalize_metadata, normalize_wavelengths
from .typing import Array, Shape, validate_shape

MeasureFunction = Callable[[Array], ArrayLike]
_FLUSH_INTERVAL = 0.05  # seconds for which readings are buffered before they are yielded
_CACHED_PIXELS = 2**17  # masks that are measured one by one are rendered in chunks that fit in a CPU cache
_CLOCK_PROBE_INTERVAL = 0.02  # seconds in which any real-time clock advances


class CallbackCamera(Camera):
    """`measure(mask)` displays a (rows, columns) mask with values in [0, 1] and returns one raw reading.

    If given, `measure_batch(masks)` is used instead: it maps (exposures, rows, columns) to one reading per mask.
    For a device with a memory of `stored_masks` masks, `load_masks(first_index, masks)` stores (count, rows, columns)
    masks from that index on, and `measure_indices(indices)` plays stored masks in order and returns their readings.
    `levels` is 2 for a binary mask and None for a continuous one. Readings that reach `full_scale` are saturated.
    `monitor` is the index of the channel that measures the lamp intensity.
    `wavelengths` (in nm, of each other channel) and `metadata` (JSON values) are copied into every run.
    `clock()` returns the bench's time in seconds, for a bench that keeps its own.
    `close()` releases the devices. It is called once, when the camera is closed.
    """

    def __init__(
        self,
        measure: MeasureFunction | None = None,
        shape: Shape = (64, 64),
        *,
        levels: int | None = 256,
        full_scale: float | None = None,
        channels: int = 1,
        monitor: int | None = None,
        measure_batch: MeasureFunction | None = None,
        load_masks: Callable[[int, Array], object] | None = None,
        measure_indices: Callable[[Indices], ArrayLike] | None = None,
        stored_masks: int = 0,
        clock: Callable[[], float] | None = None,
        close: Callable[[], object] | None = None,
        costs: Costs | None = None,
        name: str = "callback",
        wavelengths: Sequence[float] | Array | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        functions = {"measure": measure, "measure_batch": measure_batch, "measure_indices": measure_indices}
        if all(function is None for function in functions.values()):
            raise ValueError("measure or measure_batch is required, or load_masks with measure_indices")
        for key, function in (functions | {"load_masks": load_masks, "clock": clock, "close": close}).items():
            if function is not None and not callable(function):
                raise ValueError(f"{key} must be callable, not {function!r:.60}")
        if not (isinstance(stored_masks, Integral) and stored_masks >= 0):
            raise ValueError(f"stored_masks must be an integer >= 0, not {stored_masks!r}")
        if not (load_masks is None) == (measure_indices is None) == (stored_masks == 0):
            raise ValueError("load_masks, measure_indices and stored_masks >= 1 must be given together")
        if levels is not None and not (isinstance(levels, Integral) and levels >= 2):
            raise ValueError(f"levels must be an integer >= 2, or None for a continuous mask, not {levels}")
        if not (isinstance(channels, Integral) and channels >= 1):
            raise ValueError(f"channels must be an integer >= 1, not {channels}")
        if full_scale is not None and not full_scale > 0:
            raise ValueError(f"full_scale, the magnitude of a saturated reading, must be positive, not {full_scale}")
        self._measure: MeasureFunction | None = measure
        self._measure_batch: MeasureFunction | None = measure_batch
        self._measure_indices: Callable[[Indices], ArrayLike] | None = measure_indices
        self._clock: Callable[[], float] = clock or perf_counter
        self._close: Callable[[], object] | None = close
        self._is_released: bool = False
        self.description = Description(
            name,
            validate_shape(shape),
            levels and int(levels),
            int(channels),
            full_scale,
            stored_masks=int(stored_masks),
            costs=costs or Costs(),
            monitor=monitor,
            wavelengths=normalize_wavelengths(wavelengths, channels - (monitor is not None)),
            metadata=normalize_metadata(metadata),
        )
        self._slots: MaskSlots | None = None if load_masks is None else MaskSlots(self.description, load_masks)

    def clock(self) -> float:
        return float(self._clock())

    def wait(self, seconds: float) -> None:
        """Sleep until `clock` has advanced by `seconds`. A clock that only exposures advance ends the wait early."""
        now = self.clock()
        deadline = now + seconds
        while now < deadline:
            sleep(_CLOCK_PROBE_INTERVAL if self._clock is not perf_counter else deadline - now)
            previous, now = now, self.clock()
            if now <= previous:
                break

    def close(self) -> None:
        if self._close is not None and not self._is_released:
            self._is_released = True
            self._close()

    def expose(self, masks: ArrayLike | IndexedMasks) -> Iterator[Readings]:
        if self._is_released:
            raise DeviceError(f"{self.description.name} is closed")
        return super().expose(masks)

    def has_bank(self, bank: MaskBank) -> bool:
        return self._slots is not None and self._slots.has_bank(bank)

    def _upload_bank(self, bank: MaskBank) -> Iterator[int]:
        assert self._slots is not None
        return self._slots.upload_bank(bank)

    def _expose_indexed(self, masks: IndexedMasks) -> Iterator[Readings]:
        if self.description.can_store(masks.bank) or (self._measure is None and self._measure_batch is None):
            yield from self._play_slots(masks)
        elif self._measure_batch is not None:
            for chunk in self.description.render_chunks(masks):
                yield self._call_batch(self._measure_batch, chunk)
        else:
            for chunk in self.description.render_chunks(masks, _CACHED_PIXELS):
                yield from self._measure_each(chunk)

    def _expose(self, masks: Array) -> Iterator[Readings]:
        # Pass copies: the callback may scale a mask in place.
        if self._measure_batch is not None:
            yield self._call_batch(self._measure_batch, masks.copy())
        elif self._measure is not None:
            yield from self._measure_each(masks, copy=True)
        else:
            yield from self._play_slots(masks)

    def _play_slots(self, masks: Masks) -> Iterator[Readings]:
        assert self._slots is not None and self._measure_indices is not None
        costs = self.description.costs
        max_count = int(max(1.0, 20 * costs.batch) / costs.exposure) + 1 if costs.exposure else len(masks)
        try:
            for slots in self._slots.assign_slots(masks):
                for start in range(0, len(slots), max_count):  # about a second each, so that a killed run loses little
                    yield self._call_batch(self._measure_indices, slots[start : start + max_count])
        except Exception:
            self._slots.clear()  # a device that failed may have been reset
            raise

    def _call_batch(self, measure: Callable[[Any], ArrayLike], argument: Array | Indices) -> Readings:
        """Time the exposures evenly, after the declared overhead of a batch."""
        count = len(argument)
        costs = self.description.costs
        start_time = self.clock()
        values = self._validate_values(measure(argument), count)
        end_time = self.clock()
        elapsed = end_time - start_time
        duration = max(elapsed - costs.batch, min(count * costs.exposure, elapsed)) or elapsed
        return Readings(values, end_time - duration / count * np.arange(count)[::-1], np.ones(count, bool))

    def _measure_each(self, masks: Array, copy: bool = False) -> Iterator[Readings]:
        count = len(masks)
        assert self._measure is not None
        values = np.empty((count, self.description.channels))
        times = np.empty(count)
        valid = np.ones(count, bool)
        is_single_channel = self.description.channels == 1
        index = 0
        while index < count:
            start = index
            flush_time = perf_counter() + _FLUSH_INTERVAL
            try:
                for mask in masks[start:]:
                    result = self._measure(mask.copy() if copy else mask)
                    values[index] = (
                        result if is_single_channel and isinstance(result, float) else self._validate_values(result, 1)
                    )
                    times[index] = self._clock()
                    index += 1
                    if perf_counter() > flush_time:
                        break
            finally:  # also yield the readings taken before an exception or KeyboardInterrupt
                if index > start:
                    yield Readings(values[start:index], times[start:index], valid[start:index])

    def _validate_values(self, result: ArrayLike | None, count: int) -> Array:
        """Convert a callback's return value to floats of shape (count, channels)."""
        channels = self.description.channels
        try:
            values = np.asarray(result).astype(float, casting="same_kind")
        except TypeError, ValueError:
            raise DeviceError(f"the measure function returned {result!r:.60}, not a reading") from None
        if values.size != count * channels or (count > 1 and len(values) != count):
            raise DeviceError(
                f"the measure function returned shape {values.shape} for {count} mask(s) and {channels} channel(s)"
            )
        return values.reshape(count, channels)
