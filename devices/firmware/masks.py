"""Decodes packed masks: a bounding box, outside which the mask is 0, and the unique rows of that box."""

import struct

HEADER_FORMAT = "<HHHHHB"  # top, left, height, width, stored row count, and the open level of a two-level mask
HEADER_SIZE = 11

_NIBBLES = [bytes([nibble >> shift & 1 for shift in (3, 2, 1, 0)]) for nibble in range(16)]
_BITS = [high + low for high in _NIBBLES for low in _NIBBLES]


def get_index_size(height: int, stored_row_count: int) -> int:
    """Return the size in bytes of the index that maps each row to a stored row."""
    if stored_row_count == height:
        return 0
    return (height + 7) // 8 if stored_row_count <= 2 else height


def get_row_size(width: int, open_level: int) -> int:
    return (width + 7) // 8 if open_level else width


def get_packed_size(memory: memoryview, address: int) -> int:
    _, _, height, width, stored_row_count, open_level = struct.unpack_from(HEADER_FORMAT, memory, address)
    return HEADER_SIZE + get_index_size(height, stored_row_count) + stored_row_count * get_row_size(width, open_level)


def unpack_mask(packed: memoryview) -> tuple[int, int, int, list]:
    """Return the bounding box's top, left and width, and its rows at one byte per pixel."""
    top, left, height, width, stored_row_count, open_level = struct.unpack_from(HEADER_FORMAT, packed)
    start = HEADER_SIZE + get_index_size(height, stored_row_count)
    row_bytes = get_row_size(width, open_level)
    rows: list = [packed[start + row * row_bytes : start + (row + 1) * row_bytes] for row in range(stored_row_count)]
    if open_level:
        rows = [_unpack_bits(row, width).replace(b"\x01", bytes([open_level])) for row in rows]
    if stored_row_count != height:
        index = packed[HEADER_SIZE:start]
        rows = [rows[row] for row in (_unpack_bits(index, height) if stored_row_count <= 2 else index)]
    return top, left, width, rows


def _unpack_bits(packed: memoryview, count: int) -> bytes:
    return b"".join([_BITS[byte] for byte in packed])[:count]
