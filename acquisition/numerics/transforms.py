"""Fast transforms onto sets of signed patterns, each of squared norm `pixels`. `walsh` has a third."""

from typing import Protocol

import numpy as np
from scipy.fft import dct, fft2, idct, ifft2

from devices.mask_bank import Indices
from devices.typing import Array, Shape


class PatternTransform(Protocol):
    shape: Shape
    size: int  # the number of patterns

    def make_patterns(self, indices: Indices) -> Array:
        """Return (count, rows, columns) patterns."""

    def transform(self, images: Array) -> Array:
        """Return the (count, size) inner products of (count, rows, columns) images with every pattern."""

    def adjoint(self, weights: Array) -> Array:
        """Return (count, rows, columns) sums of patterns for (count, size) weights: `size` times the inverse."""

    def compute_variances(self, spectrum: Array) -> Array:
        """Return the (size,) variances of `transform` for images with these (rows, columns) DCT variances."""


class FourierTransform:
    """The real Fourier basis, indexed by row-major DFT frequency. Pattern 0 is uniform.

    Of two conjugate frequencies with phases θ and -θ, the lower index is √2 cos θ and the higher is √2 sin θ.
    A frequency that is its own conjugate has only cos θ.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.size = shape[0] * shape[1]
        indices = np.arange(self.size)
        row_frequencies, column_frequencies = np.divmod(indices, shape[1])
        self.conjugates = -row_frequencies % shape[0] * shape[1] + -column_frequencies % shape[1]  # (size,)
        # Pattern k is the real part of phasors[k] × exp(i θ_k).
        self.phasors = np.select([indices < self.conjugates, indices > self.conjugates], [2**0.5, 2**0.5 * 1j], 1)

    def make_waves(self, indices: Indices, phasors: Array) -> Array:
        """Return the (count, rows, columns) real parts of (count,) complex `phasors` times exp(i θ)."""
        vertical, horizontal = map(_make_exponentials, np.divmod(indices, self.shape[1]), self.shape, strict=True)
        vertical = vertical * phasors[:, None]
        return np.stack([vertical.real, -vertical.imag], 2) @ np.stack([horizontal.real, horizontal.imag], 1)

    def make_patterns(self, indices: Indices) -> Array:
        return self.make_waves(indices, self.phasors[indices])

    def transform(self, images: Array) -> Array:
        return (fft2(images).reshape(-1, self.size) * self.phasors.conj()).real

    def adjoint(self, weights: Array) -> Array:
        return ifft2((weights * self.phasors).reshape(-1, *self.shape), norm="forward").real

    def compute_variances(self, spectrum: Array) -> Array:
        rows, columns = (dct(_make_exponentials(np.arange(side), side), norm="ortho") for side in self.shape)
        power = np.ravel(np.abs(rows) ** 2 @ spectrum @ np.abs(columns.T) ** 2)
        pseudo_variance = np.ravel(rows**2 @ spectrum @ columns.T**2)
        return (np.abs(self.phasors) ** 2 * power + (self.phasors**2 * pseudo_variance).real) / 2

    def order_by_frequency(self) -> Indices:
        """Return the pattern indices by increasing cycles per pixel, with each sine after its cosine."""
        radii = np.hypot.outer(*(np.fft.fftfreq(side) for side in self.shape)).ravel()
        return np.lexsort((np.minimum(np.arange(self.size), self.conjugates), radii))


class RasterTransform:
    """Single pixels in row-major order."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.size = shape[0] * shape[1]

    def make_patterns(self, indices: Indices) -> Array:
        return (indices[:, None] == np.arange(self.size)).reshape(-1, *self.shape) * self.size**0.5

    def transform(self, images: Array) -> Array:
        return images.reshape(-1, self.size) * self.size**0.5

    def adjoint(self, weights: Array) -> Array:
        return weights.reshape(-1, *self.shape) * self.size**0.5

    def compute_variances(self, spectrum: Array) -> Array:
        rows, columns = (idct(np.eye(side), axis=0, norm="ortho") ** 2 for side in self.shape)
        return np.ravel(rows @ spectrum @ columns.T) * self.size


def _make_exponentials(frequencies: Indices, side: int) -> Array:
    """Return (count, side) complex exponentials with these cycles per side."""
    return np.exp(2j * np.pi / side * (np.outer(frequencies, np.arange(side)) % side))
