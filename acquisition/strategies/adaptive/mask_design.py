"""Masks that span the leading eigenvectors of the posterior covariance, adapted to the device and its noise."""

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array, Shape

from ...numerics.linalg import compute_inverse_sqrt
from ...numerics.resampling import blur_stack, resample_stack
from ...reconstruction.gaussian.posterior import GaussianPosterior
from .eigenvectors import find_leading_eigenvectors
from .mask_optimization import ScalarNoiseModel, optimize_masks

# Ratios of one coefficient's noise variance to its posterior variance.
_MAX_OFFSET_NOISE_RATIO = 0.015
_MIN_OPTIMIZED_NOISE_RATIO = 0.02
_MIN_SPOT_NOISE_RATIO = 0.5
_MAX_SPOT_VARIANCE = 0.2  # of the noise of multiplexed masks, which only flicker makes so much larger
_MIN_DITHER_AREA = 4  # pixels per mask
_MAX_DITHER_LEVELS = 16
_MIN_INCLUSION_WEIGHT = 0.1  # of the peak
_INCLUSION_TOLERANCE = 0.06  # of a profile, relative to its peak


def design_masks(
    posterior: GaussianPosterior,
    count: int,
    shape: Shape,
    *,
    noise: ScalarNoiseModel,
    levels: int | None,
    horizon: float,
    rng: np.random.Generator,
) -> Array:
    """Return (*shape, count) masks in [0, 1]. The posterior's grid may be coarser than `shape`.

    `horizon` is the factor by which the run's exposure count will still grow.
    """
    cell_count = float(posterior.support.sum())
    pixel_count = cell_count * shape[0] * shape[1] / posterior.mean.size
    area_per_mask = pixel_count / (posterior.observations.reading_count + count)
    cell_spacing = (area_per_mask * cell_count / pixel_count) ** 0.5
    eigenvectors, variance = find_leading_eigenvectors(
        posterior, min(count, max(round(cell_count), 1)), cell_spacing, rng
    )

    # Variances of one coefficient, in a mask that covers the field. Multiplexing suppresses read noise only.
    brightness = (
        max(float(np.average(posterior.mean, weights=posterior.support)), 0) * (cell_count / pixel_count) ** 0.5
    )
    shot_variance = 2 * noise.shot * brightness
    read_variance = 4 * noise.floor / pixel_count
    flicker_variance = noise.flicker * brightness**2 * pixel_count
    noise_variance = shot_variance + read_variance + flicker_variance + 1e-100
    spot_variance = shot_variance / 2 + noise.floor / min(max(2 * area_per_mask, 2), pixel_count / 2)
    needs_dither = levels is not None and levels <= _MAX_DITHER_LEVELS
    has_grey_levels = not needs_dither or area_per_mask > _MIN_DITHER_AREA
    noise_ratio, read_fraction = noise_variance / variance, read_variance / noise_variance
    # Posterior variances decrease during the run, so the ratio extrapolated to its end decides.
    final_noise_ratio = noise_ratio * horizon**1.4
    if final_noise_ratio > _MIN_SPOT_NOISE_RATIO and spot_variance < _MAX_SPOT_VARIANCE * noise_variance:
        patterns = _localize_basis(eigenvectors, rng)[:, np.arange(count) % eigenvectors.shape[1]]
        patterns = resample_stack(patterns.reshape(*posterior.shape, count), shape)
        masks = _make_spot_masks(patterns, spot_variance / variance)
    else:
        rotation = np.linalg.qr(rng.standard_normal((count, count), np.float32))[0][: eigenvectors.shape[1]]
        patterns = resample_stack((eigenvectors @ rotation).reshape(*posterior.shape, count), shape)
        if has_grey_levels and final_noise_ratio < _MAX_OFFSET_NOISE_RATIO:
            masks = _make_offset_masks(patterns, noise_ratio)
        else:
            masks = _make_rectified_masks(patterns, read_fraction)
    if noise_ratio > _MIN_OPTIMIZED_NOISE_RATIO:
        masks = optimize_masks(posterior, masks, noise, step_count=1 + round(2 * read_fraction))
    return _dither_masks(masks, levels, area_per_mask**0.5, rng) if levels and needs_dither else masks


