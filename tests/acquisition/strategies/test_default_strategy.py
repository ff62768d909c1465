"""The controller's guarantees, tested with the adaptive strategy."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from scipy.fft import dct
from support import FakeBench, acquire_until_interrupted, redirect_scene_check

from acquisition import Model, acquire, load_run, reconstruct, replay
from devices import CallbackCamera
from firmware_sim import Rig, simulate

ROWS, COLUMNS = np.indices((16, 16))
SCENE = 0.2 + 0.02 * COLUMNS + 0.4 * np.exp(-((ROWS - 6) ** 2 + (COLUMNS - 9) ** 2) / 20)


def compute_relative_rmse(image):
    """RMSE relative to the scene's standard deviation."""
    return np.sqrt(np.mean((image - SCENE) ** 2)) / SCENE.std()


def make_dct_tree(frequency_count):
    rows = dct(np.eye(16), axis=0, norm="ortho")[:frequency_count]
    return Model.from_atoms(np.kron(rows, rows), [-1] + [0] * (frequency_count**2 - 1), (16, 16))


def load_without_outcome(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DELETE FROM outcome")
    return load_run(path)


@pytest.fixture
def bench():
    return FakeBench(SCENE, levels=256, read_noise=0.01)


def test_default_budget_is_a_quarter_of_the_pixels(bench):
    result = acquire(bench.camera, calibration=bench.calibration)
    assert (result.settings["strategy"], result.exposures, len(bench.masks)) == ("adaptive", 64, 64)
    assert compute_relative_rmse(result.image) < 0.15


@pytest.mark.parametrize("calibrated", [True, False])
def test_stored_run_reproduces_its_picture(bench, tmp_path, calibrated):
    result = acquire(bench.camera, calibration=bench.calibration if calibrated else None, record=tmp_path / "run")
    for restored in load_run(tmp_path / "run"), reconstruct(tmp_path / "run"), *replay(result, None, [64]):
        np.testing.assert_allclose(restored.image, result.image, atol=0.01)
        assert restored.expected_error == pytest.approx(result.expected_error, rel=0.5)


@pytest.mark.parametrize("stop", [1, 20, 50])
def test_interrupted_run_resumes_within_its_budget(bench, tmp_path, monkeypatch, stop):
    redirect_scene_check(monkeypatch, bench)
    bench.faults = {stop: KeyboardInterrupt()}
    interrupted = acquire_until_interrupted(bench.camera, calibration=bench.calibration, record=tmp_path / "run")
    assert interrupted.exposures == stop
    assert np.isfinite(interrupted.image).all()
    result = acquire(bench.camera, record=tmp_path / "run", resume=True)
    np.testing.assert_array_equal(result.masks[:], bench.masks)
    assert result.exposures == 64
    assert compute_relative_rmse(result.image) < 0.15


def test_gamma_is_estimated_without_a_calibration():
    result = acquire(simulate(SCENE, Rig(gamma=2.2, photons=1e6)))
    assert compute_relative_rmse(result.image * SCENE.mean() / result.image.mean()) < 0.2
    assert "gamma" in result.notes[0]


def test_invalid_readings_are_excluded_from_the_picture():
    bench = FakeBench(SCENE, levels=256, read_noise=0.01, full_scale=1e4)
    bench.faults = {0: np.nan, 7: 1e4, 8: np.inf, 40: -1e4}
    result = acquire(bench.camera, calibration=bench.calibration)
    assert compute_relative_rmse(result.image) < 0.2
    assert result.notes[-1].startswith("4 of 64 readings")


def test_run_is_reconstructed_with_another_model(bench, tmp_path):
    walk = acquire(bench.camera, make_dct_tree(7), threshold=0, calibration=bench.calibration, record=tmp_path / "run")
    generic = reconstruct(walk)
    coarse = reconstruct(tmp_path / "run", make_dct_tree(3))
    assert compute_relative_rmse(generic.image) < 0.1
    atoms = make_dct_tree(3).atoms
    np.testing.assert_allclose(coarse.image.ravel(), atoms.T @ atoms @ SCENE.ravel(), atol=0.01)
    assert (coarse.visited, coarse.settings["model"]) == ([], make_dct_tree(3).fingerprint)
    np.testing.assert_array_equal(load_run(tmp_path / "run").image, walk.image)


def test_run_without_a_stored_picture_loads_without_its_model(tmp_path):
    bench = FakeBench(SCENE, levels=2, read_noise=0.01)
    acquire(bench.camera, make_dct_tree(7), threshold=0, calibration=bench.calibration, record=tmp_path / "run")
    assert compute_relative_rmse(load_without_outcome(tmp_path / "run").image) < 0.2


def test_run_too_large_for_the_generic_model_still_loads(tmp_path):
    model = Model.from_atoms(np.eye(1, 600 * 600), [-1], (600, 600))
    camera = CallbackCamera(np.sum, model.shape, levels=2)
    acquire(camera, model, exposures=6, record=tmp_path / "run")
    result = load_without_outcome(tmp_path / "run")
    assert result.readings.values[:, 0].tolist() == [0, 0, 360_000, 360_000, 1, 0]
    assert "blank" in result.notes[0]


def test_reference_accepts_results_arrays_and_paths(bench, tmp_path):
    earlier = acquire(bench.camera, calibration=bench.calibration, record=tmp_path / "a.run")
    pixels = np.rint(255 * earlier.image).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    for reference in earlier, earlier.image, pixels, tmp_path / "a.run", str(tmp_path / "a.png"):
        result = acquire(bench.camera, exposures=8, calibration=bench.calibration, reference=reference)
        np.testing.assert_allclose(result.run.reference, earlier.image, atol=0.002)


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("name", ["a.npy", "a.TIF"])
def test_exported_picture_and_its_run_are_equal_references(name, channels, tmp_path):
    cube = 2 * SCENE[:, :12, None] ** np.arange(2, channels + 2)  # uncalibrated, it reaches above 1
    camera = CallbackCamera(lambda mask: np.tensordot(mask, cube, 2), (16, 12), channels=channels)
    earlier = acquire(camera, strategy="hadamard")
    earlier.save(tmp_path / name)
    reference = acquire(camera, exposures=8, reference=tmp_path / name).run.reference
    assert earlier.image.max() > 1
    np.testing.assert_allclose(reference.reshape(earlier.image.shape), earlier.image, atol=1e-6)


def test_reference_file_with_another_range_is_normalized(bench, tmp_path):
    np.save(tmp_path / "a.npy", 255 * SCENE)
    result = acquire(bench.camera, exposures=8, calibration=bench.calibration, reference=tmp_path / "a.npy")
    np.testing.assert_allclose(result.run.reference, SCENE / SCENE.max())
