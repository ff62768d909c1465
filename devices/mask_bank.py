"""Masks that are addressed by index, so that a device can hold them and a run need not store them."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .typing import Array, Shape

type Indices = NDArray[np.int64]


class MaskBank(ABC):
    """An immutable sequence of masks. `type(bank)(shape, **bank.parameters)` gives the same masks in any release."""

    kind: ClassVar[str]  # names the class in run files
    is_binary: bool = False  # every value is 0 or 1
    levels: int | None = None  # if set, every value is already one of this many evenly spaced levels
    is_reusable: bool = True  # later batches and runs play it again, so a device should keep it
    shape: Shape

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The constructor's keyword arguments, as JSON values."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def render(self, indices: Indices) -> Array:
        """Return new (count, rows, columns) masks from 0 to 1, of any real or boolean dtype."""

    def project_masks(self, indices: Indices, images: Array) -> Array:
        """Return the masks' (count, images) inner products with (pixels, images). NaN unless that is cheap."""
        return np.full((len(indices), images.shape[1]), np.nan)

    @cached_property
    def key(self) -> str:
        """A digest that is equal for equal banks."""
        return hashlib.sha256(json.dumps([self.kind, self.shape, self.parameters]).encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class IndexedMasks:
    """Masks of one bank, in the order of `indices`. `np.asarray` renders them."""

    bank: MaskBank
    indices: Indices

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), *self.bank.shape

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: slice | NDArray[Any]) -> IndexedMasks:
        if isinstance(selection, int | np.integer):
            raise TypeError("select indexed masks with a slice or an array, or render them with np.asarray")
        return IndexedMasks(self.bank, self.indices[selection])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.bank.render(self.indices), dtype or float)


type Masks = Array | IndexedMasks


def concatenate_masks(parts: Sequence[Masks]) -> Masks:
    """Join consecutive masks. The result is indexed if all `parts` are of one bank, and dense otherwise."""
    indexed = [part for part in parts if isinstance(part, IndexedMasks)]
    if len(indexed) == len(parts) and len({part.bank.key for part in indexed}) == 1:
        return IndexedMasks(indexed[0].bank, np.concatenate([part.indices for part in indexed]))
    return np.concatenate([np.asarray(part) for part in parts])
