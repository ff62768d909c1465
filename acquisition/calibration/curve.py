"""Estimation of the detector's response curve, from binary masks that open known fractions of the field."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .calibration import Calibration
from .channels import is_small_minority
from .corrections import DetectorCurve
from .errors import SATURATION_ADVICE, BenchFaultError
from .regression import MIN_EFFECT_SIZE, fit_best_model, get_critical_chi_squared, make_spline_basis
from .repeats import measure_transmission
from .sampler import Sampler

_TEST_FRACTIONS = np.array([1 / 16, 1 / 4, 1 / 2, 3 / 4, 15 / 16])
_FIT_FRACTIONS = np.concatenate([2.0 ** np.arange(-12, -4), np.arange(1, 20) / 20, 1 - 2.0 ** np.arange(-7, -4)])
_SHIFT_COUNT = 3  # dither patterns per fraction, whose spread shows the error that uneven light causes
_SPLINE_COUNTS = 2, 3, 4, 6, 9, 14
_MIN_SLOPE = 0.05  # of the mean slope; a flatter end of the curve is clipping
_MAX_SUPERPOSITION_ERROR = 0.02
_TABLE_LIGHT = np.unique(np.concatenate([np.geomspace(1e-7, 1 / 16, 96), np.arange(129) / 128, np.linspace(1, 3, 33)]))
_EXTRAPOLATION = 1e12  # the table continues linearly to this multiple of the all-on signal


def measure_curve(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Add the curve to a linear `calibration`, if it is significant. Raise BenchFaultError if the detector clips."""
    arms = calibration.separate_arms()
    if (
        sampler.description.pixel_count < 4
        or not _find_nonlinear(arms, *_measure_fractions(sampler, arms, _TEST_FRACTIONS)).any()
    ):
        return calibration
    light, signal, errors = _measure_fractions(sampler, arms, _FIT_FRACTIONS)
    is_nonlinear = _find_nonlinear(arms, light, signal, errors)
    if not is_nonlinear.any():
        return calibration
    is_clipped = is_nonlinear & _find_clipping(1 - light, 1 - signal, errors)
    if not is_small_minority(is_clipped):
        fraction = light[((1 - signal) < _MIN_SLOPE * (1 - light) + 3 * errors)[:, is_clipped].any(axis=1)].min()
        detail = f"its reading stops rising at {fraction:.0%} of the all-on light"
        raise BenchFaultError("saturation", f"the detector saturates on the target: {detail}. {SATURATION_ADVICE}")
    is_bright = light[:, 0] >= 1 / 32
    if (is_nonlinear & _find_clipping(light[is_bright], 5 * signal[is_bright], errors[is_bright])).any():
        raise BenchFaultError("linearity", "the detector clips at its dark end: raise its offset")
    tables = [
        _fit_table(light[:, 0], signal[:, channel], errors[:, channel]) if is_fitted else _fit_table(*[np.empty(0)] * 3)
        for channel, is_fitted in enumerate(is_nonlinear)
    ]
    curve = DetectorCurve(*np.swapaxes(tables, 0, 1))
    sampler.failed_channels |= is_clipped
    return replace(calibration, curve=curve).exclude_channels(is_clipped)


