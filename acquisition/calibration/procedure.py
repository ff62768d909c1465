"""The calibration procedure, for a camera that faces a white target, another steady sample, or no light."""

from dataclasses import replace
from math import ceil
from typing import get_args

import numpy as np
from tqdm import tqdm

from devices.camera import Camera
from devices.errors import suggest_choice

from ..measurement import Noise
from .calibration import Calibration, Target
from .channels import describe_channels, find_failed_channels, mask_channels
from .curve import measure_curve, validate_superposition
from .detector import calibrate_detector
from .errors import BenchFaultError
from .flat_field import measure_flat_field
from .noise import MIN_VARIANCE, estimate_moments, estimate_white_noise_variance
from .noise_model import has_noisy_greys, measure_noise
from .response import measure_response
from .sampler import Sampler
from .steps import PLATEAU_LENGTH

_LEVEL_CYCLE = [0.0, 1.0, 1.0, 0.0]  # this order cancels linear drift
_MAX_LEVEL_CYCLES = 500
_GAIN_TOLERANCE = 2e-3  # the relative standard error for which levels are repeated


def calibrate(
    camera: Camera, *, target: Target = "white", refresh: Calibration | None = None, progress: bool = False
) -> Calibration:
    """Calibrate a camera, in under a thousand exposures unless its light is dim or uneven.

    target: "white" for a white target, which is then 1 in a picture. "sample" for any steady sample, whose mean is
        then 0.5; the illumination is not measured. "dark" with the lamp off; a picture is then in the detector's unit.
    refresh: an earlier calibration, whose target is in place. Only offset and gain are measured again.

    Raises DeviceError for a fault that cannot be corrected, such as saturation.
    """
    if target not in (targets := get_args(Target.__value__)):
        raise ValueError(f"there is no calibration target {target!r}: {suggest_choice(target, list(targets))}")
    if refresh is not None and target not in ("white", refresh.target):
        raise ValueError(f"can't refresh with the target {target!r}: the calibration's is {refresh.target!r}")
    if camera.description.signed:
        return Calibration.make_ideal(camera.description)
    if refresh is not None:
        refresh.validate_camera(camera.description)
        target = refresh.target
    with tqdm(desc="calibrating", unit=" exposures", disable=not progress) as progress_bar:
        sampler = Sampler(camera, progress_bar.update)
        if target == "dark":
            calibration = _measure_dark(sampler)
        elif refresh is None:
            calibration = _measure_calibration(sampler, target)
        else:
            calibration = _refresh_calibration(sampler, refresh)
        sampler.measure_raw([0.0])  # leave the mask closed
    return calibration


def correct_detector(sampler: Sampler, linear: Calibration) -> Calibration:
    """Add the detector's curve, the balance of its arms and the noise model to the result of `calibrate_detector`."""
    calibration = measure_curve(sampler, linear)
    if calibration.curve is not None:
        calibration = validate_superposition(sampler, calibration)
    if calibration.balance is not None and calibration.balance.scale:
        calibration = _equalize_arms(sampler, calibration)
    if calibration.curve is not None or calibration.balance is not None:
        calibration = measure_noise(sampler, calibration)
    return replace(calibration, has_noisy_greys=has_noisy_greys(sampler, calibration))


def describe_unusable(sampler: Sampler, calibration: Calibration) -> tuple[str, ...]:
    """Notes that name the channels and pixels that are left out."""
    is_failed = sampler.failed_channels
    notes = describe_channels(is_failed, "were saturated or not numbers at calibration")
    notes += describe_channels((calibration.gain == 0) & ~is_failed, "had no signal at calibration")
    if calibration.flat is not None and (unlit_count := np.count_nonzero(calibration.flat == 0)):
        notes += (f"{unlit_count:,} of {calibration.flat.size:,} pixels are unlit, and are 0 in the picture.",)
    return notes


def _measure_calibration(sampler: Sampler, target: Target) -> Calibration:
    linear = calibrate_detector(sampler)
    if linear.balance is None:
        if linear.relative_noise > _GAIN_TOLERANCE * np.sqrt(PLATEAU_LENGTH):
            linear = _measure_levels(sampler, linear)
        linear = measure_noise(sampler, linear)
    calibration = correct_detector(sampler, linear)
    if target == "white":
        calibration = replace(calibration, flat=measure_flat_field(sampler, calibration))
        if calibration.curve is not None and calibration.flat is not None:  # the dithers' light is now known exactly
            refitted = measure_curve(sampler, replace(linear, flat=calibration.flat))
            calibration = replace(calibration, curve=refitted.curve)
    calibration = replace(calibration, response=measure_response(sampler, calibration))
    if target == "sample":
        calibration = _use_sample_units(sampler, calibration)
    elif (flat := calibration.flat) is not None:  # the white pixel is a lit one
        mean = flat[flat > 0].mean()
        calibration = replace(calibration.scale_gain(np.full_like(calibration.gain, mean)), flat=flat / mean)
    return replace(calibration, notes=describe_unusable(sampler, calibration))


