"""Train the video networks on generated clips. It needs PyTorch.

    python -m acquisition.learning.video_network.training PHOTOGRAPH_DIRECTORY [--steps N] [--resume]

The filter runs with the weights under training, so they learn from the states that they cause. Gradients stop between
frames.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from PIL import Image

from ...banks.pyramid import MultiplexedBank, SpotBank
from ...io.images import list_files
from ...io.npz import save_arrays
from ...measurement import Noise
from ...numerics.haar_pyramid import Floats, HaarPyramid
from ...priors.storage import flatten_groups
from ...reconstruction.video.features import compute_power
from ...reconstruction.video.multiplexed import MultiplexedSensing
from ...reconstruction.video.network import (
    HIDDEN_LAYERS,
    WEIGHTS_KIND,
    WEIGHTS_PATH,
    Weights,
    blend_candidates,
    forecast_variances,
    load_networks,
)
from ...reconstruction.video.spots import SpotSensing
from ...strategies.video.strategy import VideoStrategy
from .clips import draw_log_uniform, generate_clip
from .simulation import simulate_frames

LAYOUTS: dict[str, tuple[int, int, list[float]]] = {  # inputs, width, biases
    "forecast": (39, 24, [0.0] * 9),
    "blend": (61, 40, [1.0] * 2 + [0.0] * 7 + [-0.5] * 6),
}
_CLIP_COUNT = 12  # that advance in turn
_BUFFER_SIZE = 1000
_BATCH_SIZE = 3
_RESET_REPEAT_COUNT = 4  # the first frame of a scene is rare, and unlike the others


class Sample(NamedTuple):
    """One frame. The arrays are (3, cell_count) details, relative to the scene's brightness."""

    pyramid: HaarPyramid
    forecast_inputs: dict[str, Floats] | None  # from the frame before; None at the start and after a cut
    blend_inputs: dict[str, Floats]
    truth: Floats
    last_truth: Floats
    prediction: Floats


def generate_samples(
    networks: dict[str, Weights], photographs: Sequence[Image.Image], rng: np.random.Generator
) -> Iterator[Sample]:
    while True:
        side, level_count = [(64, 4), (64, 4), (96, 4), (96, 5), (48, 3)][rng.integers(5)]
        exposure_count = int(side**2 * draw_log_uniform(rng, 0.025, 0.06) * {3: 3, 4: 1, 5: 0.5}[level_count])
        sensing: SpotSensing | MultiplexedSensing
        if rng.random() < 0.35:
            sensing = MultiplexedSensing(MultiplexedBank((side, side), level_count))
            detector_std = draw_log_uniform(rng, 0.15, 3) * side / 128
        else:
            sensing = SpotSensing(SpotBank((side, side), level_count))
            detector_std = draw_log_uniform(rng, 0.003, 0.15) * rng.integers(2)
        noise = Noise(np.array([4e-6 + detector_std**2]), np.array([1 / draw_log_uniform(rng, 1e3, 4e4)]))
        strategy = VideoStrategy(sensing, noise, networks=networks)
        estimator = strategy.estimators[0]
        clip = generate_clip(rng, photographs, side, cut_probability=0.015)
        speed = 1 if rng.random() < 0.3 else rng.uniform(0.9, 1.1)
        frames = simulate_frames(strategy, sensing, clip, noise, exposure_count, speed, rng)
        last_inputs, last_forecast, last_truth = None, None, np.zeros(0)
        for _, _, coefficients in islice(frames, int(rng.integers(30, 100))):
            truth = coefficients[1:] / estimator.brightness
            is_reset = estimator.update.forecast is not last_forecast
            arrays = truth, last_truth, estimator.update.prediction[1:]
            sample = Sample(sensing.bank.pyramid, None if is_reset else last_inputs, estimator.blend_inputs, *arrays)
            yield from [sample] * (_RESET_REPEAT_COUNT if is_reset else 1)
            last_inputs, last_forecast, last_truth = estimator.forecast_inputs, estimator.forecast, truth


