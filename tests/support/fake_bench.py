"""A configurable forward model behind a `CallbackCamera`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from acquisition import acquire, calibrate
from acquisition.metrics import compute_rms, convert_rmse_to_psnr
from devices import CallbackCamera, Costs

DRIFT_TIME_CONSTANTS = np.array([70, 500, 2000])  # exposures per radian
DRIFT_WEIGHTS = np.array([0.1, 0.5, 1])


@dataclass(eq=False)
class FakeBench:
    """An ideal linear bench by default; each keyword adds one imperfection.

        transmission = leakage + (1 - leakage) * response(mask)
        intensity = lamp * sum(transmission * flat_field * scene) + ambient
        reading = detector(offset + gain * (intensity + noise))

    Intensity is in white pixels. Fields may be assigned between exposures, except those that describe the camera.
    `calibration` reflects the constructor's arguments only, so an imperfection assigned later is uncalibrated.
    """

    scene: np.ndarray  # (rows, columns) or (rows, columns, channels)
    _: KW_ONLY
    seed: int = 0
    levels: int | None = None  # these three describe the camera
    full_scale: float | None = None
    costs: Costs | None = None
    exposure_period: float | None = None  # seconds, of a simulated clock that replaces the host's
    offset: float = 7.0
    gain: float | np.ndarray = 3.0  # (channels,) gives several channels of a (rows, columns) scene
    read_noise: float = 0.0  # standard deviation, in white pixels
    photons: float = np.inf  # per white pixel; sets the shot noise
    leakage: float = 0.0  # transmission of a closed pixel
    response: Callable = lambda mask: mask
    flat_field: float | np.ndarray = 1.0  # (rows, columns)
    lamp: float | Callable = 1.0  # relative power, or a function of the exposure index
    ambient: float | Callable = 0.0  # white pixels, or a function of the exposure index
    drift: float = 0.0  # relative amplitude of slow lamp drift
    flicker: float = 0.0  # relative standard deviation of the lamp, independent between exposures
    detector: Callable = lambda reading: reading
    monitor: Callable | None = None  # lamp power -> reading of a monitor, which becomes channel 0

    def __post_init__(self):
        self._initial_fields = dict(vars(self))
        self.faults = {}  # exposure index -> an exception to raise or a reading to substitute, once
        self.set_scene(self.scene)
        self._total_exposures = 0
        has_monitor = self.monitor is not None
        self.camera = CallbackCamera(
            self.measure,
            self.scene.shape[:2],
            levels=self.levels,
            full_scale=self.full_scale,
            costs=self.costs,
            **({"clock": lambda: self._total_exposures * self.exposure_period} if self.exposure_period else {}),
            channels=max(self.scene[0, 0].size, np.size(self.gain)) + has_monitor,
            monitor=0 if has_monitor else None,
        )

    @cached_property
    def calibration(self):
        """Measured on a copy of the bench with a white target, so it adds nothing to `masks`."""
        overrides = {"scene": np.ones(self._initial_fields["scene"].shape), "seed": self.seed + 1}
        return calibrate(replace(self, **self._initial_fields | overrides).camera)

    @property
    def exposure_count(self):
        return len(self.masks)

    def set_scene(self, scene):
        """Replace the scene, clear `masks` and restart the noise sequence."""
        self.scene = scene
        self.masks = []  # every mask shown since
        self._rng = np.random.default_rng(self.seed)
        self._drift_phases = self._rng.uniform(0, 7, 3)

    def acquire(self, model=None, *, scene=None, **options):
        """A run from exposure index 0, on `scene` if given. It is calibrated unless `calibration=None` is passed."""
        self.set_scene(self.scene if scene is None else scene)
        if "calibration" not in options:
            options["calibration"] = self.calibration
        return acquire(self.camera, model, **options)

    def measure_psnr(self, scenes, model=None, **options):
        """Mean PSNR in dB of one run on each scene, without clipping."""
        errors = [compute_rms(self.acquire(model, scene=scene, **options).image - scene) for scene in scenes]
        return float(np.mean([convert_rmse_to_psnr(error) for error in errors]))

    def measure(self, mask):
        index = self.exposure_count
        fault = self.faults.pop(index, None)
        if isinstance(fault, BaseException):
            raise fault
        self.masks.append(mask.copy())
        self._total_exposures += 1

        drift = np.sin((index + 1) / DRIFT_TIME_CONSTANTS + self._drift_phases) @ DRIFT_WEIGHTS
        lamp = _evaluate_at(self.lamp, index) * (1 + self.drift * drift) * (1 + self.flicker * self._rng.normal())
        transmission = self.leakage + (1 - self.leakage) * self.response(mask)
        intensity = lamp * np.tensordot(transmission * self.flat_field, self.scene, 2)
        intensity = intensity + _evaluate_at(self.ambient, index)

        noise_std = np.sqrt(np.maximum(intensity, 0) / self.photons + self.read_noise**2)
        noise = noise_std * self._rng.normal(size=np.broadcast(intensity, self.gain).shape)
        reading = self.detector(self.offset + self.gain * (intensity + noise))
        if self.monitor is not None:
            reading = np.append(self.monitor(lamp), reading)
        return reading if fault is None else np.full_like(reading, fault)


def _evaluate_at(value, exposure_index):
    return value(exposure_index) if callable(value) else value
