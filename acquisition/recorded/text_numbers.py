"""Numbers as instruments and spreadsheets write them, with a decimal point or comma, and thousands separators."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from devices.typing import Array

PLAIN_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d*)?|(\.\d{3})+(,\d*)?|([ '’]\d{3})+([.,]\d*)?)")
SEPARATOR_ADVICE = "save the numbers with a decimal point, and without thousands separators"


def is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell) or GROUPED_NUMBER.fullmatch(cell))


def parse_numbers(path: Path, cells: Sequence[str], line_numbers: Sequence[int]) -> Array:
    """Return one column's (rows,) values, with NaN for an empty cell. The column has one decimal separator."""
    first_lines: dict[str, tuple[int, str]] = {}  # by `_find_decimal_separator`
    has_short_integers = False
    for line_number, cell in zip(line_numbers, cells, strict=True):
        if cell and not is_number(cell):
            raise ValueError(f"{path}, line {line_number}: {cell[:40]!r} is not a number")
        first_lines.setdefault(_find_decimal_separator(cell), (line_number, cell))
        has_short_integers = has_short_integers or cell.lstrip("+-").isdigit()
    if "," in first_lines and "." in first_lines:
        line_number, cell = max(first_lines[","], first_lines["."])
        raise ValueError(f"{path}, line {line_number}: {cell[:40]!r} has another decimal separator than its column")
    decimal = next((separator for separator in ",." if separator in first_lines), None)
    if decimal is None and "?," in first_lines and (has_short_integers or "?." in first_lines):
        line_number, cell = first_lines["?,"]  # if every cell is like this one, the ambiguity only changes the unit
        raise ValueError(
            f"{path}, line {line_number}: the comma in {cell!r} may separate decimals or thousands: {SEPARATOR_ADVICE}"
        )
    decimal = decimal or ("," if "?," in first_lines else ".")
    translation = str.maketrans({" ": None, "'": None, "’": None, ",": None, ".": None} | {decimal: "."})
    return np.array([float(cell.translate(translation) or "nan") for cell in cells])


def _find_decimal_separator(cell: str) -> str:
    """Return "." or ",", or "" if the cell doesn't tell. "?," and "?." are for cells like 1,234 and 1.234."""
    separators = [separator for separator in ",." if separator in cell]
    if len(separators) != 1:
        return max(separators, key=cell.rindex, default="")
    separator = separators[0]
    if cell.count(separator) > 1:
        return "." if separator == "," else ","
    is_ambiguous = cell[-4:-3] == separator and PLAIN_NUMBER.fullmatch(cell) and GROUPED_NUMBER.fullmatch(cell)
    return "?" + separator if is_ambiguous else separator
