"""Result tables: means over the scenes, exposure savings and CSV output."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acquisition.io.atomic import write_atomically
from acquisition.metrics import compute_exposure_saving

Row = dict[str, Any]
BASELINE_STRATEGY = "hadamard"  # the label that savings are relative to
TRIAL_METRICS = ("completed", "taken", "psnr_db", "expected_psnr_db", "bench_time_s")


class ResultTable(NamedTuple):
    keys: Sequence[str]  # columns that identify a row
    metrics: Sequence[str]  # measured columns
    rows: list[Row]

    def write_csv(self, path: Path) -> None:
        columns = [*self.keys, *self.metrics]
        with (
            write_atomically(path, overwrite=True) as temporary_path,
            temporary_path.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(columns)
            writer.writerows([_format_csv_cell(row.get(name)) for name in columns] for row in self.rows)

    def select_rows(self, values: Row) -> list[Row]:
        return [row for row in self.rows if all(row[key] == normalize_cell(value) for key, value in values.items())]


def normalize_cell(value: Any) -> Any:
    """Convert a TOML value to a hashable table cell: integral floats to int, and lists to text."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return " ".join(map(str, value)) if isinstance(value, list) else value


def group_rows(rows: Iterable[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def aggregate_trials(trials: list[Row], swept_keys: Sequence[str]) -> ResultTable:
    """Average over the scenes. One failed trial sets its row's metrics to None, to avoid survivorship bias."""
    keys = [*swept_keys, "strategy", "exposures"]
    rows = []
    for values, group in group_rows(trials, keys).items():
        columns: Row = {name: [trial.get(name) for trial in group] for name in (*TRIAL_METRICS, "computing_s")}
        means = {name: None if None in column else float(np.mean(column)) for name, column in columns.items()}
        rows.append(dict(zip(keys, values, strict=True)) | means | {"preview": group[0].get("preview")})
    for group in group_rows(rows, swept_keys).values():
        baseline_rows = [row for row in group if row["strategy"] == BASELINE_STRATEGY and row["psnr_db"] is not None]
        for row in group:
            row["saving"] = _compute_saving(row, baseline_rows)
    return ResultTable(keys, [*TRIAL_METRICS, "saving"], rows)


def _compute_saving(row: Row, baseline_rows: list[Row]) -> float | None:
    """None for the baseline itself, and where the row's PSNR is outside the baseline's range."""
    if not baseline_rows or not row["taken"] or row["strategy"] == BASELINE_STRATEGY:
        return None
    psnrs = [baseline["psnr_db"] for baseline in baseline_rows]
    exposure_counts = [baseline["taken"] for baseline in baseline_rows]
    saving, bound = compute_exposure_saving(row["psnr_db"], row["taken"], psnrs, exposure_counts)
    return None if bound else saving


def _format_csv_cell(value: Any) -> Any:
    """Round floats to six significant digits, and escape text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
