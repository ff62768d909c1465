"""The interfaces of mask drivers and detector drivers, which `PairedCamera` combines."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

from numpy.typing import ArrayLike

from .camera import Description
from .errors import DeviceError
from .mask_bank import Indices
from .mask_slots import MaskSlots
from .typing import Array


class Mask(ABC):
    """Displays masks. A driver implements `show`, and sets `description` (channels and full_scale are ignored)."""

    description: Description

    @abstractmethod
    def show(self, mask: Array) -> None:
        """Display a (rows, columns) mask with values in [0, 1], and return once it has settled."""

    def load(self, masks: Array) -> None:  # noqa: B027
        """Upload (count, rows, columns) masks ahead of their use, if the device stores masks."""

    def wait(self, seconds: float) -> None:
        """Sleep for `seconds`, with the last mask displayed."""
        time.sleep(seconds)

    @abstractmethod
    def close(self) -> None:
        """Blank the mask and release the device."""


class SequencedMask(Mask):
    """Stores masks in `description.stored_masks` slots, and plays any sequence of slots, as a DMD does.

    Frames last `description.costs.exposure`. The trigger output rises as a frame starts, and falls at most halfway.
    """

    max_sequence_length: int

    @abstractmethod
    def upload_masks(self, first_slot: int, masks: Array) -> None:
        """Store (count, rows, columns) masks in consecutive slots."""

    def flush_uploads(self) -> None:
        """Transfer now any uploaded masks that the driver would otherwise transfer when they are first played."""

    @abstractmethod
    def show_slot(self, slot: int) -> None:
        """Display one slot until the next call, and return once it has settled."""

    @abstractmethod
    def prepare_sequence(self, slots: Indices) -> None:
        """Stop the display and its trigger pulses, and set the slots that `start_sequence` plays."""

    @abstractmethod
    def start_sequence(self) -> None:
        """Start playing the prepared slots once, with one trigger pulse each."""

    @cached_property
    def slots(self) -> MaskSlots:
        return MaskSlots(self.description, self.upload_masks)

    def show(self, mask: Array) -> None:
        (slots,) = self.slots.assign_slots(self._quantize_masks([mask]))
        self.show_slot(int(slots[0]))

    def load(self, masks: Array) -> None:
        if len(masks) > self.description.stored_masks:
            raise ValueError(f"{self.description.name} holds {self.description.stored_masks} masks, not {len(masks)}")
        list(self.slots.assign_slots(self._quantize_masks(masks)))
        self.flush_uploads()

    def _quantize_masks(self, masks: ArrayLike) -> Array:
        """Slots are looked up by content, so `masks` must equal the quantised ones that a camera passes."""
        return self.description.quantize_masks(self.description.validate_masks(masks))


class Detector(ABC):
    """Measures light. A driver sets `name`, overrides the attributes that apply, and implements `read`."""

    name: str
    channels: int = 1
    full_scale: float | None = None
    monitor: int | None = None  # index of the channel that measures the lamp intensity
    wavelengths: tuple[float, ...] | None = None  # in nm, of each channel but the monitor
    read_duration: float = 0.0  # seconds per reading
    settings: Mapping[str, float | str] = {}  # a calibration is valid only for these
    max_triggered_count: int = 0  # limit of `count` in `read_triggered`; 0 without a trigger line

    @abstractmethod
    def read(self) -> ArrayLike:
        """Return one value per channel, integrated entirely after this call, or NaN on overload."""

    def set_trigger_period(self, seconds: float) -> None:  # noqa: B027
        """Called before any `read_triggered`. Raise ValueError if a reading does not fit between two pulses."""

    def read_triggered(self, count: int, start: Callable[[], None]) -> ArrayLike:
        """Arm, call `start`, and return (count, channels) readings. Raise DeviceError unless `count` pulses arrive."""
        raise DeviceError(f"{self.name} has no trigger input")

    @property
    def integration_time(self) -> float:
        raise DeviceError(f"{self.name} has no integration time")

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        raise DeviceError(f"{self.name} has no integration time")

    @abstractmethod
    def close(self) -> None:
        """Release the device."""
