"""Mean intensities from repeated passes over a list of masks, with drift compensation and outlier rejection."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .calibration import Calibration
from .sampler import MaskSpec, Sampler

_REFERENCE_INTERVALS = 3, 13  # the range of the number of masks between two sets of references
_MAX_EXTRA_PASSES = 6
_INLIER_Z_SCORE = 3.5  # from the median, which is halfway between two passes


class Estimate(NamedTuple):
    values: Array  # (masks, channels)
    standard_errors: Array  # (masks,) of the weighted channel mean


def measure_transmission(
    sampler: Sampler, masks: Sequence[MaskSpec], calibration: Calibration, pass_count: int
) -> Estimate:
    """Intensities as fractions of the range between interleaved all-off and all-on references."""
    pixel_count = sampler.description.pixel_count

    def measure_indices(indices: NDArray[np.intp]) -> Array:
        intensity, (off, on) = _measure_with_references(sampler, [masks[i] for i in indices], [0.0, 1.0], calibration)
        return np.divide(intensity - off, on - off, out=np.zeros_like(intensity), where=on != off)

    def compute_variance(transmission: Array) -> Array:
        off_variance, on_variance = sampler.compute_variance(np.array([0.0, pixel_count]), calibration)
        variance = sampler.compute_variance(transmission * pixel_count, calibration)
        return (variance + (1 - transmission) ** 2 * off_variance + transmission**2 * on_variance) / pixel_count**2

    values, standard_errors = _average_passes(
        sampler, calibration, measure_indices, compute_variance, len(masks), pass_count
    )
    return Estimate(values, np.sqrt(standard_errors**2 + sampler.quantization_variance / pixel_count**2))


def measure_similar_masks(
    sampler: Sampler, masks: Sequence[MaskSpec], calibration: Calibration, pass_count: int, level: float
) -> Estimate:
    """Intensities, up to a common constant, of masks that all pass about `level` white pixels.

    Where drift may exceed the noise, the first mask is interleaved as a reference, and subtracted.
    """
    variance = sampler.compute_variance(np.array(level), calibration)
    references = masks[:1] if variance < (3e-3 * level) ** 2 else []

    def measure_indices(indices: NDArray[np.intp]) -> Array:
        intensity, drifts = _measure_with_references(sampler, [masks[i] for i in indices], references, calibration)
        return intensity - sum(drifts)

    def compute_variance(intensity: Array) -> Array:
        return np.full_like(intensity, variance * (1 + len(references)))

    values, standard_errors = _average_passes(
        sampler, calibration, measure_indices, compute_variance, len(masks), pass_count
    )
    return Estimate(values, np.sqrt(standard_errors**2 + sampler.quantization_variance))


def _measure_with_references(
    sampler: Sampler, masks: Sequence[MaskSpec], references: Sequence[MaskSpec], calibration: Calibration
) -> tuple[Array, list[Array]]:
    """The (masks, channels) intensities, and those of each reference, interpolated to the times of the masks."""
    reference_tags = -1 - np.arange(len(references))
    # At regular intervals, the references could all meet one phase of the lamp's ripple.
    stops = np.random.default_rng(len(masks)).integers(*_REFERENCE_INTERVALS, len(masks)).cumsum()
    groups = np.split(np.arange(len(masks)), stops[stops < len(masks)])
    tags = np.concatenate([reference_tags, *(part for group in groups for part in (group, reference_tags))])
    intensity = sampler.measure_intensity(
        [masks[tag] if tag >= 0 else references[~tag] for tag in tags.tolist()], calibration
    )
    interpolated = []
    for tag in reference_tags:
        times = np.flatnonzero(tags == tag)
        series = intensity[times] @ calibration.channel_weights
        variance = sampler.compute_variance(np.asarray(np.median(series)), calibration)
        times = times[_find_consistent(series, float(np.sqrt(variance)))]
        position = np.interp(np.flatnonzero(tags >= 0), times, np.arange(len(times)))
        before, after = (intensity[times[rounding(position).astype(int)]] for rounding in (np.floor, np.ceil))
        interpolated.append(before + (position % 1)[:, None] * (after - before))
    return intensity[tags >= 0], interpolated


def _find_consistent(series: Array, noise_std: float) -> NDArray[np.bool_]:
    """False for the outliers of a drifting (count,) series: a Hampel filter."""
    from scipy.ndimage import median_filter  # scipy is slow to import

    deviations = np.abs(series - median_filter(series, 5, mode="mirror"))
    median_step = float(np.median(np.abs(np.diff(series))))
    return deviations <= max(6 * max(noise_std, median_step), deviations.min())


def _average_passes(
    sampler: Sampler,
    calibration: Calibration,
    measure_indices: Callable[[NDArray[np.intp]], Array],
    compute_variance: Callable[[Array], Array],
    mask_count: int,
    pass_count: int,
) -> Estimate:
    """Average passes in random order, which turns drift into noise. Masks whose passes disagree get more of them.

    The modelled variances are scaled up to the observed spread between the passes.
    """
    rng = np.random.default_rng(mask_count)
    passes = np.empty((0, mask_count, calibration.channel_count))

    def add_passes(indices: NDArray[np.intp], count: int) -> None:
        nonlocal passes
        order = np.concatenate([rng.permutation(indices) for _ in range(count)])
        added = np.full((count, *passes.shape[1:]), np.nan)
        added[np.arange(count).repeat(len(indices)), order] = measure_indices(order)
        passes = np.concatenate([passes, added])

    add_passes(np.arange(mask_count), pass_count)
    combined = passes @ calibration.channel_weights
    z_scores = np.diff(combined, axis=0) / np.sqrt(2 * compute_variance(np.median(combined, axis=0)))
    scale = max(np.median(np.abs(z_scores)) / 0.67, 1) if z_scores.size else 1
    for remaining in range(_MAX_EXTRA_PASSES, -1, -1):
        combined = passes @ calibration.channel_weights
        median = np.nanmedian(combined, axis=0)
        std = scale * np.sqrt(compute_variance(median))
        is_inlier = np.abs(combined - median) <= _INLIER_Z_SCORE * std
        # Two dropouts agree with each other, so a bench that has had outliers needs three equal readings.
        min_count = 3 if sampler.dropout_count + sampler.spike_count else min(pass_count, 2)
        pending = np.flatnonzero(is_inlier.sum(axis=0) < min_count)
        if not (len(pending) and remaining):
            break
        add_passes(pending, 1)
    deviations = combined - median
    sampler.count_outliers(deviations[np.abs(deviations) > np.maximum(4 * _INLIER_Z_SCORE * std, 0.1 * np.abs(median))])
    counts = is_inlier.sum(axis=0)
    means = np.sum(passes, axis=0, where=is_inlier[..., None]) / np.maximum(counts, 1)[:, None]
    if not counts.all():
        means[counts == 0] = np.nanmedian(passes[:, counts == 0], axis=0)
    return Estimate(means, std / np.sqrt(np.maximum(counts, 1)))
