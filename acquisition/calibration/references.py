"""The calibration that a run derives from its first few readings, if it has none or only a dark one.

`off`, `on` and `grey` are readings under uniform masks; as arrays they are valid, and of shape (readings, channels).
"""

from dataclasses import replace

import numpy as np

from devices.camera import Description, Readings
from devices.errors import DeviceError
from devices.typing import Array

from ..measurement import Noise
from .balance import Balance, find_complement
from .calibration import Calibration
from .channels import describe_channels, find_failed_channels, mask_channels
from .corrections import CONTINUOUS_LEVEL_COUNT, Response
from .errors import MAX_UNCORRECTED_LAG, NO_SIGNAL_MESSAGE, SATURATION_ADVICE, SETTLING_ADVICE
from .noise import MIN_VARIANCE, estimate_white_noise_variance, has_continuous_noise

# Of the references' variance, which includes the flicker that balanced detection cancels. The run refines it.
_BALANCED_NOISE_FRACTION = 0.02


def calibrate_from_references(
    camera: Description,
    off: Readings,
    on: Readings,
    grey: Readings | None = None,
    *,
    dark: Calibration | None = None,
    open_count: int | None = None,
    check_lag: bool = True,
) -> Calibration:
    """A relative calibration from all-off and all-on readings of the scene, whose mean is defined as 0.5.

    `grey` are readings under `camera.quantize_masks` of a uniform 0.5, from which a gamma is estimated. A `dark`
    calibration supplies the noise floor. `open_count` is the number of pixels that the masks opened, if not all.
    Raises DeviceError on no signal, saturation, or with `check_lag` a large lag.
    """
    is_failed = find_failed_channels(camera, off.values, on.values)
    notes = describe_channels(
        is_failed if dark is None else is_failed & (dark.gain != 0), "were saturated or not numbers"
    )
    if dark is not None:
        is_failed |= dark.gain == 0
        notes += dark.notes

    def get_valid_values(readings: Readings) -> Array:
        values, _, valid = mask_channels(camera, readings, is_failed)
        return values[valid][:, camera.scene_channels]

    off_values, on_values = get_valid_values(off), get_valid_values(on)
    never_repeats, lag_notes = _validate_references(off_values, on_values, check_lag)
    offset = np.median(off_values, axis=0)
    amplitude = np.median(on_values, axis=0) - offset
    off_variance = estimate_white_noise_variance(off_values) if dark is None else dark.noise.floor - MIN_VARIANCE
    shot_variance = np.maximum(estimate_white_noise_variance(on_values) - off_variance, 0)
    on_intensity = 0.5 * (open_count or camera.pixel_count)
    scale = np.full_like(amplitude, np.abs(amplitude[~is_failed]).mean())  # a common scale preserves colour
    complement = find_complement(
        amplitude * (np.abs(amplitude) > 0.2 * scale), np.ones_like(scale), np.ones_like(scale)
    )
    gain = (np.copysign(scale, amplitude) if complement is None else amplitude) / on_intensity
    floor, shot = off_variance / gain**2 + MIN_VARIANCE, shot_variance / gain**2 / on_intensity
    if complement is not None and open_count is None:
        shot *= _BALANCED_NOISE_FRACTION
    floor[is_failed], shot[is_failed] = floor.max(), shot.max()
    noise = (
        Noise(floor, shot) if complement is None else Noise(np.delete(floor, complement), np.delete(shot, complement))
    )
    response = grey and _estimate_gamma_response(camera, off_values, on_values, get_valid_values(grey))
    if response is not None:
        notes += ("The mask's response is not linear. A gamma was fitted to one grey level: calibrate instead.",)
    calibration = Calibration(camera, offset, gain, noise, response, never_repeats=never_repeats, absolute=False)
    # Unless the whole mask was open, the complement's dark level is unknown, and it is ignored.
    balance = None if complement is None else Balance(complement, on_intensity, float(open_count is None))
    return replace(calibration, balance=balance, notes=notes + lag_notes).exclude_channels(is_failed)


