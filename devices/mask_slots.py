"""Which mask each slot of a device's mask memory holds."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from hashlib import sha256

import numpy as np

from .camera import Description
from .mask_bank import IndexedMasks, Indices, MaskBank, Masks
from .typing import Array


class MaskSlots:
    """Manages `description.stored_masks` slots: whole banks from slot 0 up, then an LRU cache of other masks.

    `upload(first_slot, masks)` stores quantised (count, rows, columns) masks in consecutive slots, and may modify the
    array. A slot counts as empty from before its upload until after it, so an exception leaves no wrong entry.
    """

    def __init__(self, description: Description, upload: Callable[[int, Array], object]) -> None:
        self._description = description
        self._upload = upload
        self._banks: dict[str, range] = {}  # slots by `MaskBank.key`
        self._cache: OrderedDict[Hashable, int] = OrderedDict()  # fills the slots after the banks without a gap

    def clear(self) -> None:
        """Mark every slot as empty, for example after the device was reset."""
        self._cache = OrderedDict()
        self._banks = {}

    def has_bank(self, bank: MaskBank) -> bool:
        return bank.key in self._banks

    def upload_bank(self, bank: MaskBank) -> Iterator[int]:
        """Upload a bank that is missing and fits, and yield each chunk's mask count. It may evict the other banks."""
        if self.has_bank(bank) or not self._description.can_store(bank):
            return
        self._cache = OrderedDict()
        if self._cache_start + len(bank) >= self._description.stored_masks:
            self._banks = {}
        start = slot = self._cache_start
        for masks in self._description.render_chunks(IndexedMasks(bank, np.arange(len(bank)))):
            self._upload(slot, masks)
            slot += len(masks)
            yield len(masks)
        self._banks[bank.key] = range(start, slot)

    def assign_slots(self, masks: Masks) -> Iterator[Indices]:
        """Upload what is missing, and yield the slots of `masks` in order, in as few groups as fit in memory.

        Play each group before requesting the next, which may overwrite its slots.
        """
        keys: list[Hashable]
        if isinstance(masks, IndexedMasks):
            for _ in self.upload_bank(masks.bank):
                pass
            if self.has_bank(masks.bank):
                yield self._banks[masks.bank.key].start + masks.indices
                return
            keys = [(masks.bank.key, index) for index in masks.indices.tolist()]
        else:
            keys = [sha256(np.ascontiguousarray(mask).data).digest() for mask in masks]
        start = 0
        while start < len(keys):
            slots = self._cache_prefix(masks[start:], keys[start:])
            start += len(slots)
            yield slots

    @property
    def _cache_start(self) -> int:
        return max((slots.stop for slots in self._banks.values()), default=0)

    def _cache_prefix(self, masks: Masks, keys: list[Hashable]) -> Indices:
        """Load the longest prefix of `masks` that fits in the cache, and return its slots."""
        first_slot = self._cache_start
        capacity = self._description.stored_masks - first_slot
        rows: dict[Hashable, int] = {}  # of each distinct mask in `masks`
        for row, key in enumerate(keys):
            if key not in rows and len(rows) == capacity:
                keys = keys[:row]
                break
            rows[key] = row

        cache, self._cache = self._cache, OrderedDict()  # restored only if every upload succeeds
        for key in rows:
            if key in cache:
                cache.move_to_end(key)
        missing_keys = [key for key in rows if key not in cache]
        for key in missing_keys:
            cache[key] = first_slot + len(cache) if len(cache) < capacity else cache.popitem(last=False)[1]
        if missing_keys:
            slots, missing_rows = np.array(sorted((cache[key], rows[key]) for key in missing_keys)).T
            for run in np.split(np.arange(len(slots)), np.flatnonzero(np.diff(slots) > 1) + 1):
                slot = int(slots[run[0]])
                for chunk in self._description.render_chunks(masks[missing_rows[run]]):
                    self._upload(slot, chunk)
                    slot += len(chunk)
        self._cache = cache
        return np.array([cache[key] for key in keys])