def _equalize_arms(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Fit the complement's gain so that the transmissions of a mask and its inverse sum to 1, despite flicker."""
    assert calibration.balance is not None
    pixel_count = sampler.description.pixel_count
    half = pixel_count // 2
    masks = [sampler.make_dither(half), sampler.make_dither(pixel_count - half, -half)]
    intensity = sampler.measure_intensity(masks * PLATEAU_LENGTH, calibration.separate_arms())
    passed, rejected = (arm.reshape(-1, 2).prod(axis=1) for arm in calibration.balance.split_arms(intensity))
    is_lit = np.minimum(passed, rejected) > 0
    scale = np.sqrt(np.median(passed[is_lit] / rejected[is_lit])) if is_lit.any() else 1.0
    return replace(calibration, balance=calibration.balance._replace(scale=calibration.balance.scale * float(scale)))


def _use_sample_units(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Give all channels one unit, in which the sample's mean is 0.5. A dark channel may see another sample."""
    if calibration.balance is not None:
        return replace(calibration.scale_gain(np.full(2, 2.0)), target="sample")
    has_signal = calibration.gain != 0
    unit = 2 * np.abs(calibration.gain[~sampler.failed_channels]).mean()
    scaled = calibration.scale_gain(unit / np.where(has_signal, np.abs(calibration.gain), unit))
    gain = np.where(has_signal, scaled.gain, np.copysign(unit, scaled.gain.sum()))
    floor, shot = (
        np.where(has_signal, part, part[has_signal].max()) for part in (scaled.noise.floor, scaled.noise.shot)
    )
    noise = replace(scaled.noise, floor=floor, shot=shot)
    return replace(scaled, gain=gain, noise=noise, target="sample").exclude_channels(sampler.failed_channels)


def _measure_dark(sampler: Sampler) -> Calibration:
    camera = sampler.description
    readings = sampler.measure_raw([0.0] * 2 * PLATEAU_LENGTH).get_last(3 * PLATEAU_LENGTH // 2)
    is_failed = sampler.failed_channels = find_failed_channels(camera, readings.values)
    values, _, valid = mask_channels(camera, readings, is_failed)
    if valid.mean() < 0.75:
        raise BenchFaultError("link", f"{1 - valid.mean():.0%} of the dark readings are saturated or not numbers")
    dark = values[valid][:, camera.scene_channels]
    noise = Noise(estimate_white_noise_variance(dark, np.inf) + MIN_VARIANCE, np.zeros(dark.shape[1]))
    calibration = Calibration(camera, estimate_moments(dark, np.inf)[0], 1.0 * ~is_failed, noise, target="dark")
    return replace(calibration, notes=describe_unusable(sampler, calibration))


def _refresh_calibration(sampler: Sampler, previous: Calibration) -> Calibration:
    calibration = _measure_levels(sampler, previous)
    if calibration.balance is not None and calibration.balance.scale:
        calibration = _equalize_arms(sampler, calibration)
    if np.median(calibration.gain[previous.gain != 0] / previous.gain[previous.gain != 0]) > 1.02:
        validate_superposition(sampler, calibration)  # above the range that was verified
    return calibration


def _measure_levels(sampler: Sampler, previous: Calibration) -> Calibration:
    """Measure offset and gain again, with more exposures in dimmer light."""
    arms = previous.separate_arms()
    pixel_count = sampler.description.pixel_count
    has_signal = previous.gain != 0
    levels = np.tile(_LEVEL_CYCLE, np.clip(ceil((arms.relative_noise / _GAIN_TOLERANCE) ** 2), 2, _MAX_LEVEL_CYCLES))
    lit_mask = 1.0 if previous.flat is None or previous.balance is not None else previous.flat > 0
    masks = [lit_mask if level else 0.0 for level in levels]
    intensity = sampler.measure_intensity(masks, arms)
    off, on = (
        np.median(series, axis=0) if len(series) < 16 else estimate_moments(series, pixel_count)[0]
        for series in (intensity[levels == 0], intensity[levels == 1])
    )
    amplitude = on - off
    weights = arms.channel_weights
    standard_error = np.sqrt(arms.compute_combined_variance(on @ weights) * 4 / len(levels))
    ratio = np.where(has_signal, amplitude / previous.target_intensity, 1.0)
    if previous.target == "sample":
        ratio[:] = ratio[has_signal].mean()
    if amplitude @ weights <= 6 * standard_error or not ratio.all():
        raise BenchFaultError("signal", "the target gives no signal: check its position, and that the lamp is on")
    if previous.curve is None:
        previous = replace(previous, offset=previous.offset + off * previous.gain)
    else:  # the detector's curve is unchanged, and the new dark level lies elsewhere on it
        linear = previous.curve.linear - off[:, None] / pixel_count
        previous = replace(previous, curve=previous.curve._replace(linear=linear))
    if balance := previous.balance:
        previous = replace(previous, balance=balance._replace(dark_level=amplitude[int(balance.complement)]))
    return previous.scale_gain(ratio)
