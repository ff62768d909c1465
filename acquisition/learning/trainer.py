"""The optimiser loop and the differentiable convolution for every network that is trained here. It needs PyTorch."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from devices.typing import Array

_DECAY_FRACTION = 0.8  # of the training, over which the learning rate falls linearly to 0
_CHECKPOINT_INTERVAL = 20.0  # seconds


class TimedSchedule(NamedTuple):
    elapsed_seconds: float  # before a resumption
    total_seconds: float
    save_checkpoint: Callable[[dict[str, Array], float, float], None]  # (weights, seconds so far, latest mean loss)


class Trainer:
    """Muon on (side * side * inputs, outputs) weight matrices, on a GPU if there is one."""

    def __init__(self, initial_weights: Mapping[str, Array], weight_decay: float, momentum: float = 0.95) -> None:
        self._weights = {
            name: torch.tensor(array, dtype=torch.float32, device=select_device(), requires_grad=True)
            for name, array in initial_weights.items()
        }
        for weight in self._weights.values():
            weight.grad = torch.zeros_like(weight)
        self._optimizer = torch.optim.Muon(
            self._weights.values(), weight_decay=weight_decay, momentum=momentum, adjust_lr_fn="match_rms_adamw"
        )
        self._loss_totals = torch.zeros(2, device=select_device())  # the sum and the count since the last checkpoint

    def cast_weights(self) -> dict[str, Tensor]:
        """Return differentiable weights of `select_dtype()`."""
        return {name: weight.to(select_dtype()) for name, weight in self._weights.items()}

    def copy_weights(self) -> dict[str, Array]:
        return {name: weight.detach().cpu().numpy().copy() for name, weight in self._weights.items()}

    def compute_gradients(self, loss: Tensor) -> None:
        """Replace the gradients in place, as a CUDA graph requires. They are made finite and clipped to norm 1."""
        self._optimizer.zero_grad(set_to_none=False)
        loss.backward()
        self._loss_totals[0] += loss.detach().nan_to_num()
        self._loss_totals[1] += 1
        for weight in self._weights.values():
            weight.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
        torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)

    def follow_clock(self, schedule: TimedSchedule) -> Iterator[float]:
        """Yield the fraction of the training time that has passed, and save checkpoints, until it is over."""
        seconds, total_seconds, save_checkpoint = schedule
        start = time.monotonic() - seconds
        while seconds < total_seconds:
            checkpoint_seconds = min(seconds + _CHECKPOINT_INTERVAL, total_seconds)
            while seconds < checkpoint_seconds:
                yield seconds / total_seconds
                seconds = time.monotonic() - start
            save_checkpoint(self.copy_weights(), seconds, float(self._loss_totals[0] / self._loss_totals[1]))
            self._loss_totals.zero_()

    def run_steps(
        self, steps: Sequence[Callable[[], object]], schedule: Iterable[float], learning_rate: float, warmup_steps: int
    ) -> None:
        """Update the weights once for each value of `schedule`, the fraction of the training that is complete.

        The functions in `steps` run in turn, one before each update, and must call `compute_gradients`.
        """
        for index, (fraction, step) in enumerate(zip(schedule, cycle(steps), strict=False)):
            step()
            factor = min((index + 1) / warmup_steps, 1, (1 - fraction) / _DECAY_FRACTION)
            self._optimizer.param_groups[0]["lr"] = learning_rate * factor
            self._optimizer.step()


@cache
def select_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@cache
def select_dtype() -> torch.dtype:
    """Return the type of activations: bfloat16 where the hardware has it, which halves the time of a convolution."""
    if select_device() == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Make PyTorch repeatable within the block, and restore the caller's random state afterwards."""
    with (
        torch.random.fork_rng(range(torch.cuda.device_count())),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


def convolve_tensor(stack: Tensor, weight: Tensor) -> Tensor:
    """The differentiable counterpart of `numerics.convolution.convolve_stack`, for 1x1 and 3x3 kernels."""
    channel_count = stack.shape[3]
    if len(weight) == channel_count:
        return stack @ weight
    kernel = weight.reshape(3, 3, channel_count, -1).permute(3, 2, 0, 1)
    # Tensor cores need multiples of 8 channels.
    kernel = torch.nn.functional.pad(kernel, (0, 0, 0, 0, 0, -channel_count % 8, 0, -len(kernel) % 8))
    if channel_count % 8:
        stack = torch.nn.functional.pad(stack, (0, -channel_count % 8))
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    result = torch.nn.functional.conv2d(stack.permute(0, 3, 1, 2), kernel, padding=1)
    return result.permute(0, 2, 3, 1)[..., : weight.shape[1]]
