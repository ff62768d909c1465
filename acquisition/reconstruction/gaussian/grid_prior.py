"""A prior on a grid of cells, and the covariance that it gives around a previous estimate."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter

from devices.typing import Array, Shape

from ...numerics.resampling import blur_stack, downscale_shape, flatten_stack, get_dct_matrix, resample_image
from ...parallel import run_concurrently
from ...priors.exemplars import Exemplars
from ...priors.patch_gmm import PatchGmm, Region
from ...priors.prior import NORMALIZED_RMS
from ...priors.refiner import Refiner
from .anomalies import Anomalies
from .covariance import LowRankCovariance, MultiscaleCovariance, Weights
from .observations import Observations

_COARSEST_LENGTH = 8  # pixels along the longer side of the last pyramid level
_EXEMPLAR_WEIGHT = 0.7
_LEVEL_DECAY = 0.7  # a level's weight relative to the next finer one, since their bands overlap
_RESIDUAL_VARIANCE_FRACTION = 0.12  # the estimate's error variance, relative to `WarmStart.variance_reduction`
_WHITE_VARIANCE_FRACTION = 0.04  # before its weight, relative to the estimate's mean squared error
_COMPONENTS_PER_READING = 5
_MAX_BASIS_SIZE = 1_500_000  # pixels × components; more costs time for little gain


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The state that one posterior passes to the next."""

    image: Array  # (rows, columns)
    residual: Array  # (rows, columns): `image` minus the part that a reference image explains
    variance_reduction: float = np.inf  # per mask, for the latest masks
    weights: Weights = field(default_factory=dict)
    anomalies: Anomalies | None = None

    @classmethod
    def fit_uniform(cls, observations: Observations) -> Self:
        """Start from the least-squares constant image."""
        areas = observations.masks.sum(axis=(0, 1), dtype=float)
        intensity = observations.intensity @ observations.channel_weights
        image = np.full(observations.shape, areas @ intensity / (areas @ areas + 1e-30), np.float32)
        return cls(image, image)

    def resample_images(self, shape: Shape) -> Self:
        image, residual = resample_image(self.image, shape), resample_image(self.residual, shape)
        anomalies = self.anomalies.resample_basis(shape) if self.anomalies else None
        return replace(self, image=image, residual=residual, anomalies=anomalies)


