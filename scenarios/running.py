"""Run a scenario, evaluate its assertions, and write its tables and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from acquisition.io.atomic import PathLike, validate_output_path
from acquisition.views.style import apply_style

from .assertions import AssertionResult, evaluate_assertion
from .jobs import create_runner
from .journal import Journal, compute_digest, open_journal
from .loading import find_scenario, load_scenario
from .paper import Reproduction, add_reproduction_sections
from .report import add_sweep_sections, create_report_page
from .results import Row
from .schema import AnyScenario, PaperScenario, VideoScenario
from .sweep import Sweep
from .video import ANIMATION_FILE, VideoTrials

REPORT_FILE = "report.html"
RESULTS_FILE = "results.csv"
TRIALS_FILE = "trials.csv"
JOURNAL_FILE = "journal.sqlite"


class Outcome(NamedTuple):
    rows: list[Row]  # as in results.csv
    assertion_results: list[AssertionResult]
    notes: list[str]
    report: Path

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.assertion_results)


def run(
    scenario: PathLike | AnyScenario,
    output: PathLike,
    *,
    cluster: str | None = None,
    processes: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Outcome:
    """Run a scenario file, or a bundled scenario by its name. Repeating the call resumes an interrupted run.

    Jobs run in `processes` on this machine (one for each core), or on the Dask scheduler at `cluster`.
    Raises FileExistsError if the directory `output` holds another scenario's results, unless `overwrite` is set.
    """
    path = Path("scenario")
    output = Path(output)
    if not isinstance(scenario, AnyScenario):
        scenario = load_scenario(path := find_scenario(scenario))

    plan = _create_plan(scenario, path)
    for assertion in scenario.expect:  # reject invalid assertions before running any job
        evaluate_assertion(assertion, plan.get_results())
    with (
        create_runner(cluster, processes, progress) as runner,
        _open_output_directory(output, scenario, overwrite) as journal,
    ):
        plan.run(runner, journal)

    results = plan.get_results()
    assertion_results = [evaluate_assertion(assertion, results) for assertion in scenario.expect]
    results.write_csv(output / RESULTS_FILE)
    page = create_report_page(scenario.title, scenario.description, assertion_results, plan.notes)
    with apply_style():
        if isinstance(plan, Sweep):
            plan.get_trials().write_csv(output / TRIALS_FILE)
            add_sweep_sections(page, plan)
        elif isinstance(plan, VideoTrials):
            plan.add_sections(page, output)
        else:
            add_reproduction_sections(page, plan)
    page.add_link("All results, as CSV", RESULTS_FILE)
    page.save(output / REPORT_FILE, overwrite=True)
    rows = [{name: row[name] for name in (*results.keys, *results.metrics)} for row in results.rows]
    return Outcome(rows, assertion_results, plan.notes, output / REPORT_FILE)


def _create_plan(scenario: AnyScenario, path: Path) -> Sweep | Reproduction | VideoTrials:
    if isinstance(scenario, PaperScenario):
        return Reproduction(scenario, path.parent)
    return VideoTrials(scenario, path.parent) if isinstance(scenario, VideoScenario) else Sweep(scenario, path)


@contextmanager
def _open_output_directory(output: Path, scenario: AnyScenario, overwrite: bool) -> Iterator[Journal]:
    """Yield the directory's journal, after checking that no other scenario's results would be overwritten."""
    output.mkdir(parents=True, exist_ok=True)
    scenario_digest = compute_digest(scenario.model_dump(exclude={"expect"}))
    result_paths = [output / name for name in (REPORT_FILE, RESULTS_FILE, TRIALS_FILE, ANIMATION_FILE)]
    if not (output / JOURNAL_FILE).exists():
        for path in result_paths:
            validate_output_path(path, overwrite)
    with open_journal(output / JOURNAL_FILE) as journal:
        is_same_scenario = journal.get_result("results of") == scenario_digest
        if not (is_same_scenario or overwrite) and any(path.exists() for path in result_paths):
            raise FileExistsError(
                f"{output} holds the results of another scenario, or of an earlier version of this one: "
                "choose another output directory, or enable overwrite (finished trials that still apply are kept)"
            )
        yield journal
        for path in result_paths:
            path.unlink(missing_ok=True)
        journal.store_result("results of", scenario_digest)
