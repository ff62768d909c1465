"""Shapes and types of the arrays in a .npz file, so that limits can be checked before anything is decompressed."""

import zipfile
from typing import IO, Any, NamedTuple

import numpy as np


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def read_array_header(stream: IO[bytes]) -> ArrayHeader:
    """Read the header of a .npy stream, which is left at the start of the data."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    return ArrayHeader(*read_header(stream))


def read_array_headers(archive: zipfile.ZipFile) -> dict[str, ArrayHeader]:
    """Return the header of each .npy member, by the array's name."""
    headers = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as stream:
                headers[member.removesuffix(".npy")] = read_array_header(stream)
    return headers
