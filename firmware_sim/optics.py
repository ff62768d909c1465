"""The forward model of lamp, mask, scene and detector: from a packed mask to a reading."""

from math import exp, expm1, sqrt

import numpy as np
from numpy.typing import ArrayLike

from devices.firmware import masks
from devices.typing import Array

from .flaws import Amplifier, Disturbances, apply_detector_response
from .moving_scene import MovingScene
from .rig import Rig
from .scene import validate_scene

FULL_SCALE = 1.0
# From this count on, shot noise is Gaussian, so the random numbers consumed do not depend on the intensity.
_MIN_GAUSSIAN_PHOTONS = 1000


class Lamp:
    """Relative intensity with mean 1. Drift is white noise through two identical first-order low-pass filters."""

    def __init__(self, rig: Rig, rng: np.random.Generator) -> None:
        self._rig = rig
        self._sample_normal = rng.standard_normal
        self._first_stage = self._sample_normal()
        self._second_stage = (self._first_stage + self._sample_normal()) / 2

    def sample_intensity(self, elapsed: float) -> float:
        decay = exp(-elapsed / self._rig.drift_time)
        self._first_stage = decay * self._first_stage + sqrt(1 - decay**2) * self._sample_normal()
        self._second_stage = decay * self._second_stage + (1 - decay) * self._first_stage
        stationary_std = sqrt(1 + decay**2) / (1 + decay)
        drift = self._rig.drift * self._second_stage / stationary_std
        return max(0.0, 1 + drift + self._rig.flicker * self._sample_normal())


