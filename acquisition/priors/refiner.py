"""A small residual U-Net that predicts the error of the Gaussian posterior mean.

It sharpens edges and suppresses ringing, which a linear estimate cannot. It is bias-free, hence equivariant to scale.
Activations are (count, rows, columns, channels).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from devices.typing import Array

from ..io.npz import Arrays
from ..numerics.convolution import Convolve, convolve_stack, move_depth_to_space, move_space_to_depth
from ..numerics.resampling import blur_stack
from ..numerics.unet import UnetLayout, run_unet
from ..numerics.wavelet_pyramid import Tensor
from .storage import validate_weights

STRIDE = 4  # pixels along a cell of the second level
STD_FEATURE = 3  # an index into `RefinerFeatures.maps`; it is positive except in the padding
COLUMN_FEATURE = 8  # likewise; it is proportional to the column coordinate

_GRID_OFFSETS = (0, 0), (1, 3), (2, 1), (3, 2)  # of the image against the cells; predictions are averaged over them
_FEATURE_COUNT = 9

# The first level has half the resolution of the image.
LAYOUT = UnetLayout((40, 64), (1, 0), (1, 1), 4 * _FEATURE_COUNT, 4, input_level_count=1)
_STORED_KEYS = {
    "input0": "first",
    "down1": "down",
    "up0": "up",
    "output0": "last",
    "encoder0.0.inner": "before_in",
    "encoder0.0.outer": "before_out",
    "decoder1.0.inner": "coarse_in",
    "decoder1.0.outer": "coarse_out",
    "decoder0.0.inner": "after_in",
    "decoder0.0.outer": "after_out",
}


class RefinerFeatures(NamedTuple):
    """The network's input."""

    maps: Array  # (rows, columns, features), in units of `scale`
    scale: float  # the posterior's RMS error

    @classmethod
    def from_posterior(cls, mean: Array, variances: Array, exemplar_term: Array | None, reading_count: int) -> Self:
        """All images are (rows, columns). `exemplar_term` is the exemplars' contribution to `mean`."""
        scale = float(np.sqrt(variances.mean(dtype=float))) + 1e-30
        has_exemplars = exemplar_term is not None
        images = np.stack([mean, np.zeros_like(mean) if exemplar_term is None else exemplar_term], axis=2)
        images = images / np.float32(scale)
        intensity = images[:, :, 0]
        std = np.sqrt(variances) / scale
        high_pass = np.moveaxis(images - blur_stack(images, 2.0), 2, 0) / 2
        negative_margin = np.minimum(intensity - 3 * std, 0) / 2
        brightness = intensity / (np.sqrt(np.mean(intensity**2, dtype=float)) + 1e-30) - 1
        coordinates = 2 * (np.indices(mean.shape) + 0.5) / np.reshape(mean.shape, (2, 1, 1)) - 1
        coverage = 4 * min(reading_count / mean.size, 1) ** 0.5 - 1
        conditioning = [std * factor for factor in (1, coverage, has_exemplars, brightness, *coordinates)]
        return cls(np.stack([*high_pass, negative_margin, *conditioning], axis=2, dtype=np.float32), scale)


@dataclass(frozen=True, eq=False)
class Refiner:
    weights: Arrays  # matrices, by the U-Net's layer names

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        validate_weights(arrays, {_STORED_KEYS[name]: shape for name, shape in LAYOUT.kernel_shapes.items()})
        return cls({name: arrays[key].reshape(-1, arrays[key].shape[3]) for name, key in _STORED_KEYS.items()})

    def to_arrays(self) -> Arrays:
        return {_STORED_KEYS[name]: self.weights[name].reshape(shape) for name, shape in LAYOUT.kernel_shapes.items()}

    def predict_error(self, features: RefinerFeatures) -> Array:
        """Return the (rows, columns) estimate of the scene minus the posterior mean."""
        row_count, column_count, _ = features.maps.shape
        errors = []
        for top, left in _GRID_OFFSETS:
            maps = pad_maps(np.pad(features.maps, [(top, 0), (left, 0), (0, 0)]))
            output = run_network(np, convolve_stack, self.weights, maps[None])
            errors.append(output[0, top : top + row_count, left : left + column_count, 0])
        return features.scale * np.mean(errors, axis=0)


def run_network(xp: ModuleType, convolve: Convolve, weights: Mapping[str, Tensor], maps: Tensor) -> Tensor:
    """Return the (count, rows, columns, 1) errors for a batch of padded maps. `xp` is NumPy or PyTorch."""
    return move_depth_to_space(run_unet(xp, convolve, weights, [move_space_to_depth(xp, maps)])[0], maps.shape)


def pad_maps(maps: Array) -> Array:
    """Zero-pad (rows, columns, channels) maps to multiples of `STRIDE` rows and columns."""
    return np.pad(maps, [(0, -maps.shape[0] % STRIDE), (0, -maps.shape[1] % STRIDE), (0, 0)])