def _validate_references(off: Array, on: Array, check_lag: bool) -> tuple[bool, tuple[str, ...]]:
    """Raise DeviceError on no signal, saturation or excessive lag. Return a calibration's `never_repeats`, `notes`."""
    if not len(off) or not len(on):
        state = "open" if len(off) else "closed"
        raise DeviceError(f"with the mask {state}, every reading is saturated or not a number. {SATURATION_ADVICE}")
    amplitude = np.median(on, axis=0) - np.median(off, axis=0)
    variance = estimate_white_noise_variance(off) / len(off) + estimate_white_noise_variance(on) / len(on)
    has_signal = np.abs(amplitude) > 3 * np.sqrt(variance)
    if not has_signal.any():
        raise DeviceError(NO_SIGNAL_MESSAGE)
    channel = np.argmax(np.abs(amplitude) * has_signal)
    off, on = off[:, channel], on[:, channel]

    if len(on) > 2 and not np.ptp(on) and has_continuous_noise(np.diff(off)):
        raise DeviceError(
            f"the detector saturates with the mask open: every all-on reading is {on[0]:g}. {SATURATION_ADVICE}"
        )
    lag = _estimate_lag(off, on)
    if not lag:
        return has_continuous_noise(np.concatenate([np.diff(off[1:]), np.diff(on[1:])])), ()
    message = f"{min(lag, 1):.0%} of each reading comes from earlier masks."
    if check_lag and lag > MAX_UNCORRECTED_LAG:
        raise DeviceError(f"{message} {SETTLING_ADVICE}; or calibrate, which corrects a lag or a delay")
    return False, (f"{message} A calibration would correct this lag.",)


def _estimate_lag(off: Array, on: Array) -> float:
    """The fraction of a step that the first of (readings,) `on` lacks, or 0 if that is not significant."""
    amplitude = on[-1] - off[-1]
    if len(on) < 2 or not amplitude:
        return 0.0
    lag = float((on[-1] - on[0]) / amplitude)
    if len(on) == 2:  # two readings show nothing of the noise, and lack the lag's own tail
        is_steady = len(off) < 2 or -0.25 * lag < (off[0] - off[-1]) / amplitude < 1.25 * lag
        return lag / max(1 - lag, lag) if is_steady and lag > MAX_UNCORRECTED_LAG else 0.0
    # The lag's tail decays geometrically in both series. What remains without it is noise.
    differences = [np.diff(series) / abs(amplitude) for series in (off, on)]
    decay = lag
    for _ in range(10):  # the last reading has not settled either
        decay = min(lag + (1 - lag) * max(decay, 0) ** len(on), 0.9)
    residuals = np.concatenate(
        [np.minimum(np.abs(part[1:]), np.abs(part[1:] - decay * part[:-1])) for part in differences]
    )
    is_significant = np.min((on[1:] - on[0]) / amplitude) > 0.02 + 10 * np.median(residuals)
    return lag if is_significant else 0.0


def _estimate_gamma_response(camera: Description, off: Array, on: Array, grey: Array) -> Response | None:
    """The power law through the mid-grey transmission, on any scene. None unless it is significantly nonlinear."""
    level = camera.quantize_masks(np.array([0.5]))[0]
    if not len(grey) or not 0 < level < 1:
        return None
    channel = np.argmax(np.abs(on[-1] - off[-1]))
    off, on, grey = off[:, channel], on[:, channel], grey[:, channel]
    amplitude = on[-1] - off[-1]  # the last reading of each has the smallest settling error
    transmission = (grey[-1] - off[-1]) / amplitude
    noise_std = np.sqrt(estimate_white_noise_variance(off) + estimate_white_noise_variance(on)) / abs(amplitude)
    if not 0.02 < transmission < 0.98 or abs(transmission - level) < 0.05 + 3 * noise_std:
        return None
    gamma = np.log(transmission) / np.log(level)
    return Response(np.linspace(0, 1, camera.levels or CONTINUOUS_LEVEL_COUNT) ** gamma)
