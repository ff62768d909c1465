"""A denoiser trained on the noisy image itself, and on a reference if there is one. It does no I/O.

Images are (rows, columns, bands), with NaN for nodata. Several Gaussian mixtures of patches each predict the noise.
A multiscale linear filter, fitted by Stein's unbiased risk estimate (SURE), combines their predictions.
"""

from collections.abc import Iterator

import numpy as np

from devices.typing import Array

from .noise import find_noisy_values
from .patch_gmm import PATCH_GMM_CONFIGS, PatchGmmDenoiser, blur_bands, fit_perturbed_pair

RECEPTIVE_RADIUS = 35  # pixels: 4 to detect constant areas, 6 to inpaint, 13 for the mixtures and 12 for the filter
MIN_TRAINING_PIXELS = 1024

_IMAGE_CHANNELS = 12  # leading spectral components that the filter uses
_GUIDE_CHANNELS = 6
_FILTER_SIGMAS = (0, 0.7, 1.7, 4)  # of its Gaussian blurs
_FINITE_DIFFERENCE_STEP = 0.05  # in standard deviations of the noise
_MAX_CORRECTION = 5  # likewise
_RIDGE_PENALTY = 100  # divided by the pixel count, so a small sample is regularised more


class Denoiser:
    def __init__(self, image: Array, reference: Array | None, noise_std: Array, seed: int = 0) -> None:
        """Train on a sample. `noise_std` is (bands,); a band with 0 is left unchanged."""
        rng = np.random.default_rng(seed)
        is_noisy = find_noisy_values(image)
        self._bands = np.flatnonzero(noise_std)
        self._noise_std = noise_std[self._bands].astype(np.float32)
        image = np.where(is_noisy, image, np.nan)[..., self._bands]
        training_mask = is_noisy[..., self._bands].sum(axis=2) > 0.9 * len(self._bands)
        if reference is not None:
            training_mask &= np.isfinite(reference).any(axis=2)
        pixel_count = training_mask.sum()
        if pixel_count < MIN_TRAINING_PIXELS:
            raise ValueError(
                f"only {pixel_count} pixels have data in all the bands: {MIN_TRAINING_PIXELS} or more are needed"
            )
        self._image_pca = _SpectralPca(image, self._noise_std)
        self._reference_pca = None if reference is None else _SpectralPca(reference, _compute_band_std(reference) / 1.5)
        guide = self._make_guide(reference, image)

        # Monte Carlo SURE: differentiate along a random probe, including the effect of refitting the mixtures.
        probe = rng.choice(np.array([-1, 1], np.float32), image.shape)
        original, perturbed = (
            self._image_pca.project_image(image + step * probe * self._noise_std)[..., :_IMAGE_CHANNELS]
            for step in (0, _FINITE_DIFFERENCE_STEP)
        )
        pairs = [
            fit_perturbed_pair(config, original, perturbed, guide, training_mask, rng) for config in PATCH_GMM_CONFIGS
        ]
        self._mixtures, perturbed_mixtures = zip(*pairs, strict=True)
        projected_probe = probe[training_mask] @ self._image_pca.axes[:, :_IMAGE_CHANNELS]
        features = []
        derivatives = []
        for scale_features, perturbed_features in zip(
            _compute_features(self._mixtures, original, guide),
            _compute_features(perturbed_mixtures, perturbed, guide),
            strict=True,
        ):
            features.append(scale_features[training_mask])
            differences = (perturbed_features - scale_features)[training_mask]
            derivatives.append(differences.T @ projected_probe / (_FINITE_DIFFERENCE_STEP * len(projected_probe)))
        self._weights = np.split(_fit_sure_weights(features, np.vstack(derivatives)), len(_FILTER_SIGMAS))

    def denoise_image(self, image: Array, reference: Array | None = None) -> Array:
        is_noisy = find_noisy_values(image)[..., self._bands]
        components = self._image_pca.project_image(np.where(is_noisy, image[..., self._bands], np.nan))
        noise = components / np.maximum(self._image_pca.variances, 1)  # Wiener gains for the trailing components
        guide = self._make_guide(reference, image)
        features = _compute_features(self._mixtures, components[..., :_IMAGE_CHANNELS], guide)
        noise[..., :_IMAGE_CHANNELS] = sum(map(np.matmul, features, self._weights, strict=True))
        # Clipping bounds the error on content that the training sample lacked.
        correction = np.clip(noise @ self._image_pca.axes.T, -_MAX_CORRECTION, _MAX_CORRECTION)
        denoised = image.copy()
        denoised[..., self._bands] -= correction * self._noise_std * is_noisy
        return denoised

    def _make_guide(self, reference: Array | None, image: Array) -> Array:
        """The leading spectral components of `reference`: (rows, columns, 0) if there is none."""
        if self._reference_pca is None or reference is None:
            return np.empty((*image.shape[:2], 0), np.float32)
        return self._reference_pca.project_image(reference)[..., :_GUIDE_CHANNELS]


