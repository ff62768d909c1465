"""Evaluate a scenario's `[[expect]]` tables against its results."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from devices.errors import suggest_choice

from .results import ResultTable, Row, group_rows, normalize_cell
from .schema import ResultAssertion


class AssertionResult(NamedTuple):
    passed: bool
    description: str
    worst_case: str  # the value with the smallest margin, and its row


def evaluate_assertion(assertion: ResultAssertion, table: ResultTable) -> AssertionResult:
    """Raises ValueError if the assertion matches no column or row, since it would pass vacuously."""
    if assertion.column not in table.metrics:
        suggestion = suggest_choice(assertion.column, list(table.metrics))
        raise ValueError(f'expect: there is no column "{assertion.column}": {suggestion}')
    where = _parse_filter(assertion.where, table)
    over = _parse_filter(assertion.over or {}, table)
    rows = table.select_rows(where)
    if not rows:
        raise ValueError(f"expect: no row has {_format_row(where)}")

    column = assertion.column
    values = _subtract_baselines(rows, column, over, table) if over else [row[column] for row in rows]
    margins = [_compute_margin(value, assertion) for value in values]
    worst_index = margins.index(min(margins))
    worst_case = "no value" if values[worst_index] is None else f"{values[worst_index]:.4g}"
    if free_keys := [key for key in table.keys if key not in where]:
        worst_case += f" ({_format_row(rows[worst_index], free_keys)})"
    return AssertionResult(margins[worst_index] >= 0, _describe_assertion(assertion, where, over), worst_case)


def _subtract_baselines(rows: list[Row], column: str, over: Row, table: ResultTable) -> list[float | None]:
    """Each row's `column`, minus that of the row that differs from it only by the values in `over`."""
    rows_by_key = group_rows(table.rows, table.keys)
    differences = []
    for row in rows:
        matches = rows_by_key.get(tuple(over.get(key, row[key]) for key in table.keys))
        if matches is None or matches[0] is row:
            raise ValueError(
                f"expect: no other row has {_format_row(over)} beside {_format_row(row, table.keys)}: "
                "narrow it with where"
            )
        baseline = matches[0][column]
        differences.append(None if row[column] is None or baseline is None else row[column] - baseline)
    return differences


def _compute_margin(value: float | None, assertion: ResultAssertion) -> float:
    """Signed distance to the nearest bound: negative if the value is out of bounds or missing."""
    if value is None:
        return -inf
    lower_margin = inf if assertion.at_least is None else value - assertion.at_least
    upper_margin = inf if assertion.at_most is None else assertion.at_most - value
    return float(min(lower_margin, upper_margin))


def _parse_filter(config: Row, table: ResultTable) -> Row:
    """Validate a filter and flatten its keys: TOML parses `bench.photons = 100` as a nested table."""
    values: Row = {}
    for key, value in config.items():
        values |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    for key, value in values.items():
        if key not in table.keys:
            raise ValueError(f'expect: rows have no key "{key}": {suggest_choice(key, list(table.keys))}')
        if not table.select_rows({key: value}):
            choices = list(dict.fromkeys(str(row[key]) for row in table.rows))
            raise ValueError(f"expect: no row has {key} = {value!r}: {suggest_choice(value, choices)}")
    return {key: normalize_cell(value) for key, value in values.items()}


def _describe_assertion(assertion: ResultAssertion, where: Row, over: Row) -> str:
    subject = assertion.column
    if where:
        subject += f" ({_format_row(where)})"
    if over:
        subject += f" over ({_format_row(over)})"
    bounds = {"at least": assertion.at_least, "at most": assertion.at_most}
    return f"{subject} is " + " and ".join(f"{name} {bound:g}" for name, bound in bounds.items() if bound is not None)


def _format_row(row: Row, keys: Iterable[str] | None = None) -> str:
    return "; ".join(f"{key} = {row[key]}" for key in (row if keys is None else keys))
