"""Numeric arrays from .npy, .npz, .mat and HDF5 files."""

import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
from numpy.typing import NDArray

from devices.extras import import_optional

from ..io.npz import MAX_UNPACKED_BYTES

type NumericArray = NDArray[Any]  # of boolean, integer or floating-point type

ARRAY_FILE_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_MATLAB_ITEM_SIZES = {"logical": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "single": 4}
_DECODE_ERRORS = (
    ValueError,
    TypeError,
    IndexError,
    EOFError,
    OSError,
    RecursionError,
    zipfile.BadZipFile,
    zlib.error,
    scipy.io.matlab.MatReadError,
)


def read_variables(path: Path) -> dict[str, NumericArray]:
    """The file's real-valued arrays of more than one element, by name, or by dotted path if names repeat."""
    with path.open("rb") as file:  # outside the try block, so that a missing file raises FileNotFoundError
        try:
            contents = _decode_file(path, file)
        except MemoryError as error:
            raise ValueError(str(error) or f"{path} is too large for the available memory") from error
        except _DECODE_ERRORS as error:
            raise ValueError(f"{path} is not a {path.suffix} file of numbers, or is corrupt or truncated") from error
    arrays = dict(_iterate_arrays(contents, ()))
    name_counts = Counter(keys[-1] for keys in arrays)
    variables = {keys[-1] if name_counts[keys[-1]] == 1 else ".".join(keys): array for keys, array in arrays.items()}
    if not variables:
        raise ValueError(f"{path} has no array of real numbers: save it as a plain matrix, outside any cell")
    return variables


def is_real_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1


def _iterate_arrays(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], NumericArray]]:
    """Descend into structs and the fields of record arrays."""
    if is_real_array(value):
        yield keys, value
    elif isinstance(value, Mapping) or (isinstance(value, np.ndarray) and value.dtype.names):
        for name in value if isinstance(value, Mapping) else value.dtype.names or ():
            if not name.startswith("__"):
                yield from _iterate_arrays(value[name], (*keys, name))


def _decode_file(path: Path, file: BinaryIO) -> Mapping[str, Any]:
    if path.suffix.lower() == ".npy":
        return {path.stem.lstrip("_"): np.lib.format.open_memmap(path, mode="r")}
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(file) as zip_file, np.lib.npyio.NpzFile(file) as archive:
            _validate_unpacked_size(path, sum(member.file_size for member in zip_file.infolist()))
            return dict(archive)
    is_matlab = path.suffix.lower() == ".mat"
    if is_matlab and scipy.io.matlab.matfile_version(file)[0] < 2:
        sizes = (math.prod(shape) * _MATLAB_ITEM_SIZES.get(kind, 8) for _, shape, kind in scipy.io.whosmat(file))
        _validate_unpacked_size(path, sum(sizes))
        return scipy.io.loadmat(file, simplify_cells=True)
    h5py = import_optional("h5py", "hdf5")
    with h5py.File(file) as hdf5_file:
        items: dict[str, Any] = {}
        hdf5_file.visititems(items.__setitem__)
        datasets = {
            name: item
            for name, item in items.items()
            if isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char" and name[0] != "#"
        }
        _validate_unpacked_size(path, sum(dataset.nbytes for dataset in datasets.values()))
        contents: dict[str, Any] = {}
        for name, dataset in datasets.items():
            *group_names, name = name.split("/")
            group = reduce(lambda parent, key: parent.setdefault(key, {}), group_names, contents)
            group[name] = np.transpose(dataset[()]) if is_matlab else dataset[()]  # MAT 7.3 stores arrays transposed
        return contents


def _validate_unpacked_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise MemoryError(
            f"{path} decompresses to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB: "
            "save the masks as uint8, or as a .npy file, which is read in parts"
        )