def compute_loss(networks: dict[str, Any], sample: Sample) -> torch.Tensor:
    def convert_inputs(inputs: dict[str, Floats]) -> dict[str, Any]:
        return {name: torch.from_numpy(array) for name, array in inputs.items()}

    def compute_likelihood_loss(errors: Any, variances: Any) -> torch.Tensor:
        """Of a generalised Gaussian with exponent 1.5, since the errors have heavy tails."""
        losses = ((errors**2 + 1e-7) / variances) ** 0.75 / 1.5 + torch.log(variances) / 2
        return (losses * sides).sum() / sides.sum() / 3

    pyramid = sample.pyramid
    sides = torch.tensor(pyramid.sides, dtype=torch.float32)
    truth = torch.from_numpy(sample.truth)
    blend: Any = blend_candidates(networks["blend"], convert_inputs(sample.blend_inputs), pyramid, torch)
    details, variances, shares, posterior = blend
    image_loss = 2 * torch.log(((posterior - truth) ** 2 * sides**2).sum() / np.prod(pyramid.shape) + 1e-4)
    loss = image_loss + compute_likelihood_loss(details - truth, variances)
    if sample.forecast_inputs is None:
        return loss
    errors, changes = forecast_variances(networks["forecast"], convert_inputs(sample.forecast_inputs), pyramid, torch)
    change = sample.truth - sample.last_truth
    # A small loss of still detail in each frame accumulates, which the error of one frame does not show.
    still_weights = torch.from_numpy(30 * compute_power(change) < compute_power(sample.truth)) * sides
    retention_loss = -(torch.log(shares[0] + 1e-3) * still_weights).sum() / (still_weights.sum() + sides.sum() / 20)
    forecast_loss = compute_likelihood_loss(torch.from_numpy(sample.prediction) - truth, errors)
    return loss + retention_loss + forecast_loss + 0.3 * compute_likelihood_loss(torch.from_numpy(change), changes)


def initialize_network(input_count: int, width: int, biases: Sequence[float], rng: np.random.Generator) -> Weights:
    weights = {
        name: rng.normal(0, (1.4 if name == "head" else 0.7) / width**0.5, (width, width)) for name in HIDDEN_LAYERS
    }
    weights["input"] = rng.normal(0, (2 / input_count) ** 0.5, (width, input_count))
    weights["output"] = rng.normal(0, 0.01, (len(biases), width))
    weights["skip"] = np.outer(biases, np.arange(input_count) == 0)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def train_networks(
    networks: dict[str, Weights], photographs: Sequence[Image.Image], step_count: int, rng: np.random.Generator
) -> Iterator[float]:
    """Update `networks` in place, and yield each step's loss."""
    tensors = {
        key: {name: torch.from_numpy(array).requires_grad_() for name, array in weights.items()}
        for key, weights in networks.items()
    }
    hidden, last = (
        [weights[name] for weights in tensors.values() for name in names]
        for names in (("input", *HIDDEN_LAYERS), ("output", "skip"))
    )
    optimizers = [
        torch.optim.Muon(hidden, weight_decay=0.01, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(last, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]
    streams = [generate_samples(networks, photographs, rng) for _ in range(_CLIP_COUNT)]
    buffer: list[Sample] = []
    for step in range(step_count):
        buffer += [next(streams[index]) for index in rng.integers(_CLIP_COUNT, size=2 if step else 200)]
        while len(buffer) > _BUFFER_SIZE:
            del buffer[rng.integers(_BUFFER_SIZE // 2)]
        losses = [compute_loss(tensors, buffer[index]) for index in rng.integers(len(buffer), size=_BATCH_SIZE)]
        loss = torch.stack(losses).sum()
        loss.backward()
        for weights in tensors.values():
            torch.nn.utils.clip_grad_norm_(list(weights.values()), 2.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.005 * min((step + 1) / 30, 1, 1.5 * (1 - step / step_count))
            optimizer.step()
            optimizer.zero_grad()
        yield loss.item() / _BATCH_SIZE


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--steps", default=7000, show_default=True)
@click.option("--resume", is_flag=True, help="Start from the present weights.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=WEIGHTS_PATH)
def main(directory: Path, steps: int, resume: bool, output: Path) -> None:
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(0)
    photographs = [Image.open(path).convert("L") for path in list_files(directory) if path.suffix in (".jpg", ".png")]
    networks = load_networks() if resume else {key: initialize_network(*layout, rng) for key, layout in LAYOUTS.items()}
    losses = train_networks(networks, photographs, steps, rng)
    while recent_losses := list(islice(losses, 200)):
        click.echo(f"loss {np.mean(recent_losses):.3f}")
        save_arrays(output, WEIGHTS_KIND, 1, flatten_groups(networks), overwrite=True)


if __name__ == "__main__":
    main()
