"""A Gaussian image prior whose covariance is low rank plus stationary, so that it needs no pixels × pixels matrix."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.fft import dctn, idctn
from scipy.ndimage import map_coordinates

from devices.typing import Array, Shape

from ..numerics.pca import compute_randomized_pca
from ..numerics.transforms import PatternTransform
from ..numerics.walsh import Indices, WalshTransform

if TYPE_CHECKING:
    from .exemplars import Exemplars
    from .prior import Prior

MAX_TRAINING_VALUES = 2**25  # images × pixels
_IMAGE_RANK = 512
_MIN_UNAUGMENTED_COUNT = 1000  # a smaller training set is augmented
_CROP_OFFSETS = ((2, 2), (0, 2), (4, 2), (2, 0), (2, 4), (0, 0), (4, 4), (0, 4), (4, 0))  # after padding by 2 pixels
_EXEMPLAR_RANK = 192
_EXEMPLAR_SHRINKAGE = 0.2
_MIN_PATCH_FREQUENCY = 1 / 3  # of Nyquist; lower frequencies are read from a coarser scale's patches


@dataclass(frozen=True, eq=False)
class StationaryGaussianPrior:
    """The covariance is componentsᵀ components, plus a stationary part that the orthonormal DCT diagonalises."""

    mean: Array  # (rows, columns)
    components: Array  # (rank, rows, columns) principal axes, each times its standard deviation
    spectrum: Array  # (rows, columns) variances of the stationary part's DCT coefficients

    @classmethod
    def power_law(cls, shape: Shape) -> Self:
        """Return the prior of natural images: amplitude ∝ 1/frequency, and pixels of 0.5 ± 0.25."""
        row_indices, column_indices = np.indices(shape)
        spectrum = 1 / ((row_indices / shape[0]) ** 2 + (column_indices / shape[1]) ** 2 + (0.5 / max(shape)) ** 2)
        return cls(np.full(shape, 0.5), np.zeros((0, *shape), np.float32), spectrum * 0.25**2 / spectrum.mean())

    @classmethod
    def from_images(cls, images: Array) -> Self:
        """Return the sample statistics of float32 (count, rows, columns) images, without shrinkage."""
        if len(images) < _MIN_UNAUGMENTED_COUNT:
            images = _add_shifted_copies(images)
        mean = images.mean(axis=0)
        deviations = (images - mean) / len(images) ** 0.5
        samples = deviations.reshape(len(images), -1)
        rng = np.random.default_rng(0)
        axes, stds = compute_randomized_pca(samples, _IMAGE_RANK, rng, oversampling=0, iteration_count=2)
        components = np.ascontiguousarray(axes * stds[:, None]).reshape(-1, *mean.shape)
        total_power = _sum_dct_power(deviations)
        return cls(mean, components, np.maximum(total_power - _sum_dct_power(components), 1e-4 * total_power + 1e-8))

    @classmethod
    def from_prior(cls, prior: Prior, shape: Shape) -> Self:
        """Return the first two moments of a learned prior. They describe images of normalised brightness."""
        if prior.exemplars is not None:
            return cls.from_exemplars(prior.exemplars)
        # The DCT variances of each scale's patches sample the power spectrum in that scale's top octaves.
        frequencies = np.indices(shape) / np.reshape(shape, (2, 1, 1))
        spectrum = np.empty(shape)
        for level, gmm in enumerate(prior.scales):
            weights = gmm.spatial_weights.mean(axis=(0, 1))
            mean_products = gmm.means[:, :, None] * gmm.means[:, None]
            moments = gmm.covariances + mean_products
            second_moment = np.tensordot(weights, moments, 1)
            side = round(len(second_moment) ** 0.5)
            patch_power = np.einsum("ijij->ij", dctn(second_moment.reshape((side,) * 4).astype(float), norm="ortho"))
            is_covered = frequencies.max(axis=0) * 2**level < (2 * _MIN_PATCH_FREQUENCY if level else 1)
            coordinates = frequencies[:, is_covered] * side * 2**level
            log_power = map_coordinates(np.log(patch_power.clip(1e-12)), coordinates, order=1, mode="nearest")
            spectrum[is_covered] = 4**level * np.exp(log_power)
        return replace(cls.power_law(shape), spectrum=spectrum)

    @classmethod
    def from_exemplars(cls, exemplars: Exemplars) -> Self:
        """Return the exemplars' mean and covariance. They describe images of normalised brightness."""
        basis = np.moveaxis(exemplars.basis[..., :_EXEMPLAR_RANK], -1, 0)
        codes = exemplars.codes[:, :_EXEMPLAR_RANK]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(codes.T, bias=True)))
        components = np.tensordot((axes * np.sqrt(variances.clip(0))).T.astype(np.float32), basis, 1)
        # Outside the basis, the spectrum continues from the weakest component's variance as a power law.
        power_law = cls.power_law(basis.shape[1:]).spectrum
        cutoff_power = np.sort(power_law, axis=None)[-len(basis)]
        spectrum = (np.mean(codes[:, -1] ** 2) + 1e-6) * np.minimum(power_law / cutoff_power, 1)
        mean = np.tensordot(codes.mean(axis=0), basis, 1).clip(0).astype(float)
        return cls(mean, components, spectrum).shrink_components(_EXEMPLAR_SHRINKAGE)

    def shrink_components(self, shrinkage: float) -> Self:
        """Move this fraction of the components' variance into the stationary part."""
        spectrum = self.spectrum + shrinkage * _sum_dct_power(self.components)
        return replace(self, components=self.components * (1 - shrinkage) ** 0.5, spectrum=spectrum)

    def apply_covariance(self, images: Array) -> Array:
        """Multiply each of (count, rows, columns) images by the covariance matrix."""
        stationary = idctn(dctn(images, axes=(1, 2), norm="ortho") * self.spectrum, axes=(1, 2), norm="ortho")
        components = self.components.reshape(-1, self.mean.size)
        weights = images.reshape(len(images), -1).astype(np.float32) @ components.T
        return stationary + (weights @ components).reshape(images.shape)

    def compute_total_spectrum(self) -> Array:
        """Return the (rows, columns) DCT variances of both parts together."""
        return self.spectrum + _sum_dct_power(self.components)

    def compute_pattern_variances(self, transform: PatternTransform) -> Array:
        """Return the (size,) variance of the inner product with each pattern."""
        return transform.compute_variances(self.spectrum) + (transform.transform(self.components) ** 2).sum(axis=0)

    def order_walsh_patterns(self, walsh: WalshTransform) -> Indices:
        """Return the pattern indices by decreasing variance.

        The variances are those of images upsampled to `walsh.grid`: uneven cells alias coarse detail to fine patterns.
        """
        padding = [(0, cell_count - side) for side, cell_count in zip(walsh.shape, walsh.grid, strict=True)]
        components = idctn(dctn(self.components, axes=(1, 2), norm="ortho"), s=walsh.grid, axes=(1, 2), norm="ortho")
        upsampled = replace(self, components=components, spectrum=np.pad(self.spectrum, padding))
        return walsh.order_by_variance(upsampled.compute_pattern_variances(WalshTransform(walsh.grid)))


def _sum_dct_power(images: Array) -> Array:
    """Return the (rows, columns) sum of the squared DCT coefficients of (count, rows, columns) images."""
    return (dctn(images, axes=(1, 2), norm="ortho") ** 2).sum(axis=0)


def _add_shifted_copies(images: Array) -> Array:
    """Return (count, rows, columns) images and their mirror images, each at every shift of a fixed symmetric grid.

    Unlike the random shifts of `numerics.augmentation`, these add no sampling noise to the covariance.
    """
    _, row_count, column_count = images.shape
    padded = np.pad(np.concatenate([images, images[:, :, ::-1]]), [(0, 0), (2, 2), (2, 2)], "edge")
    offsets = _CROP_OFFSETS[: max(MAX_TRAINING_VALUES // padded.size, 1)]
    return np.concatenate([padded[:, top : top + row_count, left : left + column_count] for top, left in offsets])
