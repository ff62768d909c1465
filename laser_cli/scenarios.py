"""`laser demo`, `run` and `laser paper`."""

from pathlib import Path
from typing import Any

import click

from . import options


def _add_run_options(command: Any) -> Any:
    for option in (
        click.option("--overwrite", is_flag=True, help="Replace other results in the directory."),
        options.cluster,
        click.option(
            "--processes", type=click.IntRange(1, 1024), help="Local worker processes.  [default: one for each core]"
        ),
        click.option(
            "-o", "--output", required=True, type=options.DIRECTORY, help="A directory for the report and tables."
        ),
    ):
        command = option(command)
    return command


def _list_bundled(context: click.Context, parameter: click.Parameter, requested: bool) -> None:
    if requested:
        from scenarios.loading import BUNDLED, load_scenario

        for name, path in BUNDLED.items():
            click.echo(f"{name:<20}{load_scenario(path).title}")
        click.echo(f"\nTo copy and change one, find its file in {path.parent}")
        context.exit()


@click.command()
@click.option("-o", "--output", default="demo", show_default=True, type=options.DIRECTORY, help="The output directory.")
@options.seed
@options.overwrite
def demo(output: Path, seed: int, overwrite: bool) -> None:
    """Learn, sense and report, with no files or hardware.

    A simulated board senses unseen scenes adaptively, with a Hadamard scan, and with the paper's walk.
    It takes under a minute.
    """
    from scenarios.demo import run_demo

    for comparison in run_demo(output, seed=seed, overwrite=overwrite, progress=True):
        click.echo(comparison)
    click.echo(f"Open {output / 'report.html'}")


@click.command()
@click.argument("scenario")
@_add_run_options
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_bundled,
    help="List the bundled scenarios.",
)
def run(scenario: str, **settings: Any) -> None:
    """Run a scenario on a simulated bench, for a report and a table.

    SCENARIO is a TOML file, or the name of a bundled one. Repeating the command resumes an interrupted run.
    The exit status is 1 if one of the scenario's expectations fails.
    """
    _run_scenario(scenario, settings)


@click.command()
@click.argument("experiment", type=click.Choice(["photographs", "synthetic"]))
@click.argument("images", type=options.EXISTING_PATH, required=False)
@_add_run_options
@options.seed
def paper(experiment: str, images: Path | None, seed: int, **settings: Any) -> None:
    """Reproduce one of the LASeR paper's experiments at full size.

    The photographs come from the directory IMAGES: 163 to learn from, and up to as many unseen ones.
    """
    from scenarios.schema import ExperimentConfig, PaperScenario

    if (images is None) == (experiment == "photographs"):
        raise click.UsageError(
            "the photographs experiment takes a directory of IMAGES, and the synthetic one takes none"
        )
    config = ExperimentConfig.model_validate({"experiment": experiment} | ({"path": str(images)} if images else {}))
    _run_scenario(PaperScenario(title=f"The LASeR paper's experiment: {experiment}", seed=seed, paper=config), settings)


def _run_scenario(scenario: Any, settings: dict[str, Any]) -> None:
    import scenarios

    try:
        outcome = scenarios.run(scenario, progress=True, **settings)
    except KeyboardInterrupt:
        click.echo("Interrupted. Repeat the command to resume.", err=True)
        raise click.exceptions.Exit(options.EXIT_INTERRUPTED) from None
    for note in outcome.notes:
        click.echo(note, err=True)
    for result in outcome.assertion_results:
        click.echo(f"{'passed' if result.passed else 'FAILED'}  {result.description}: {result.worst_case}")
    click.echo(f"Wrote {outcome.report}, and results.csv beside it")
    if not outcome.passed:
        raise click.exceptions.Exit(1)
