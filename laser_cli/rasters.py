"""`laser denoise` and `laser learn-dictionary`: remote-sensing rasters."""

from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@click.argument("raster", type=options.EXISTING_PATH)
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="The GeoTIFF, or directory, to write."
)
@click.option("--reference", type=options.EXISTING_FILE, help="Another image of the same area, on any grid.")
@click.option(
    "--noise",
    callback=options.parse_numbers,
    metavar="SIGMA",
    help="Standard deviation in stored units, for all bands or for each (4,4,9).  [default: estimated]",
)
@options.cluster
@options.seed
@options.overwrite
def denoise(raster: Path, output: Path, **settings: Any) -> None:
    """Remove the noise from a GeoTIFF or ENVI raster, or from a directory of them.

    The output keeps the raster's georeferencing, data type and nodata.
    """
    from acquisition import rasters

    for path, noise in rasters.denoise(raster, output, progress=True, **settings).items():
        levels = " ".join(f"{level:.3g}" for level in noise[:12]) + " ..." * (len(noise) > 12)
        click.echo(f"Wrote {path}. Noise by band, {'as given' if settings['noise'] else 'estimated'}: {levels}")


@click.command()
@click.argument("rasters", type=options.EXISTING_PATH)
@click.option("-o", "--output", required=True, type=options.FILE, help="The model file, which is also the checkpoint.")
@click.option("--resume", is_flag=True, help="Resume from the output, with the data that it has not processed.")
@click.option(
    "--swarm",
    type=options.EXISTING_FILE,
    metavar="REFERENCE",
    help="Add the particle swarm step, guided by this raster of the same area.",
)
@options.cluster
@options.seed
@options.overwrite
def learn_dictionary(rasters: Path, output: Path, **settings: Any) -> None:
    """Learn a patch dictionary from a GeoTIFF or ENVI raster, or from a directory of them.

    `laser reconstruct --model` takes it as the prior for a run of any shape.
    """
    from acquisition.rasters import learn_dictionary

    dictionary = learn_dictionary(rasters, output, progress=True, **settings).dictionary
    assert dictionary is not None
    click.echo(
        f"{output} holds {len(dictionary.atoms)} atoms, learned from {dictionary.batch_count} batches of patches."
    )