def _make_offset_masks(patterns: Array, noise_ratio: float) -> Array:
    """Add a common offset image to a stack of signed patterns, and clip to [0, 1].

    The shared offset adds one unknown. The crest factor falls as `noise_ratio` rises, trading distortion for SNR.
    """
    crest_factor = float(np.clip(0.4 - 0.55 * np.log10(noise_ratio + 1e-9), 0.5, 3))
    local_power = np.mean(patterns**2, axis=2, keepdims=True)
    offset = crest_factor * np.sqrt(0.7 * local_power.mean() + 0.3 * blur_stack(local_power, 1.0))
    full_scale = np.float32(2 * np.quantile(offset, 0.99) + 1e-30)
    return np.clip((patterns + offset) / full_scale, 0, np.minimum(2 * offset / full_scale, 1))


def _make_rectified_masks(patterns: Array, read_fraction: float) -> Array:
    """Keep the positive lobes of a stack of signed patterns. `read_fraction` is read noise's share of all noise.

    Against shot noise about a third of a mask is open, and against read noise half, at a higher contrast.
    """
    gain = np.float32((1 + read_fraction) / (patterns.std() + 1e-30))
    return np.clip(gain * patterns + np.float32(read_fraction / 2), 0, 1)


def _make_spot_masks(patterns: Array, noise_ratio: float) -> Array:
    """Keep each localised pattern's main lobe. The threshold and the contrast rise with `noise_ratio`."""
    noise_fraction = noise_ratio / (noise_ratio + 0.3)
    threshold = 0.3 * noise_fraction
    contrast = 1 + 4 * noise_fraction
    maxima, minima = patterns.max(axis=(0, 1)), patterns.min(axis=(0, 1))
    patterns = patterns / (np.where(maxima > -minima, maxima, minima) + np.float32(1e-30))
    return np.clip((patterns - np.float32(threshold)) * np.float32(contrast / (1 - threshold)), 0, 1)


def _localize_basis(basis: Array, rng: np.random.Generator) -> Array:
    """Rotate an orthonormal (cells, count) basis so that each column is concentrated around one pivot cell.

    Candidates are sampled by leverage score, and pivoted Cholesky selects the pivots among them.
    """
    count = basis.shape[1]
    log_leverages = np.log(np.vecdot(basis, basis) + 1e-20)
    candidates = basis[np.argsort(log_leverages + rng.gumbel(size=len(basis)))[-max(3 * count, 200) :]]
    pivots = candidates[lapack.spstrf(candidates @ candidates.T, lower=True)[1][:count] - 1]
    return basis @ (pivots.T @ compute_inverse_sqrt(pivots @ pivots.T))


def _dither_masks(masks: Array, levels: int, spacing: float, rng: np.random.Generator) -> Array:
    """Quantise a stack to `levels`, with an R2 ordered dither that fades to rounding at a `spacing` of 2 pixels."""
    row_indices, column_indices = np.indices(masks.shape[:2], np.float32)
    phases = np.atleast_3d(0.7548777 * row_indices + 0.5698403 * column_indices)
    phases = phases + rng.random(masks.shape[2], np.float32)
    amplitude = float(np.clip((spacing - 2) / 4, 0, 0.7))
    offsets = (1 - amplitude) * (0.65 if levels == 2 else 0.5) + amplitude * (phases % 1)
    return np.minimum(np.floor(masks * (levels - 1) + offsets) / (levels - 1), 1)


def design_inclusion_masks(posterior: GaussianPosterior, max_count: int, rng: np.random.Generator) -> Array:
    """Return a stack of random binary masks, each confined to a spectral inclusion whose profile is still uncertain.

    They exclude the shot noise of the rest of the field, which hides a spectral line in masks that cover it all.
    """
    masks = np.zeros((*posterior.shape, 0), np.float32)
    for window, profile, variances, _ in posterior.spectra.inclusions:
        weights = blur_stack(profile[:, :, None] ** 2, 1.0)[:, :, 0]
        is_covered = weights > _MIN_INCLUSION_WEIGHT * weights.max()
        count = min(2 * int(is_covered.sum()), max_count - masks.shape[2])
        if np.average(variances, weights=weights + 1e-30) > _INCLUSION_TOLERANCE**2:
            stack = np.zeros((*posterior.shape, count), np.float32)
            stack[window][is_covered] = rng.random((is_covered.sum(), count)) < 0.3
            masks = np.concatenate([masks, stack], axis=2)
    return masks
