"""Trains a shipped part of the generic prior again: python -m acquisition.learning --help"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np

from devices.extras import import_optional
from devices.typing import Array

from .. import samples
from ..io.atomic import validate_output_path
from ..io.npz import Arrays
from ..priors.prior import normalize_rms
from ..priors.refiner import LAYOUT
from ..priors.shipped import read_weights, save_weights
from ..priors.storage import validate_weights
from .corpus import read_corpus
from .prior import learn_patch_gmm
from .synthetic_scenes import generate_scene
from .technical_scenes import generate_technical_scene

_IMAGES_PER_GENERATED_SCENE = 10
_MIN_IMAGE_SIDE = 64
_MIXTURE_SCENE_COUNT = 1800
_MIXTURE_LEAVES_COUNT = 700  # scenes of dead leaves, for sharp edges


@click.command()
@click.argument("part", type=click.Choice(["accurate", "fast", "refiner", "mixture"]))
@click.argument("sources", metavar="IMAGES...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=60.0, show_default=True, help="A network's total time, with that before --resume.")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The weights.")
@click.option("--resume", is_flag=True, help="Continue a network from the weights in the output file.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output file.")
def main(part: str, sources: tuple[Path, ...], minutes: float, output: Path, resume: bool, overwrite: bool) -> None:
    """Train a wavelet network, the refiner or the patch mixture on IMAGES (directories or files) and generated scenes.

    Networks train on a GPU if there is one. Their output file is the checkpoint: it is replaced every 20 seconds.
    """
    try:
        if not 0 < minutes < math.inf:
            raise ValueError(f"--minutes must be positive and finite, not {minutes}")
        if resume and (part == "mixture" or not output.exists()):
            raise ValueError(f'there is no checkpoint of "{part}" to resume at {output}')
        validate_output_path(output, overwrite or resume)
        if part == "mixture":
            save_weights(output, _fit_mixture(_read_images(sources)))
        else:
            _train_network(part, sources, minutes, output, resume)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        raise click.ClickException(str(error)) from error


def _read_images(sources: tuple[Path, ...]) -> list[Array]:
    images = read_corpus(sources, _MIN_IMAGE_SIDE)
    return [*images, *map(generate_technical_scene, range(math.ceil(len(images) / _IMAGES_PER_GENERATED_SCENE)))]


def _fit_mixture(images: list[Array]) -> Arrays:
    """Fit one mixture for all levels and positions: patch statistics are roughly scale-invariant and stationary."""
    rng = np.random.default_rng(0)
    scenes = np.array([generate_scene(images, _MIN_IMAGE_SIDE, rng) for _ in range(_MIXTURE_SCENE_COUNT)])
    leaves = samples.generated("leaves", _MIXTURE_LEAVES_COUNT, scenes.shape[1:], 0)
    gmm = learn_patch_gmm(normalize_rms(np.concatenate([scenes, leaves])), 0, rng)
    return replace(gmm, spatial_weights=gmm.spatial_weights.mean(axis=(0, 1), keepdims=True)).to_arrays()


def _train_network(part: str, sources: tuple[Path, ...], minutes: float, output: Path, resume: bool) -> None:
    import_optional("torch", "train")
    from .refiner.pretraining import pretrain_refiner
    from .trainer import TimedSchedule
    from .wavelet_network.training import ARCHITECTURES, train_network

    train: Callable[[Arrays, list[Array], TimedSchedule], None]
    if part == "refiner":
        train, weights = pretrain_refiner, LAYOUT.initialize_weights()
    else:
        train, weights = partial(train_network, ARCHITECTURES[part]), ARCHITECTURES[part].layout.initialize_weights()
    elapsed_seconds = 0.0
    if resume:
        shapes = {name: weight.shape for name, weight in weights.items()}
        try:
            weights, elapsed_seconds = read_weights(output)
            validate_weights(weights, shapes)
        except ValueError as error:
            raise ValueError(f'cannot resume the "{part}" network from {output}: {error}') from error
        if elapsed_seconds >= 60 * minutes:
            raise ValueError(f"{output} has trained for {elapsed_seconds / 60:.3g} minutes already: raise --minutes")

    def save_checkpoint(weights: Arrays, seconds: float, loss: float) -> None:
        save_weights(output, {name: array.astype(np.float16) for name, array in weights.items()}, seconds)
        click.echo(f"{seconds / 60:.1f} of {minutes:g} minutes: mean loss {loss:.4f}")

    train(weights, _read_images(sources), TimedSchedule(elapsed_seconds, 60 * minutes, save_checkpoint))


if __name__ == "__main__":
    main()
