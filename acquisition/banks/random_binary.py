"""Pseudo-random binary masks, which respond equally to detail of any scale, direction and position."""

from hashlib import shake_128
from typing import Any

import numpy as np

from devices.mask_bank import Indices, MaskBank
from devices.typing import Array, Shape

OPEN_FRACTION = 0.25  # sparser than 1/2, so that less shot noise and lamp drift accompany the same detail
MAX_MASK_COUNT = 2**24
_MAX_WINDOW_MASKS = 64


class RandomBinaryBank(MaskBank):
    """`count` masks whose pixels are open independently. SHAKE-128 generates them, so no library's version matters."""

    kind = "random-binary"
    is_binary = True

    def __init__(self, shape: Shape, count: int = MAX_MASK_COUNT) -> None:
        if not isinstance(count, int) or not 1 <= count <= MAX_MASK_COUNT:
            raise ValueError(f"count must be a whole number from 1 to {MAX_MASK_COUNT:,}, not {count!r:.40}")
        self.shape = shape
        self._count = count

    @property
    def parameters(self) -> dict[str, Any]:
        return {"count": self._count}

    def __len__(self) -> int:
        return self._count

    def project_masks(self, indices: Indices, images: Array) -> Array:
        """The expected values."""
        return np.tile(OPEN_FRACTION * images.sum(axis=0), (len(indices), 1))

    def render(self, indices: Indices) -> Array:
        pixel_count = self.shape[0] * self.shape[1]
        stream = b"".join(shake_128(b"%d" % index).digest(pixel_count) for index in indices)
        return (np.frombuffer(stream, np.uint8) < 256 * OPEN_FRACTION).reshape(-1, *self.shape).astype(np.float32)


class WindowedRandomBank(MaskBank):
    """`count` random masks inside each (top, bottom, left, right) window in turn."""

    kind = "windowed-random"
    is_binary = True
    is_reusable = False

    def __init__(self, shape: Shape, windows: list[list[int]], count: int) -> None:
        for top, bottom, left, right in windows:
            if not (0 <= top < bottom <= shape[0] and 0 <= left < right <= shape[1]):
                raise ValueError(f"a window must lie inside {shape}")
        if not isinstance(count, int) or not 1 <= count <= _MAX_WINDOW_MASKS:
            raise ValueError(f"count must be a whole number from 1 to {_MAX_WINDOW_MASKS}, not {count!r:.40}")
        self.shape = shape
        self.windows = [[int(edge) for edge in window] for window in windows]
        self._count = count

    @property
    def parameters(self) -> dict[str, Any]:
        return {"windows": self.windows, "count": self._count}

    def __len__(self) -> int:
        return self._count * len(self.windows)

    def render(self, indices: Indices) -> Array:
        masks = np.zeros((len(indices), *self.shape), bool)
        for mask, index in zip(masks, indices.tolist(), strict=True):
            area, patches = self.render_window(index // self._count, np.array([index % self._count]))
            mask[area] = patches[0]
        return masks

    def render_window(self, window_index: int, rows: Indices | None = None) -> tuple[tuple[slice, slice], Array]:
        """Return a window's slices, and its masks there; by default all of them."""
        top, bottom, left, right = self.windows[window_index]
        patches = RandomBinaryBank((bottom - top, right - left)).render(
            np.arange(self._count) if rows is None else rows
        )
        return (slice(top, bottom), slice(left, right)), patches
