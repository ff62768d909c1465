"""Estimation of how the noise of the corrected intensity depends on the light and on the mask's grey levels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from devices.typing import Array

from ..measurement import Noise
from .calibration import Calibration
from .noise import MIN_VARIANCE, estimate_moments, estimate_white_noise_variance
from .sampler import MaskSpec, Sampler

_SERIES_LENGTH = 48
_MIN_FLICKER_STD = 3e-4  # relative; less is left in the shot noise
_MIN_FLICKER_DEVIANCE = 10
_MIN_GREY_VARIANCE_RATIO = 6
_MIN_GREY_STD = 3e-4  # relative to the all-on intensity


class _Series(NamedTuple):
    """(channels,) statistics of the intensity under one mask."""

    mean: Array
    variance: Array  # from one reading to the next
    spread: Array  # variance including slow fluctuations


def measure_noise(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Separate the lamp's flicker from shot noise, and carry the noise through a curve or a balanced detector.

    `calibration.noise` is that of the raw readings, with any flicker counted as shot noise.
    """
    pixel_count = sampler.description.pixel_count
    weights = calibration.channel_weights
    if calibration.curve is None and calibration.balance is None and not _may_flicker(sampler, calibration):
        return calibration
    # The ratio of a balanced detector has no shot noise with the mask open, so only smaller fractions are fitted.
    top_count = pixel_count if calibration.balance is None else pixel_count // 4
    counts = sorted({0, 1, 2, 8, *(top_count // divisor for divisor in (256, 32, 8, 3, 1))} & set(range(top_count + 1)))
    lengths = [2 * _SERIES_LENGTH] + [_SERIES_LENGTH] * (len(counts) - 2) + [4 * _SERIES_LENGTH]
    series = [
        _measure_series(sampler, calibration, sampler.make_dither(count), length)
        for count, length in zip(counts, lengths, strict=False)
    ]
    light, variance, spread = (np.array(part) for part in zip(*series, strict=True))
    light = np.maximum(light - light[0], 0)
    if not calibration.never_repeats:  # an ADC's rounding is constant under one mask
        gain = (
            1
            if calibration.curve is None
            else calibration.curve.compute_noise_gain(light @ weights / pixel_count)[:, calibration.picture_channels]
        )
        variance = np.maximum(variance, sampler.quantization_variance * gain**2)
    variance += MIN_VARIANCE

    top_light = light[-1] @ weights
    flicker = 0.0
    if calibration.balance is None:
        # Behind a curve the quadratic term also describes the noise that its inverse amplifies.
        min_gain = _MIN_FLICKER_DEVIANCE if calibration.curve is None else 2
        flicker = _fit_flicker(light @ weights, variance @ weights, min_gain)
    floor, shot = np.transpose(
        [_fit_variance(*columns, 2, flicker) for columns in zip(light.T, variance.T, strict=True)]
    )
    if top_light:
        sampler.lamp_variance = float((spread[-1] - variance[-1]) @ weights / top_light**2 + flicker)
    is_dead = ~calibration.valid_channels
    floor[is_dead], shot[is_dead] = floor.max(), shot.max()
    return replace(calibration, noise=Noise(floor + MIN_VARIANCE, shot, float(flicker)))


def has_noisy_greys(sampler: Sampler, calibration: Calibration) -> bool:
    """Whether a grey mask is far noisier than a binary one, as when bit planes are not synchronised with readings."""
    camera = sampler.description
    if camera.levels == 2:
        return False

    def measure_variance(mask: MaskSpec, length: int) -> float:
        return float(_measure_series(sampler, calibration, mask, length).variance @ calibration.channel_weights)

    def compute_threshold(binary_variance: float) -> float:
        return _MIN_GREY_VARIANCE_RATIO * binary_variance + (_MIN_GREY_STD * camera.pixel_count) ** 2

    half = camera.pixel_count // 2
    expected_variance = calibration.noise.compute_variance(np.array(half)) @ calibration.channel_weights
    return any(
        measure_variance(level, _SERIES_LENGTH // 2) > compute_threshold(expected_variance)
        and measure_variance(level, 2 * _SERIES_LENGTH)
        > compute_threshold(measure_variance(sampler.make_dither(half), _SERIES_LENGTH))
        for level in (0.3, 0.5)
    )


def _may_flicker(sampler: Sampler, calibration: Calibration) -> bool:
    """Whether the all-on intensity fluctuates slowly, or has more noise than shot noise at 1/16 of it implies."""
    pixel_count = sampler.description.pixel_count
    weights = calibration.channel_weights
    _, variance, spread = (part @ weights for part in _measure_series(sampler, calibration, 1.0, _SERIES_LENGTH))
    min_variance = (_MIN_FLICKER_STD * pixel_count) ** 2
    if spread > 3 * variance + min_variance:
        return True
    floor = calibration.noise.floor @ weights
    if variance < 2 * floor + min_variance:
        return False
    dim = _measure_series(sampler, calibration, sampler.make_dither(pixel_count // 16), _SERIES_LENGTH)
    return bool(dim.variance @ weights - floor < 0.4 * (variance - floor) / 16)


def _measure_series(sampler: Sampler, calibration: Calibration, mask: MaskSpec, length: int) -> _Series:
    pixel_count = sampler.description.pixel_count
    intensity = sampler.measure_intensity([mask] * length, calibration)
    intensity = intensity[~sampler.find_outliers(intensity @ calibration.channel_weights)]
    mean, spread = estimate_moments(intensity, pixel_count)
    return _Series(mean, estimate_white_noise_variance(intensity, pixel_count), spread)


def _fit_flicker(light: Array, variance: Array, min_gain: float) -> float:
    """The quadratic term of (levels,) `variance`, or 0 unless it lowers the deviance by `min_gain`."""
    fits = [_fit_variance(light, variance, term_count) for term_count in (2, 3)]
    ratios = [variance / (np.polynomial.polynomial.polyval(light, fit) + MIN_VARIANCE) for fit in fits]
    linear, quadratic = (_SERIES_LENGTH / 1.5 * np.sum(ratio - np.log(ratio)) for ratio in ratios)
    return float(fits[1][2]) if linear - quadratic > min_gain else 0.0


def _fit_variance(light: Array, variance: Array, term_count: int, flicker: float = 0.0) -> Array:
    """The non-negative coefficients of a polynomial in (levels,) `light`, beside a known quadratic term.

    Iterative reweighting gives the maximum-likelihood fit to variances whose relative errors are equal.
    """
    from scipy.optimize import nnls  # scipy is slow to import

    design = np.vander(light, term_count, increasing=True)
    known = flicker * light**2
    model = variance
    for _ in range(4):
        weighted = design / model[:, None]
        norms = np.linalg.norm(weighted, axis=0) + 1e-300
        coefficients = nnls(weighted / norms, (variance - known) / model)[0] / norms
        model = design @ coefficients + known + 1e-3 * variance
    return coefficients
