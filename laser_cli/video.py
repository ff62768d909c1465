"""`laser video`, and the export of its files."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options

if TYPE_CHECKING:
    from acquisition import Video


@click.command()
@options.port
@click.option("-o", "--output", required=True, type=options.FILE, help="The run file. It is never overwritten.")
@click.option("--exposures-per-frame", required=True, type=int, help="Reference masks included.")
@click.option("--frame-count", type=int, help="[default: until Ctrl-C]")
@click.option("--interval", type=float, metavar="SECONDS", help="For a time-lapse: from one frame's start to the next.")
@click.option("--model", type=options.EXISTING_FILE, help="From `laser learn`: a prior for the first frames.")
@click.option(
    "--calibration", type=options.EXISTING_FILE, help="From `laser calibrate`. Without it, units are relative."
)
@click.option("--roi", metavar="REGION", help="Image only TOP:BOTTOM,LEFT:RIGHT, or the white pixels of an image.")
@click.option("--live", is_flag=True, help="Show the video in the browser.")
@options.metadata
def video(port: str, output: Path, model: Path | None, calibration: Path | None, **settings: Any) -> None:
    """Take a video or a time-lapse, and record it.

    Frames are saved as they come. `laser export` makes a TIFF stack, an HDF5 file or an animation of them.
    """
    from tqdm import tqdm

    import acquisition
    from devices import connect

    loaded_model = acquisition.load_model(model) if model else None
    settings["calibration"] = calibration and acquisition.load_calibration(calibration)
    notes: set[str] = set()
    with connect(port) as camera:
        frames = acquisition.acquire_video(camera, loaded_model, record=output, progress=True, **settings)
        with closing(frames), tqdm(total=settings["frame_count"], unit=" frames", leave=False) as bar:
            try:
                for frame in frames:
                    bar.update()
                    for note in set(frame.notes) - notes:
                        bar.write(f"Frame {frame.index}: {note}", file=bar.fp)
                    notes.update(frame.notes)
            except KeyboardInterrupt:
                if not output.exists():
                    raise
    recorded = acquisition.load_video(output)
    print_video_summary(recorded, output)
    if settings["frame_count"] not in (None, len(recorded)):
        click.echo("Interrupted: the file has the frames so far.", err=True)
        raise click.exceptions.Exit(options.EXIT_INTERRUPTED)


def parse_frames(context: click.Context, option: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    try:
        bounds = [int(part) if part else None for part in text.split(":")]
        if 2 <= len(bounds) <= 3 and bounds[2:] != [0]:
            return slice(*bounds)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not START:STOP or START:STOP:STEP, such as 100:400 or ::10")


def print_video_summary(video: Video, path: Path) -> None:
    summary = f"Wrote {path}: {len(video):,} frames"
    if video:
        dimensions = "x".join(map(str, video[0].image.shape))
        duration = abs(video[-1].time - video[0].time)
        summary += f" of {dimensions}" + ("" if video.calibrated else " in relative units")
        summary += f", at {(len(video) - 1) / duration:.3g} a second" if duration else ""
    click.echo(summary)
    for note in video.notes:
        click.echo(note, err=True)
