"""The HTML report of a sweep. Call inside `apply_style()`."""

from base64 import b64decode
from dataclasses import asdict
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from acquisition.views import style
from acquisition.views.display import format_duration
from acquisition.views.page import Page
from acquisition.views.plots import draw_image
from devices.typing import Array
from firmware_sim import Faults

from .assertions import AssertionResult
from .inputs import Inputs
from .results import BASELINE_STRATEGY, Row, group_rows, normalize_cell
from .schema import Scenario
from .sweep import Sweep

_MAX_SECTION_COUNT = 6  # sweep points that get a section
_MAX_PREVIEW_COLUMNS = 5
_COLUMNS: dict[str, tuple[str, Any]] = {
    "strategy": ("Strategy", str),
    "exposures": ("Budget", "{:,}".format),
    "taken": ("Exposures taken", "{:,.0f}".format),
    "psnr_db": ("PSNR (dB)", "{:.1f}".format),
    "expected_psnr_db": ("Expected PSNR (dB)", "{:.1f}".format),
    "saving": (f"Saving over {BASELINE_STRATEGY}", "{:.2f}×".format),
    "bench_time_s": ("Bench time", format_duration),
    "computing_s": ("Computing", format_duration),
}
_UNITS = {"baud": "bit/s", "memory": "bytes", "photons": "from a white pixel", "read_noise": "photons"}
_UNITS |= dict.fromkeys(["flipped", "lost", "repeated", "late"], "probability per byte")
_UNITS |= dict.fromkeys(["change", "drift", "flicker", "vignetting"], "fraction")
_UNITS |= dict.fromkeys(["latency", "lag", "delay", "outage", "clock_wrap", "time"], "s")


def create_report_page(
    title: str, description: str, assertion_results: list[AssertionResult], notes: list[str]
) -> Page:
    page = Page(title)
    if description:
        page.add_text(description)
    if failure_count := sum(not result.passed for result in assertion_results):
        page.add_note(f"{failure_count} of {len(assertion_results)} expectations failed.")
    for note in notes:
        page.add_note(note)
    if assertion_results:
        rows = [
            [result.description, result.worst_case, "passed" if result.passed else "FAILED"]
            for result in assertion_results
        ]
        page.add_table(["Expectation", "Worst case", "Verdict"], rows)
    return page


def add_sweep_sections(page: Page, sweep: Sweep) -> None:
    results = sweep.get_results()
    first_point = sweep.points[0]
    inputs = sweep.inputs[0]
    page.add_facts(
        {
            "Shape": "{}×{}".format(*inputs.scenes.shape[1:]),
            "Scenes": len(inputs.scenes),
            "Training images": "none" if inputs.training is None else f"{len(inputs.training):,}",
            "Trials": f"{len(sweep.get_trials().rows):,}",
            "Seed": first_point.scenario.seed,
        }
    )
    for key in first_point.values:
        fixed_values = {name: value for name, value in first_point.values.items() if name != key}
        budget = max(first_point.scenario.exposures)
        caption = f"Means over the scenes at a budget of {budget:,}" + (
            f", with {_format_assignments(fixed_values)}." if fixed_values else "."
        )
        page.add_heading(f"Against {key}")
        page.add_figure(_plot_sweep_axis(results.select_rows(fixed_values | {"exposures": budget}), key), caption)
    for point, inputs in zip(sweep.points[:_MAX_SECTION_COUNT], sweep.inputs, strict=False):
        page.add_heading(_format_assignments(point.values) or "Results")
        _add_point_section(page, results.select_rows(point.values), inputs)
    if len(sweep.points) > _MAX_SECTION_COUNT:
        page.add_note(f"The other {len(sweep.points) - _MAX_SECTION_COUNT:,} points of the sweep are in the CSV file.")
    page.add_heading("The bench")
    page.add_table(
        ["Key", "Value", "Unit"],
        _list_bench_parameters(first_point.scenario, sweep.inputs[0], list(first_point.values)),
    )


def _add_point_section(page: Page, rows: list[Row], inputs: Inputs) -> None:
    figure = style.create_figure(3.9)
    has_bench_time = any(row["bench_time_s"] for row in rows)
    panels = figure.subplots(1, 1 + has_bench_time, sharey=True, squeeze=False)[0]
    for axes, column, label in zip(panels, ("taken", "bench_time_s"), ("Exposures", "Bench time (s)"), strict=False):
        _plot_curves(axes, rows, column, "psnr_db")
        axes.set(xlabel=label, xscale="log" if any(row[column] for row in rows) else "linear")
    panels[0].set(ylabel="PSNR (dB)")
    _add_legend(figure)
    page.add_figure(
        figure, "Means over the scenes." + has_bench_time * " Bench time is simulated, and leaves out the computing."
    )
    page.add_figure(_plot_previews(rows, inputs), "The first scene at each budget, with 0 as black and 1 as white.")
    columns = {name: column for name, column in _COLUMNS.items() if any(row[name] is not None for row in rows)}
    cells = [
        ["–" if row[name] is None else formatter(row[name]) for name, (_, formatter) in columns.items()] for row in rows
    ]
    page.add_table([title for title, _ in columns.values()], cells)


