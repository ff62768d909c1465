"""Fine-tunes the shipped accurate wavelet network on a user's images. It needs PyTorch."""

from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from devices.typing import Array

from ...io.npz import Arrays
from ...numerics.spline_wavelets import HAAR, QUADRATIC
from ...priors.shipped import load_shipped_weights
from ..exemplars import split_images
from ..trainer import Trainer, seed_torch, select_device
from .rollouts import RolloutKind
from .scene_sampler import SceneSampler
from .training import WEIGHT_DECAY, create_rollouts, run_training_network, run_training_step

_STEP_COUNT = 300
_WARMUP_STEPS = 20
_LEARNING_RATE = 1e-3
_BATCH_PIXELS = 2**16
_MAX_CROP_SIDE = 128
_SHIFT_MARGIN = 2  # pixels of padding, so that crops of a whole image differ
_ORDERS = QUADRATIC, QUADRATIC, QUADRATIC, HAAR
_VALIDATION_ROUNDS = 14


def fine_tune_network(images: Array, seed: int, progress: bool) -> Arrays | None:
    """Return weights for (count, rows, columns) `images`, or None if the shipped ones have less validation error."""
    shape = min(images.shape[1], _MAX_CROP_SIDE), min(images.shape[2], _MAX_CROP_SIDE)
    kinds = [RolloutKind(shape, order, uses_spots=False) for order in _ORDERS]
    validation, training = (_create_sampler(part, kinds) for part in split_images(images))
    shipped_weights = load_shipped_weights("accurate")
    with seed_torch(seed):
        trainer = Trainer(shipped_weights, WEIGHT_DECAY)
        steps = [partial(run_training_step, trainer, each) for each in create_rollouts(kinds, training, _BATCH_PIXELS)]
        schedule = tqdm(np.arange(_STEP_COUNT) / _STEP_COUNT, "tuning", disable=not progress, unit=" steps")
        trainer.run_steps(steps, schedule, _LEARNING_RATE, _WARMUP_STEPS)
    # Rounded as they are stored.
    weights = {name: array.astype(np.float16).astype(np.float32) for name, array in trainer.copy_weights().items()}
    error, shipped_error = (_evaluate_weights(each, kinds, validation, seed) for each in (weights, shipped_weights))
    return weights if error < shipped_error else None


def _create_sampler(images: Array, kinds: list[RolloutKind]) -> SceneSampler:
    padded = [np.pad(image / np.abs(image).max(), _SHIFT_MARGIN, "edge") for image in images]
    return SceneSampler(padded, [kind.shape for kind in kinds], select_device(), augment=False)


def _evaluate_weights(weights: Arrays, kinds: list[RolloutKind], sampler: SceneSampler, seed: int) -> float:
    """Return the mean log squared error over rollouts. Their scenes and noise depend on `seed` alone."""
    network = partial(run_training_network, Trainer(weights, WEIGHT_DECAY).cast_weights())
    log_errors = []
    with seed_torch(seed), torch.no_grad():
        for rollouts in create_rollouts(kinds, sampler, _BATCH_PIXELS) * _VALIDATION_ROUNDS:
            log_errors.append(float(rollouts.compute_loss(network)[1]))
            rollouts.advance_round()
    return float(np.mean(log_errors))
