"""The DLPC900's image format: 24 binary frames in the bits of an RGB image, with enhanced run-length encoding."""

import struct

import numpy as np
from numpy.typing import NDArray

from ...typing import Array
from ..panel_mapping import PanelMapping

FRAMES_PER_IMAGE = 24
BYTES_PER_RUN = 4  # of fewer than 128 pixels
_COPY_FROM_PREVIOUS_ROW = b"\x00\x01"
_END_OF_ROW = b"\x00\x00"
_END_OF_IMAGE = b"\x00\x01\x00"
_ENHANCED_RLE = 2


def render_stripes(mask: Array, cell: int) -> NDArray[np.bool_]:
    """Return which mirror rows of each cell are open, as (rows * cell, columns), for a (rows, columns) mask.

    Whole rows give only `cell` + 1 levels, but single mirrors would break the runs, and take a minute per image.
    """
    thresholds = np.argsort(np.argsort(np.arange(cell) * 0.6180339887 % 1))  # spreads the open rows evenly
    return (np.rint(mask * cell)[:, None, :] > thresholds[:, None]).reshape(-1, mask.shape[1])


def encode_image(stripes: NDArray[np.uint32], mapping: PanelMapping) -> bytes:
    """Encode a whole panel with its header. Bit k of `stripes`, (rows * cell, columns), belongs to frame k."""
    height, width = mapping.panel_shape
    # Add the margins, as rows and as one column on each side, which may have no width.
    pixels = np.pad(stripes, ((mapping.top, height - mapping.top - len(stripes)), (1, 1)))
    edges = np.array([0, *(mapping.left + mapping.cell * np.arange(stripes.shape[1] + 1)), width])
    has_width = np.diff(edges) > 0
    pixels = pixels[:, has_width]
    column_starts = edges[:-1][has_width]

    repeated_row = _COPY_FROM_PREVIOUS_ROW + _encode_length(width)
    rows = [
        repeated_row if index and np.array_equal(row, pixels[index - 1]) else _encode_row(row, column_starts, width)
        for index, row in enumerate(pixels)
    ]
    data = _END_OF_ROW.join([*rows, _END_OF_IMAGE])
    data += bytes(-len(data) % 4)
    header = struct.pack("<4sHHI8s5xBB21x", b"Spld", width, height, len(data), b"\xff" * 8, _ENHANCED_RLE, 1)
    return header + data


def _encode_row(row: NDArray[np.uint32], column_starts: NDArray[np.int64], width: int) -> bytes:
    is_run_start = np.concatenate([[True], row[1:] != row[:-1]])
    lengths = np.diff(column_starts[is_run_start], append=width)
    runs = zip(lengths.tolist(), row[is_run_start].tolist(), strict=True)
    return b"".join(_encode_length(length) + value.to_bytes(3, "big") for length, value in runs)


def _encode_length(length: int) -> bytes:
    return bytes([length] if length < 128 else [length & 0x7F | 0x80, length >> 7])