def _plot_sweep_axis(rows: list[Row], key: str) -> Figure:
    figure = style.create_figure(3.6)
    values = [row[key] for row in rows]
    is_numeric = all(
        isinstance(value, int | float) and not isinstance(value, bool) and np.isfinite(value) for value in values
    )
    rows = sorted(rows, key=lambda row: row[key]) if is_numeric else [row | {key: str(row[key])} for row in rows]
    columns = {"psnr_db": "PSNR (dB)"}
    if any(row["bench_time_s"] for row in rows):
        columns["bench_time_s"] = "Bench time (s)"
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        _plot_curves(axes, rows, key, column)
        axes.set(xlabel=key + (f" ({_get_unit(key)})" if _get_unit(key) else ""), ylabel=columns[column])
        if is_numeric and 0 < 20 * min(values) < max(values):
            axes.set(xscale="log")
        if column == "bench_time_s":
            axes.set_ylim(bottom=0)
    _add_legend(figure)
    return figure


def _plot_curves(axes: Axes, rows: list[Row], x: str, y: str) -> None:
    for index, ((label,), group) in enumerate(group_rows(rows, ["strategy"]).items()):
        points = [(row[x], row[y]) for row in group if row[x] is not None and row[y] is not None]
        line_style: Row = {"markerfacecolor": "white", "linestyle": ":"} if index >= len(style.COLOURS) else {}
        axes.plot([x for x, _ in points], [y for _, y in points], label=label, **line_style)


def _add_legend(figure: Figure) -> None:
    lines = figure.axes[0].lines
    figure.legend(handles=lines, loc="outside upper center", ncols=min(len(lines), 4))


def _plot_previews(rows: list[Row], inputs: Inputs) -> Figure:
    """A row for each strategy, and a column for each of the budgets that most strategies have."""
    strategies = group_rows(rows, ["strategy"])
    budgets = group_rows(rows, ["exposures"])
    max_strategy_count = max(map(len, budgets.values()))
    common_budgets = [budget for (budget,), group in sorted(budgets.items()) if len(group) == max_strategy_count]
    preview_budgets = common_budgets[-_MAX_PREVIEW_COLUMNS:]
    input_images: list[tuple[str, Array]] = [("Scene", inputs.scenes[0])]
    input_images += [] if inputs.reference_images is None else [("Earlier picture", inputs.reference_images[0])]
    shape = inputs.scenes.shape[1:]
    height = max(len(strategies), len(input_images))
    side = min(2.0, style.WIDTH / (len(preview_budgets) + 1))
    aspect = float(np.clip(shape[0] / shape[1], 0.4, 1.3))
    figure = style.create_figure(height * (side * aspect + 0.35), side * (len(preview_budgets) + 1.2))
    grid = figure.add_gridspec(height, len(preview_budgets) + 1)
    for row_index, (title, image) in enumerate(input_images):
        draw_image(figure.add_subplot(grid[row_index, 0]), image, title, (0, 1))
    for row_index, ((label,), group) in enumerate(strategies.items()):
        for row in (row for row in group if row["exposures"] in preview_budgets and row["preview"]):
            axes = figure.add_subplot(grid[row_index, preview_budgets.index(row["exposures"]) + 1])
            image = np.frombuffer(b64decode(row["preview"]), np.uint8).reshape(shape) / 255
            draw_image(axes, image, fill(f"{label}: {row['exposures']:,}", 24), (0, 1))
            axes.title.set_fontsize(9.5)
    return figure


def _list_bench_parameters(scenario: Scenario, inputs: Inputs, swept_keys: list[str]) -> list[list[object]]:
    values = scenario.bench.model_dump(include={"rig", "noise", "calibrate", "preloaded"}, exclude_none=True)
    values |= asdict(scenario.bench.make_rig()) if scenario.is_simulated else {}
    if inputs.recording is not None:
        values |= {"rig": "recording", "noise": values.get("noise", float(f"{inputs.recording.noise:.3g}"))}
    faults = asdict(scenario.faults).items() - asdict(Faults()).items()
    keys = {f"bench.{key}": value for key, value in values.items()}
    keys |= {f"faults.{key}": value for key, value in sorted(faults)}
    return [
        [key, "swept" if key in swept_keys else _format_value(value), _get_unit(key)] for key, value in keys.items()
    ]


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool | str) else f"{value:,.10g}"


def _get_unit(key: str) -> str:
    name = key.rpartition(".")[2]
    return _UNITS.get("time" if name.endswith("_time") else name, "")


def _format_assignments(values: Row) -> str:
    return ", ".join(f"{key} = {normalize_cell(value)}" for key, value in values.items())
