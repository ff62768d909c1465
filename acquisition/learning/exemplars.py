"""Fits the exemplar prior. Its hyperparameters are selected on a validation split of the training images."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from scipy.fft import dctn

from devices.typing import Array, Shape

from ..numerics.augmentation import Augmentation, augment_images
from ..numerics.pca import compute_randomized_pca
from ..numerics.resampling import downscale_shape, flatten_stack, resample_stack
from ..parallel import run_concurrently
from ..priors.exemplars import Exemplars
from ..priors.patch_gmm import PatchGmm
from ..reconstruction.gaussian.grid_prior import GridPrior, WarmStart
from ..reconstruction.gaussian.observations import Observations
from ..reconstruction.gaussian.posterior import GaussianPosterior

DEFAULT_AUGMENTATION = Augmentation(2 / 64, mirror=True)
# Search grids. The middle values are the defaults.
NEIGHBOR_COUNTS = (5, 40, 200)
RESIDUAL_FRACTIONS = (0.12, 0.25, 0.45)

_AUGMENTATIONS = tuple(map(Augmentation._make, product((1 / 64, 2 / 64), (False, True))))
_MAX_RANK = 512
_MAX_IMAGE_PIXELS = 512 * 512  # the basis of larger images would take gigabytes
_MAX_VALIDATION_IMAGES = 60
_MAX_VALIDATION_PIXELS = 1500  # larger images are downscaled for validation
_MAX_ERROR_RATIO = 0.92  # PCA's approximation error relative to the DCT's, up to which exemplars are kept


def select_augmentation(images: Array, rng: np.random.Generator) -> Augmentation | None:
    """Return the augmentation whose PCA best approximates validation images, or None if the DCT does as well.

    `images` is (count, rows, columns).
    """
    validation, training = split_images(images)
    rank = min(64, images[0].size // 16)
    if len(validation) < 2 or rank < 1 or images[0].size > _MAX_IMAGE_PIXELS:
        return None
    shape = downscale_shape(images.shape[1:], _get_validation_level(images))
    targets = _resample_to_rows(validation, shape)
    energies = np.sum(targets**2, axis=1, dtype=float)

    def compute_log_error(codes: Array) -> float:
        return float(np.mean(np.log(np.abs(energies - np.sum(codes**2, axis=1)) + 1e-6)))

    augmented_count = min(2 * len(training) + 2000, 6000, max(2**25 // images[0].size, 2 * len(training)))
    errors = {}
    for augmentation in _AUGMENTATIONS:
        augmented = augment_images(training[:: 1 + len(training) // 3000], augmentation, augmented_count, rng)
        axes = compute_randomized_pca(_resample_to_rows(augmented, shape), rank, rng).axes
        errors[augmentation] = compute_log_error(targets @ axes.T)
    dct_powers = np.mean(_compute_dct(_resample_to_rows(training[:1000], shape), shape) ** 2, axis=0)
    dct_error = compute_log_error(_compute_dct(targets, shape)[:, np.argsort(dct_powers)[-rank:]])
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < dct_error + np.log(_MAX_ERROR_RATIO) else None


def learn_exemplars(
    images: Array, augmented: Array, augmentation: Augmentation, scales: tuple[PatchGmm, ...], rng: np.random.Generator
) -> Exemplars:
    """Encode `augmented`, with the hyperparameters that best reconstruct validation `images` from a few masks."""
    validation, training = split_images(images)
    level = _get_validation_level(images)
    shape = downscale_shape(images.shape[1:], level)
    rows = _resample_to_rows(augment_images(training, augmentation, len(augmented), rng), shape)
    candidate = encode_exemplars(rows.reshape(-1, *shape), 160, rng)
    scenes = _resample_to_rows(validation, shape)
    masks = candidate.basis[:, :, : min(max(images[0].size // 64, 4), 40)]

    @cache  # the two coordinate searches share one point
    def compute_error(residual_fraction: float, neighbor_count: float) -> float:
        prior = GridPrior(scales, _set_hyperparameters(candidate, residual_fraction, neighbor_count), level=level)
        return _compute_validation_error(prior, scenes, masks)

    def search_hyperparameters() -> tuple[float, float]:
        best_fraction = min(RESIDUAL_FRACTIONS, key=lambda fraction: compute_error(fraction, NEIGHBOR_COUNTS[1]))
        return best_fraction, min(NEIGHBOR_COUNTS, key=lambda count: compute_error(best_fraction, count))

    values, exemplars = run_concurrently(search_hyperparameters, lambda: encode_exemplars(augmented, _MAX_RANK, rng))
    return _set_hyperparameters(exemplars, *values)


def encode_exemplars(images: Array, rank: int, rng: np.random.Generator) -> Exemplars:
    """Return (count, rows, columns) `images` in `rank` uncentred principal components, with default hyperparameters."""
    rows = images.reshape(len(images), -1)
    basis = np.ascontiguousarray(compute_randomized_pca(rows, rank, rng).axes.T)
    neighbor_count, residual_fraction = np.array(NEIGHBOR_COUNTS[1], float), np.array(RESIDUAL_FRACTIONS[1])
    return Exemplars(basis.reshape(*images.shape[1:], -1), rows @ basis, neighbor_count, residual_fraction)


def _set_hyperparameters(exemplars: Exemplars, residual_fraction: float, neighbor_count: float) -> Exemplars:
    return replace(
        exemplars,
        residual_fraction=np.array(residual_fraction, np.float32),
        neighbor_count=np.array(neighbor_count, np.float32),
    )


def _compute_validation_error(prior: GridPrior, scenes: Array, masks: Array) -> float:
    """Return the mean log squared error of (count, pixels) `scenes`, reconstructed from a stack of `masks`."""
    mask_count = masks.shape[2]
    masks = np.ascontiguousarray(masks)
    log_errors = []
    for scene in scenes:
        intensity = (scene @ flatten_stack(masks)).astype(float)[:, None]
        observations = Observations(
            masks, intensity, np.full_like(intensity, 1e-4), np.full(mask_count, 1e-9), np.arange(mask_count)
        )
        posterior = GaussianPosterior(prior, observations, WarmStart.fit_uniform(observations))
        posterior = GaussianPosterior(prior, observations, posterior.make_warm_start())
        log_errors.append(np.log(np.sum((np.maximum(posterior.mean.ravel(), 0) - scene) ** 2) + 1e-9))
    return float(np.mean(log_errors))


def split_images(images: Array) -> tuple[Array, Array]:
    """Return validation and training images. Validation takes both ends, since adjacent images often correlate."""
    end_count = min(len(images) // 5, _MAX_VALIDATION_IMAGES) // 2
    stop = len(images) - end_count
    return np.concatenate([images[:end_count], images[stop:]]), images[end_count:stop]


def _get_validation_level(images: Array) -> int:
    return max(0, int(np.ceil(np.log2(images[0].size / _MAX_VALIDATION_PIXELS) / 2)))


def _resample_to_rows(images: Array, shape: Shape) -> Array:
    """Return (count, rows, columns) `images` at `shape`, as (count, pixels)."""
    return flatten_stack(resample_stack(np.ascontiguousarray(np.moveaxis(images, 0, -1)), shape)).T


def _compute_dct(rows: Array, shape: Shape) -> Array:
    return dctn(rows.reshape(-1, *shape), axes=(1, 2), norm="ortho").reshape(rows.shape)