@dataclass(frozen=True, eq=False)
class GridPrior:
    scales: tuple[PatchGmm, ...]
    exemplars: Exemplars | None
    region: Region = (0, 1, 0, 1)
    reference_image: Array | None = None  # (rows, columns), an earlier picture
    is_noise_calibrated: bool = True
    level: int = 0  # the grid's pyramid level, relative to the training images
    refiner: Refiner | None = None
    min_anomaly_score: float = np.inf
    support: Array | None = None  # (rows, columns) the valid fraction of each cell; None is 1

    def downscale_grid(self, shape: Shape) -> Self:
        """Return the prior on the next pyramid level, whose grid has `shape`."""
        reference_image = None if self.reference_image is None else resample_image(self.reference_image, shape)
        exemplars = self.exemplars and self.exemplars.resample_basis(shape)
        support = self.support
        if support is not None:
            support = (resample_image(support, shape) * (np.prod(shape) / support.size) ** 0.5).clip(0, 1)
        return replace(
            self, level=self.level + 1, exemplars=exemplars, reference_image=reference_image, support=support
        )

    def build_covariance(
        self, observations: Observations, warm_start: WarmStart
    ) -> tuple[LowRankCovariance, MultiscaleCovariance]:
        """Return the unweighted covariance terms, scaled to the brightness of `warm_start.image`."""
        min_rms = np.sqrt(observations.noise_variances.min() + 1e-20) / warm_start.image.size
        scale = max(float(np.sqrt(np.mean(warm_start.image**2, dtype=float))), float(min_rms)) / NORMALIZED_RMS
        return run_concurrently(
            lambda: self._build_low_rank(observations, warm_start, scale),
            lambda: self._build_multiscale(observations, warm_start, scale),
            observations.masks.size,
        )

    def _build_low_rank(self, observations: Observations, warm_start: WarmStart, scale: float) -> LowRankCovariance:
        shape, exemplars, power = observations.shape, self.exemplars, scale**2
        covariance = LowRankCovariance(observations.masks)
        reference = None if self.reference_image is None else _standardize_image(self.reference_image)
        trend = np.stack([np.ones(shape)] + ([] if reference is None else [reference]), axis=2)
        covariance.add_term("trend", trend, power * NORMALIZED_RMS**2 * np.eye(trend.shape[2]))

        cosines, frequencies = _make_low_frequency_basis(shape, 4)
        fraction = exemplars.residual_fraction**2 if exemplars else 1
        covariance.add_term("low_frequency", cosines, np.diag(fraction * 2e-3 * power / frequencies**2))
        if exemplars is not None:
            max_rank = max(_MAX_BASIS_SIZE // warm_start.image.size, 64)
            basis = exemplars.basis[:, :, : min(_COMPONENTS_PER_READING * observations.reading_count + 32, max_rank)]
            code = (warm_start.image / scale).astype(np.float32).ravel() @ flatten_stack(basis)
            covariance.add_term(
                "exemplars",
                basis,
                lambda mask_codes: _EXEMPLAR_WEIGHT * power * exemplars.compute_local_moments(code, mask_codes),
            )
        if reference is not None:
            # A smooth gain field lets the reference's contrast change or vanish locally.
            cosines, frequencies = _make_low_frequency_basis(shape, 8)
            covariance.add_term("reference", cosines * reference[:, :, None], np.diag(4e-5 * power / frequencies))
        return covariance

    def _build_multiscale(
        self, observations: Observations, warm_start: WarmStart, scale: float
    ) -> MultiscaleCovariance:
        residual = (warm_start.residual / scale).astype(np.float32)
        error_variance = min(_RESIDUAL_VARIANCE_FRACTION * warm_start.variance_reduction / scale**2, 1e4) + 1e-6
        # Exemplars replace part of the patch term, most of all at coarse levels.
        fraction = float(self.exemplars.residual_fraction) if self.exemplars else 0
        finest_weight, decay = (2 * fraction, fraction) if fraction else (1, _LEVEL_DECAY)
        levels = {}
        for depth in range(max(1, 1 + int(np.ceil(np.log2(max(observations.shape) / _COARSEST_LENGTH))))):
            shape = downscale_shape(observations.shape, depth)
            level = self.level + depth
            cell_area = residual.size / (shape[0] * shape[1])
            weight = scale**2 * cell_area * finest_weight * decay**level
            gmm = self.scales[min(level, len(self.scales) - 1)]
            image = resample_image(residual, shape) / cell_area**0.5
            levels[shape] = gmm.fit_covariance(image, error_variance / cell_area, self.region, weight)
        envelope = _compute_envelope((warm_start.image / scale).astype(np.float32), observations.is_signed)
        sampling_ratio = min(observations.reading_count / residual.size, 1)
        white_variance = _WHITE_VARIANCE_FRACTION * sampling_ratio * min(warm_start.variance_reduction, scale**2)
        return MultiscaleCovariance(levels, observations.masks, envelope, white_variance)


def _compute_envelope(image: Array, is_signed: bool) -> Array:
    """Return a (rows, columns, 1) amplitude: about 1, and less in dark regions, since intensity is non-negative."""
    if is_signed:
        return np.ones((*image.shape, 1), np.float32)
    brightness = blur_stack(maximum_filter(np.maximum(image, 0), 3)[:, :, None], 0.7) + 0.003
    return np.sqrt(2.7 * brightness / (brightness + 1))


def _make_low_frequency_basis(shape: Shape, order: int) -> tuple[Array, Array]:
    """Return a stack of the lowest `order`² DCT images at RMS 1, and their frequencies in half cycles, at least 1."""
    row_basis, column_basis = (get_dct_matrix(length)[:order] * length**0.5 for length in shape)
    frequencies = np.hypot(*np.indices((len(row_basis), len(column_basis)))).ravel()
    return np.einsum("ai,bj->ijab", row_basis, column_basis).reshape(*shape, -1), np.maximum(frequencies, 1)


def _standardize_image(image: Array) -> Array:
    return (image - image.mean()) / (image.std() + 1e-6 * np.abs(image).max() + 1e-30)