def validate_superposition(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Check that the two halves of the field sum to the whole, which holds under any illumination.

    A curve that makes this worse is removed: it came from a mask that does not resolve single pixels. Raises
    BenchFaultError if the error exceeds 2 %.
    """
    error = _measure_superposition_error(sampler, calibration)
    linear = replace(calibration, curve=None)
    if error and calibration.curve is not None and not _measure_superposition_error(sampler, linear):
        return linear
    detail = f"two complementary half masks sum to {1 + error:.1%} of the all-on reading"
    if error > _MAX_SUPERPOSITION_ERROR:
        raise BenchFaultError("saturation", f"the detector saturates on the target: {detail}. {SATURATION_ADVICE}")
    if error < -_MAX_SUPERPOSITION_ERROR:
        advice = "Check for clipping at its dark end, and disable the projector's dynamic brightness"
        raise BenchFaultError("linearity", f"the detector is not linear: {detail}. {advice}")
    return calibration


def _measure_halves(sampler: Sampler, calibration: Calibration) -> tuple[Array, float]:
    """The (2, channels) transmissions of two complementary half masks, and the standard error of their sum."""
    pixel_count = sampler.description.pixel_count
    half = (np.arange(pixel_count) < pixel_count // 2).reshape(sampler.description.shape)
    values, errors = measure_transmission(sampler, [half, ~half], calibration, 4 * sampler.get_pass_count(calibration))
    return values, float(np.hypot(*errors))


def _measure_superposition_error(sampler: Sampler, calibration: Calibration) -> float:
    """The sum of the halves minus 1, or 0 unless that is significant."""
    halves, standard_error = _measure_halves(sampler, calibration)
    error = float(halves.sum(axis=0) @ calibration.channel_weights) - 1
    return error if abs(error) > max(6 * standard_error, 2 * MIN_EFFECT_SIZE) else 0.0


def _measure_fractions(sampler: Sampler, calibration: Calibration, fractions: Array) -> tuple[Array, Array, Array]:
    """The light (levels, 1), the signal (levels, channels) and its standard errors, as fractions of all-on."""
    pixel_count = sampler.description.pixel_count
    counts = np.unique(np.rint(fractions * pixel_count).clip(1, pixel_count - 1)).astype(int)
    shifts = np.random.default_rng(len(counts)).random((len(counts), 1)) + np.arange(_SHIFT_COUNT) / _SHIFT_COUNT
    masks = [
        sampler.make_dither(count, int(shift % 1 * pixel_count))
        for count, row in zip(counts.tolist(), shifts, strict=True)
        for shift in row
    ]
    values, errors = measure_transmission(sampler, masks, calibration, sampler.get_pass_count(calibration, 8))
    signal = values.reshape(len(counts), _SHIFT_COUNT, -1)
    light: Array = np.repeat(counts / pixel_count, _SHIFT_COUNT)
    if calibration.flat is not None:
        light = np.array([calibration.flat[mask()].sum() / pixel_count for mask in masks])
    light = light.reshape(len(counts), _SHIFT_COUNT, 1)
    mean_light, mean_signal = light.mean(axis=1), signal.mean(axis=1)

    intensity = mean_signal * pixel_count
    combined_variance = calibration.compute_combined_variance(intensity @ calibration.channel_weights)
    variance = calibration.noise.compute_variance(intensity) / combined_variance[:, None]
    variance *= np.mean(errors.reshape(len(counts), -1) ** 2, axis=1, keepdims=True)
    # Under uneven light a dither's error is binomial, and reaches the signal through the curve's slope.
    chord_slope = np.abs(mean_signal) / np.maximum(mean_light, 1 / pixel_count)
    dither_variance = chord_slope**2 * mean_light * (1 - mean_light) + 1e-30
    spread = np.var(signal - chord_slope[:, None] * light, axis=1, ddof=1)
    is_large = counts >= counts[-1] / 32
    is_uneven = np.mean((spread / variance)[is_large], axis=0) > 2
    dither_variance *= is_uneven * np.maximum(np.mean(((spread - variance) / dither_variance)[is_large], axis=0), 0)
    return (
        mean_light,
        mean_signal,
        np.sqrt((variance + dither_variance) / _SHIFT_COUNT + sampler.quantization_variance / pixel_count**2),
    )


def _find_nonlinear(calibration: Calibration, light: Array, signal: Array, errors: Array) -> NDArray[np.bool_]:
    """(channels,) True where the deviation from a line is significant and not negligible."""
    deviations = signal - light
    is_significant = np.sum((deviations / errors) ** 2, axis=0) > 2 * get_critical_chi_squared(len(light))
    return is_significant & (np.abs(deviations) - 2 * errors > MIN_EFFECT_SIZE).any(axis=0) & (calibration.gain != 0)


def _find_clipping(light: Array, signal: Array, errors: Array) -> NDArray[np.bool_]:
    """(channels,) True where the signal stays at 0 under light that would show clearly."""
    return ((signal < _MIN_SLOPE * light) & (_MIN_SLOPE * light > 2 * errors)).any(axis=0)


def _compute_box_cox(light: Array, scale: Array, exponent: Array) -> Array:
    """A family through (0, 0) and (1, 1) that contains power laws with a pedestal, and the loss from dead time."""
    return np.expm1(exponent * np.log1p(scale * light)) / np.expm1(exponent * np.log1p(scale))


@cache
def _get_candidates() -> Array:
    """(2, count) the scales and exponents that are searched."""
    exponents = np.concatenate(
        [[-8, -4, -3, -2], np.arange(-1.475, 0, 0.05), np.arange(0.01, 1, 0.01), np.arange(1, 3, 0.05)]
    )
    return np.reshape(np.meshgrid(np.geomspace(1e-2, 1e6, 65), exponents), (2, -1))


def _fit_table(light: Array, signal: Array, errors: Array) -> Array:
    """(2, points) signal and light of the best Box-Cox curve plus a spline residual. Without data it is a line."""
    scale, exponent, residual = np.array(1.0), np.array(1.0), np.zeros(2)
    if len(light):
        candidates = _get_candidates()
        z_scores = (_compute_box_cox(light[:, None], *candidates) - signal[:, None]) / errors[:, None]
        scale, exponent = candidates[:, np.argmin(np.sum(z_scores**2, axis=0))]
        fitted = _compute_box_cox(light, scale, exponent)
        designs = [
            make_spline_basis(fitted, count)[:, 1:-1] for count in _SPLINE_COUNTS if count <= 2 + len(light) // 2
        ]
        residual = np.pad(fit_best_model(designs, signal - fitted, errors), 1)
    # A dark scene leaks less light through a closed mask than the target did, so the table starts below 0.
    table_light = np.append(np.linspace(-min(0.05, 0.9 / float(scale)), 0, 16, endpoint=False), _TABLE_LIGHT)
    fitted = _compute_box_cox(table_light, scale, exponent)
    table_signal = fitted + make_spline_basis(fitted, len(residual)) @ residual
    increments = np.maximum(np.diff(table_signal), 1e-3 * np.diff(table_light))
    table = np.array([np.append(0, np.cumsum(increments)), table_light])
    table[0] -= np.interp(0, table_light, table[0])
    ends = [
        table[:, end] + _EXTRAPOLATION * (table[:, end] - table[:, inner]) / abs(table_light[end] - table_light[inner])
        for end, inner in ((0, 1), (-1, -2))
    ]
    return np.column_stack([ends[0], table, ends[1]])