class Optics:
    """Intensities are in units of one white pixel. The noise depends only on the seed and the exposures taken."""

    def __init__(self, scene: ArrayLike, rig: Rig, seed: np.random.SeedSequence) -> None:
        self._rig = rig
        lamp_rng, self._rng, disturbance_rng, self._grey_rng = np.random.default_rng(seed).spawn(4)
        self._disturbances = Disturbances(rig, disturbance_rng)
        self._lamp = Lamp(rig, lamp_rng)
        self._scene = validate_scene(scene)
        self.rows, self.columns, channels = self._scene.shape
        self.channels = channels + rig.balanced + rig.monitor
        if rig.balanced and channels > 1:
            raise ValueError(f"a balanced rig takes a scene of 1 channel, not {channels}")
        if (index := max(rig.dead_channels + rig.hot_channels, default=0)) >= self.channels:
            raise ValueError(f"dead_channels and hot_channels must be below {self.channels}, not {index}")
        self._amplifier = Amplifier(rig, self.channels)
        self._flat_field = _make_flat_field(rig, self.rows, self.columns)
        self._leakage = 1 / rig.contrast
        self._response = (1 - self._leakage) * np.linspace(0, 1, rig.levels) ** rig.gamma
        self._signal_per_photon = rig.white_level * FULL_SCALE / (rig.photons * self.rows * self.columns)
        self._adc_step = FULL_SCALE / 2**rig.adc_bits
        self._last_read_time = self._detector_time = 0.0
        self.mask: bytes | None = None  # packed; None when blank
        self.set_scene(scene)

    def set_scene(self, scene: ArrayLike, now: float = 0.0) -> None:
        self._moving_scene = scene if isinstance(scene, MovingScene) else None
        self._scene_start_time = now
        self._set_image(scene)
        self._intensity = self._detector_state = self._get_intensity(self.mask)
        self._disturbances.set_scene(is_white_target=bool(np.all(np.asarray(scene) == 1)))

    def _set_image(self, scene: ArrayLike) -> None:
        cube = validate_scene(scene, self._scene)
        if not 0 <= cube.min() <= cube.max() <= 1 + 1e-6:
            raise ValueError(f"scene values must range from 0 to 1, not from {cube.min():g} to {cube.max():g}")
        self._scene = cube * self._flat_field[..., None]
        self._leakage_intensity = self._leakage * self._scene.sum(axis=(0, 1))
        self._intensity_cache: dict[int, list[float]] = {}

    def show(self, mask: bytes | None, now: float) -> None:
        self.advance_detector(now)
        if self._moving_scene is not None:
            self._set_image(self._moving_scene.get_image(now - self._scene_start_time))
        self.mask = mask
        self._intensity = self._get_intensity(mask)

    def advance_detector(self, now: float) -> list[float]:
        """Advance the detector's first-order lag to `now`. Return its mean output per channel since the last call."""
        elapsed = now - self._detector_time
        self._detector_time = now
        if not self._rig.lag:
            return self._intensity
        time_constants = max(elapsed / self._rig.lag, 1e-12)
        residual = np.subtract(self._detector_state, self._intensity)
        self._detector_state = list(self._intensity + residual * exp(-time_constants))
        return list(self._intensity - residual * expm1(-time_constants) / time_constants)

    def read(self, integration_time: float, now: float) -> list[float]:
        """End the exposure that began at the last `advance_detector`, and return one value per channel."""
        rig = self._rig
        interval, self._last_read_time = now - self._last_read_time, now
        elapsed = interval if rig.drift_by_clock else rig.settling_time + integration_time
        disturbances = self._disturbances
        disturbances.advance_exposure(elapsed)
        exposure_ratio = integration_time / rig.integration_time
        photons = rig.photons * self._lamp.sample_intensity(elapsed) * integration_time / rig.integration_time
        photons *= max(disturbances.lamp_gain, 0)
        intensities = self.advance_detector(now)
        if rig.grey_noise and self.mask is not None:
            levels = np.linspace(0, 1, rig.levels)
            error_std = rig.grey_noise * self._project_scene(self.mask, 2 * levels * (1 - levels))
            intensities = list(intensities + error_std * self._grey_rng.standard_normal())
        if rig.balanced:
            intensities = [*intensities, self._scene.sum() * (1 + self._leakage) - intensities[0]]
        white_count = rig.photons * self.rows * self.columns * exposure_ratio
        counts = [
            photons * intensity * disturbances.sample_gain + disturbances.stray_light * white_count
            for intensity in intensities
        ]
        if rig.dead_time_loss or rig.response_exponent != 1:
            counts = [white_count * apply_detector_response(rig, count / white_count) for count in counts]
        if rig.monitor:
            counts.append(photons * (self.rows * self.columns))
        for channel in rig.dead_channels:
            counts[channel] = 0.0
        signals = self._amplifier.filter_signals([self._detect_photons(count) for count in counts], interval)
        for channel in rig.hot_channels:
            signals[channel] = 2 * FULL_SCALE
        return [self._digitize_signal(signal) for signal in signals]

    def _detect_photons(self, photons: float) -> float:
        rig = self._rig
        variance = rig.read_noise**2
        if rig.shot_noise and photons >= _MIN_GAUSSIAN_PHOTONS:
            variance += photons
        elif rig.shot_noise:
            photons = self._rng.poisson(max(photons, 0))
        return (photons + sqrt(variance) * self._rng.standard_normal()) * self._signal_per_photon

    def _digitize_signal(self, signal: float) -> float:
        value = round((signal + self._rig.dark_offset * FULL_SCALE) / self._adc_step) * self._adc_step
        return max(-FULL_SCALE, min(value, FULL_SCALE))

    def _get_intensity(self, mask: bytes | None) -> list[float]:
        key = hash(mask)
        if key not in self._intensity_cache:
            if len(self._intensity_cache) * self.channels > 100_000:
                self._intensity_cache.clear()
            self._intensity_cache[key] = (
                self._leakage_intensity
                if mask is None
                else self._leakage_intensity + self._project_scene(mask, self._response)
            ).tolist()
        return self._intensity_cache[key]

    def _project_scene(self, mask: bytes, weights: Array) -> Array:
        """(channels,) the scene, summed with the (levels,) `weights` of the mask's levels."""
        top, left, width, rows = masks.unpack_mask(memoryview(mask))
        box = self._scene[top : top + len(rows), left : left + width]
        return weights.take(np.frombuffer(b"".join(rows), np.uint8)) @ box.reshape(-1, box.shape[2])


def _make_flat_field(rig: Rig, rows: int, columns: int) -> Array:
    """(rows, columns) illumination of mean 1 inside the aperture."""
    row_offsets, column_offsets = (np.linspace(-1, 1, side) for side in (rows, columns))
    flat_field = 1 - rig.vignetting * np.add.outer(row_offsets**2, column_offsets**2) / 2
    diameters = np.hypot.outer(row_offsets * (rows - 1), column_offsets * (columns - 1))
    is_lit = diameters < (rig.aperture or np.inf) * min(rows, columns)
    if not is_lit.any():
        raise ValueError(f"an aperture of {rig.aperture:g} lights no pixel")
    return flat_field * is_lit / flat_field[is_lit].mean()
