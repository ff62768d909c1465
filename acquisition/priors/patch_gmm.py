"""A Gaussian mixture on the patches of one pyramid level, with mixing weights that vary over the field."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from devices.typing import Array, Shape

from ..numerics.patches import extract_patches
from ..numerics.resampling import get_dct_matrix
from .storage import StoredPart

PATCH_SIZE = 6
PATCH_STRIDE = PATCH_SIZE // 2
Region = tuple[float, float, float, float]  # top, bottom, left and right, as fractions of the field

_PATCH_PIXELS = PATCH_SIZE**2
_CELL_PIXELS = PATCH_STRIDE**2
_EXPLORATION_WEIGHT = 0.04  # of the mixing weights, added to the responsibilities so that unmeasured detail is probed
_HIGH_PASS_CUTOFF = 0.5  # squared DCT frequency
_UPPER_TRIANGLE = np.triu_indices(_PATCH_PIXELS)


@dataclass(frozen=True, eq=False)
class PatchGmm(StoredPart):
    means: Array  # (components, PATCH_SIZE²)
    covariances: Array  # (components, PATCH_SIZE², PATCH_SIZE²)
    spatial_weights: Array  # (rows, columns, components): mixing weights on a grid over the field

    STORED_KEYS: ClassVar = {"means": "means", "covariances": "covariances", "spatial_weights": "places"}

    def __post_init__(self) -> None:
        count = len(self.means)
        shapes = self.means.shape, self.covariances.shape, self.spatial_weights.shape[2:]
        expected = (count, _PATCH_PIXELS), (count, _PATCH_PIXELS, _PATCH_PIXELS), (count,)
        if shapes != expected:
            raise ValueError(f"the patch mixture's means, covariances and weights have shapes {shapes}, not {expected}")

    def fit_covariance(self, image: Array, error_variance: float, region: Region, weight: float) -> PatchCovariance:
        """Return `weight` times the sum over patches of the components' second moments, weighted by responsibility.

        `image` is a (rows, columns) estimate of `region`, with white error of `error_variance`.
        """
        grid = extract_patches(image, PATCH_SIZE, stride=PATCH_STRIDE, pad_mode="symmetric")
        patches = np.ascontiguousarray(grid.reshape(-1, _PATCH_PIXELS).T, np.float32)
        quadratic, linear, constant = self._get_log_density_coefficients(round(2 * np.log2(error_variance)))
        monomials = np.concatenate([pixel * patches[index:] for index, pixel in enumerate(patches)])
        log_densities = monomials.T @ quadratic + patches.T @ linear + constant
        responsibilities = np.exp(np.maximum(log_densities - log_densities.max(axis=1, keepdims=True), -30))
        mixing_weights = self._sample_spatial_weights(region, grid.shape[:2]).reshape(responsibilities.shape)
        responsibilities *= mixing_weights
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
        blocks = ((responsibilities + _EXPLORATION_WEIGHT * mixing_weights) * np.float32(weight)) @ self._second_moments
        return PatchCovariance(blocks.reshape(*grid.shape[:2], 2, 2, 2, 2, _CELL_PIXELS, _CELL_PIXELS))

    def _get_log_density_coefficients(self, half_octaves: int) -> tuple[Array, Array, Array]:
        """Return the log densities as quadratics in a patch, for an error variance of 2**(half_octaves / 2)."""
        if half_octaves not in self._coefficient_cache:
            eigenvalues, eigenvectors = self._eigendecomposition
            variances = np.maximum(eigenvalues, 0) + np.float32(2 ** (half_octaves / 2) + 1e-8)
            precisions = (eigenvectors / variances[:, None]) @ eigenvectors.mT
            linear = np.matvec(precisions, self.means)
            quadratic = (precisions * (np.eye(_PATCH_PIXELS, dtype=np.float32) / 2 - 1))[:, *_UPPER_TRIANGLE]
            constant = -0.5 * (np.vecdot(linear, self.means) + np.log(variances).sum(axis=1))
            self._coefficient_cache[half_octaves] = quadratic.T.copy(), linear.T, constant
        return self._coefficient_cache[half_octaves]

    def _sample_spatial_weights(self, region: Region, shape: Shape) -> Array:
        """Return the (*shape, components) nearest mixing weights for a regular grid over `region`."""
        row_indices, column_indices = (
            np.rint(np.linspace(start, stop, count) * (length - 1)).astype(int)
            for start, stop, count, length in zip(
                region[::2], region[1::2], shape, self.spatial_weights.shape[:2], strict=True
            )
        )
        return self.spatial_weights[row_indices[:, None], column_indices]

    @cached_property
    def _coefficient_cache(self) -> dict[int, tuple[Array, Array, Array]]:
        return {}

    @cached_property
    def _eigendecomposition(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self.covariances)

    @cached_property
    def _second_moments(self) -> Array:
        """(components, PATCH_SIZE⁴): filtered second moments, in the block order of `PatchCovariance`."""
        mean_products = self.means[:, :, None] * self.means[:, None]
        moments = self.covariances + mean_products
        moments = _get_patch_filter() @ moments @ _get_patch_filter().T
        blocks = moments.reshape(-1, *(2, PATCH_STRIDE) * 4).transpose(0, 1, 3, 5, 7, 6, 8, 2, 4)
        return blocks.reshape(len(moments), -1).astype(np.float32)


class PatchCovariance:
    """A block-sparse covariance: the sum of one block for each of an image's half-overlapping patches.

    A patch is 2×2 cells, so each cell is coupled to its 3×3 neighbourhood, and a product takes three batched GEMMs.
    """

    def __init__(self, blocks: Array) -> None:
        """`blocks` is (patch rows, patch columns, 2, 2, 2, 2, cell pixels, cell pixels).

        Its indices are the patch, the output cell, the input cell, the input pixel and the output pixel.
        """
        row_count, column_count = blocks.shape[0] - 1, blocks.shape[1] - 1
        couplings = np.zeros((row_count, column_count, 3, 3, _CELL_PIXELS, _CELL_PIXELS), np.float32)
        for i, j in np.ndindex(2, 2):
            cell_blocks = blocks[1 - i : row_count + 1 - i, 1 - j : column_count + 1 - j, i, j]
            couplings[:, :, 1 - i : 3 - i, 1 - j : 3 - j] += cell_blocks
        self._couplings = couplings.reshape(row_count, column_count, 3, -1, _CELL_PIXELS).transpose(2, 0, 1, 4, 3)

    def matmat(self, stack: Array) -> Array:
        """Apply the covariance to each image of a (rows, columns, count) stack."""
        row_count, column_count = self._couplings.shape[1:3]
        count, stride = stack.shape[2], PATCH_STRIDE
        cells = np.zeros((row_count + 2, column_count + 2, stride, stride, count), np.float32)
        for i, j in product(range(stride), repeat=2):
            phase = stack[i::stride, j::stride]
            cells[1 : 1 + phase.shape[0], 1 : 1 + phase.shape[1], i, j] = phase
        cell_triples = as_strided(
            cells, (row_count + 2, column_count, 3 * _CELL_PIXELS, count), (*cells.strides[:2], *cells.strides[3:])
        )
        result = np.empty((row_count, stride, column_count, stride, count), np.float32)
        chunk_size = max(1, 2**15 // result[0].size)  # cell rows that fit the CPU cache
        for start in range(0, row_count, chunk_size):
            rows = np.s_[start : min(start + chunk_size, row_count)]
            products = self._couplings[0, rows] @ cell_triples[rows]
            for offset in (1, 2):
                products += self._couplings[offset, rows] @ cell_triples[offset:][rows]
            result[rows] = products.reshape(-1, column_count, stride, stride, count).swapaxes(1, 2)
        return result.reshape(row_count * stride, column_count * stride, -1)[: stack.shape[0], : stack.shape[1]]


@cache
def _get_patch_filter() -> Array:
    """Return a high-pass filter followed by a sine window, as a matrix. Coarser levels model the low frequencies."""
    dct_basis = np.kron(get_dct_matrix(PATCH_SIZE), get_dct_matrix(PATCH_SIZE))
    squared_frequencies = np.add.outer(np.arange(PATCH_SIZE) ** 2, np.arange(PATCH_SIZE) ** 2).ravel()
    response = np.sqrt(squared_frequencies / (squared_frequencies + _HIGH_PASS_CUTOFF))
    window = np.sin(np.pi * (np.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE)  # its overlapping squares sum to 1
    return np.outer(window, window).reshape(-1, 1) * (dct_basis.T * response) @ dct_basis
