"""Trains a wavelet network on its own rollouts, with Muon, for a given time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from devices.typing import Array

from ...numerics.spline_wavelets import HAAR, QUADRATIC
from ...numerics.unet import UnetLayout, run_unet
from ...numerics.wavelet_pyramid import MIN_LEVEL_COUNT
from ...reconstruction.wavelet.inference import FEATURE_COUNT, OUTPUT_COUNT
from ..trainer import TimedSchedule, Trainer, convolve_tensor, select_device, select_dtype
from .rollouts import RolloutKind, Rollouts
from .scene_sampler import SceneSampler

WEIGHT_DECAY = 0.02
_WARMUP_STEPS = 200
_BATCH_PIXELS = {"cuda": 2**20, "cpu": 2**16}
_BATCHES_PER_KIND = {"cuda": 1, "cpu": 8}  # small batches take turns, so that consecutive steps see different scenes


class Architecture(NamedTuple):
    layout: UnetLayout
    learning_rate: float
    kinds: tuple[RolloutKind, ...]


ARCHITECTURES = {
    "accurate": Architecture(
        UnetLayout((32, 64), (0, 1), (1, 2), FEATURE_COUNT, OUTPUT_COUNT, MIN_LEVEL_COUNT),
        3e-4,  # at 1.2e-3, most ReLUs die
        (
            *(RolloutKind(shape, QUADRATIC, False) for shape in [(128, 128), (192, 192), (256, 256), (64, 64)]),
            *(RolloutKind(shape, QUADRATIC, False) for shape in [(128, 128), (192, 192), (100, 150), (160, 160)]),
            *(RolloutKind(shape, HAAR, False) for shape in [(128, 128), (75, 90)]),
        ),
    ),
    "fast": Architecture(
        UnetLayout(
            (12, 20, 32, 32, 32), 5 * (0,), 5 * (1,), FEATURE_COUNT, OUTPUT_COUNT, MIN_LEVEL_COUNT, outer_side=1
        ),
        1.5e-3,
        (
            *(RolloutKind(shape, HAAR, True) for shape in 2 * [(128, 128), (64, 64)] + [(32, 32), (192, 192)]),
            RolloutKind((96, 128), HAAR, False),
        ),
    ),
}


def train_network(
    architecture: Architecture, initial_weights: dict[str, Array], images: Sequence[Array], schedule: TimedSchedule
) -> None:
    device, kinds = select_device(), architecture.kinds
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(int(schedule.elapsed_seconds))  # a resumed training draws other scenes
    trainer = Trainer(initial_weights, WEIGHT_DECAY)
    sampler = SceneSampler(images, [kind.shape for kind in kinds], device)
    batches = create_rollouts(kinds * _BATCHES_PER_KIND[device], sampler, _BATCH_PIXELS[device])
    steps: Sequence[Callable[[], None]] = [partial(run_training_step, trainer, rollouts) for rollouts in batches]
    steps = _capture_graphs(steps) if device == "cuda" else steps
    trainer.run_steps(steps, trainer.follow_clock(schedule), architecture.learning_rate, _WARMUP_STEPS)


def create_rollouts(kinds: Sequence[RolloutKind], sampler: SceneSampler, batch_pixels: int) -> list[Rollouts]:
    """Return a batch of about `batch_pixels` pixels for each of `kinds`."""
    counts = [max(batch_pixels // math.prod(kind.shape), 1) for kind in kinds]
    return [
        Rollouts(kind, count, sampler.draw_scenes, select_device()) for kind, count in zip(kinds, counts, strict=True)
    ]


def run_training_step(trainer: Trainer, rollouts: Rollouts) -> None:
    """Compute the gradients of one round, and advance `rollouts`."""
    trainer.compute_gradients(rollouts.compute_loss(partial(run_training_network, trainer.cast_weights()))[0])
    with torch.no_grad():
        rollouts.advance_round()


def run_training_network(weights: dict[str, Tensor], features: list[Tensor]) -> list[Tensor]:
    """Run the network in the type of `Trainer.cast_weights`, with float32 features and outputs."""
    outputs = run_unet(torch, convolve_tensor, weights, [stack.to(select_dtype()) for stack in features])
    return [output.float() for output in outputs]


def _capture_graphs(steps: Sequence[Callable[[], None]]) -> list[Callable[[], None]]:
    """Record each step as a CUDA graph. A step has thousands of small kernels, whose launches would dominate."""
    replays = []
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    for step in steps:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            step()
            step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        replays.append(graph.replay)
    torch.cuda.synchronize()
    return replays
