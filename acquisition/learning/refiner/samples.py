"""The refiner's training samples, and its loss on them."""

from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from devices.typing import Array

from ...numerics.convolution import convolve_stack
from ...numerics.wavelet_pyramid import Tensor
from ...priors.refiner import COLUMN_FEATURE, STRIDE, Refiner, RefinerFeatures, pad_maps, run_network

LOSS_FLOOR = 0.05  # added to the relative squared error, so that no sample dominates


class TrainingSample(NamedTuple):
    """A posterior's features and its true error, padded, in float16 and in units of `RefinerFeatures.scale`."""

    maps: Array  # (rows, columns, features)
    error: Array  # (rows, columns, 1)

    @classmethod
    def from_features(cls, features: RefinerFeatures, error: Array) -> Self:
        target = error[:, :, None] / features.scale
        return cls(pad_maps(features.maps).astype(np.float16), pad_maps(target).astype(np.float16))

    def apply_symmetry(self, symmetry: int) -> TrainingSample:
        """Apply one of the square's 8 symmetries. Bits 0 and 1 flip the axes, and bit 2 transposes."""
        axes = tuple(axis for axis in (0, 1) if symmetry >> axis & 1)
        arrays = (np.flip(array, axes) for array in self)
        return TrainingSample(*(array.swapaxes(0, 1) if symmetry & 4 else array for array in arrays))

    def mirror_scene(self) -> TrainingSample:
        """Return the sample of the left-right mirrored scene, whose column coordinate still rises to the right."""
        maps, error = (array[:, ::-1].copy() for array in self)
        maps[:, :, COLUMN_FEATURE] *= -1
        return TrainingSample(maps, error)

    def shift_grid(self, row_offset: int, column_offset: int) -> TrainingSample:
        """Pad by `STRIDE` rows and columns, of which the offsets come first, so that pixels change their cells."""
        widths = (row_offset, STRIDE - row_offset), (column_offset, STRIDE - column_offset), (0, 0)
        return TrainingSample(*(np.pad(array, widths) for array in self))


def compute_losses(xp: ModuleType, predictions: Tensor, errors: Tensor) -> Tensor:
    """Return the log relative squared error, which tracks PSNR, for each of (count, rows, columns, 1) `errors`."""
    residual_energies = ((errors - predictions) ** 2).sum(axis=(1, 2, 3))
    return xp.log(residual_energies / ((errors**2).sum(axis=(1, 2, 3)) + 1e-6) + LOSS_FLOOR)


def evaluate_refiner(refiner: Refiner, samples: Iterable[TrainingSample]) -> float:
    """Return the mean loss over `samples`, which may differ in shape."""
    losses = []
    for sample in samples:
        maps, errors = (array[None].astype(np.float32) for array in sample)
        losses.append(compute_losses(np, run_network(np, convolve_stack, refiner.weights, maps), errors))
    return float(np.mean(losses))
