"""Fits a refiner's last layer in closed form, for installations without PyTorch."""

from collections.abc import Sequence

import numpy as np

from ...numerics.convolution import convolve_stack, extract_neighbourhoods, move_space_to_depth
from ...numerics.unet import run_backbone
from ...priors.refiner import Refiner
from .samples import LOSS_FLOOR, TrainingSample

_RIDGE = 0.03  # relative to the Gram matrix's diagonal


def regress_last_layer(initial_refiner: Refiner, samples: Sequence[TrainingSample]) -> Refiner:
    """Take one Gauss-Newton step on the training loss, with a ridge towards the initial weights."""
    weights = initial_refiner.weights
    head = weights["output0"]
    gram, moments = np.zeros((len(head), len(head))), np.zeros(head.shape)
    for sample in samples:
        maps, errors = (array[None].astype(np.float32) for array in sample)
        stack = run_backbone(np, convolve_stack, weights, [move_space_to_depth(np, maps)])[0]
        inputs = extract_neighbourhoods(stack)
        residuals = move_space_to_depth(np, errors).reshape(len(inputs), -1) - inputs @ head
        weight = 1 / (np.sum(residuals**2) + LOSS_FLOOR * np.sum(errors**2) + 1e-6)
        gram += weight * (inputs.T @ inputs)
        moments += weight * (inputs.T @ residuals)
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal() + 1e-30
    return Refiner(weights | {"output0": head + np.linalg.solve(gram, moments).astype(np.float32)})
