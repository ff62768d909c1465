import time
from dataclasses import replace

import numpy as np
import pytest
from support import FakeBench, make_planted_tree

from acquisition import Model, acquire, load_run, reconstruct, replay
from acquisition.measurement import Batch, Picture
from devices import CallbackCamera, DeviceError
from firmware_sim import IdealSensor


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposures": 0}, "whole number from 1"),
        ({"exposures": 2.5}, "whole number"),
        ({"exposures": 10**9}, "2,097,152"),
        ({"exposures": 5}, "5 exposures go to references"),
        ({"threshold": -1}, "threshold must be"),
        ({"threshold": np.nan}, "threshold must be"),
        ({"strategy": "Stack"}, 'did you mean "stack"'),
        ({"strategy": "custom"}, "choose from adaptive, stack, queue"),
        ({"quality": 30}, "option of the strategy adaptive, not of queue"),
        ({"model": None, "threshold": 1}, "stack or queue or wavelet, not of adaptive"),
        ({"model": None, "strategy": "stack"}, "needs a model with a tree"),
        ({"model": "parts.model"}, "load_model"),
        ({"calibration": "bench.calibration"}, "load_calibration"),
        ({"model": Model.from_atoms(np.eye(64)[:1], [-1], (4, 16))}, "4x16, and the camera's 8x8"),
        ({"model": None, "reference": np.ones((4, 4))}, "must have the shape"),
        ({"model": None, "reference": np.full((8, 8), np.nan)}, "not finite"),
        ({"record": "picture.PNG"}, "a run, not a picture"),
        ({"resume": True, "record": None}, "needs the run's file"),
    ],
)
def test_invalid_arguments_take_no_exposure_and_create_no_file(tmp_path, options, message):
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene)
    with pytest.raises(ValueError, match=message):
        acquire(bench.camera, **{"model": model, "record": tmp_path / "run"} | options)
    assert not bench.masks
    assert not list(tmp_path.iterdir())


def test_calibration_of_another_camera_is_rejected():
    model, scene, _ = make_planted_tree()
    with pytest.raises(ValueError, match="another camera"):
        acquire(FakeBench(scene).camera, model, calibration=FakeBench(scene, levels=2).calibration)


def test_uncalibrated_run_uses_relative_units_and_counts_references():
    model, scene, _ = make_planted_tree()
    bench = FakeBench(0.1 * scene)
    result = acquire(bench.camera, model, exposures=50, threshold=0.05)
    assert [mask.mean() for mask in result.masks[:5]] == [0, 0, 1, 1, 0.5]
    assert (result.calibrated, result.exposures) == (False, 5 + 2 * len(result.visited))
    np.testing.assert_allclose(result.image, scene, atol=1e-10)


@pytest.mark.parametrize("strategy", ["hadamard-plain", "queue"])
def test_flat_field_is_divided_out(strategy):
    model, scene, _ = make_planted_tree(atom_count=31)
    flat_field = np.linspace(0.5, 1.5, 64).reshape(8, 8)
    bench = FakeBench(scene * flat_field)
    if strategy != "queue":
        model = None
    result = bench.acquire(model, strategy=strategy, calibration=replace(bench.calibration, flat=flat_field))
    np.testing.assert_allclose(next(replay(result, None, [999])).image, scene, atol=1e-9)
    np.testing.assert_allclose(result.image, scene, atol=1e-9)


def test_observers_receive_each_exposure_once_including_within_a_batch():
    model, scene, _ = make_planted_tree()
    camera = CallbackCamera(lambda mask: time.sleep(0.02) or np.vdot(mask, scene), scene.shape)
    steps = []
    result = acquire(camera, model, exposures=2048, threshold=0.05, observers=[steps.append])
    assert steps[0].exposures < 18  # the references are one batch
    np.testing.assert_array_equal(np.concatenate([step.masks for step in steps]), result.masks[:])
    np.testing.assert_array_equal(np.concatenate([step.readings.times for step in steps]), result.readings.times)
    np.testing.assert_array_equal(steps[-1].picture().image, result.image)
    assert (steps[-1].exposures, steps[-1].budget) == (result.exposures, 2048)
    assert 0.02 * result.exposures < result.readings.times[-1] <= result.bench_time


class FirstRowStrategy:
    """A custom strategy that measures the first row, pixel by pixel."""

    def __init__(self, bench):
        self.image = np.zeros((*bench.camera.shape, 1))
        self.exposure_count = 0

    def ask(self, max_exposures):
        indices = np.arange(self.exposure_count, 8)
        return Batch(np.eye(64)[indices].reshape(-1, 8, 8), indices) if len(indices) else None

    def tell(self, batch, intensity):
        self.image[0, batch.tags] = intensity
        self.exposure_count += len(intensity)

    def picture(self):
        return Picture(self.image)


def test_custom_strategy_runs_and_is_validated(tmp_path):
    scene = make_planted_tree()[1]
    result = acquire(IdealSensor(scene), strategy=FirstRowStrategy, record=tmp_path / "run")
    np.testing.assert_array_equal(result.image[0], scene[0])
    with pytest.raises(ValueError, match="give it again"):
        acquire(IdealSensor(scene), record=tmp_path / "run", resume=True)
    with pytest.raises(ValueError, match=r"ask\(5\) returned 8 masks and 8 tags"):
        acquire(IdealSensor(scene), strategy=FirstRowStrategy, exposures=5)


@pytest.mark.parametrize("count", [7, 9])
def test_wrong_reading_count_raises_device_error(count):
    class MiscountingSensor(IdealSensor):
        def _expose(self, masks):
            return super()._expose(np.resize(masks, (count, 8, 8)))

    with pytest.raises(DeviceError, match=f"{count} readings for 8 masks"):
        acquire(MiscountingSensor(make_planted_tree()[1]), strategy=FirstRowStrategy)


@pytest.mark.parametrize("strategy", ["stack", "queue"])
def test_truncated_run_matches_a_run_with_that_budget(tmp_path, strategy):
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene, levels=256, read_noise=0.01)
    options = {"strategy": strategy, "calibration": bench.calibration}
    acquire(bench.camera, model, record=tmp_path / "run", **options)
    counts = [5, 6, 17, 1000]
    for count, without_model in zip(counts, replay(load_run(tmp_path / "run"), None, counts), strict=True):
        bench.set_scene(scene)
        shorter_run = acquire(bench.camera, model, exposures=count, **options)
        reconstructed = reconstruct(tmp_path / "run", model, exposures=count)
        assert reconstructed.visited == without_model.visited == shorter_run.visited
        assert reconstructed.exposures == len(reconstructed.masks) == (count if count < 1000 else shorter_run.exposures)
        np.testing.assert_allclose(reconstructed.image, shorter_run.image, atol=1e-12)
        np.testing.assert_allclose(without_model.image, shorter_run.image, atol=0.002)
