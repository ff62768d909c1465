"""Trains the shipped refiner on simulated runs, with and without exemplars. It needs PyTorch."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from joblib import cpu_count

from devices.typing import Array

from ...numerics.augmentation import Augmentation, augment_images
from ...parallel import limit_blas_threads, map_in_processes
from ...priors.prior import load_generic_prior, normalize_rms
from ...priors.refiner import Refiner
from ..exemplars import NEIGHBOR_COUNTS, RESIDUAL_FRACTIONS, encode_exemplars
from ..synthetic_scenes import generate_scene, generate_scene_family
from ..trainer import TimedSchedule, select_device
from .dataset import simulate_training_run
from .samples import TrainingSample
from .training import train_refiner

# By scene size: the range of exposures per pixel.
_SAMPLING_RATIOS = {64: (1 / 80, 1 / 5), 48: (1 / 80, 1 / 3), 32: (1 / 60, 1 / 2), 16: (1 / 3, 2.5)}
_SIZE_PROBABILITIES = 0.2, 0.4, 0.33, 0.07
_GENERIC_RUN_COUNT = 40  # for each family of scenes
_EXEMPLAR_RUN_COUNT = 16
_SIMULATION_FRACTION = 0.5  # of the time
_MAX_SAMPLE_COUNT = 100_000  # about 5 GB
_BATCH_PIXELS = {"cuda": 2**17, "cpu": 2**14}
_LEARNING_RATE = 6e-4


def pretrain_refiner(initial_weights: dict[str, Array], images: Sequence[Array], schedule: TimedSchedule) -> None:
    """Simulate runs for part of the time that remains, and train on them for the rest."""
    start = time.monotonic()
    rng = np.random.default_rng(int(schedule.elapsed_seconds))
    seconds = _SIMULATION_FRACTION * (schedule.total_seconds - schedule.elapsed_seconds)
    simulate = partial(simulate_samples, images, seconds, _MAX_SAMPLE_COUNT // cpu_count())
    samples = list(chain.from_iterable(map_in_processes(simulate, rng.spawn(cpu_count()))))
    schedule = schedule._replace(elapsed_seconds=schedule.elapsed_seconds + min(time.monotonic() - start, seconds))
    batch_pixels = _BATCH_PIXELS[select_device()]
    train_refiner(
        Refiner(initial_weights), samples, schedule, _LEARNING_RATE, rng, symmetries="all", batch_pixels=batch_pixels
    )


def simulate_samples(
    images: Sequence[Array], seconds: float, max_count: int, rng: np.random.Generator
) -> list[TrainingSample]:
    """Simulate runs on unrelated scenes and on families with exemplars, until a limit is reached; at least one run."""
    deadline, prior = time.monotonic() + seconds, load_generic_prior()
    samples: list[TrainingSample] = []
    with limit_blas_threads():
        while True:
            size = int(rng.choice(list(_SAMPLING_RATIOS), p=_SIZE_PROBABILITIES))
            held_out, training = np.split(generate_scene_family(images, 200, size, rng), [_EXEMPLAR_RUN_COUNT])
            augmented = augment_images(normalize_rms(training), Augmentation(1 / 64, mirror=False), 1000, rng)
            exemplars = replace(
                encode_exemplars(augmented, 192, rng),
                neighbor_count=np.array(rng.choice(NEIGHBOR_COUNTS)),
                residual_fraction=np.array(rng.choice(RESIDUAL_FRACTIONS)),
            )
            runs = [(prior, generate_scene(images, size, rng)) for _ in range(_GENERIC_RUN_COUNT)]
            for run_prior, scene in runs + [(replace(prior, exemplars=exemplars), scene) for scene in held_out]:
                samples += simulate_training_run(run_prior, scene, _SAMPLING_RATIOS[size], int(rng.integers(2**31)))
                if len(samples) >= max_count or time.monotonic() > deadline:
                    return samples
