"""The host's record of a board's mask memory."""

from collections.abc import Hashable

from ..mask_bank import MaskBank


class MaskMemory:
    """Packed masks of any size: whole banks from address 0 up, then a cache that is emptied when it is full.

    A mask of a bank has the key (`MaskBank.key`, index), and any other the hash of its levels.
    """

    def __init__(self, size: int, max_mask_size: int) -> None:
        self._size = size
        self._max_mask_size = max_mask_size
        self.clear()

    def clear(self) -> None:
        self.bank_keys: set[str] = set()
        self.addresses: dict[Hashable, int] = {}
        self.undisplayed: set[int] = set()  # addresses whose first display takes `Costs.upload`
        self.free_address = 0
        self._cache_address = 0
        self._next_bank_mask: tuple[str, int] | None = None  # of an upload that nothing has disturbed

    @property
    def free_size(self) -> int:
        return self._size - self.free_address

    def clear_cache(self) -> None:
        self.addresses = {key: address for key, address in self.addresses.items() if address < self._cache_address}
        self.free_address = self._cache_address
        self._next_bank_mask = None

    def allocate_mask(self, key: Hashable, size: int) -> None:
        self.addresses[key] = self.free_address
        self.undisplayed.add(self.free_address)
        self.free_address += size
        self._next_bank_mask = None

    def allocate_bank_masks(self, bank: MaskBank, first_index: int, sizes: list[int]) -> int | None:
        """Return the address for consecutive masks of a bank, or None if its earlier masks were evicted.

        The first mask empties the cache, and evicts other banks if necessary. The last makes the bank resident.
        """
        if first_index == 0:
            self.clear_cache()
            if (len(bank) + 1) * self._max_mask_size > self.free_size:
                self.clear()
            self._next_bank_mask = bank.key, 0
        if self._next_bank_mask != (bank.key, first_index):
            return None
        address = self.free_address
        for index, size in enumerate(sizes, first_index):
            self.allocate_mask((bank.key, index), size)
        self._next_bank_mask = bank.key, first_index + len(sizes)
        if first_index + len(sizes) == len(bank):
            self._cache_address = self.free_address
            self.bank_keys.add(bank.key)
        return address
