"""A residual U-Net without biases, which can read and write at every level. `xp` is NumPy or PyTorch.

Stacks are (count, rows, columns, channels). A weight is a (side * side * inputs, outputs) matrix.
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from devices.typing import Array

from .convolution import Convolve, move_depth_to_space, move_space_to_depth
from .wavelet_pyramid import Tensor

_INITIAL_GAINS = {"input": 1, "output": 0.02, "down": 0.5, "up": 0.5, "inner": 1.4, "outer": 0.3}


class UnetLayout(NamedTuple):
    """A network that is given inputs at further levels applies its last level's layers to each of them."""

    widths: tuple[int, ...]  # channels by level, the finest first
    encoder_blocks: tuple[int, ...]
    decoder_blocks: tuple[int, ...]
    input_count: int  # channels
    output_count: int
    input_level_count: int  # of the finest levels, which have an input and an output
    outer_side: int = 3  # of the input and output kernels

    @property
    def kernel_shapes(self) -> dict[str, tuple[int, int, int, int]]:
        """Each layer's (side, side, inputs, outputs)."""
        shapes = {}
        for level, width in enumerate(self.widths):
            if level < self.input_level_count:
                shapes[f"input{level}"] = self.outer_side, self.input_count, width
                shapes[f"output{level}"] = self.outer_side, width, self.output_count
            if level + 1 < max(len(self.widths), self.input_level_count):
                coarser_width = self.widths[min(level + 1, len(self.widths) - 1)]
                shapes[f"down{level + 1}"] = 1, 4 * width, coarser_width
                shapes[f"up{level}"] = 1, coarser_width, 4 * width
            for stage, counts in (("encoder", self.encoder_blocks), ("decoder", self.decoder_blocks)):
                for index in range(counts[level]):
                    shapes[f"{stage}{level}.{index}.inner"] = shapes[f"{stage}{level}.{index}.outer"] = 3, width, width
        return {name: (side, side, inputs, outputs) for name, (side, inputs, outputs) in shapes.items()}

    def initialize_weights(self) -> dict[str, Array]:
        """Return seeded random matrices, scaled by fan-in."""
        rng = np.random.default_rng(0)
        weights = {}
        for name, shape in self.kernel_shapes.items():
            matrix = rng.standard_normal(shape, np.float32).reshape(-1, shape[3])
            weights[name] = matrix * _INITIAL_GAINS[name.split(".")[-1].rstrip("0123456789")] / len(matrix) ** 0.5
        return weights


def run_unet(xp: ModuleType, convolve: Convolve, weights: Mapping[str, Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Return an output for each of `inputs`, the finest level first."""
    stacks = run_backbone(xp, convolve, weights, inputs)[: len(inputs)]
    return [convolve(stack, _get_layer(weights, "output", level)) for level, stack in enumerate(stacks)]


def run_backbone(
    xp: ModuleType, convolve: Convolve, weights: Mapping[str, Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return each level's decoded stack. The names in `weights` give the number of levels and of residual blocks."""
    last_level = sum(name.startswith("decoder") and name.endswith(".0.inner") for name in weights) - 1

    def apply_blocks(stage: str, level: int, stack: Tensor) -> Tensor:
        prefix, index = f"{stage}{min(level, last_level)}", 0
        while f"{prefix}.{index}.inner" in weights:
            inner = convolve(stack, weights[f"{prefix}.{index}.inner"])
            stack = stack + convolve(inner.clip(0), weights[f"{prefix}.{index}.outer"])
            index += 1
        return stack

    stacks: list[Tensor] = []
    for level in range(max(last_level + 1, len(inputs))):
        stack = convolve(inputs[level], _get_layer(weights, "input", level)) if level < len(inputs) else 0
        if level:
            stack = stack + convolve(move_space_to_depth(xp, stacks[-1]), _get_layer(weights, "down", level))
        stacks.append(apply_blocks("encoder", level, stack))
    for level, stack in reversed(list(enumerate(stacks))):
        if level + 1 < len(stacks):
            coarser = convolve(stacks[level + 1], _get_layer(weights, "up", level))
            stack = stack + move_depth_to_space(coarser, stack.shape)
        stacks[level] = apply_blocks("decoder", level, stack)
    return stacks


def _get_layer(weights: Mapping[str, Tensor], kind: str, level: int) -> Tensor:
    """Return the layer of `level`, or else that of the nearest finer level."""
    return next(weights[name] for finer in range(level, -1, -1) if (name := f"{kind}{finer}") in weights)
