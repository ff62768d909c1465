"""`laser import`."""

from pathlib import Path
from typing import Any

import click

from . import options
from .runs import output_option, print_summary, validate_export_path

_MASKS_OPTIONS = {"shape", "column", "pairs"}  # the layout options that --masks takes; --patterns takes all


@click.command("import")
@click.argument("readings", type=options.EXISTING_PATH)
@output_option
@click.option(
    "--patterns",
    type=click.Choice(["hadamard", "walsh", "sequency", "fourier", "raster", "serpentine"]),
    help="Standard masks: hadamard in Sylvester's order, walsh by sequency on each axis, sequency by that of the rows.",
)
@click.option("--masks", type=options.EXISTING_PATH, help="Any other masks: an array or CSV file, or images.")
@click.option(
    "--shape", type=options.SHAPE, help="The shape of the patterns, or of masks that are flattened or enlarged."
)
@click.option("--column", help="The readings' column or variable: a name, a number from 1, or several, as 2-4 or a,b.")
@click.option("--pairs", is_flag=True, help="Positive and negative exposures are consecutive rows, or two columns.")
@click.option("--index-column", help="Each row's pattern index, or its ROW,COLUMN.  [default: the rows are in order]")
@click.option("--polarity-column", help="Above 0 for a positive exposure.  [default: a column of positive, negative]")
@click.option("--frequency-columns", metavar="FY,FX", help="A Fourier mask's vertical and horizontal cycles per field.")
@click.option("--phase-column", help="A Fourier mask's phase, in degrees, radians or steps.")
@click.option(
    "--phases",
    metavar="0,90,...",
    callback=options.parse_numbers,
    help="Without a phase column: the phases of each frequency's rows or columns.",
)
@click.option("--bands", type=click.IntRange(min=1), help="Average adjacent channels into this many bands.")
@click.option("--model", type=options.EXISTING_FILE, help="From `laser learn`.")
@options.metadata
@options.wavelengths
@options.overwrite
def import_(
    readings: Path,
    output: Path,
    patterns: str | None,
    masks: Path | None,
    bands: int | None,
    model: Path | None,
    metadata: dict[str, Any] | None,
    wavelengths: list[float] | None,
    overwrite: bool,
    **layout: Any,
) -> None:
    """Make a run and its picture from data that another program recorded.

    READINGS is a SPAS or ONE-PIX acquisition, or, with --patterns or --masks, a .npy, .npz, .mat, .h5 or text file.
    """
    from acquisition import load_model, recorded
    from acquisition.recorded.one_pix import is_one_pix

    layout = {name: value for name, value in layout.items() if value}
    if patterns and masks:
        raise click.UsageError("give --patterns or --masks, not both")
    if patterns and "shape" not in layout:
        raise click.UsageError("--patterns needs --shape, such as 32x32")
    for name in layout:
        if not patterns and not (masks and name in _MASKS_OPTIONS):
            alternative = " or --masks" if name in _MASKS_OPTIONS else ""
            raise click.UsageError(f"--{name.replace('_', '-')} needs --patterns{alternative}")
    validate_export_path(output, overwrite)
    arguments = {"bands": bands, "model": model and load_model(model), **layout}
    if patterns:
        result = recorded.import_scan(readings, patterns, **arguments)
    elif masks:
        result = recorded.import_recording(masks, readings, **arguments)
    else:
        result = (recorded.import_one_pix if is_one_pix(readings) else recorded.import_spas)(readings, **arguments)
    result = result.annotate(metadata=metadata, wavelengths=wavelengths)
    result.save(output, overwrite=overwrite)
    print_summary(result, output)
