"""A picture from a scan's coefficients, whose variances are (count, 1), per unit variance of a reading."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.fft import dctn

from devices.typing import Array

from ..measurement import Picture, get_max_batch_size
from ..numerics.transforms import PatternTransform
from ..priors.stationary import StationaryGaussianPrior
from ..reconstruction.coefficients import Coefficients
from ..reconstruction.operators import PatternOperator
from ..reconstruction.wiener import solve_wiener

_BLOCK_VALUES = 2**17  # patterns × channels in one transform, whose temporaries then fit in a CPU cache
_MAX_MISSING_FRACTION = 0.02
_MAX_MISSING_VALUES = 2**24  # missing patterns × pixels
_MAX_COMPONENT_COUNT = 12  # principal components of the channels that get a Wiener estimate
_NUGGET = 0.01  # of a coefficient's prior variance, added to its noise so that the solver converges sooner
_MAX_RESTORED_VARIANCE = 0.4  # of the expected squared error: 1.5 dB
_MEDIAN_CHI_SQUARE = 0.455


def invert_coefficients(transform: PatternTransform, coefficients: Coefficients) -> Array:
    """Return the (rows, columns, channels) inverse transform, with zeros for the missing coefficients."""
    operator, channel_count = PatternOperator(transform, coefficients.indices), coefficients.values.shape[1]
    image = np.empty((*transform.shape, channel_count))
    block_size = max(_BLOCK_VALUES // transform.size, 1)
    for start in range(0, channel_count, block_size):
        channels = slice(start, start + block_size)
        weights = coefficients.values[:, channels].T / transform.size
        image[..., channels] = np.moveaxis(operator.apply_adjoint(weights), 0, -1)
    return image


def supply_total(transform: PatternTransform, coefficients: Coefficients) -> Coefficients:
    """If the uniform pattern 0 is missing, add the value that sets each channel's first percentile to 0."""
    indices, values, variances = coefficients
    if 0 in indices:
        return coefficients
    image = invert_coefficients(transform, coefficients)
    total = -np.percentile(image, 1, axis=(0, 1)) * image[..., 0].size
    return Coefficients(np.append(0, indices), np.vstack([total, values]), np.vstack([[1], variances]))


def invert_complete_coefficients(transform: PatternTransform, coefficients: Coefficients) -> Array | None:
    """Like `invert_coefficients`, but a few missing ones get their conditional mean. None if more are missing."""
    missing = np.setdiff1d(np.arange(transform.size), coefficients.indices)
    if len(missing) > min(_MAX_MISSING_FRACTION * transform.size, _MAX_MISSING_VALUES / transform.size):
        return None
    image = invert_coefficients(transform, coefficients)
    if not len(missing):
        return image
    stds = np.sqrt(StationaryGaussianPrior.power_law(transform.shape).spectrum)
    patterns = transform.make_patterns(missing)
    whitened_patterns = (dctn(patterns, axes=(1, 2), norm="ortho") / stds).reshape(len(missing), -1)
    whitened_image = (dctn(image, axes=(0, 1), norm="ortho") / stds[..., None]).reshape(stds.size, -1)
    weights = np.linalg.lstsq(whitened_patterns[:, 1:].T, -whitened_image[1:], rcond=1e-9)[0]  # any mean is as likely
    return image + np.tensordot(patterns, weights, (0, 0))


def iterate_whitened_patterns(transform: PatternTransform, coefficients: Coefficients) -> Iterator[tuple[Array, Array]]:
    """Yield batches of signed masks and their (count, channels) values, scaled to the noise of one reading."""
    batch_size = get_max_batch_size(transform.size)
    for start in range(0, len(coefficients.indices), batch_size):
        indices, values, variances = (array[start : start + batch_size] for array in coefficients)
        yield transform.make_patterns(indices) / np.sqrt(variances)[..., None], values / np.sqrt(variances)


def restore_measured_coefficients(transform: PatternTransform, coefficients: Coefficients, picture: Picture) -> Picture:
    """Return the picture with its coefficients as measured, unless that would add much to its expected error.

    A generic prior shrinks weak detail together with the noise. A partial scan then agrees with the complete one,
    which is inverted without a prior, except in dim light, where the smoothing is worth more.
    """
    if picture.error_map is None or transform.size != picture.image[..., 0].size:  # only an orthogonal basis
        return picture
    predicted = transform.transform(np.moveaxis(picture.image, -1, 0))[:, coefficients.indices].T
    residual = invert_coefficients(transform, coefficients._replace(values=coefficients.values - predicted))
    variances = np.mean(residual**2, axis=(0, 1))
    error_variances = picture.error_map**2
    is_restored = variances < _MAX_RESTORED_VARIANCE * error_variances.mean(axis=(0, 1))
    error_map = np.sqrt(error_variances + variances * is_restored)
    return replace(picture, image=picture.image + residual * is_restored, error_map=error_map)


def estimate_wiener_image(
    transform: PatternTransform, coefficients: Coefficients, prior: StationaryGaussianPrior, noise_variances: Array
) -> Array:
    """Return the (rows, columns, channels) Wiener estimate, with no matrix. `noise_variances` is (channels,).

    The prior's mean is scaled to each channel, and its covariance to each principal component of the channels.
    """
    indices, values, noise_gains = coefficients
    operator = PatternOperator(transform, indices)
    expected = operator.measure_images(prior.mean[None])[0]
    brightness = expected @ values / (expected @ expected + 1e-9)
    residuals = values - np.outer(expected, brightness)
    axes = np.linalg.eigh(residuals.T @ residuals)[1][:, -_MAX_COMPONENT_COUNT:]  # (channels, components)
    components = residuals @ axes
    prior_variances = prior.compute_pattern_variances(transform)[indices]
    is_coarse = prior_variances >= np.quantile(prior_variances, 0.75)
    scales = np.median(components[is_coarse] ** 2 / prior_variances[is_coarse, None], axis=0) / _MEDIAN_CHI_SQUARE
    scales = np.maximum(scales, 1e-3 * np.mean(components**2 / prior_variances[:, None], axis=0)) + 1e-100
    images = solve_wiener(
        operator,
        replace(prior, mean=np.zeros_like(prior.mean)),
        (components / np.sqrt(scales)).T,
        (noise_gains * (noise_variances @ axes**2) / scales).T + _NUGGET * prior_variances.min(),
        prior_variances,
    )
    remainder = invert_coefficients(transform, coefficients._replace(values=residuals - components @ axes.T))
    return prior.mean[..., None] * brightness + np.tensordot(images, (axes * np.sqrt(scales)).T, (0, 0)) + remainder
