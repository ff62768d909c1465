"""The part of an earlier picture that a run's readings confirm."""

import numpy as np
from scipy.ndimage import uniform_filter

from devices.typing import Array

from ...numerics.wavelet_pyramid import WaveletPyramid
from .inference import CoefficientReadings
from .spectra import shrink_component

_MAX_UNEXPLAINED_FRACTION = 0.7  # of the coarse levels' magnitudes, for the reference to be used at all
_PRIOR_WEIGHT = 8.0  # of the parent cell's slope, in units of the local squared residual


def fit_baseline(pyramid: WaveletPyramid, readings: CoefficientReadings, reference: Array) -> Array:
    """Return the (1, rows, columns) details of `reference`, each scaled by a local regression slope.

    Slopes pass from coarse to fine cells. They fall to 0 where the scene has changed.
    """
    inputs = pyramid.analyze(reference.astype(np.float32))
    inputs[0, 0] = 0
    outputs, is_measured = shrink_component(pyramid, readings)[0], readings.is_measured[0]
    slopes = np.full((1, 1), _fit_global_slope(pyramid, inputs, outputs, is_measured))
    baseline = np.zeros_like(inputs)
    for level in reversed(pyramid.levels) if slopes.any() else ():
        slopes = slopes.repeat(2, axis=0).repeat(2, axis=1)[: level.white.shape[0], : level.white.shape[1]]
        cells = np.ix_(*level.positions)
        known = inputs[level.block] * is_measured[level.block] * level.is_detail
        residuals = (outputs[level.block] - slopes[cells] * known) * is_measured[level.block] * level.is_detail
        sums = np.zeros((4, *slopes.shape))
        for total, terms in zip(sums, (known * residuals, known**2, residuals**2, known != 0), strict=True):
            np.add.at(total, cells, terms)
        cross, energy, misfit, count = 9 * uniform_filter(sums, (1, 3, 3))
        slopes = (slopes + cross / (energy + _PRIOR_WEIGHT * misfit / count.clip(1) + 1e-12)).clip(0)
        baseline[level.block] += slopes[cells] * inputs[level.block] * level.is_detail
    return baseline[None]


def _fit_global_slope(pyramid: WaveletPyramid, inputs: Array, outputs: Array, is_measured: Array) -> float:
    """Fit by least absolute deviations, on levels that were measured whole: selection favours what has changed."""
    numbers = pyramid.level_numbers.astype(int)
    is_whole = np.bincount(numbers.ravel(), is_measured.ravel()) > 0.9 * np.bincount(numbers.ravel())
    is_used = is_whole[numbers] & (is_measured > 0) & (inputs != 0)
    if not is_used.any():
        return 0.0
    inputs, outputs = (values[is_used] / 2.0 ** numbers[is_used] for values in (inputs, outputs))
    slope = float(np.quantile(outputs / inputs, 0.5, weights=np.abs(inputs), method="inverted_cdf"))
    is_explained = np.abs(outputs - slope * inputs).sum() < _MAX_UNEXPLAINED_FRACTION * np.abs(outputs).sum()
    return slope if is_explained and slope > 0 else 0.0
