"""Splitting of a text file into a header and data rows, without its preamble and summary rows."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

import numpy as np

from .text_numbers import GROUPED_NUMBER, PLAIN_NUMBER, SEPARATOR_ADVICE, is_number

MAX_TEXT_BYTES = 2**24
_MAX_PREAMBLE_LINES = 500  # the data must start within these
_SUMMARY_LABEL = re.compile(r"(grand |sub)?(totals?|sum|mean|average|count|min|max)\W*", re.IGNORECASE)
_UNIT = re.compile(r"[fpnuμmkM]?([VAW]|Ω|[Oo]hms?)")
_MISSING_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?[Nn]/?[Aa]|null|NULL|None")

# Each text is paired with its 1-based line number, for error messages.
type Line = tuple[int, str]
type Row = tuple[int, list[str]]


def read_rows(path: Path, *, may_have_columns: bool) -> tuple[list[str], list[Row]]:
    """Return the header's cells and the data rows.

    may_have_columns: the caller knows of several, so a line such as 12,5 without a header is two numbers.
    """
    lines, comment = _read_lines(path)
    delimiter = _detect_delimiter([line for _, line in lines[len(lines) // 2 :][:50]])
    try:
        table = [(line_number, _split_line(line, delimiter)) for line_number, line in lines]
    except csv.Error as error:
        raise ValueError(f"{path} is not a text table: {error}") from None
    start = _find_first_data_row(path, [cells for _, cells in table[:_MAX_PREAMBLE_LINES]])
    stop = len(table)
    while stop > start + 1 and _SUMMARY_LABEL.fullmatch(next(filter(None, table[stop - 1][1]), "")):
        stop -= 1
    header = _find_header([cells for _, cells in table[:start]])
    rows = table[start:stop]
    names = re.split(rf"\s*[{delimiter}]\s*", comment.strip())
    if not start and len(names) == len(rows[0][1]) > 1 and not any(map(is_number, names)):
        header = names  # as NumPy's savetxt writes it
    _reject_mixed_units(path, rows)
    data_lines = [(line_number, line.strip()) for line_number, line in lines[start:stop]]
    split_lines = [line for line, (_, cells) in zip(data_lines, rows, strict=True) if len(cells) > 1]
    if len(header) < 2 and split_lines and all(is_number(line) for _, line in data_lines):
        if header:  # of one column, so the delimiter is a part of the numbers
            return header, [(line_number, [line]) for line_number, line in data_lines]
        if not may_have_columns and not is_row_index([cells[0] for _, cells in rows]):
            line_number, line = split_lines[0]
            raise ValueError(
                f"{path}, line {line_number}: {line!r} may be one number with a decimal comma or a thousands "
                "separator, or two columns: add a header row, or choose a column"
            )
    elif delimiter in ", ":
        _reject_split_numbers(path, header, rows, delimiter)
    return header, rows


def is_row_index(cells: Sequence[str]) -> bool:
    """Whether the cells are consecutive integers from 0 or 1."""
    if not all(PLAIN_NUMBER.fullmatch(cell) and "," not in cell for cell in cells):
        return False
    return float(cells[0]) in (0, 1) and bool(np.all(np.diff([float(cell) for cell in cells]) == 1))


def _find_header(preamble: list[list[str]]) -> list[str]:
    """Return the row above the data, or the one above that if both name every column, as names and units do."""
    if len(preamble) > 1 and len(preamble[-2]) == len(preamble[-1]) > 1:
        names = preamble[-2]
        if all(names) and not any(map(is_number, names)) and len(preamble[-1][-1]) < len(names[-1]):
            return names
    return preamble[-1] if preamble else []


def _reject_split_numbers(path: Path, header: list[str], rows: list[Row], delimiter: str) -> None:
    """Raise ValueError for a row that is too long because the delimiter also separates thousands."""
    has_header = len(header) > 1 and not any(is_number(cell) for cell in header) and delimiter == ","
    column_count = len(header) if has_header else min(len(cells) for _, cells in rows)
    for line_number, cells in rows:
        if any(is_number(cell) for cell in cells[column_count:]):
            for text in map(delimiter.join, pairwise(cells)):
                if GROUPED_NUMBER.fullmatch(text):
                    raise ValueError(
                        f"{path}, line {line_number} has more than {column_count} cells, "
                        f"as {text!r} is split at a thousands separator: {SEPARATOR_ADVICE}"
                    )
            if has_header:
                raise ValueError(
                    f"{path}, line {line_number} has {len(cells)} cells, and the header {column_count}: "
                    f"if a decimal comma splits its numbers, {SEPARATOR_ADVICE}"
                )


def _read_lines(path: Path) -> tuple[list[Line], str]:
    """The Unicode-normalised lines without blank lines and comments, and the comment just above the first line."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} exceeds the limit of {MAX_TEXT_BYTES >> 20} MB for text: save it as .npy or .mat")
    text = normalize("NFKC", _decode_text(path)).replace("−", "-")
    if re.fullmatch(r"\s*\[[^][]*\]\s*", text):  # a JSON or Python list
        text = re.sub(r"[][\s,]+", "\n", text).replace("null", "nan")
    all_lines = text.splitlines()
    lines = [
        (line_number, line)
        for line_number, line in enumerate(all_lines, 1)
        if line.strip(' \t,;|"\x1a') and not line.lstrip().startswith("# ")
    ]
    return lines, all_lines[lines[0][0] - 2].lstrip("# ") if lines and lines[0][0] > 1 else ""


