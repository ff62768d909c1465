"""However a run ends, it keeps its readings and can be resumed."""

import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from support import FakeBench, acquire_until_interrupted, make_planted_tree, redirect_scene_check

from acquisition import acquire, calibrate, load_run
from acquisition.measurement import ALL_OFF
from acquisition.reconstruction.tree import TreeReconstructor
from acquisition.strategies.composed import ComposedStrategy
from acquisition.strategies.tree_walk import TreeWalk
from devices import CallbackCamera, DeviceError
from firmware_sim import IdealSensor, Rig, simulate

FAILING_RUN_SCRIPT = """
import os, resource, signal, sys, time
from acquisition import acquire, load_model
from devices import CallbackCamera
import numpy as np

failure, directory = sys.argv[1:]
scene = np.load(directory + "/scene.npy")
model = load_model(directory + "/model")
count = 0

def measure(mask):
    global count
    count += 1
    if failure == "slow_kill" and count == 5:
        time.sleep(0.3)
    if (failure, count) in [("kill", 31), ("slow_kill", 7)]:
        os.kill(os.getpid(), signal.SIGKILL)
    if failure == "disk_full" and count == 31:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    return 7 + 3 * np.vdot(mask, scene)

camera = CallbackCamera(measure, scene.shape, levels=None)
acquire(camera, model, strategy="stack", threshold=0.05, record=directory + "/run")
"""


@pytest.fixture
def run_setup(tmp_path, monkeypatch):
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene, read_noise=0.005)
    redirect_scene_check(monkeypatch, bench)
    return bench, model, {"calibration": bench.calibration, "record": tmp_path / "run"}


@pytest.mark.parametrize("strategy", ["stack", "queue", "hadamard", "raster"])
@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("stops", [[0], [3], [10, 11], [21, 30]])
def test_interrupted_run_resumes_to_the_same_result(run_setup, strategy, calibrated, stops):
    bench, model, options = run_setup
    settings = {"strategy": strategy, "exposures": 40, "calibration": bench.calibration if calibrated else None}
    uninterrupted = acquire(bench.camera, model, **settings)
    bench.set_scene(bench.scene)
    bench.faults = dict.fromkeys(stops, KeyboardInterrupt())
    for stop in stops:
        partial = acquire_until_interrupted(bench.camera, model, record=options["record"], **settings)
        stored = load_run(options["record"])
        assert (partial.ending, partial.exposures) == (stored.ending, stored.exposures) == ("interrupted", stop)
        np.testing.assert_array_equal(stored.image, partial.image)
        settings = {"resume": True}
    result = acquire(bench.camera, model, record=options["record"], resume=True)
    assert (result.ending, result.visited, len(bench.masks)) == (
        "complete",
        uninterrupted.visited,
        uninterrupted.exposures,
    )
    np.testing.assert_array_equal(result.readings.values, uninterrupted.readings.values)
    np.testing.assert_allclose(result.image, uninterrupted.image, atol=1e-9)
    assert np.all(np.diff(result.readings.times) >= 0)


