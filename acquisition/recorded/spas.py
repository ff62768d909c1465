"""Import of SPAS acquisitions (github.com/openspyrit/spas): NAME_spectraldata.npz with NAME_metadata.json."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devices.camera import Readings
from devices.mask_bank import IndexedMasks, Indices
from devices.nesting import parse_json
from devices.typing import Array, Shape, validate_shape

from ..banks.patterns import WalshBank
from ..io.atomic import PathLike
from ..model import Model
from ..runs.result import Result
from .array_files import read_variables
from .import_run import build_result, describe_bank_camera, make_readings

_DATA_SUFFIX = "_spectraldata.npz"
_METADATA_SUFFIX = "_metadata.json"
_MAX_METADATA_BYTES = 2**26
_MAX_ALL_OFF_COUNT = 16
_MAX_INTERVAL_RATIO = 100  # to the median interval between spectra


def import_spas(path: PathLike, *, bands: int | None = None, model: Model | None = None) -> Result:
    """Reconstruct the spectral cube of a Walsh acquisition. `save` writes it as a run file.

    path: either of the acquisition's two files, or their directory.
    bands: the number of channels into which adjacent wavelengths are averaged.
    """
    data_path, metadata_path = _find_files(Path(path))
    sections = _read_sections(metadata_path)
    variables = read_variables(data_path)
    spectra = variables.get("spectral_data", variables.get("arr_0"))  # unnamed in early SPAS versions
    if spectra is None or spectra.ndim != 2:
        raise ValueError(f"{data_path} has no spectral_data of shape (exposures, wavelengths)")
    try:
        parameters = sections["Acquisition parameters"]
        bank = WalshBank(_parse_shape(parameters, str(sections.get("Metadata", {}).get("pattern_prefix", ""))))
        wavelengths = _parse_list(parameters.get("wavelengths"))
        row_indices, mask_indices = _parse_mask_indices(parameters, len(spectra), len(bank))
        intervals = _parse_list(parameters.get("timestamps")) / 1000
    except KeyError as error:
        raise ValueError(f"{metadata_path} lacks {error}, so it is not the metadata of a SPAS acquisition") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{metadata_path}: {error}") from None

    masks = IndexedMasks(bank, mask_indices)
    times = _accumulate_times(intervals, row_indices[-1] + 1)[row_indices]
    spectra = spectra[row_indices]
    values, times, valid = make_readings(spectra, times, find_recorded_spectra(spectra, masks))
    if parameters.get("saturation_detected") and valid.any():  # the maximum count is then the full scale
        is_saturated = values == values[valid].max()
        is_stuck = is_saturated[valid].all(axis=0)  # such a channel is 0 in the picture
        valid &= ~is_saturated[:, ~is_stuck].any(axis=1)
    has_wavelengths = len(wavelengths) == spectra.shape[1]  # absent in early SPAS versions
    camera = describe_bank_camera("SPAS", masks, wavelengths if has_wavelengths else None)
    return build_result(camera, masks, Readings(values, times, valid), model, bands)


def find_recorded_spectra(spectra: Array, masks: IndexedMasks) -> NDArray[np.bool_]:
    """Return (exposures,) False for a spectrum that failed or was never taken, which is stored as zeros.

    Zeros under one of a few all-off masks are taken as measured.
    """
    is_recorded = spectra.any(axis=1)
    rows = np.flatnonzero(~is_recorded)[:_MAX_ALL_OFF_COUNT]
    is_recorded[rows] = ~np.asarray(masks[rows]).any(axis=(1, 2))
    return is_recorded


def _accumulate_times(intervals: Array, count: int) -> Array:
    """Return (count,) seconds. Around a failed spectrum an interval is a wrapped clock value, and gets the median."""
    usual = np.median(intervals[intervals > 0]) if np.any(intervals > 0) else 0
    is_plausible = (intervals > 0) & (intervals < _MAX_INTERVAL_RATIO * usual)
    return np.cumsum(np.resize(np.where(is_plausible, intervals, usual), count))


def _find_files(path: Path) -> tuple[Path, Path]:
    """The paths of the data file and the metadata file."""
    if path.is_dir():
        matches = sorted(path.glob(f"*{_DATA_SUFFIX}"))
        if len(matches) != 1:
            raise ValueError(f"{path} has {len(matches)} files named *{_DATA_SUFFIX}: give the one to import")
        path = matches[0]
    prefix = str(path).removesuffix(_DATA_SUFFIX).removesuffix(_METADATA_SUFFIX)
    if prefix == str(path):
        raise ValueError(f"give --patterns or --masks for {path}: only SPAS and ONE-PIX acquisitions name their own")
    paths = Path(prefix + _DATA_SUFFIX), Path(prefix + _METADATA_SUFFIX)
    for required_path in paths:
        if not required_path.is_file():
            raise FileNotFoundError(
                f"{required_path} does not exist: a SPAS acquisition is NAME{_DATA_SUFFIX} with NAME{_METADATA_SUFFIX}"
            )
    return paths


def _read_sections(path: Path) -> dict[str, dict[str, Any]]:
    if path.stat().st_size > _MAX_METADATA_BYTES:
        raise ValueError(f"{path} exceeds the limit of {_MAX_METADATA_BYTES >> 20} MB")
    try:
        return {section["class_description"]: section for section in parse_json(path.read_bytes())}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"{path} is not SPAS metadata, or is corrupt or truncated") from error


def _parse_shape(parameters: dict[str, Any], pattern_prefix: str) -> Shape:
    rows, columns = shape = validate_shape((parameters["pattern_dimension_y"], parameters["pattern_dimension_x"]))
    if len(_parse_list(parameters.get("mask_index"))):
        raise ValueError("only part of the field was scanned (mask_index is not empty), which is not supported")
    if (pattern_prefix and "walsh" not in pattern_prefix.lower()) or rows != columns or rows.bit_count() != 1:
        raise ValueError(
            f"the patterns ({pattern_prefix or 'unnamed'}, {rows}x{columns}) are not two-dimensional Walsh patterns: "
            "import the readings with their masks"
        )
    return shape


def _parse_list(value: object) -> Array:
    """Parse a list that SPAS stored as text. An empty list is "]", and under NumPy 2 an item is like "np.uint16(3)"."""
    text = re.sub(r"np\.\w+|None|[][(),]", " ", str(value))
    if "..." in text:
        raise ValueError('a list was truncated with "..." when it was saved')
    return np.array(text.split(), float)


def _parse_mask_indices(parameters: dict[str, Any], spectrum_count: int, mask_count: int) -> tuple[Indices, Indices]:
    """The row indices of the spectra that belong to a mask, and the index of that mask.

    Masks 2k and 2k + 1 are the positive and negative parts of pattern k. -1 marks a frame for the second camera.
    """
    indices = _parse_list(parameters["patterns"]).astype(np.int64)
    indices_with_white = _parse_list(parameters.get("patterns_wp")).astype(np.int64)
    if spectrum_count != len(indices) and spectrum_count == len(indices_with_white):
        indices = indices_with_white
    if not len(indices) or spectrum_count % len(indices):
        raise ValueError(f"it lists {len(indices)} patterns for {spectrum_count} spectra")
    if indices.min() < -1 or not 0 <= indices.max() < mask_count:
        raise ValueError(
            f"patterns must be from 0 to {mask_count - 1} at this shape, not from {indices.min()} to {indices.max()}"
        )
    indices = np.resize(indices, spectrum_count)  # repetitions of the scan are consecutive
    row_indices = np.flatnonzero(indices >= 0)
    return row_indices, indices[row_indices]