class _SpectralPca:
    """Principal components across the bands, after dividing by `scales` (bands,). NaNs are inpainted."""

    def __init__(self, image: Array, scales: Array) -> None:
        is_valid = np.isfinite(image)
        self._scales = scales
        valid_counts = is_valid.sum(axis=(0, 1)).clip(min=1)
        self._mean = np.nansum(image, axis=(0, 1), dtype=float) / valid_counts
        pixels = self._standardize_bands(image)[is_valid.any(axis=2)].astype(float)
        variances, axes = np.linalg.eigh(pixels.T @ pixels / len(pixels))
        self.variances = variances[::-1].astype(np.float32)
        self.axes = axes[:, ::-1].astype(np.float32)  # (bands, components)

    def project_image(self, image: Array) -> Array:
        return self._standardize_bands(image) @ self.axes

    def _standardize_bands(self, image: Array) -> Array:
        result = ((image - self._mean.astype(image.dtype)) / self._scales).astype(np.float32, copy=False)
        is_missing = ~np.isfinite(result)
        if is_missing.any():  # normalised convolution
            result[is_missing] = 0
            sums = blur_bands(result, 2)
            weights = blur_bands((~is_missing).astype(np.float32), 2)
            result[is_missing] = sums[is_missing] / (weights[is_missing] + 1e-9)
        return result


def _compute_features(mixtures: tuple[PatchGmmDenoiser, ...], image: Array, guide: Array) -> Iterator[Array]:
    """The filter's inputs (rows, columns, features) at each of `_FILTER_SIGMAS`."""
    planes = np.dstack([*(mixture.predict_noise(image, guide) for mixture in mixtures), image, guide])
    return (blur_bands(planes, sigma) for sigma in _FILTER_SIGMAS)


def _fit_sure_weights(features: list[Array], noise_covariance: Array) -> Array:
    """Ridge regression (features, channels) of the unobserved noise on `features`, which are each (pixels, count).

    By Stein's lemma, `noise_covariance` (features, channels) is the features' mean derivative.
    """
    pixel_count = len(features[0])
    blocks = (np.hstack([array[start::16] for array in features], dtype=float) for start in range(16))
    gram = np.sum([block.T @ block for block in blocks], axis=0) / pixel_count
    weights = np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal() + _RIDGE_PENALTY / pixel_count), noise_covariance)
    # With an overestimated noise level, the prediction's variance would exceed the noise's. Limit it to 1.
    variances, axes = np.linalg.eigh(noise_covariance.T @ weights)
    return (weights @ (axes / np.maximum(variances, 1)) @ axes.T).astype(np.float32)


def _compute_band_std(image: Array) -> Array:
    return np.ma.masked_invalid(image).std(axis=(0, 1), dtype=float).filled(0).astype(np.float32) + 1e-30
