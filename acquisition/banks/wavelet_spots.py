"""A fixed bank of Haar spots: for each wavelet, the half of its cell where it is positive."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from devices.mask_bank import MaskBank
from devices.typing import Array, Shape

from ..numerics.spline_wavelets import HAAR
from ..numerics.wavelet_pyramid import get_axis_levels, make_pyramid
from .wavelet_groups import Indices, list_bands


class WaveletSpotBank(MaskBank):
    """Mask 0 is all off, and mask 1 all on. The others run from coarse to fine, up to `max_count` masks in all."""

    kind = "wavelet-spots"
    is_binary = True

    def __init__(self, shape: Shape, max_count: int) -> None:
        if max_count < 2:
            raise ValueError(f"max_count is at least 2, not {max_count}")
        self.shape = shape
        self._count = min(int(max_count), math.prod(shape) + 1)

    @property
    def parameters(self) -> dict[str, Any]:
        return {"max_count": self._count}

    def __len__(self) -> int:
        return self._count

    @cached_property
    def coefficients(self) -> Indices:
        """The coefficient of each mask from 1 on, as a flat index in Mallat layout."""
        return np.concatenate([band.ravel() for band in list_bands(self.shape)])[: self._count - 1]

    def project_masks(self, indices: Indices, images: Array) -> Array:
        """Only for the first image, taken as uniform: a spot is about half of its cell."""
        level_numbers = make_pyramid(self.shape, HAAR).level_numbers.ravel()[self.coefficients[indices - 1]]
        fractions = np.where(indices < 2, indices, np.minimum(4.0**level_numbers / math.prod(self.shape), 1) / 2)
        return np.outer(fractions, [images[:, 0].sum(), *[np.nan] * (images.shape[1] - 1)])

    def render(self, indices: Indices) -> Array:
        masks = np.zeros((len(indices), *self.shape), bool)
        masks[indices == 1] = 1
        levels, level_numbers = get_axis_levels(self.shape, HAAR), make_pyramid(self.shape, HAAR).level_numbers
        for position in np.flatnonzero(indices > 1):
            row, column = divmod(int(self.coefficients[indices[position] - 1]), self.shape[1])
            number = int(level_numbers[row, column])
            rows, columns = levels[number - 1]
            top, left = row % rows.low_count << number, column % columns.low_count << number
            window = slice(top, top + (1 << number)), slice(left, left + (1 << number))
            masks[position, *window] = rows.profiles[row, window[0], None] == columns.profiles[column, window[1]]
        return masks
