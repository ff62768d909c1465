"""Estimation of the detector's offset, gain, noise and step response."""

from dataclasses import replace

import numpy as np

from devices.camera import Description, Readings
from devices.typing import Array

from ..measurement import Noise
from .balance import Balance, find_complement
from .calibration import Calibration
from .corrections import Lag
from .coupling import measure_coupling
from .errors import NO_SIGNAL_MESSAGE, SATURATION_ADVICE, BenchFaultError
from .lag import measure_lag
from .monitor import fit_monitor
from .noise import (
    MIN_VARIANCE,
    estimate_moments,
    estimate_quantization_step,
    estimate_white_noise_variance,
    has_continuous_noise,
)
from .sampler import Sampler
from .steps import OFF_PLATEAU, ON_PLATEAU, PLATEAU_LENGTH, StepRecording, find_onset


def calibrate_detector(sampler: Sampler) -> Calibration:
    """Estimate everything that steps between all-off and all-on show, with the detector taken as linear."""
    recording = StepRecording(sampler)
    readings = recording.get_readings()
    without_repeats = readings._replace(valid=readings.valid & ~readings.find_repeats(None))
    plateau_values = np.concatenate(_get_plateau_values(without_repeats))
    recording.never_repeats = len(np.unique(plateau_values, axis=0)) == len(plateau_values) > 1.5 * PLATEAU_LENGTH
    _validate_plateaus(recording.get_readings(), sampler.description)
    channel, recording.delay = find_onset(recording)
    recording.coupling = measure_coupling(recording, channel)
    calibration = _fit_plateaus(recording, None)
    if lag := measure_lag(recording, calibration.separate_arms()):
        calibration = _fit_plateaus(recording, lag)
    off_values, on_values = _get_plateau_values(recording.get_readings())
    channel = sampler.description.scene_channels[channel]
    if not np.ptp(on_values[:, channel]) and has_continuous_noise(np.diff(off_values[:, channel])):
        detail = f"every all-on reading is {on_values[0, channel]:g}"
        raise BenchFaultError("saturation", f"the detector saturates on the target: {detail}. {SATURATION_ADVICE}")
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(off_values, axis=0), axis=0), axis=0)
    is_quantized = distinct_counts[sampler.description.scene_channels][calibration.gain != 0].min() < 3
    return _add_quantization_noise(sampler, calibration) if is_quantized else calibration


def _get_plateau_values(readings: Readings) -> list[Array]:
    """The valid (readings, channels) of the all-off plateau, and of the all-on plateau."""
    return [readings.values[span][readings.valid[span]] for span in (OFF_PLATEAU, ON_PLATEAU)]


def _validate_plateaus(readings: Readings, camera: Description) -> None:
    if min(readings.valid[OFF_PLATEAU].mean(), readings.valid[ON_PLATEAU].mean()) >= 0.75:
        return
    if (nan_fraction := np.isnan(readings.values[OFF_PLATEAU]).any(axis=1).mean()) > 0.1:
        raise BenchFaultError("link", f"{nan_fraction:.0%} of the detector's all-off readings are not numbers (NaN)")
    limit = "" if camera.full_scale is None else f" (full scale is {camera.full_scale:g})"
    raise BenchFaultError("saturation", f"the detector saturates on the target{limit}. {SATURATION_ADVICE}")


def _fit_plateaus(recording: StepRecording, lag: Lag | None) -> Calibration:
    """Estimate offset, gain and noise from the two plateaus, after flicker and lag correction."""
    camera = recording.sampler.description
    readings = recording.get_readings()
    off_values, on_values = _get_plateau_values(readings)
    monitor = None if camera.monitor is None else fit_monitor(camera, off_values, on_values)
    offset = np.median(off_values, axis=0)[camera.scene_channels]
    unit_gain = replace(Calibration.make_ideal(camera), offset=offset, monitor=monitor, lag=lag)
    signal = unit_gain.compute_intensity(readings)
    off, on = (signal[span][np.isfinite(signal[span, 0])] for span in (OFF_PLATEAU, ON_PLATEAU))
    if (valid_count := min(len(off), len(on))) < 8:
        raise BenchFaultError(
            "link",
            f"only {valid_count} of {PLATEAU_LENGTH} readings are valid after lag correction, and 8 are required: "
            "too many are saturated, stale or NaN",
        )
    scale = np.median(on, axis=0) - np.median(off, axis=0)
    (off_mean, off_spread), (on_mean, on_spread) = (estimate_moments(series, scale) for series in (off, on))
    off_variance, on_variance = (estimate_white_noise_variance(series, scale) for series in (off, on))
    amplitude = on_mean - off_mean
    standard_error = np.sqrt(off_variance / len(off) + on_variance / len(on))
    # Drift can offset the plateaus of a dark channel, but then also adds variance within them.
    drift_variance = off_spread + on_spread - 1.5 * (off_variance + on_variance)
    drift_std = np.sqrt(drift_variance.clip(min=0))
    has_signal = np.abs(amplitude) > 5 * (standard_error + drift_std) + 1e-12 * np.abs(offset)
    if not has_signal.any():
        raise BenchFaultError("signal", NO_SIGNAL_MESSAGE)
    gain = np.where(has_signal, amplitude / camera.pixel_count, 0.0)

    def normalize_variance(variance: Array) -> Array:
        """(channels,) in white pixels. Dark channels get the largest variance of the others."""
        normalized = np.divide(variance, gain**2, out=np.zeros_like(gain), where=has_signal)
        return np.where(has_signal, normalized, normalized.max())

    noise = Noise(
        floor=normalize_variance(off_variance) + MIN_VARIANCE,
        shot=normalize_variance(np.maximum(on_variance - off_variance, 0) / camera.pixel_count),
    )
    complement = find_complement(gain, off_variance, on_variance)
    # Behind an AC coupling the complement has no dark reference, so it is ignored.
    balance = None if complement is None else Balance(complement, camera.pixel_count, float(recording.coupling is None))
    if complement is not None:
        noise = Noise(np.delete(noise.floor, complement), np.delete(noise.shot, complement))
    return Calibration(
        camera,
        offset + off_mean,
        gain,
        noise,
        lag=lag,
        monitor=monitor,
        never_repeats=recording.never_repeats,
        delay=recording.delay,
        coupling=recording.coupling,
        balance=balance,
    )


def _add_quantization_noise(sampler: Sampler, calibration: Calibration) -> Calibration:
    """Add step² / 12 to the noise floor, for a detector whose noise is too small to dither its ADC."""
    camera = sampler.description
    settling_count = 2 * calibration.warmup_count + calibration.delay
    increments = [count for count in (1, 2, 3, 5, 8, 13, 21, 34, 89, 233) if count < camera.pixel_count]
    increments = [0] * (1 + settling_count) + increments + increments[-1:] * calibration.delay
    masks = [sampler.make_dither(camera.pixel_count // 2 + increment) for increment in increments]
    values, _, valid = calibration.mask_dead_channels(sampler.measure_raw(masks))
    values = values[settling_count:][valid[settling_count:]][:, camera.scene_channels]
    step = estimate_quantization_step(np.diff(values, axis=0) / np.where(calibration.gain, calibration.gain, np.inf))
    step[np.abs(step - 1) < 1e-4] = 0  # a step of one white pixel comes from the binary masks, not from the ADC
    variance = step[calibration.picture_channels] ** 2 / 12
    sampler.quantization_variance = float(variance @ calibration.channel_weights**2)
    return replace(calibration, noise=replace(calibration.noise, floor=calibration.noise.floor + variance))
