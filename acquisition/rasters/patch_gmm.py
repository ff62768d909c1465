"""Gaussian mixtures of patches that estimate an image's noise, each from differently filtered image and guide patches.

Images and guides are (rows, columns, spectral components), in descending order of variance. Image noise has variance 1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from devices.typing import Array

from ..numerics.gmm import GaussianMixture, fit_gaussian_mixture
from ..numerics.patches import blend_patches, extract_patches

_VARIANCE_FLOOR = 0.01
_MAX_TRAINING_PATCHES = 80_000
_PATCHES_PER_STRIP = 2**15  # bounds memory


class PatchGmmConfig(NamedTuple):
    image_channels: int  # leading spectral components of the image
    guide_channels: int  # and of the guide
    patch_values: int  # in a patch of the image, so fewer channels give wider patches
    component_count: int  # of the mixture
    low_pass_sigma: float = 0  # of a Gaussian blur that is applied first
    high_pass_sigma: float = 0  # of a Gaussian blur that is then subtracted


PATCH_GMM_CONFIGS = (
    PatchGmmConfig(5, 5, 20, 36),  # land cover classes, by their spectra at both dates
    PatchGmmConfig(3, 1, 27, 24),  # edges
    PatchGmmConfig(3, 2, 27, 24, high_pass_sigma=2),  # textures, independent of their mean spectrum
    PatchGmmConfig(3, 3, 12, 24, low_pass_sigma=0.7, high_pass_sigma=3),  # coarser textures
    PatchGmmConfig(6, 6, 6, 24, low_pass_sigma=1),  # weak spectral components of large regions
)


class PatchGmmDenoiser:
    def __init__(self, config: PatchGmmConfig, mixture: GaussianMixture, image_feature_count: int) -> None:
        """The mixture's first `image_feature_count` features are from the image, and the rest from the guide."""
        self._config = config
        self._mixture = mixture
        image = slice(image_feature_count)
        guide = slice(image_feature_count, None)
        covariances = mixture.covariances.astype(float)
        guide_covariances, cross_covariances = covariances[:, guide, guide], covariances[:, guide, image]
        regressions = np.linalg.solve(guide_covariances, cross_covariances)
        conditional_covariances = covariances[:, image, image] - covariances[:, image, guide] @ regressions
        variances, axes = np.linalg.eigh(conditional_covariances)
        wiener_gains = axes / np.maximum(variances, 1)[:, None] @ axes.mT  # for the noise, not the signal
        self._gains = np.concatenate([wiener_gains, -regressions @ wiener_gains], axis=1, dtype=np.float32)

    def predict_noise(self, image: Array, guide: Array) -> Array:
        """The posterior mean (rows, columns, image channels) of the noise in the filtered image."""
        patch_arrays = _extract_filtered_patches(self._config, image, guide)
        noise = np.zeros(patch_arrays[0].shape, np.float32)
        strip_height = max(_PATCHES_PER_STRIP // len(noise[0]), 1)
        for top in range(0, len(noise), strip_height):
            strip = np.s_[top : top + strip_height]
            features = _gather_features(patch_arrays, strip)
            strip_noise = noise[strip].reshape(len(features), -1)
            responsibilities = self._mixture.compute_responsibilities(features)
            for responsibility, mean, gain in zip(responsibilities, self._mixture.means, self._gains, strict=True):
                members = np.flatnonzero(responsibility > 0)
                strip_noise[members] += (features[members] - mean) @ gain * responsibility[members, None]
        return blend_patches(noise)


def fit_perturbed_pair(
    config: PatchGmmConfig,
    image: Array,
    perturbed_image: Array,
    guide: Array,
    training_mask: NDArray[np.bool_],
    rng: np.random.Generator,
) -> list[PatchGmmDenoiser]:
    """Denoisers for `image` and `perturbed_image`, which differ only in their last EM iteration.

    They are fitted to patches centred on pixels in `training_mask` (rows, columns).
    """
    patch_array_pair = [_extract_filtered_patches(config, variant, guide) for variant in (image, perturbed_image)]
    image_patch = patch_array_pair[0][0][0, 0]
    rows, columns = np.nonzero(training_mask)
    indices = np.sort(rng.permutation(len(rows))[: min(len(rows) // 2, _MAX_TRAINING_PATCHES)])
    center = len(image_patch) // 2
    positions = rows[indices] + center, columns[indices] + center
    feature_pair = [_gather_features(patch_arrays, positions) for patch_arrays in patch_array_pair]
    component_count = min(config.component_count, 1 + len(indices) // (40 * feature_pair[0].shape[1]))
    mixture = fit_gaussian_mixture(
        feature_pair[0],
        component_count,
        seed=int(rng.integers(2**31)),
        iteration_count=6,
        variance_floor=_VARIANCE_FLOOR,
    )
    return [
        PatchGmmDenoiser(config, mixture.run_em_step(features, _VARIANCE_FLOOR), image_patch.size)
        for features in feature_pair
    ]


def blur_bands(image: Array, sigma: float) -> Array:
    return ndimage.gaussian_filter(image, sigma, truncate=3, axes=(0, 1)) if sigma else image


def _extract_filtered_patches(config: PatchGmmConfig, image: Array, guide: Array) -> list[Array]:
    """The patches of the image and, unless it has no channels, of the guide, as `extract_patches` returns them."""
    inputs = [
        array for array in (image[..., : config.image_channels], guide[..., : config.guide_channels]) if array.size
    ]
    patch_size = round((config.patch_values / inputs[0].shape[2]) ** 0.5)
    if sigma := config.low_pass_sigma:
        inputs = [blur_bands(array, sigma) * (3.5 * sigma) for array in inputs]  # keeps the noise variance at 1
    if sigma := config.high_pass_sigma:
        inputs = [array - blur_bands(array, sigma) for array in inputs]
    return [extract_patches(array, patch_size) for array in inputs]


def _gather_features(patch_arrays: list[Array], positions: Any) -> Array:
    """(count, features): the patches at `positions`, flattened and concatenated."""
    return np.hstack([patches[positions].reshape(-1, patches[0, 0].size) for patches in patch_arrays])
