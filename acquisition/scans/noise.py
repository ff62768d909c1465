"""The noise of a scan's readings, from repeats, from the levels of balanced groups, or from the spectrum."""

import numpy as np
from scipy.fft import dctn

from devices.typing import Array

from ..calibration.noise import estimate_white_noise_variance
from ..priors.stationary import StationaryGaussianPrior
from .demodulation import Demodulator
from .estimation import invert_coefficients
from .texture_model import SPECTRAL_EXPONENTS

_MIN_SAMPLE_COUNT = 16
_MAX_SAMPLE_COUNT = 8192
_TRIMMED_VARIANCE = 0.925  # of the central 99 % of a unit Gaussian
_VARIANCE_RATIOS = np.geomspace(1e-10, 1e3, 105)  # noise to the median texture variance
_MAX_DEVIANCE = 25  # above the best fit's; generous, as no scene follows a power law exactly


def estimate_noise_variance(demodulator: Demodulator) -> Array:
    """Return the (channels,) variance of one reading.

    The scatter of pair sums is a precise estimate on an ideal bench. On a real one it also holds whatever a pair has in
    common, which cancels in the difference. So it is used only if the coefficients could have that much noise.
    """
    if (variance := _estimate_from_repeats(demodulator)) is not None:
        return variance
    design = demodulator.design
    if design.is_raster:
        _, values, noise_gains = demodulator.coefficients
        return estimate_white_noise_variance(values) / noise_gains.mean()
    best_fit, upper_bound = _fit_spectrum(demodulator)
    is_sample = demodulator.is_balanced & demodulator.is_patterned
    if np.count_nonzero(is_sample) < _MIN_SAMPLE_COUNT:
        return best_fit
    prior_variances = design.prior_variances[design.group_indices[:, 0]]
    is_sample &= prior_variances <= np.median(prior_variances[is_sample])  # fine patterns see no curved response
    variance = _compute_trimmed_variance(
        demodulator.level_residuals[is_sample] / demodulator.level_stds[is_sample, None]
    )
    return np.where(variance <= upper_bound, variance, best_fit)


def _estimate_from_repeats(demodulator: Demodulator) -> Array | None:
    estimates, means = demodulator.estimates[1], demodulator.coefficients
    rows = np.searchsorted(means.indices, estimates.indices)
    variances = (estimates.variances - means.variances[rows])[:, 0]  # of an estimate's deviation from its mean
    is_repeated = variances > 1e-3 * estimates.variances[:, 0]
    if np.count_nonzero(is_repeated) < 4 * _MIN_SAMPLE_COUNT:
        return None
    deviations = estimates.values[is_repeated] - means.values[rows[is_repeated]]
    return _compute_trimmed_variance(deviations / np.sqrt(variances[is_repeated, None]))


def _compute_trimmed_variance(deviations: Array) -> Array:
    """Return the (channels,) variance of (count, channels) deviations, without the largest 1 %."""
    squares = np.sort(deviations[:: 1 + len(deviations) // _MAX_SAMPLE_COUNT] ** 2, axis=0)
    return squares[: round(0.99 * len(squares))].mean(axis=0) / _TRIMMED_VARIANCE


def _fit_spectrum(demodulator: Demodulator) -> tuple[Array, Array]:
    """Fit power law + white noise on a grid. Return the (channels,) noise variance's posterior mean and upper bound."""
    transform = demodulator.design.transform
    indices, values, noise_gains = coefficients = demodulator.coefficients
    spectra = [StationaryGaussianPrior.power_law(transform.shape).spectrum ** power for power in SPECTRAL_EXPONENTS]
    if len(indices) == transform.size:  # the DCT separates a smooth scene from noise better than Walsh patterns do
        values = dctn(invert_coefficients(transform, coefficients), axes=(0, 1), norm="ortho", overwrite_x=True)
        powers = values.reshape(-1, values.shape[2])[1:] ** 2 * (transform.size / noise_gains.mean())
        textures = np.reshape(spectra, (len(spectra), -1))[:, 1:]
    else:
        powers = (values**2 / noise_gains)[indices > 0]
        textures = np.array([transform.compute_variances(spectrum)[indices] for spectrum in spectra]) / noise_gains.T
        textures = textures[:, indices > 0]
    if not len(powers):
        return (np.zeros(values.shape[-1]),) * 2
    rows = np.random.default_rng(0).permutation(len(powers))[:_MAX_SAMPLE_COUNT]
    textures = textures[:, rows] / np.median(textures, axis=1, keepdims=True)
    models = textures[:, None] + _VARIANCE_RATIOS[:, None]  # (exponents, ratios, coefficients)
    scales = (1 / models).reshape(-1, len(rows)) @ powers[rows] / len(rows) + 1e-300
    deviances = len(rows) * np.log(scales) + np.log(models).sum(axis=2).reshape(-1, 1)
    variances = scales * np.tile(_VARIANCE_RATIOS, len(spectra))[:, None]
    deviances -= deviances.min(axis=0)
    weights = np.exp(-deviances / 2) * np.sqrt(variances)  # a flat prior on the standard deviation
    return np.average(variances, 0, weights), np.max(variances * (deviances < _MAX_DEVIANCE), axis=0)
