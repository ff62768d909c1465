"""What a camera can do and what that costs, and the validation and quantisation of its masks."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..mask_bank import IndexedMasks, MaskBank, Masks
from ..metadata import normalize_metadata, normalize_wavelengths
from ..nesting import parse_json
from ..typing import MAX_CHANNELS, Array, Shape, validate_shape

MAX_RENDERED_PIXELS = 2**22  # in one chunk of masks that are rendered from a bank
MAX_PRELOAD_SECONDS = 900
_BITS_OF_ONE = np.float64(1).view(np.uint64)


@dataclass(frozen=True)
class Costs:
    """Declared durations, in seconds. Strategies plan with these, never with measured times.

    The field names are JSON keys in run and calibration files.
    """

    exposure: float = 0.0  # to display and read a mask that is stored on the device
    batch: float = 0.0  # per batch, independent of its size
    upload: float = 0.0  # per mask that is not yet stored on the device
    byte: float = 0.0  # per packed byte of such a mask


@dataclass(frozen=True)
class Description:
    """A camera's capabilities. The field names are JSON keys in run and calibration files."""

    name: str
    shape: Shape
    levels: int | None = 256  # None: continuous
    channels: int = 1
    full_scale: float | None = None  # readings of this magnitude or more are saturated
    stored_masks: int = 0  # capacity of the mask bank, in masks of full bit depth
    signed: bool = False  # accepts any real vector and returns its projection, as the ideal sensor does
    costs: Costs = Costs()
    settings: Mapping[str, float | str] = field(default_factory=dict)  # a calibration is valid only for these
    monitor: int | None = None  # index of the channel that measures the lamp intensity
    wavelengths: tuple[float, ...] | None = None  # in nm, of each channel but the monitor
    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON values that are copied into every run

    def __post_init__(self) -> None:
        validate_shape(self.shape)
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise ValueError(f"channels must be from 1 to {MAX_CHANNELS:,}, not {self.channels:,}")
        validate_monitor(self.monitor, self.channels)
        scene_channel_count = self.channels - (self.monitor is not None)
        object.__setattr__(self, "wavelengths", normalize_wavelengths(self.wavelengths, scene_channel_count))
        object.__setattr__(self, "metadata", normalize_metadata(self.metadata))

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=float)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = parse_json(text)
        return cls(**fields | {"shape": tuple(fields["shape"]), "costs": Costs(**fields["costs"])})

    @property
    def pixel_count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def scene_channels(self) -> list[int]:
        return [channel for channel in range(self.channels) if channel != self.monitor]

    def validate_masks(self, masks: ArrayLike) -> Array:
        """Return `masks` as floats. They must have shape (exposures, rows, columns) and values in [0, 1]."""
        stack = np.asarray(masks, dtype=float)
        if stack.shape[1:] != self.shape or not len(stack):
            raise ValueError(f"expected one or more masks of shape {self.shape}, got an array of shape {stack.shape}")
        # Fast path: viewed as uint64, negative floats and NaN exceed 1.0, so one maximum checks both bounds.
        if not self.signed and stack.view(np.uint64).max() > _BITS_OF_ONE and not 0 <= stack.min() <= stack.max() <= 1:
            raise ValueError(f"mask values must range from 0 to 1, not from {stack.min():g} to {stack.max():g}")
        return stack

    def validate_indices(self, masks: IndexedMasks) -> IndexedMasks:
        """Return `masks` with int64 indices. They must be one or more, and in the range of a bank of this shape."""
        bank, indices = masks.bank, np.asarray(masks.indices)
        if tuple(bank.shape) != self.shape:
            raise ValueError(f"expected a mask bank of shape {self.shape}, got one of shape {bank.shape}")
        if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu":
            raise ValueError(f"expected one or more integer indices, got {indices.dtype} of shape {indices.shape}")
        converted = indices.astype(np.int64, copy=False)
        if converted.view(np.uint64).max() >= len(bank):  # viewed as unsigned, a negative index is too large
            raise ValueError(f"indices must be from 0 to {len(bank) - 1}, not from {indices.min()} to {indices.max()}")
        return masks if converted is masks.indices else IndexedMasks(bank, converted)

    def can_store(self, bank: MaskBank) -> bool:
        """Whether the device keeps `bank` whole: it must be reusable, and leave a slot for other masks."""
        return bank.is_reusable and self.can_preload(len(bank))

    def can_preload(self, mask_count: int) -> bool:
        """Whether so many masks fit and upload in reasonable time. If not, each is uploaded when it is first shown."""
        return mask_count < self.stored_masks and mask_count * self.costs.upload <= MAX_PRELOAD_SECONDS

    def render_masks(self, masks: Masks) -> Array:
        """Return the quantised (count, rows, columns) masks of a bank. Dense masks are returned unchanged."""
        if not isinstance(masks, IndexedMasks):
            return masks
        rendered = np.asarray(masks)
        is_quantized = masks.bank.is_binary or (self.levels is not None and masks.bank.levels == self.levels)
        return rendered if is_quantized else self.validate_masks(self.quantize_masks(rendered))

    def render_chunks(self, masks: Masks, max_pixels: int = MAX_RENDERED_PIXELS) -> Iterator[Array]:
        """Yield `render_masks(masks)` in consecutive chunks of at most `max_pixels` pixels, or of one mask."""
        size = max(max_pixels // self.pixel_count, 1)
        for start in range(0, len(masks), size):
            yield self.render_masks(masks if len(masks) <= size else masks[start : start + size])

    def quantize_masks(self, masks: Array) -> Array:
        """Round `masks`, of any shape, to the nearest of the device's `levels`."""
        if self.levels is None:
            return masks
        max_level = self.levels - 1
        if max_level == 1:
            return np.rint(masks)
        scaled = masks * float(max_level)
        return np.divide(np.rint(scaled, out=scaled), max_level, out=scaled)


def validate_monitor(monitor: int | None, channels: int) -> None:
    if monitor is not None and (channels < 2 or monitor not in range(channels)):
        raise ValueError(
            f"monitor must be the zero-based index of one of 2 or more channels, not {monitor} of {channels}"
        )
