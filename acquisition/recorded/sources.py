"""Columns of numbers by name, from a text table, the variables of an array file, a mapping, or one array."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from devices.errors import suggest_choice
from devices.typing import Array

from ..io.atomic import PathLike
from .array_files import ARRAY_FILE_SUFFIXES, NumericArray, is_real_array, read_variables
from .import_run import MAX_READING_VALUES
from .text_tables import TextTable, is_counter, parse_column_range

type Source = ArrayLike | PathLike | Mapping[str, ArrayLike]

_MAX_TABLE_COLUMNS = 16


class VariableTable:
    """Named arrays, read as the columns of a `TextTable` are."""

    def __init__(self, variables: dict[str, NumericArray], name: object) -> None:
        self.variables = variables
        self._name = name

    def read_columns(self, selector: str | None, exclude: tuple[str | None, ...] = ()) -> Array:
        """Return (rows, ...) values: one variable, several joined by commas, or the only one outside `exclude`."""
        if (table := self._table) is not None and (selector is None or selector not in self.variables):
            if selector is None:
                return np.array(table[:, self._find_data_columns(table, exclude)], float)
            if indices := self._select_columns(table, selector):
                return np.array(table[:, indices], float)
        if selector is None:
            excluded = {name for selector in exclude if selector for name in self._split_selector(selector)}
            names = [name for name in self.variables if name not in excluded]
            if len(names) != 1:
                choices = ", ".join(names) or "there is none"
                raise ValueError(f"set column (--column) to the readings' variable in {self._name}: {choices}")
        else:
            names = self._split_selector(selector)
        for name in names:
            if name not in self.variables:
                raise ValueError(f'{self._name} has no variable "{name}": {suggest_choice(name, list(self.variables))}')
            if self.variables[name].size > MAX_READING_VALUES:
                raise ValueError(f"{name} in {self._name} exceeds the limit of {MAX_READING_VALUES:,} values")
        arrays = [np.array(np.squeeze(self.variables[name]), float) for name in names]
        if len({array.shape for array in arrays}) > 1:
            raise ValueError(f"the variables {selector} in {self._name} have unequal shapes")
        return np.column_stack(arrays)

    def read_polarity(self, selector: str | None) -> Array | None:
        """Return (rows,) values that are above 0 for a positive exposure."""
        return None if selector is None else self.read_columns(selector)[:, 0]

    @cached_property
    def _table(self) -> NumericArray | None:
        """The only variable, if it has few columns, which may then be labels as well as readings."""
        array, *others = [*self.variables.values()] or [np.empty(0)]
        is_table = not others and array.ndim == 2 and array.shape[1] <= min(_MAX_TABLE_COLUMNS, len(array) // 4)
        return array if is_table and array.size <= MAX_READING_VALUES else None

    @staticmethod
    def _select_columns(table: NumericArray, selector: str) -> list[int]:
        """Empty unless `selector` has only column numbers and their ranges."""
        ranges = [parse_column_range(part.strip(), table.shape[1]) for part in selector.split(",")]
        return [index for indices in ranges for index in indices] if all(ranges) else []

    def _find_data_columns(self, table: NumericArray, exclude: tuple[str | None, ...]) -> list[int]:
        excluded = {index for selector in exclude if selector for index in self._select_columns(table, selector)}
        indices = [index for index in range(table.shape[1]) if index not in excluded]
        indices = [index for index in indices if not is_counter(table[:, index])] or indices
        for index in indices if len(indices) > 1 else ():
            if np.array_equal(np.sort(table[:, index]) - table[:, index].min(), np.arange(len(table))):
                raise ValueError(f"column {index + 1} of {self._name} has shuffled indices: name it as index_column")
        return indices

    def _split_selector(self, selector: str) -> list[str]:
        return [selector] if selector in self.variables else [name.strip() for name in selector.split(",")]


def open_table(source: Source, *, may_have_columns: bool) -> TextTable | VariableTable:
    if path := get_path(source):
        is_binary = path.suffix.lower() in ARRAY_FILE_SUFFIXES
        return (
            VariableTable(read_variables(path), path)
            if is_binary
            else TextTable(path, may_have_columns=may_have_columns)
        )
    items = source.items() if isinstance(source, Mapping) else [("array", source)]
    variables = {name: np.asarray(value) for name, value in items}
    for array in variables.values():
        if not is_real_array(array):
            raise ValueError(
                f"masks and readings must be arrays of real numbers, not {array.dtype} of shape {array.shape}"
            )
    return VariableTable(variables, "the readings")


def get_path(source: object) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None
