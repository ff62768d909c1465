"""Import of the readings of a Hadamard, Walsh, Fourier or raster scan, whose masks follow from their indices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from devices.errors import suggest_choice
from devices.mask_bank import IndexedMasks, Indices
from devices.typing import Array, Shape, validate_shape

from ..banks.patterns import RasterBank, WalshBank, validate_pattern_shape
from ..model import Model
from ..runs.result import Result
from .fourier_labels import convert_to_cycles_per_field, convert_to_degrees, make_fourier_masks, repeat_phases
from .import_run import build_result, describe_bank_camera, make_readings
from .layouts import (
    are_differences,
    diagnose_ordering,
    map_to_pixels,
    map_to_sequency,
    validate_channel_pairing,
    validate_pairing,
    validate_raster_direction,
)
from .pattern_indices import (
    convert_to_integers,
    flatten_indices,
    rebase_indices,
    validate_labels,
    validate_pattern_count,
)
from .sources import Source, VariableTable, open_table
from .text_tables import TextTable

PATTERNS = ("hadamard", "walsh", "sequency", "fourier", "raster", "serpentine")
_RASTERS = ("raster", "serpentine")


def import_scan(
    readings: Source,
    patterns: str,
    *,
    shape: Shape,
    pairs: bool = False,
    column: str | None = None,
    index_column: str | None = None,
    polarity_column: str | None = None,
    frequency_columns: str | None = None,
    phase_column: str | None = None,
    phases: Sequence[float] | None = None,
    bands: int | None = None,
    model: Model | None = None,
) -> Result:
    """Reconstruct a picture, in relative units, from the readings of standard patterns. `save` writes a run file.

    readings: a text, .npy, .npz or .mat file, an array, or a mapping of names to arrays. It has a row for each
        exposure or pair, or is a matrix of `shape` with a value for each pattern.
    patterns: "hadamard" (the rows of Sylvester's matrix), "walsh" (those of kron(W, W), with W in sequency order),
        "sequency" (Sylvester's rows by their count of sign changes), "fourier", "raster" or "serpentine".
    pairs: the positive and the negative exposure are consecutive rows, or two columns.
    column: the readings, as in `import_recording`. `index_column` has each row's pattern index, or is two
        columns, such as "u,v", with its row and column.
    polarity_column: tells positive from negative exposures. A text column of such words is found without it.
    frequency_columns: the vertical and the horizontal cycles per field of a Fourier scan, such as "fy,fx".
    phase_column: the phase of a Fourier mask, (1 + cos(θ + phase)) / 2, in degrees, radians or steps.
    phases: without a phase column, the phases of each frequency's consecutive rows, or of its columns.
    bands: the number of channels into which adjacent ones are averaged.
    """
    shape = validate_pattern_shape(validate_shape(shape))
    _validate_options(patterns, shape, pairs or bool(polarity_column), index_column)
    _validate_fourier_options(patterns, frequency_columns, phase_column, phases)
    pattern_count, is_raster = shape[0] * shape[1], patterns in _RASTERS
    label_columns = (index_column, polarity_column, frequency_columns, phase_column)
    table = open_table(readings, may_have_columns=bool(column or pairs or any(label_columns)))
    polarity = None if is_raster else table.read_polarity(polarity_column)
    values = _read_values(table, column, label_columns, shape, pairs)
    row_count = len(values)

    def read_labels(selector: str) -> Array:
        return validate_labels(table.read_columns(selector), row_count)

    labels = None if index_column is None else convert_to_integers(read_labels(index_column), index_column)
    indices = None if labels is None else flatten_indices(labels, shape)
    is_negative = np.zeros(row_count, bool) if polarity is None else validate_labels(polarity, row_count) <= 0
    rows = np.arange(row_count)  # of the table, for each exposure
    if phases is not None:
        if values.shape[1] == len(phases):
            values, rows = values.reshape(-1, 1), rows.repeat(len(phases))
        is_negative = is_negative[rows]
    elif pairs and polarity is None:
        if values.shape[1] == 2 and (patterns == "fourier" or not _has_row_pairs(indices, row_count, pattern_count)):
            values, rows = values.reshape(-1, 1), rows.repeat(2)
        is_negative = np.arange(len(values)) % 2 * (patterns != "fourier" or len(values) > row_count) > 0
    elif polarity is None and not is_raster:
        validate_channel_pairing(values)
    exposures = make_readings(values)
    signal = np.full(len(values), np.nan)
    signal[exposures.valid] = exposures.values[exposures.valid].mean(axis=1)
    is_signed = not is_raster and not pairs and not is_negative.any() and are_differences(signal)

    notes: tuple[str, ...] = ()
    if frequency_columns is not None:
        if (cycles := read_labels(frequency_columns)).shape[1:] != (2,):
            raise ValueError(f'"{frequency_columns}" must select 2 column(s), not {cycles.shape[1]}')
        frequencies = convert_to_integers(convert_to_cycles_per_field(cycles, shape), frequency_columns)[rows]
        if phase_column is None:
            degrees = repeat_phases(convert_to_degrees(np.array(phases, float)), frequencies)
        else:
            degrees = convert_to_degrees(read_labels(phase_column)[:, 0])[rows]
        masks = make_fourier_masks(shape, frequencies, degrees + 180 * is_negative, is_signed)
    else:
        if not is_raster and polarity is None and len(values) == row_count:
            validate_pairing(signal, pairs)
        if indices is None:
            indices = np.where(is_negative, is_negative.cumsum(), (~is_negative).cumsum()) - 1
            validate_pattern_count(int(indices.max()) + 1, shape, bool(is_negative.any()) or is_raster)
        elif labels is not None and labels.shape[1] == 1:
            indices, notes = rebase_indices(indices[rows], signal, pattern_count, is_raster)
        else:
            indices = indices[rows]
        if is_raster:
            validate_raster_direction(patterns, indices, signal, shape)
            masks = IndexedMasks(RasterBank(shape), map_to_pixels(patterns, indices, shape))
        else:
            notes += diagnose_ordering(patterns, indices, signal, is_negative, shape)
            masks = IndexedMasks(
                WalshBank(shape, is_signed), 2 * map_to_sequency(patterns, indices, shape) + is_negative
            )
    result = build_result(describe_bank_camera("recording", masks), masks, exposures, model, bands)
    return replace(result, notes=(*notes, *result.notes))


def _validate_options(patterns: str, shape: Shape, has_pairs: bool, index_column: str | None) -> None:
    if patterns not in PATTERNS:
        raise ValueError(f"unknown patterns {patterns!r}: {suggest_choice(str(patterns), list(PATTERNS))}")
    if patterns == "fourier" and index_column:
        raise ValueError("fourier patterns need frequency_columns, and take no index_column")
    if patterns in _RASTERS and has_pairs:
        raise ValueError("a raster scan has no negative exposures: omit pairs and polarity_column")
    if patterns not in ("fourier", *_RASTERS) and (shape[0] * shape[1]).bit_count() != 1:
        raise ValueError(f"{patterns} patterns need sides that are powers of two, not {shape[0]}x{shape[1]}")


def _validate_fourier_options(
    patterns: str, frequency_columns: str | None, phase_column: str | None, phases: Sequence[float] | None
) -> None:
    if patterns != "fourier":
        if frequency_columns is not None or phase_column is not None or phases is not None:
            raise ValueError(f"frequency_columns, phase_column and phases are for fourier patterns, not {patterns}")
    elif frequency_columns is None or (phase_column is None) == (phases is None):
        raise ValueError("fourier patterns need frequency_columns, and either phase_column or phases")
    elif phases is not None and not (np.ndim(phases) == 1 and len(phases) > 1 and np.isfinite(phases).all()):
        raise ValueError(f"phases must be two or more numbers, such as 0, 90, 180, 270, not {phases!r:.60}")


def _read_values(
    table: TextTable | VariableTable, column: str | None, labels: tuple[str | None, ...], shape: Shape, pairs: bool
) -> Array:
    """Return (rows, columns) readings. A matrix of `shape` gives a row for each element."""
    if column is None and isinstance(table, TextTable):
        if not any(labels) and (table.is_matrix(shape[0] * shape[1]) or (pairs and table.has_two_long_rows)):
            column = "1-"
        elif pairs:
            column = table.find_pair_columns(labels)
    values = table.read_columns(column, labels)
    if values.shape[1:] == shape != values.shape[:2]:  # a matrix for each channel, or for each exposure of a pair
        values = np.moveaxis(values, 0, -1)
    if values.shape[:2] == shape and not any(labels):
        return values.reshape(shape[0] * shape[1], -1)
    if values.ndim > 2:
        raise ValueError(f"readings of shape {values.shape} are neither (exposures, channels) nor a matrix of {shape}")
    return values.T if len(values) <= 2 else values


def _has_row_pairs(indices: Indices | None, row_count: int, pattern_count: int) -> bool:
    """Whether pairs are evidently consecutive rows, so that two columns of readings are channels."""
    return row_count > pattern_count if indices is None else np.array_equal(indices[:-1:2], indices[1::2])
