"""Import of ONE-PIX acquisition directories (github.com/PhotonicsOpenProjects/ONE-PIX)."""

import re
from pathlib import Path

import numpy as np

from devices.mask_bank import IndexedMasks, Indices
from devices.typing import Array

from ..banks.patterns import FourierBank, WalshBank, validate_pattern_shape
from ..io.atomic import PathLike
from ..model import Model
from ..runs.result import Result
from .array_files import NumericArray, read_variables
from .import_run import build_result, describe_bank_camera, make_readings
from .layouts import map_to_sequency
from .spas import find_recorded_spectra

_SPECTRA_GLOB = "spectra_*.npy"
_NAMES_GLOB = "pattern*_order_*.npy"
_MAX_PARAMETER_CHARACTERS = 2**16
_NAME = re.compile(r"(\w+)\((\d{1,4}), ?(\d{1,4})\)")
_HADAMARD_PARTS = ("Hpos", "Hneg")
_FOURIER_PHASES = {"posr": 0, "negr": 180, "posim": 270, "negim": 90}  # the positive part of ±cos and ±sin


def is_one_pix(path: Path) -> bool:
    """Whether `path` is a ONE-PIX directory, or the spectra in one."""
    if path.is_dir():
        return any(any(path.glob(pattern)) for pattern in (_SPECTRA_GLOB, _NAMES_GLOB, "*cquisition_parameters_*.txt"))
    return path.match(_SPECTRA_GLOB)


def import_one_pix(path: PathLike, *, bands: int | None = None, model: Model | None = None) -> Result:
    """Reconstruct the spectral cube of a Hadamard, Walsh or FourierSplit acquisition. `save` writes it as a run file.

    path: the acquisition's directory, or a file in it.
    bands: the number of channels into which adjacent wavelengths are averaged.
    """
    directory = Path(path).parent if Path(path).is_file() else Path(path)
    parameters_path = _find_file(directory, "*cquisition_parameters_*.txt")
    with parameters_path.open(encoding="latin-1") as file:
        parameters = file.read(_MAX_PARAMETER_CHARACTERS)
    method = re.search(r"(?:Imaging|Acquisition) method *: *(\w+)", parameters)
    if method is None or not re.fullmatch(r"Hadamard(Walsh)?(Split)?|FourierSplit", method[1]):
        raise ValueError(
            f"{parameters_path} names {method[1] if method else 'no method'}: "
            "the supported methods are HadamardWalshSplit, HadamardSplit and FourierSplit"
        )
    masks = _read_masks(_find_file(directory, _NAMES_GLOB), method[1])
    spectra = _read_array(_find_file(directory, _SPECTRA_GLOB))
    wavelengths = _read_array(_find_file(directory, "wavelengths_*.npy")).ravel()
    if spectra.shape != (len(masks), len(wavelengths)):
        raise ValueError(
            f"{directory} has spectra of shape {spectra.shape} "
            f"for {len(masks):,} patterns and {len(wavelengths):,} wavelengths"
        )
    duration = re.search(r"Acquisition (?:duration|time) *: *(\d{1,9}(\.\d*)?) s", parameters)
    times: Array = np.linspace(0, float(duration[1]) if duration else 0, len(masks) + 1)[1:]
    readings = make_readings(spectra, times, find_recorded_spectra(spectra, masks))
    return build_result(describe_bank_camera("ONE-PIX", masks, wavelengths), masks, readings, model, bands)


def _find_file(directory: Path, pattern: str) -> Path:
    matches = sorted(directory.glob(pattern))
    if len(matches) != 1:
        raise ValueError(f"{directory} has {len(matches)} files named {pattern}: a raw ONE-PIX acquisition has one")
    return matches[0]


def _read_array(path: Path) -> NumericArray:
    (array,) = read_variables(path).values()
    return array


def _read_masks(path: Path, method: str) -> IndexedMasks:
    """A name such as Hpos(3,0) or posim(3,0) has the part, and the row and column in the matrix of coefficients."""
    is_fourier = method == "FourierSplit"
    parts, coordinates = _parse_names(path, tuple(_FOURIER_PHASES) if is_fourier else _HADAMARD_PARTS)
    if is_fourier:  # the rows run from frequency -n to n, and the columns from 0 to n
        max_frequency = int(coordinates[:, 0].max()) // 2
        if coordinates[:, 1].max() > max_frequency:
            raise ValueError(f"{path} has more columns of frequencies than half of its rows")
        bank = FourierBank((2 * max_frequency + 1,) * 2, list(_FOURIER_PHASES.values()), "rectified")
        return IndexedMasks(bank, bank.encode_indices(coordinates - [max_frequency, 0], parts))
    side = 1 << int(coordinates.max()).bit_length()
    shape = validate_pattern_shape((side, side))
    indices = map_to_sequency("walsh" if "Walsh" in method else "hadamard", coordinates @ [side, 1], shape)
    return IndexedMasks(WalshBank(shape), 2 * indices + parts)


def _parse_names(path: Path, part_names: tuple[str, ...]) -> tuple[Indices, Indices]:
    """Return the (count,) indices into `part_names`, and the (count, 2) coordinates."""
    try:
        names = np.lib.format.open_memmap(path, mode="r").ravel()
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a .npy file of pattern names, or is truncated") from error
    rows = []
    for name in names:
        match = _NAME.fullmatch(str(name))
        if match is None or match[1] not in part_names:
            raise ValueError(f"{path}: {str(name)[:40]!r} is not a pattern name such as {part_names[0]}(0,1)")
        rows.append((part_names.index(match[1]), int(match[2]), int(match[3])))
    if not rows:
        raise ValueError(f"{path} lists no patterns")
    table = np.array(rows)
    return table[:, 0], table[:, 1:]
