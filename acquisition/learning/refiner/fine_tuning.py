"""Fine-tunes the generic refiner on simulated runs over the training images, with cross-fitted exemplars."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Literal

import numpy as np
from tqdm import tqdm

from devices.typing import Array

from ...numerics.augmentation import Augmentation, augment_images
from ...parallel import limit_blas_threads, map_in_processes
from ...priors.prior import Prior, load_generic_prior, normalize_rms
from ...priors.refiner import Refiner
from ...reconstruction.gaussian.grid import MAX_CELL_COUNT
from ..exemplars import DEFAULT_AUGMENTATION, encode_exemplars
from .dataset import simulate_training_run
from .regression import regress_last_layer
from .samples import TrainingSample, evaluate_refiner

_FOLD_COUNT = 4
_MIN_IMAGE_COUNT = 100
_MIN_IMAGE_PIXELS = 16 * 16
_MAX_RUN_COUNT = 800
_MAX_SIMULATED_PIXELS = 700_000  # over all runs
_SAMPLING_RATIOS = (1 / 64, 1 / 5)  # exposures per pixel
_EXEMPLAR_RANK = 320
_EXEMPLAR_COUNT = 6000
_PIXELS_PER_STEP = 700
_LEARNING_RATE = 8e-4


def can_fine_tune(images: Array) -> bool:
    return len(images) >= _MIN_IMAGE_COUNT and _MIN_IMAGE_PIXELS <= images[0].size <= MAX_CELL_COUNT


def fine_tune_refiner(
    prior: Prior, images: Array, augmentation: Augmentation | None, rng: np.random.Generator, progress: bool
) -> Refiner | None:
    """Return a refiner for (count, rows, columns) `images`, or None if the generic one has less validation loss."""
    generic_refiner = load_generic_prior().refiner
    assert generic_refiner is not None
    pixel_count = images[0].size
    run_count = min(2 * len(images), _MAX_RUN_COUNT, _MAX_SIMULATED_PIXELS // pixel_count)
    simulate_fold = partial(_simulate_fold, prior, images, augmentation, run_count // _FOLD_COUNT)
    folds = map_in_processes(simulate_fold, range(_FOLD_COUNT), rng.spawn(_FOLD_COUNT))
    samples = list(chain.from_iterable(tqdm(folds, "simulating", _FOLD_COUNT, disable=not progress, unit=" folds")))
    split_index = len(samples) * 9 // 10
    training, validation = samples[:split_index], samples[split_index:]
    if find_spec("torch"):
        from .training import train_refiner

        step_count = run_count * pixel_count // _PIXELS_PER_STEP
        symmetries: Literal["mirror", "none"] = "mirror" if (augmentation or DEFAULT_AUGMENTATION).mirror else "none"
        refiner = train_refiner(
            generic_refiner, training, step_count, _LEARNING_RATE, rng, symmetries=symmetries, progress=progress
        )
    else:
        refiner = regress_last_layer(generic_refiner, training)
    return refiner if evaluate_refiner(refiner, validation) < evaluate_refiner(generic_refiner, validation) else None


def _simulate_fold(
    prior: Prior,
    images: Array,
    augmentation: Augmentation | None,
    run_count: int,
    fold_index: int,
    rng: np.random.Generator,
) -> list[TrainingSample]:
    """Simulate runs on one contiguous fold. The exemplars exclude it, as they will exclude any new scene."""
    is_in_fold = np.arange(len(images)) * _FOLD_COUNT // len(images) == fold_index
    with limit_blas_threads():
        if prior.exemplars and augmentation:
            training = normalize_rms(rng.permutation(images[~is_in_fold])[:_EXEMPLAR_COUNT])
            training = augment_images(training, augmentation, _EXEMPLAR_COUNT, rng)
            exemplars = encode_exemplars(training, _EXEMPLAR_RANK, rng)
            prior = replace(prior, exemplars=replace(prior.exemplars, basis=exemplars.basis, codes=exemplars.codes))
        scenes = rng.permutation(images[is_in_fold])[:run_count]
        scenes = augment_images(scenes, augmentation or DEFAULT_AUGMENTATION, run_count, rng)
        return [
            sample
            for scene in scenes / images.max()
            for sample in simulate_training_run(prior, scene, _SAMPLING_RATIOS, int(rng.integers(2**31)))
        ]
