"""Colour and spectral cubes: each channel is a multiple of the guide, plus principal components of the rest."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from devices.typing import Array

from ...numerics.wavelet_pyramid import WaveletPyramid
from .accumulator import ProductAccumulator
from .inference import CoefficientPrior, CoefficientReadings, condition_prior
from .tracker import Tracker

MAX_COMPONENT_COUNT = 24
NETWORK_COMPONENT_COUNT = 3  # the strongest ones, which the network estimates too
_PARENT_TO_CHILD_RATIO = 0.08  # of a coefficient's energy, in photographs


class SpectralBasis(NamedTuple):
    slopes: Array  # (channels,) regression of each channel on the guide
    mixtures: Array  # (components, channels) give each component from the channels
    spectra: Array  # (components, channels) give the channels from the components


def fit_spectral_basis(accumulator: ProductAccumulator) -> SpectralBasis:
    values = accumulator.get_measured_values()
    values = values / (np.linalg.norm(values, axis=1, keepdims=True) ** 0.5 + 1e-30)  # else coarse levels dominate
    guide = values @ accumulator.blend
    slopes = guide @ values / (guide @ guide + 1e-100)
    stds = np.sqrt(accumulator.noise_ratios)
    to_residuals = (np.eye(len(slopes)) - np.outer(accumulator.blend, slopes)) / stds
    residuals = values @ to_residuals
    axes = np.linalg.eigh(residuals.T @ residuals)[1][:, :0:-1][:, :MAX_COMPONENT_COUNT]
    return SpectralBasis(slopes, (to_residuals @ axes).T, axes.T * stds)


def compute_cube(
    accumulator: ProductAccumulator, tracker: Tracker, guide: Array, guide_variances: Array
) -> tuple[Array, Array]:
    """Return the (rows, columns, channels) cube and its variances, from the guide's (rows, columns, 1)."""
    pyramid = tracker.pyramid
    basis = fit_spectral_basis(accumulator)
    components = []
    for index, mixture in enumerate(basis.mixtures):
        readings = accumulator.get_readings(mixture)
        coefficients = shrink_component(pyramid, readings)
        if index < NETWORK_COMPONENT_COUNT and coefficients.any():
            coefficients = refine_component(tracker, readings, coefficients)
        components.append(coefficients[0])
    # A component's error is to the guide's as their energies are, among the details that were measured.
    is_detail = (readings.is_measured[0] > 0) & (pyramid.level_numbers <= len(pyramid.levels))
    energies = np.abs([tracker.coefficients[0], *components])[:, is_detail].sum(axis=1) ** 2 + 1e-30
    factors = basis.slopes**2 + energies[1:] / energies[0] @ basis.spectra**2
    images = np.moveaxis(pyramid.synthesize(np.array(components)), 0, -1)
    return guide * basis.slopes + images @ basis.spectra, guide_variances * factors


def shrink_component(pyramid: WaveletPyramid, readings: CoefficientReadings) -> Array:
    """Return (1, rows, columns) coefficients, by a Wiener filter whose variances are their neighbours' energy."""
    zeros = np.zeros_like(readings.values)
    raw = condition_prior(pyramid, CoefficientPrior(zeros, 1e6 * readings.variances), readings).coefficients
    excess = (raw**2 - 1.5 * readings.variances) * readings.is_measured
    nearby = uniform_filter(excess, (1, 3, 3)) / uniform_filter(readings.is_measured, (1, 3, 3)).clip(0.1)
    variances = np.maximum(np.minimum(nearby, 9 * excess.clip(0) + readings.variances), excess - 8 * readings.variances)
    return condition_prior(pyramid, CoefficientPrior(zeros, variances.clip(0)), readings).coefficients


def refine_component(guide: Tracker, readings: CoefficientReadings, shrunk: Array) -> Array:
    """Return the network's coefficients. It expects light, so the signed component is lifted by a constant."""
    pyramid = guide.pyramid
    offset = np.zeros_like(shrunk)
    offset[0, 0, 0] = 3 * np.linalg.norm(shrunk)
    lifted = readings._replace(values=readings.values + pyramid.read_profiles(offset, readings.includes_cell_sums))
    tracker = Tracker.create(pyramid, guide.weights)
    for _ in range(2):
        tracker = tracker.refine_once(lifted, 0)
    return tracker.coefficients - offset


def predict_child_energies(pyramid: WaveletPyramid, energies: Array) -> Array:
    """Return the (rows, columns) energy that each coefficient is expected to have, from that of its parent."""
    predicted = np.zeros_like(energies)
    for level, parent_level in zip(pyramid.levels, pyramid.levels[1:], strict=False):
        for band, parent_band in zip(level.bands, parent_level.bands, strict=True):
            enlarged = energies[parent_band].repeat(2, axis=0).repeat(2, axis=1)
            target = predicted[band][: len(enlarged), : enlarged.shape[1]]
            target += _PARENT_TO_CHILD_RATIO * enlarged[: len(target), : target.shape[1]]
    return predicted
