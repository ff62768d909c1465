"""The container for stored arrays: a versioned .npz without pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .atomic import PathLike, write_atomically

Arrays = dict[str, NDArray[Any]]
MAX_UNPACKED_BYTES = 2**30  # total size of a container's members
_DECODE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, RuntimeError, MemoryError)


def pack_arrays(kind: str, version: int, arrays: Mapping[str, Any]) -> bytes:
    """Serialize arrays, numbers and strings, labelled with `kind` (such as "model") and the format `version`."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, format=f"laser {kind}", version=version, **arrays)
    return buffer.getvalue()


def unpack_arrays(source: bytes | BinaryIO, kind: str, version: int, name: object = "the data") -> Arrays:
    """Deserialize a container of `kind`, in format `version` or older. Its "version" entry gives the stored one."""
    try:
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                problem = f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB"
            elif (stored_format := str(_read_member(archive, "format.npy"))) != f"laser {kind}":
                problem = f"holds a {stored_format.removeprefix('laser ')}, not a {kind}"
            elif (stored_version := int(_read_member(archive, "version.npy"))) > version:
                problem = f"has {kind} format {stored_version}, newer than {version}: upgrade laser-acquisition"
            else:
                return {member.removesuffix(".npy"): _read_member(archive, member) for member in archive.namelist()}
    except (*_DECODE_ERRORS, OSError) as error:
        raise ValueError(f"{name} is not a {kind} file, or is damaged or cut short") from error
    raise ValueError(f"{name} {problem}")


def save_arrays(path: PathLike, kind: str, version: int, arrays: Mapping[str, Any], overwrite: bool = False) -> None:
    """Write a container. An existing file with identical contents is accepted, so a script can be rerun."""
    path = Path(path)
    data = pack_arrays(kind, version, arrays)
    if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
        with write_atomically(path, overwrite) as temporary_path:
            temporary_path.write_bytes(data)


def load_arrays(path: PathLike, kind: str, version: int) -> Arrays:
    with Path(path).open("rb") as file:
        return unpack_arrays(file, kind, version, path)


def _read_member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    # Reading the whole member first checks its CRC, so damage never reaches the array parser.
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
