"""Fits a prior: a patch mixture per pyramid level, plus exemplars and networks if they improve validation error."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.ndimage import gaussian_filter
from tqdm import tqdm

from devices.typing import Array

from ..numerics.augmentation import augment_images
from ..numerics.gmm import fit_gaussian_mixture
from ..numerics.patches import extract_patches, pad_image
from ..numerics.resampling import downscale_shape, resample_stack
from ..parallel import limit_blas_threads, map_in_threads
from ..priors.patch_gmm import PATCH_SIZE, PATCH_STRIDE, PatchGmm
from ..priors.prior import Prior, normalize_rms
from ..strategies.cost_model import MAX_GAUSSIAN_PIXELS
from .exemplars import DEFAULT_AUGMENTATION, learn_exemplars, select_augmentation
from .refiner.fine_tuning import can_fine_tune, fine_tune_refiner

_MAX_COMPONENTS = 64
_MAX_PATCHES = 60_000
_MAX_WEIGHT_GRID_LENGTH = 24  # of `PatchGmm.spatial_weights`, along each axis
_WEIGHT_PSEUDO_COUNT = 50  # patches, which shrink each grid point towards the global mixing weights
_MAX_AUGMENTED_IMAGES = 9_000
_MAX_TRAINING_PIXELS = 2**26  # over all images that are processed at once
_MIN_WAVELET_IMAGES = 10  # to fine-tune the wavelet network; a fifth of them validate it


def learn_prior(images: Array, *, quick: bool = False, seed: int = 0, progress: bool = False) -> Prior:
    """Fit a prior to (count, rows, columns) `images`. `quick` skips fine-tuning the networks."""
    rng = np.random.default_rng(seed)
    nonzero_indices = np.flatnonzero(images.any(axis=(1, 2)))
    max_count = min(2 * _MAX_AUGMENTED_IMAGES, max(_MAX_TRAINING_PIXELS // images[0].size, 64))
    scenes = images[np.sort(rng.permutation(nonzero_indices)[:max_count])]
    images = normalize_rms(scenes)
    level_count = max(1, int(np.ceil(np.log2(max(images.shape[1:]) / 4))))
    with limit_blas_threads(), tqdm(total=level_count + 2, disable=not progress, desc="learning", unit=" steps") as bar:
        augmentation = select_augmentation(images, rng)
        augmented_count = min(max_count, _MAX_AUGMENTED_IMAGES, 100 * len(images))
        augmented = augment_images(images, augmentation or DEFAULT_AUGMENTATION, augmented_count, rng)
        bar.update()
        learn_level = partial(learn_patch_gmm, augmented)
        scales = tuple(map_in_threads(learn_level, range(level_count), rng.spawn(level_count), thread_count=2))
        bar.update(level_count)
        prior = Prior(scales, augmentation and learn_exemplars(images, augmented, augmentation, scales, rng))
        bar.update()
    del images, augmented
    if quick:
        return prior
    if scenes[0].size > MAX_GAUSSIAN_PIXELS and len(scenes) >= _MIN_WAVELET_IMAGES and find_spec("torch"):
        from .wavelet_network.fine_tuning import fine_tune_network

        return replace(prior, wavelet_weights=fine_tune_network(scenes, int(rng.integers(2**31)), progress))
    if not can_fine_tune(scenes):
        return prior
    with limit_blas_threads():
        return replace(prior, refiner=fine_tune_refiner(prior, scenes, augmentation, rng, progress))


def learn_patch_gmm(images: Array, level: int, rng: np.random.Generator) -> PatchGmm:
    """Fit a mixture to random patches of (count, rows, columns) `images`, downscaled by 2**level."""
    shape = downscale_shape(images.shape[1:], level)
    stack = resample_stack(np.moveaxis(images, 0, -1), shape) * np.float32(np.sqrt(np.prod(shape) / images[0].size))
    stack = pad_image(stack, PATCH_SIZE, stride=PATCH_STRIDE, pad_mode="symmetric")
    windows = np.moveaxis(extract_patches(stack, PATCH_SIZE, pad_mode=None), -1, 0)
    patch_count = min(_MAX_PATCHES, int(np.prod(windows.shape[:3])))
    image_indices, *positions = (rng.integers(length, size=patch_count) for length in windows.shape[:3])
    patches = windows[image_indices, *positions].reshape(patch_count, -1)
    mixture = fit_gaussian_mixture(
        patches,
        min(_MAX_COMPONENTS, 1 + patch_count // 400),
        seed=int(rng.integers(2**31)),
        iteration_count=12,
        variance_floor=2e-5 / 4**level,
    )

    max_positions = np.array(windows.shape[1:3]) - 1
    grid_shape = np.minimum(max_positions // PATCH_STRIDE + 1, _MAX_WEIGHT_GRID_LENGTH)
    grid_indices = np.rint(np.array(positions) / max_positions[:, None] * (grid_shape[:, None] - 1)).astype(int)
    counts = np.zeros((*grid_shape, len(mixture.weights)))
    np.add.at(counts, tuple(grid_indices), mixture.compute_responsibilities(patches).T)
    counts = gaussian_filter(counts, (0.5, 0.5, 0)) + _WEIGHT_PSEUDO_COUNT * mixture.weights
    spatial_weights = (counts / counts.sum(axis=2, keepdims=True)).astype(np.float32)
    return PatchGmm(mixture.means, mixture.covariances, spatial_weights)
