"""A cache of the two masks of each atom of a tree, so that a walk computes, quantises and encodes them only once."""

from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices, MaskBank
from devices.typing import Array, Shape


class PairBank(MaskBank):
    """Masks 2i and 2i + 1 are the positive and the negative part of atom i, once `store_pairs` has set them.

    It is not one of `BANK_KINDS`: a run stores the pixels of the pairs that it shows. `levels` is at most 256.
    """

    kind = "pairs"
    is_reusable = False  # a walk shows few of the atoms
    levels: int

    def __init__(self, shape: Shape, levels: int, atom_count: int) -> None:
        pixel_count = shape[0] * shape[1]
        self.shape = shape
        self.levels = levels
        self.is_stored = np.zeros(atom_count, bool)
        self.gains = np.zeros((atom_count, 1))  # each atom's inner product with the difference of its masks
        self._codes = np.zeros((2 * atom_count, *shape), np.uint8)
        self.packed_pairs = np.zeros((atom_count, get_packed_pair_size(pixel_count)), np.uint8)
        self._id = uuid4().hex

    @property
    def parameters(self) -> dict[str, Any]:
        return {"id": self._id}

    def __len__(self) -> int:
        return len(self._codes)

    def render(self, indices: Indices) -> Array:
        masks = self._codes.take(indices, axis=0).astype(float)
        return np.divide(masks, self.levels - 1, out=masks)

    def project_masks(self, indices: Indices, images: Array) -> Array:
        return self._codes.take(indices, axis=0).reshape(len(indices), -1) @ images / (self.levels - 1)

    def store_pairs(self, atom_indices: Indices, masks: Array, gains: Array) -> None:
        """Store quantised (count, 2, pixels) masks, of which at most one is open at any pixel, and (count, 1) gains."""
        codes = (masks * (self.levels - 0.5)).astype(np.uint8)
        self._codes.reshape(-1, *codes.shape[1:])[atom_indices] = codes
        self.packed_pairs[atom_indices] = np.hstack([codes[:, 0] | codes[:, 1], np.packbits(codes[:, 1], axis=1)])
        self.gains[atom_indices] = gains
        self.is_stored[atom_indices] = True


def get_packed_pair_size(pixel_count: int) -> int:
    """A byte for each pixel's level, then a bit for each pixel that is set if the level is the second mask's."""
    return pixel_count + -(-pixel_count // 8)


def unpack_pairs(packed: NDArray[np.uint8], pixel_count: int) -> NDArray[np.uint8]:
    """Return the (count, 2, pixels) levels of (count, packed size) pairs."""
    is_second = np.unpackbits(packed[:, pixel_count:], axis=1, count=pixel_count)
    return packed[:, None, :pixel_count] * np.stack([1 - is_second, is_second], axis=1)
