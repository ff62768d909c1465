"""One trial: a strategy acquires one scene on a new camera, and its reconstruction is scored."""

import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from acquisition import Calibration, Model, Result, acquire, calibrate, learn
from acquisition.measurement import Bench
from acquisition.metrics import compute_brightness_scale, compute_psnr, convert_rmse_to_psnr
from acquisition.recorded import RecordedScan
from acquisition.strategies.baselines import trained
from acquisition.strategies.interface import Strategy
from acquisition.strategies.registry import STRATEGIES
from devices import Camera, DeviceError, Readings
from devices.mask_bank import Masks
from devices.typing import Array, Shape
from firmware_sim import IdealSensor, Rig, simulate

from .schema import Scenario, StrategyConfig

type TrainingResult = Model | Callable[[Bench], Strategy]  # a model, or the factory of a trained baseline


def get_training_method(strategy: StrategyConfig) -> str | None:
    """The `method` for `train_model`, or None without training. Strategies with one method share its result.

    A baseline gets its own statistics of the training images, and never another strategy's model.
    """
    spec = STRATEGIES[strategy.name]
    if not strategy.trained:
        return None
    if spec.requires_tree:
        return "laser"
    return strategy.name if strategy.name == "adaptive" or spec.trainable else None


def train_model(method: str, images: Array, depth: int | None, quick: bool, seed: int) -> TrainingResult:
    """`method` is a method of `learn`, or the name of a trainable baseline. `images` is (count, rows, columns)."""
    if method in STRATEGIES and STRATEGIES[method].trainable:
        return trained(method, images)
    return learn(images, method=method, seed=seed, depth=depth, quick=quick)


def calibrate_rig(rig: Rig, shape: Shape, seed: int) -> Calibration | DeviceError:
    """Returns the error of a failed calibration, which fails the dependent trials instead of aborting the sweep."""
    try:
        with simulate(np.ones(shape), rig, seed=seed) as camera:
            return calibrate(camera)
    except DeviceError as error:
        return error


@dataclass(frozen=True, eq=False)
class Trial:
    scenario: Scenario
    strategy: StrategyConfig
    budget: int | None  # exposures; None for the strategy's default
    scene: Array  # (rows, columns)
    seed: int  # of the camera's noise and faults
    reference_image: Array | None = None  # (rows, columns)
    recording: RecordedScan | None = None
    with_preview: bool = False  # whether `compute_metrics` includes the image, for the report

    def compute_metrics(
        self, training: TrainingResult | None, calibration: Calibration | DeviceError | None
    ) -> dict[str, Any]:
        """Run the trial, and return its metrics as JSON values. A device error gives `completed` = 0."""
        try:
            result, compute_seconds = self.run(training, calibration)
        except DeviceError as error:
            return {"completed": 0, "notes": [f"Failed: {error}"]}
        # An uncalibrated image has an arbitrary gain, which is not counted as error.
        scale = 1.0 if self.scenario.bench.calibrate else compute_brightness_scale(result.image, self.scene)
        image = result.image * scale
        expected_rmse = result.expected_error
        preview = np.rint(255 * image.clip(0, 1)).astype(np.uint8)
        return {
            "completed": 1,
            "taken": result.exposures,
            "psnr_db": compute_psnr(image, self.scene),
            "expected_psnr_db": convert_rmse_to_psnr(expected_rmse * abs(scale)) if expected_rmse else None,
            "bench_time_s": result.bench_time if self.scenario.is_simulated else None,
            "computing_s": compute_seconds,
            "notes": list(result.notes),
            "preview": b64encode(preview.tobytes()).decode() if self.with_preview else None,
        }

    def run(
        self, training: TrainingResult | None, calibration: Calibration | DeviceError | None
    ) -> tuple[Result, float]:
        """The acquisition's result, and its CPU seconds excluding the simulator."""
        if isinstance(calibration, DeviceError):
            raise DeviceError(f"calibration: {calibration}")
        bench = self.scenario.bench
        camera: Camera
        if self.recording is not None:
            scan = self.recording if bench.noise is None else replace(self.recording, noise=bench.noise)
            camera = scan.camera(self.seed)
            calibration = scan.calibration() if bench.calibrate else None
        elif bench.rig == "ideal":
            camera = IdealSensor(self.scene, bench.noise or 0.0, self.seed)
        else:
            camera = simulate(self.scene, bench.make_rig(), seed=self.seed, faults=self.scenario.faults)
            if bench.preloaded:  # fill the mask bank by acquiring a different scene first
                camera.place(self.scene[::-1, ::-1])
                self._acquire_scene(camera, training, calibration)
                camera.place(self.scene)
        with camera:
            timed_camera = _TimedCamera(camera)
            start = time.thread_time()
            result = self._acquire_scene(timed_camera, training, calibration)
            return result, time.thread_time() - start - timed_camera.cpu_seconds

    def _acquire_scene(
        self, camera: Camera, training: TrainingResult | None, calibration: Calibration | None
    ) -> Result:
        model = None if callable(training) else training
        strategy = training if callable(training) else self.strategy.name
        options: dict[str, Any] = self.strategy.options | {"reference": self.reference_image}
        return acquire(camera, model, exposures=self.budget, strategy=strategy, calibration=calibration, **options)


class _TimedCamera(Camera):
    """Accumulates the CPU time of the simulator, which a physical bench would not use."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self.description = camera.description
        self.cpu_seconds = 0.0

    def _expose(self, masks: Masks) -> Iterator[Readings]:
        start = time.thread_time()
        readings = self._camera.measure(masks)
        self.cpu_seconds += time.thread_time() - start
        yield readings

    _expose_indexed = _expose

    def clock(self) -> float:
        return self._camera.clock()

    def wait(self, seconds: float) -> None:
        self._camera.wait(seconds)
