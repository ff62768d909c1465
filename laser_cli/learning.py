"""`laser learn`: training images in, a model file out."""

from pathlib import Path
from typing import Any

import click

from . import options

_POSITIVE_INT = click.IntRange(min=1)


@click.command()
@click.argument("images", nargs=-1, required=True, type=options.EXISTING_PATH)
@click.option("-o", "--output", required=True, type=options.FILE, help="The model file to write.")
@click.option("--shape", type=options.SHAPE, help="The camera's shape. Images are cropped and resized to it.")
@click.option(
    "--method",
    type=click.Choice(["adaptive", "laser"]),
    default="adaptive",
    show_default=True,
    help="A prior for adaptive masks, or the LASeR paper's tree.",
)
@click.option("--white", type=float, help="The stored value of full brightness, such as 4095 for 12 bits.")
@click.option("--quick", is_flag=True, help="adaptive: skip fine-tuning the network, which takes most of the time.")
@options.seed
@click.option("--depth", type=_POSITIVE_INT, help="laser: levels of the tree.  [default: up to 511 atoms]")
@click.option("--degree", type=_POSITIVE_INT, help="laser: children of each atom.  [default: 2]")
@click.option("--norm", type=click.Choice(["l2", "linf"]), help="laser: the tree penalty's norm.  [default: l2]")
@click.option("--penalty", type=float, help="laser: the weight of the penalty, lambda.  [default: from the data]")
@click.option("--rounds", type=_POSITIVE_INT, help="laser: the maximum number of iterations.  [default: 100]")
@click.option("--cluster", metavar="ADDRESS", help="laser: a Dask scheduler to run the jobs on.")
@options.overwrite
def learn(images: tuple[Path, ...], output: Path, overwrite: bool, **settings: Any) -> None:
    """Learn a model from training images.

    IMAGES are directories (searched recursively), image files, TIFF stacks, .npy or .npz arrays, or .run files.
    """
    from acquisition import learning
    from acquisition.io.atomic import validate_output_path

    validate_output_path(output, overwrite)
    model = learning.learn(images[0] if len(images) == 1 else images, progress=True, **settings)
    model.save(output, overwrite=overwrite)
    click.echo(f"Wrote {output}, a model for scenes of {model.shape[0]}x{model.shape[1]}.")
