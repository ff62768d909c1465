"""`laser acquire`, `export`, `reconstruct` and `report`."""

import warnings
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .video import parse_frames, print_video_summary

if TYPE_CHECKING:
    from acquisition import Result


output_option = click.option(
    "-o", "--output", required=True, type=options.FILE, help="A new .run, or any format of `laser export`."
)
_model_option = click.option(
    "--model", type=options.EXISTING_FILE, help="From `laser learn`.  [default: a generic model]"
)


@click.command()
@options.port
@click.option("-o", "--output", required=True, type=options.FILE, help="The run file. It is never overwritten.")
@click.option("--exposures", type=int, help="The budget.  [default: a quarter of the pixels; for a walk or scan, none]")
@_model_option
@click.option(
    "--calibration", type=options.EXISTING_FILE, help="From `laser calibrate`. Without it, units are relative."
)
@click.option("--resume", is_flag=True, help="Finish the run in the output file, with its model and camera.")
@click.option("--strategy", help="adaptive, stack, queue, hadamard, ...  [default: adaptive; queue for a tree]")
@click.option("--threshold", type=float, help="A walk's least significant coefficient.  [default: 3 times its noise]")
@click.option("--quality", type=float, metavar="DB", help="Stop when the expected PSNR reaches this.")
@click.option("--reference", type=options.EXISTING_FILE, help="An earlier image or .run: look for what changed.")
@click.option("--least-time", is_flag=True, help="Minimize bench time instead of the exposure count.")
@click.option("--roi", metavar="REGION", help="Image only TOP:BOTTOM,LEFT:RIGHT, or the white pixels of an image.")
@options.metadata
@options.wavelengths
@click.option("--live", is_flag=True, help="Show the picture in the browser as it forms.")
def acquire(port: str, output: Path, model: Path | None, calibration: Path | None, **settings: Any) -> None:
    """Take a picture, and record the run.

    Readings are saved as they come. Ctrl-C keeps the picture so far, and --resume finishes the run.
    """
    import acquisition
    from devices import connect

    loaded_model = acquisition.load_model(model) if model else None
    settings["calibration"] = calibration and acquisition.load_calibration(calibration)
    try:
        with connect(port) as camera:
            result = acquisition.acquire(camera, loaded_model, record=output, progress=True, **settings)
    except acquisition.AcquisitionInterrupted as interruption:
        print_summary(interruption.result, output)
        click.echo("Add --resume to finish it.", err=True)
        raise click.exceptions.Exit(options.EXIT_INTERRUPTED) from None
    print_summary(result, output)


@click.command()
@click.argument("run", type=options.EXISTING_FILE)
@click.argument("file", type=options.FILE)
@options.overwrite
@click.option("--frames", metavar="START:STOP:STEP", callback=parse_frames, help="Export only these frames of a video.")
def export(run: Path, file: Path, frames: slice | None, overwrite: bool) -> None:
    """Write a run's picture for other programs.

    FILE ends in .npy, .png, .tif, .csv or .hdr (ENVI) for the picture, or in .h5 for the masks and readings too.
    For a video it ends in .tif or .npy for a stack, .gif, .webp or .png for an animation, or .h5.
    """
    from acquisition import load_run, load_video
    from acquisition.video.recording import is_video

    if frames is not None or is_video(run):
        video = load_video(run)[frames or slice(None)]
        video.save(file, overwrite=overwrite)
        print_video_summary(video, file)
        return
    validate_export_path(file, overwrite)
    result = load_run(run)
    with _ignore_result_warnings():
        result.save(file, overwrite=overwrite)
    print_summary(result, file)


@click.command()
@click.argument("run", type=options.EXISTING_FILE)
@output_option
@_model_option
@click.option("--exposures", type=click.IntRange(min=1), help="Use only this many exposures, from the start.")
@options.overwrite
def reconstruct(run: Path, output: Path, model: Path | None, exposures: int | None, overwrite: bool) -> None:
    """Reconstruct a run's picture, with another model or fewer exposures."""
    import acquisition

    validate_export_path(output, overwrite)
    result = acquisition.reconstruct(run, acquisition.load_model(model) if model else None, exposures=exposures)
    with _ignore_result_warnings():
        result.save(output, overwrite=overwrite)
    print_summary(result, output)


@click.command()
@click.argument("run", type=options.EXISTING_FILE)
@click.option("-o", "--output", required=True, type=options.FILE, help="The page to write, ending in .html.")
@click.option("--scene", type=options.EXISTING_FILE, help="An image of the true scene: adds error against exposures.")
@click.option("--model", type=options.EXISTING_FILE, help="The run's model, to make that curve with.")
@options.overwrite
def report(run: Path, output: Path, scene: Path | None, model: Path | None, overwrite: bool) -> None:
    """Show a run as one HTML page.

    The page has the picture and its error, the walk, the masks, the readings and the bench time.
    """
    from acquisition import load_model, load_run, views

    loaded_model = load_model(model) if model else None
    result = load_run(run)
    with _ignore_result_warnings():
        views.report(result, output, scene=scene, model=loaded_model, title=run.name, overwrite=overwrite)
    click.echo(f"Wrote {output}")
    if result.incomplete_note:
        click.echo(result.incomplete_note, err=True)


def validate_export_path(path: Path, overwrite: bool) -> None:
    from acquisition.runs.export import validate_export_path

    validate_export_path(path, overwrite)


def print_summary(result: Result, path: Path) -> None:
    error = "" if result.expected_error is None else f", expected rms error {result.expected_error:.3g}"
    units = "" if result.calibrated else " in relative units"
    duration = f" in {result.bench_time:,.2f} s" if result.bench_time else ""
    dimensions = "x".join(map(str, result.image.shape))
    click.echo(f"Wrote {path}: {result.exposures:,} exposures{duration}, a picture of {dimensions}{units}{error}")
    if path.suffix.lower() == ".png":
        from acquisition.runs.export.pictures import describe_png_scale

        click.echo(describe_png_scale(result.run, result))
    for note in filter(None, [result.incomplete_note, *result.notes]):
        click.echo(note, err=True)


def _ignore_result_warnings() -> AbstractContextManager[object]:
    """The commands print the same text themselves, without Python's source location."""
    from acquisition import ResultWarning

    return warnings.catch_warnings(action="ignore", category=ResultWarning)
