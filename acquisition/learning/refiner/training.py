"""Trains all layers of a refiner by gradient descent. It needs PyTorch."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import torch
from tqdm import tqdm

from ...priors.refiner import STD_FEATURE, STRIDE, Refiner, run_network
from ..trainer import TimedSchedule, Trainer, convolve_tensor, seed_torch, select_device, select_dtype
from .samples import TrainingSample, compute_losses

_BATCH_PIXELS = 2**14
_MIN_SAMPLE_PIXELS = 512  # a smaller sample counts as this, which limits the batch size
_WARMUP_STEPS = 25
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.2


def train_refiner(
    initial_refiner: Refiner,
    samples: Sequence[TrainingSample],
    schedule: int | TimedSchedule,
    learning_rate: float,
    rng: np.random.Generator,
    *,
    symmetries: Literal["none", "mirror", "all"],
    batch_pixels: int = _BATCH_PIXELS,
    progress: bool = False,
) -> Refiner:
    """Return the trained refiner. Samples are shifted at random against the network's cells, which limits overfitting.

    `schedule` is a number of steps, or a time. `symmetries` are those of the scenes.
    With "all", the refiner learns no orientation or position.
    """
    samples_by_shape: dict[tuple[int, ...], list[TrainingSample]] = {}
    for sample in samples:
        samples_by_shape.setdefault(sample.error.shape, []).append(sample)
    trainer = Trainer(initial_refiner.weights, _WEIGHT_DECAY, _MOMENTUM)

    def draw_sample(candidates: list[TrainingSample]) -> TrainingSample:
        sample = candidates[rng.integers(len(candidates))]
        if symmetries == "mirror" and rng.random() < 0.5:
            sample = sample.mirror_scene()
        return sample.shift_grid(*rng.integers(STRIDE, size=2))

    def run_step() -> None:
        candidates = samples_by_shape[samples[int(rng.integers(len(samples)))].error.shape]
        batch_size = max(batch_pixels // max(candidates[0].error.size, _MIN_SAMPLE_PIXELS), 1)
        symmetry = int(rng.integers(8 if symmetries == "all" else 1))
        batch = [draw_sample(candidates).apply_symmetry(symmetry) for _ in range(batch_size)]
        maps, errors = (torch.from_numpy(np.stack(arrays)).to(select_device()) for arrays in zip(*batch, strict=True))
        predictions = run_network(torch, convolve_tensor, trainer.cast_weights(), maps.to(select_dtype()))
        predictions = predictions.float() * (maps[..., STD_FEATURE, None] > 0)
        trainer.compute_gradients(compute_losses(torch, predictions, errors.float()).mean())

    fractions: Iterable[float]
    if isinstance(schedule, TimedSchedule):
        fractions = trainer.follow_clock(schedule)
    else:
        fractions = tqdm(np.arange(schedule) / schedule, "tuning", disable=not progress, unit=" steps")
    with seed_torch(0):
        trainer.run_steps([run_step], fractions, learning_rate, _WARMUP_STEPS)
    return Refiner(trainer.copy_weights())
