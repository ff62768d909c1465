"""The precision-weighted mean of all readings of each wavelet coefficient."""

from copy import copy
from typing import Self

import numpy as np

from devices.typing import Array

from ...numerics.wavelet_pyramid import WaveletPyramid
from .decoding import Products
from .inference import CoefficientReadings

_MIN_RELATIVE_VARIANCE = 1e-12  # of a value's square: the rounding error of float32


class ProductAccumulator:
    """The guide is a blend of the channels by signal over noise. The network estimates it, and it selects the masks."""

    def __init__(self, pyramid: WaveletPyramid, includes_cell_sums: bool, first: Products) -> None:
        self._pyramid = pyramid
        self._includes_cell_sums = includes_cell_sums
        powers = np.mean(first.values**2, axis=0)
        variances = first.variances.mean(axis=0) + 1e-6 * powers.mean() + 1e-30
        scores = np.sqrt(powers) / variances + 1e-100
        self.blend = (scores / scores.sum()).astype(np.float32)  # (channels,)
        self.noise_ratios = (variances / (variances @ self.blend**2)).astype(np.float32)  # to the guide's variance
        self._sums = np.zeros((pyramid.gain.size, len(powers)))
        self._precisions = np.zeros(pyramid.gain.size)

    def add_products(self, products: Products) -> Self:
        """Return a new accumulator."""
        guide_values = products.values @ self.blend
        precisions = 1 / (products.variances @ self.blend**2 + _MIN_RELATIVE_VARIANCE * guide_values**2 + 1e-14)
        result = copy(self)
        result._precisions = self._precisions + np.bincount(products.coefficients, precisions, len(self._precisions))
        result._sums = self._sums.copy()
        np.add.at(result._sums, products.coefficients, products.values * precisions[:, None])
        return result

    def get_measured_values(self) -> Array:
        """Return the (measured coefficients, channels) means."""
        is_measured = self._precisions > 0
        return self._sums[is_measured] / self._precisions[is_measured, None]

    def get_readings(self, mixture: Array | None = None) -> CoefficientReadings:
        """Return the (1, rows, columns) readings of a (channels,) linear combination, by default the guide."""
        mixture = self.blend if mixture is None else mixture
        gain = self._pyramid.gain[None]
        is_measured = self._precisions > 0
        variances = 1 / np.where(is_measured, self._precisions, 1)
        values = (self._sums @ mixture * variances).astype(np.float32).reshape(gain.shape)
        variances = (variances * (self.noise_ratios @ mixture**2)).astype(np.float32).reshape(gain.shape) / gain**2
        flags = is_measured.astype(np.float32).reshape(gain.shape)
        return CoefficientReadings(values, variances + np.float32(1e-20), flags, self._includes_cell_sums)
