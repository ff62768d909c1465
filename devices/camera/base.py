"""The base class of every camera: it exposes masks to obtain readings."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DeviceError
from ..firmware.wire import IDLE_TIMEOUT_US
from ..mask_bank import IndexedMasks, MaskBank
from ..typing import Array
from .description import Description
from .readings import Readings

MIN_HOLD_SECONDS = IDLE_TIMEOUT_US / 1e6  # any device holds its last mask this long without host traffic


class Camera(ABC):
    """A mask and a detector. A driver sets `description` and implements `_expose`.

    The driver of a device that stores masks also overrides `_expose_indexed`, `_upload_bank` and `has_bank`.
    """

    description: Description
    _displayed_mask: Array | None = None

    @abstractmethod
    def _expose(self, masks: Array) -> Iterator[Readings]:
        """Expose each validated mask once, in order. Yield readings in chunks, at least once per second."""

    def _expose_indexed(self, masks: IndexedMasks) -> Iterator[Readings]:
        """Like `_expose`, for validated indices."""
        for chunk in self.description.render_chunks(masks):
            yield from self._expose(chunk)

    def _upload_bank(self, bank: MaskBank) -> Iterator[int]:
        """Upload a missing bank that `description.can_store`, and yield the mask count of each chunk."""
        yield from ()

    def has_bank(self, bank: MaskBank) -> bool:
        """Whether the device holds all of `bank`, so that playing it needs no upload."""
        return False

    def load_bank(self, bank: MaskBank, *, progress: bool = False) -> None:
        """Upload `bank` now, rather than at its first exposure, if the device can store it and does not yet."""
        if not self.description.can_store(bank) or self.has_bank(bank):
            return
        from tqdm import tqdm  # deferred for start-up time

        self.description.validate_indices(IndexedMasks(bank, np.zeros(1, np.int64)))
        with tqdm(desc="Uploading", total=len(bank), unit=" masks", leave=False, disable=not progress) as bar:
            for count in self._upload_bank(bank):
                bar.update(count)

    def expose(self, masks: ArrayLike | IndexedMasks) -> Iterator[Readings]:
        """Expose quantised (exposures, rows, columns) masks, or those of a bank, and yield the readings in chunks."""
        full_scale = self.description.full_scale
        if isinstance(masks, IndexedMasks):
            chunks = self._expose_indexed(self.description.validate_indices(masks))
        else:
            chunks = self._expose(self.description.validate_masks(masks))
        for values, times, valid in chunks:
            in_range = np.isfinite(values) if full_scale is None else np.abs(values) < full_scale
            yield Readings(values, times, valid & (in_range[:, 0] if in_range.shape[1] == 1 else in_range.all(axis=1)))

    def measure(self, masks: ArrayLike | IndexedMasks) -> Readings:
        """Quantise and expose (exposures, rows, columns) masks, or those of a bank, and return all readings."""
        if not isinstance(masks, IndexedMasks):
            masks = self.description.quantize_masks(self.description.validate_masks(masks))
        return Readings.concatenate(list(self.expose(masks)))

    def show(self, mask: ArrayLike) -> None:
        """Quantise and display one (rows, columns) mask, for manual alignment."""
        self._displayed_mask = self.description.quantize_masks(self.description.validate_masks(np.array(mask)[None]))
        self._show(self._displayed_mask[0])

    def _show(self, mask: Array) -> None:  # noqa: B027
        """Hold a validated (rows, columns) mask, if the device can do so between exposures."""

    def read(self) -> float | Array:
        """Take one raw reading under the mask last passed to `show`: a float, or a (channels,) array."""
        if self._displayed_mask is None:
            raise ValueError("no mask is displayed: call show(mask) before read()")
        values = self.measure(self._displayed_mask).values[0]
        return float(values[0]) if len(values) == 1 else values

    @property
    def integration_time(self) -> float:
        """The detector's integration time per exposure, in seconds."""
        raise DeviceError(f"{self.description.name} has no integration time")

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        raise DeviceError(f"{self.description.name} has no integration time")

    def clock(self) -> float:
        """Return the bench time in seconds, from an arbitrary origin. A simulated camera returns simulated time."""
        return time.perf_counter()

    def wait(self, seconds: float) -> None:
        """Sleep for `seconds` of bench time, with the last mask displayed."""
        time.sleep(seconds)

    def close(self) -> None:  # noqa: B027
        """Blank the mask and release the device."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