def _decode_text(path: Path) -> str:
    """UTF-8; UTF-16 as Excel and PowerShell write it; or a Windows code page, whose digits are ASCII."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    if b"\0" in content:
        raise ValueError(f"{path} is not text: save it as CSV, .npy, .mat or .h5")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _reject_mixed_units(path: Path, rows: list[Row]) -> None:
    """Raise ValueError if a column of units has several, as an auto-ranging meter writes them."""
    for index, unit in enumerate(rows[0][1]):
        if _UNIT.fullmatch(unit):
            for line_number, cells in rows:
                if (cell := cells[index] if index < len(cells) else unit) != unit and _UNIT.fullmatch(cell):
                    raise ValueError(f"{path}, line {line_number} is in {cell}, but the first row in {unit}")


def _detect_delimiter(lines: list[str]) -> str:
    sample = re.sub(r'"[^"]*"', "", "\n".join(line.strip() for line in lines))
    # A space after a comma, or between a date and a time, is not a delimiter.
    is_space_delimited = re.search(r"[\d.] +[-+\d.]", sample) and not re.search(r", |\d:\d", sample)
    # A log has its numbers among words, as in "12:00:01.250 -> 512" or "0.5 V".
    is_log = not any(is_number(cell.strip()) for cell in re.split("[,\n]", sample)) and '"' not in "".join(lines)
    return next((mark for mark in ";\t|" if mark in sample), " " if is_space_delimited or is_log else ",")


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _find_first_data_row(path: Path, rows: list[list[str]]) -> int:
    """The index of the first row that is numeric in the most common set of numeric columns."""
    numeric_indices = [frozenset(index for index, cell in enumerate(cells) if is_number(cell)) for cells in rows]
    if not any(numeric_indices):
        raise ValueError(f"{path} has no numeric cells")
    modal_indices = Counter(filter(None, numeric_indices)).most_common(1)[0][0]
    start = next(row_index for row_index, indices in enumerate(numeric_indices) if indices >= modal_indices)
    while start and min(modal_indices) in numeric_indices[start - 1] and len(rows[start - 1]) == len(rows[start]):
        start -= 1  # a data row with an empty or invalid cell, not a header
    while start and all(_MISSING_VALUE.fullmatch(cell) for cell in rows[start - 1]):
        start -= 1
    return start
