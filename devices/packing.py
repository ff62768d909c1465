"""Encodes masks in the board's packed format. `firmware.masks` is the decoder."""

import struct

import numpy as np
from numpy.typing import NDArray

from .firmware.masks import HEADER_FORMAT, HEADER_SIZE, get_index_size, get_row_size
from .typing import Array

MAX_LEVELS = 256


def to_levels(mask: Array, levels: int) -> NDArray[np.uint8]:
    return np.rint(mask * (levels - 1)).astype(np.uint8)


def packed_size(mask: Array, levels: int | None) -> int:
    """Return the size in bytes of a packed (rows, columns) mask, to which `Costs.byte` applies."""
    return len(pack_mask(to_levels(mask, min(levels or MAX_LEVELS, MAX_LEVELS))))


def get_max_packed_size(rows: int, columns: int, levels: int) -> int:
    return HEADER_SIZE + rows * get_row_size(columns, open_level=levels == 2)


def pack_mask(mask: NDArray[np.uint8]) -> bytes:
    """Encode a (rows, columns) array of levels.

    Cropping to the bounding box compresses local masks, and row deduplication compresses separable ones.
    """
    used_rows = mask.max(axis=1).nonzero()[0]
    if not len(used_rows):
        return bytes(HEADER_SIZE)
    top = used_rows[0]
    bottom = used_rows[-1] + 1
    column_peaks = mask[top:bottom].max(axis=0)
    used_columns = column_peaks.nonzero()[0]
    left = used_columns[0]
    right = used_columns[-1] + 1
    box = mask[top:bottom, left:right]
    peak = column_peaks.max()
    height, width = box.shape

    open_level = int(peak) if np.count_nonzero(box == peak) == np.count_nonzero(box) else 0
    data = (np.packbits(box, axis=1) if open_level else box).tobytes()
    row_bytes = get_row_size(width, open_level)
    unique_rows: dict[bytes, int] = {}
    row_indices = [
        unique_rows.setdefault(data[start : start + row_bytes], len(unique_rows))
        for start in range(0, len(data), row_bytes)
    ]
    stored_row_count = len(unique_rows)
    if stored_row_count <= 256 and get_index_size(height, stored_row_count) + stored_row_count * row_bytes < len(data):
        data = (np.packbits(row_indices).tobytes() if stored_row_count <= 2 else bytes(row_indices)) + b"".join(
            unique_rows
        )
    else:
        stored_row_count = height
    return struct.pack(HEADER_FORMAT, top, left, height, width, stored_row_count, open_level) + data
