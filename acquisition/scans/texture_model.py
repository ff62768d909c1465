"""Estimation of offset, gain and noise from the readings of arbitrary masks.

The model is reading = offset + mask · (mean + texture) + noise, where the texture is a stationary Gaussian field with
a power-law spectrum. Generalised least squares (GLS) gives the offset and the mean. Restricted maximum likelihood
(REML) gives the spectral exponent and the variances of texture and noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dctn

from devices.typing import Array

from ..priors.stationary import StationaryGaussianPrior
from .unstructured import Projections

SPECTRAL_EXPONENTS = 1, 1.5, 2  # applied to the spectrum of photographs; that of a blurred scene decays faster
# Limits on the subset that is fitted, half from the start of the run and half from its end.
_MAX_READINGS = 1024
_MAX_MASK_VALUES = 2**25
_VARIANCE_RATIOS = np.geomspace(1e-10, 10, 45)  # noise to texture
_MIN_MEAN_Z_SCORE = 5


class TextureFit(NamedTuple):
    """In the unit of the readings. Arrays are (channels,)."""

    offset: Array | None  # None if it is not identifiable, and was taken as 0
    mean: float | None  # of the scene over all channels; None if it is not significant
    texture_std: float
    noise_variance: Array
    texture_evidence: float  # the deviance of pure noise less that of the fit, in the best channel


class _GlsFit(NamedTuple):
    deviance: float  # -2 log restricted likelihood, up to a constant
    coefficients: Array  # (regressors, channels); the last row is the scene's mean
    is_mean_significant: bool
    texture_variance: Array  # (channels,) in units of the power-law spectrum
    noise_variance: Array  # (channels,)
    texture_evidence: float


def fit_texture_model(projections: Projections) -> TextureFit:
    shape = projections.shape
    rows = np.arange(len(projections.values))
    half_count = min(_MAX_READINGS, _MAX_MASK_VALUES // (shape[0] * shape[1])) // 2
    rows = np.union1d(rows[:half_count], rows[-half_count:])
    masks = projections.get_masks(rows)
    values = projections.values[rows]
    scale = np.abs(values).max() or 1

    mask_spectra = dctn(masks, axes=(1, 2), norm="ortho").reshape(len(masks), -1)
    spectrum = StationaryGaussianPrior.power_law(shape).spectrum.ravel()
    spectrum[0] = 0
    regressors = np.column_stack([np.ones(len(masks)), masks.sum(axis=(1, 2))])  # of the offset and the mean
    problems = []
    for exponent in SPECTRAL_EXPONENTS:
        factor = mask_spectra * spectrum ** (exponent / 2) * np.sqrt(spectrum.mean() / np.mean(spectrum**exponent))
        eigenvalues, eigenvectors = np.linalg.eigh(factor @ factor.T)
        problems.append((eigenvectors.T @ regressors, eigenvalues.clip(0), eigenvectors.T @ values / scale))

    def fit_model(*, with_offset: bool) -> _GlsFit:
        fits = (_fit_gls(design if with_offset else design[:, 1:], *arguments) for design, *arguments in problems)
        return min(fits, key=lambda fit: fit.deviance)

    offset = np.zeros(values.shape[1]) if projections.signed else None  # differences have no offset
    fit = fit_model(with_offset=not projections.signed)
    if not projections.signed:
        if fit.is_mean_significant:
            offset = fit.coefficients[0] * scale
        else:
            fit = fit_model(with_offset=False)
    mean = scale * fit.coefficients[-1].mean() if fit.is_mean_significant else None
    texture_std = scale * np.sqrt(fit.texture_variance.mean())
    return TextureFit(offset, mean, texture_std, fit.noise_variance * scale**2, fit.texture_evidence)


def _fit_gls(design: Array, eigenvalues: Array, values: Array) -> _GlsFit:
    """Fit each channel by GLS, with a grid search over the variance ratio.

    `design` (readings, regressors) and `values` (readings, channels) are in the eigenbasis of the texture's
    covariance, which has these (readings,) `eigenvalues`.
    """
    reading_count, channel_count = values.shape
    degrees_of_freedom = reading_count - design.shape[1]
    min_deviance = np.full(channel_count, np.inf)
    coefficients = np.zeros((design.shape[1], channel_count))
    texture_variance, noise_variance, mean_standard_error = np.zeros((3, channel_count))
    for ratio in _VARIANCE_RATIOS * (eigenvalues.mean() or 1):
        std = np.sqrt(eigenvalues + ratio)[:, None]
        left_vectors, singular_values, right_vectors = np.linalg.svd(design / std, full_matrices=False)
        singular_values = singular_values.clip(1e-12 * singular_values[0] + 1e-100)
        projections = left_vectors.T @ (values / std)
        variance = np.sum((values / std - left_vectors @ projections) ** 2, axis=0) / degrees_of_freedom + 1e-100
        deviance = degrees_of_freedom * np.log(variance) + 2 * np.log(std).sum() + 2 * np.log(singular_values).sum()
        improved = deviance < min_deviance
        min_deviance[improved] = deviance[improved]
        texture_variance[improved] = variance[improved]
        noise_variance[improved] = variance[improved] * ratio
        coefficients[:, improved] = (right_vectors.T / singular_values) @ projections[:, improved]
        mean_variance = variance[improved] * np.sum((right_vectors[:, -1] / singular_values) ** 2)
        mean_standard_error[improved] = np.sqrt(mean_variance)
    is_mean_significant = bool(abs(coefficients[-1].sum()) > _MIN_MEAN_Z_SCORE * mean_standard_error.sum())
    texture_evidence = float(np.max(deviance - min_deviance))  # the last ratio stands for pure noise
    return _GlsFit(
        min_deviance.sum(), coefficients, is_mean_significant, texture_variance, noise_variance, texture_evidence
    )