def test_interrupt_stops_a_loop_over_samples_with_the_file_closed(run_setup, tmp_path):
    bench, model, _ = run_setup
    bench.faults = {5: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt, match="after 5 exposures"):
        for name in ("first", "second"):
            acquire(bench.camera, model, record=tmp_path / f"{name}.run").save(tmp_path / f"{name}.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["first.run"]
    assert load_run(tmp_path / "first.run").ending == "interrupted"


def test_interrupt_inside_the_strategy_keeps_every_reading():
    model, scene, _ = make_planted_tree()
    pending_interrupts = [KeyboardInterrupt()]

    class InterruptedReconstructor(TreeReconstructor):
        def tell(self, batch, intensity):
            super().tell(batch, intensity)
            if len(intensity) == 2 and pending_interrupts:
                self._values[:] = np.nan
                raise pending_interrupts.pop()

    def make_strategy(bench):
        reconstructor = InterruptedReconstructor(bench, model.atoms)
        return ComposedStrategy(TreeWalk(bench, reconstructor, model.parents, 0, depth_first=False), reconstructor)

    result = acquire_until_interrupted(IdealSensor(scene), strategy=make_strategy)
    assert (result.ending, result.visited) == ("interrupted", [0, 1, 2])
    np.testing.assert_allclose(result.image.ravel(), model.atoms[:3].T @ model.atoms[:3] @ scene.ravel())


@pytest.mark.parametrize("error", [DeviceError("unplugged"), ZeroDivisionError("in the user's function")])
def test_exception_propagates_and_the_run_resumes(run_setup, error):
    bench, model, options = run_setup
    bench.faults = {9: error}
    with pytest.raises(type(error)):
        acquire(bench.camera, model, **options)
    stored = load_run(options["record"])
    assert (stored.ending, stored.exposures, stored.visited) == (f"failed: {error}", 9, [0, 1, 2, 3])
    np.testing.assert_allclose(acquire(bench.camera, model, resume=True, **options).image, bench.scene, atol=0.01)


def test_run_with_dark_references_resumes_with_new_references(run_setup):
    bench, model, options = run_setup
    scene, bench.scene = bench.scene, 0 * bench.scene
    with pytest.raises(DeviceError, match="lamp"):
        acquire(bench.camera, model, record=options["record"])
    assert load_run(options["record"]).exposures in (18, 36, 54)  # whole sets of references
    bench.scene = scene
    np.testing.assert_allclose(
        acquire(bench.camera, model, record=options["record"], resume=True).image, scene, atol=0.01
    )


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL and a file size limit")
@pytest.mark.parametrize(("failure", "stored_count"), [("kill", 30), ("disk_full", 30), ("slow_kill", 5)])
def test_run_opens_and_resumes_after_a_kill_or_a_full_disk(tmp_path, monkeypatch, failure, stored_count):
    model, scene, _ = make_planted_tree()
    model.save(tmp_path / "model")
    np.save(tmp_path / "scene.npy", scene)
    process = subprocess.run(
        [sys.executable, "-c", FAILING_RUN_SCRIPT, failure, tmp_path], capture_output=True, text=True
    )
    assert "OSError: can't write" in process.stderr if failure == "disk_full" else process.returncode == -9
    stored = load_run(tmp_path / "run")
    assert stored.ending == "unfinished"
    assert stored_count <= stored.exposures <= stored_count + (failure == "slow_kill")
    atoms = model.atoms[stored.visited]
    np.testing.assert_allclose(stored.image.ravel(), atoms.T @ atoms @ scene.ravel(), atol=1e-10)
    assert len(stored.visited) == max(stored_count - 18, 0) // 2
    assert [path.name for path in tmp_path.glob("run*")] == ["run"]

    bench = FakeBench(scene)
    redirect_scene_check(monkeypatch, bench)
    result = acquire(bench.camera, model, record=tmp_path / "run", resume=True)
    assert len(bench.masks) == result.exposures - stored.exposures
    np.testing.assert_allclose(result.image, scene, atol=1e-10)


def test_run_file_is_locked_and_uses_no_shared_memory(run_setup, tmp_path):
    bench, model, options = run_setup
    file_names = set()

    def open_concurrently(step):
        file_names.update(path.name for path in tmp_path.iterdir())
        with pytest.raises(OSError, match="in use"):
            acquire(bench.camera, model, resume=True, **options)

    acquire(bench.camera, model, observers=[open_concurrently], **options)
    assert file_names == {"run", "run-wal"}
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert options["record"].read_bytes()[18:20] == b"\1\1"  # readers, too, need no write-ahead log


def test_checkpoints_move_the_log_into_the_run_file(run_setup, tmp_path, monkeypatch):
    bench, model, options = run_setup
    monkeypatch.setattr("acquisition.runs.database._CHECKPOINT_INTERVAL", 0.001)

    def copy_run_file(step):
        shutil.copy(options["record"], tmp_path / f"copy{step.exposures}")
        time.sleep(0.02)

    acquire(bench.camera, model, observers=[copy_run_file], **options)
    assert load_run(tmp_path / "copy6").exposures == 6


def test_resume_rejects_a_changed_setup(run_setup):
    bench, model, options = run_setup
    acquire(bench.camera, model, exposures=10, threshold=0.05, **options)
    original_bytes = options["record"].read_bytes()
    for cause, change in {
        "another model": {"model": make_planted_tree(1)[0]},
        "this is none": {"model": None},
        "its levels": {"camera": CallbackCamera(np.sum, (8, 8), levels=2)},
        "its name": {"camera": CallbackCamera(np.sum, (8, 8), levels=None, name="other")},
        "another calibration": {"calibration": replace(bench.calibration, gain=2 * bench.calibration.gain)},
        "another reference": {"reference": bench.scene},
        "threshold 0.1": {"threshold": 0.1},
        "strategy stack": {"strategy": "stack"},
        "budget of 8": {"exposures": 8},
    }.items():
        with pytest.raises(ValueError, match=cause):
            acquire(**{"camera": bench.camera, "model": model, "resume": True} | options | change)
    with pytest.raises(FileExistsError, match="resume"):
        acquire(bench.camera, model, **options)
    assert options["record"].read_bytes() == original_bytes
    assert len(bench.masks) == 10


def test_larger_budget_continues_a_complete_run(run_setup):
    bench, model, options = run_setup
    acquire(bench.camera, model, exposures=10, **options)
    original_bytes = options["record"].read_bytes()
    assert acquire(bench.camera, model, resume=True, **options).exposures == 10
    assert options["record"].read_bytes() == original_bytes
    assert acquire(bench.camera, model, exposures=20, resume=True, **options).exposures == len(bench.masks) == 20
    assert load_run(options["record"]).settings["exposures"] == 20


def test_lagging_detector_is_warmed_up_again_on_resume(tmp_path):
    model, scene, _ = make_planted_tree()
    camera = simulate(np.ones_like(scene), Rig(lag=0.002, photons=1e7, drift=0))
    calibration = calibrate(camera)
    camera.place(scene)
    options = {"calibration": calibration, "record": tmp_path / "run", "threshold": 0.05}
    acquire(camera, model, exposures=calibration.warmup_count + 6, **options)
    camera.wait(1)
    result = acquire(camera, model, exposures=100, resume=True, **options)
    assert calibration.warmup_count > 0
    assert sum(np.sum(chunk.tags == ALL_OFF) for chunk in result.run.chunks) == 2 * calibration.warmup_count
    np.testing.assert_allclose(result.image, scene, atol=0.02)
