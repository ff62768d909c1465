"""`laser ports`, `check` and `calibrate`."""

from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
def ports() -> None:
    """List the serial ports and screens that are plugged in."""
    from devices.ports import list_ports

    entries = list_ports()
    for name, description in entries:
        click.echo(f"{name:{max(len(name) for name, _ in entries)}}  {description}")
    if not entries:
        click.echo("No serial port or screen was found. `laser serve` runs a simulated board.", err=True)


@click.command()
@options.port
def check(port: str) -> None:
    """Check whether a bench is ready. Put a white target in place first.

    Checks the link, signal, noise, saturation, linearity, settling, drift and outliers.
    Exits with 1 if one of them fails.
    """
    from acquisition.calibration import check
    from devices import connect

    with connect(port) as camera:
        report = check(camera, progress=True)
    click.echo(report)
    if not report.ready:
        raise click.exceptions.Exit(1)


@click.command()
@options.port
@click.option("-o", "--output", required=True, type=options.FILE, help="The calibration file.")
@click.option(
    "--refresh", type=options.EXISTING_FILE, help="An earlier calibration: remeasure only its offset and gain."
)
@click.option(
    "--target",
    type=click.Choice(["white", "sample", "dark"]),
    default="white",
    show_default=True,
    help="What the camera faces: a white target, any steady sample, or no light.",
)
@options.overwrite
def calibrate(port: str, output: Path, target: Any, refresh: Path | None, overwrite: bool) -> None:
    """Measure a bench. Put the target in place first.

    Finds offset, gain and noise, and any response curve, lag, delay, AC coupling, or uneven or missing light.
    """
    from acquisition.calibration import calibrate, load_calibration
    from acquisition.io.atomic import validate_output_path
    from devices import connect

    validate_output_path(output, overwrite)
    previous_calibration = load_calibration(refresh) if refresh else None
    with connect(port) as camera:
        calibration = calibrate(camera, target=target, refresh=previous_calibration, progress=True)
    calibration.save(output, overwrite=overwrite)
    click.echo(f"{calibration}\nWrote {output}")
