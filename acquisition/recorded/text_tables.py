"""Selection of columns in a text table from an instrument or a spreadsheet."""

import re
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from devices.typing import Array

from .text_numbers import is_number, parse_numbers
from .text_rows import MAX_TEXT_BYTES, is_row_index, read_rows

_MIN_COUNTER_ROWS = 32
_MIN_TOTALLED_ROWS = 8
_POSITIVE_LABELS = {"positive", "pos", "plus", "p", "+"}
_NEGATIVE_LABELS = {"negative", "neg", "minus", "n", "-"}


def parse_column_range(selector: str, column_count: int) -> range:
    """Return the indices from 0 for a number from 1, or a range such as "2-4" or "2-". Empty for other text."""
    if match := re.fullmatch(r"([1-9]\d{0,8})(-(\d{0,9}))?", selector):
        first = int(match[1])
        last = int(match[3] or column_count) if match[2] else first
        if last <= column_count:
            return range(first - 1, last)
    return range(0)


def is_counter(values: Array) -> bool:
    """Whether (rows,) values keep rising, as times and row numbers do and readings don't."""
    steps = np.diff(values.astype(float))
    return len(values) >= _MIN_COUNTER_ROWS and bool(np.all(steps >= 0) and np.mean(steps > 0) > 0.2)


class TextTable:
    """`may_have_columns` says that a line such as 12,5 is two numbers, even without a header."""

    def __init__(self, path: Path, *, may_have_columns: bool) -> None:
        self._path = path
        header, rows = read_rows(path, may_have_columns=may_have_columns)
        column_count = max(len(cells) for _, cells in rows)
        if column_count * len(rows) > MAX_TEXT_BYTES:
            raise ValueError(
                f"{path} is not a table: its {len(rows):,} rows have unequal lengths, up to {column_count:,}"
            )
        self._line_numbers = [line_number for line_number, _ in rows]
        self._columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
        self._names = [header[index] if index < len(header) else "" for index in range(column_count)]

    def read_columns(self, selector: str | None, exclude: tuple[str | None, ...] = ()) -> Array:
        """Return (rows, selected columns) values, with NaN for an empty cell.

        selector: a header name, a 1-based column index, a range such as "2-4" or "2-", or several, joined by commas.
            With None, the table must have one row, or one numeric column besides an index, a time and `exclude`.
        """
        if len(self._line_numbers) == 1 and selector is None:
            cells = [cell for (cell,) in self._columns if cell]
            return parse_numbers(self._path, cells, self._line_numbers * len(cells))[:, None]
        indices = self._find_data_column(exclude) if selector is None else self._select_columns(selector)
        values = np.column_stack([parse_numbers(self._path, self._columns[i], self._line_numbers) for i in indices])
        self._reject_total_row(values)
        return values

    def read_polarity(self, selector: str | None) -> Array | None:
        """Return (rows,) values that are above 0 for a positive exposure. Without `selector`, look for such words."""
        indices = range(len(self._columns)) if selector is None else self._select_columns(selector)
        for index in indices:
            labels = [cell.casefold() for cell in self._columns[index]]
            distinct_labels = set(labels)
            if distinct_labels & _POSITIVE_LABELS and distinct_labels & _NEGATIVE_LABELS:
                for line_number, label in zip(self._line_numbers, labels, strict=True):
                    if label not in _POSITIVE_LABELS and label not in _NEGATIVE_LABELS:
                        raise ValueError(f"{self._path}, line {line_number}: {label[:40]!r} is not a polarity")
                return np.array([label in _POSITIVE_LABELS for label in labels], float)
        return None if selector is None else self.read_columns(selector)[:, 0]

    def is_matrix(self, size: int) -> bool:
        """Whether the table has `size` values in more than two rows and columns."""
        shape = len(self._line_numbers), len(self._numeric_indices)
        return min(shape) > 2 and shape[0] * shape[1] == size

    @property
    def has_two_long_rows(self) -> bool:
        return len(self._line_numbers) == 2 < len(self._numeric_indices)

    def find_pair_columns(self, exclude: tuple[str | None, ...] = ()) -> str | None:
        """Return a selector for the positive and the negative readings, if two columns are evidently those."""
        indices = self._get_data_indices(exclude)
        names = [self._names[index].casefold() for index in indices]
        named = [
            [i for i, name in zip(indices, names, strict=True) if re.match(rf"{label}(?!.*(std|err|time))", name)]
            for label in ("(positive|pos|plus)(?![a-z])", "(negative|neg|minus)(?![a-z])")
        ]
        if len(named[0]) == len(named[1]) == 1:
            return f"{named[0][0] + 1},{named[1][0] + 1}"
        return ",".join(str(index + 1) for index in indices) if names == ["", ""] else None

    @cached_property
    def _numeric_indices(self) -> list[int]:
        return [index for index, column in enumerate(self._columns) if any(map(is_number, column))]

    @property
    def _choices(self) -> str:
        names = self._names
        return ", ".join(f"{i + 1} ({names[i]})" if names[i] else str(i + 1) for i in self._numeric_indices[:12])

    def _get_data_indices(self, exclude: tuple[str | None, ...]) -> list[int]:
        excluded = {index for selector in exclude if selector for index in self._select_columns(selector)}
        indices = [i for i in self._numeric_indices if i not in excluded and not is_row_index(self._columns[i])]
        if not 1 < len(indices) <= 3:  # one or two columns of readings beside a time
            return indices
        columns = {i: parse_numbers(self._path, self._columns[i], self._line_numbers) for i in indices}
        return [index for index in indices if not is_counter(columns[index])] or indices

    def _find_data_column(self, exclude: tuple[str | None, ...]) -> list[int]:
        indices = self._get_data_indices(exclude)
        if not indices:
            raise ValueError(f"{self._path} has no readings: its only numeric columns are indices")
        if len(indices) > 1:
            raise ValueError(
                f"{self._path} has several columns: {self._choices}. "
                "Choose the readings with column (--column): a name, a number, or channels such as 2-4"
            )
        return indices

    def _select_columns(self, selector: str) -> list[int]:
        names = [name.casefold() for name in self._names]
        if names.count(selector.casefold()) == 1:
            return [names.index(selector.casefold())]
        if "," in selector:
            return [index for part in selector.split(",") for index in self._select_columns(part.strip())]
        if indices := parse_column_range(selector, len(names)):
            return [index for index in self._numeric_indices if index in indices] or [indices[0]]
        raise ValueError(f'{self._path} has no unique column "{selector}": choose from {self._choices}')

    def _reject_total_row(self, values: Array) -> None:
        """Raise ValueError if the last of the (rows, columns) values is an unlabelled total."""
        if len(values) > _MIN_TOTALLED_ROWS and (np.abs(values) < 1e300).all():
            is_total = np.isclose(values[-1], values[:-1].sum(axis=0), rtol=1e-5, atol=0)
            if np.all(is_total & (np.abs(values[-1]) > 2 * np.abs(values[:-1]).max(axis=0))):
                raise ValueError(
                    f"{self._path}, line {self._line_numbers[-1]} is the total of the rows above: delete it"
                )
