"""Files written by the first release. Never regenerate them: add new ones when a format's version increases."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import make_planted_tree

from acquisition import acquire, load_calibration, load_model, load_run, reconstruct, samples
from acquisition.metrics import compute_rms, convert_rmse_to_psnr
from devices import CallbackCamera, Costs

# The scene of the interrupted runs, each of which stopped after STORED_EXPOSURES of a budget of 48.
ROWS, COLUMNS = np.indices((8, 8))
SCENE = 0.3 + 0.2 * np.sin(ROWS / 2) * np.cos(COLUMNS / 3) + 0.4 * ((ROWS > 3) & (COLUMNS > 4))
STORED_EXPOSURES = 21
SCENE_CHECK_EXPOSURES = 14  # which a resume takes first, outside the budget


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored", tmp_path / "stored")


def test_format_1_run_loads_and_reconstructs(stored_directory):
    scene = make_planted_tree(atom_count=15, nonzero_count=5).scene
    run = load_run(stored_directory / "run-1.sqlite")
    model = load_model(stored_directory / "model-1.npz")
    assert (run.exposures, run.ending, run.visited) == (31, "complete", [0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 12])
    assert run.settings["model"] == model.fingerprint
    assert run.masks[-1].sum() == pytest.approx(3958 / 255)
    np.testing.assert_allclose(run.readings.values[-1], [0.09516734, 0.75340581])
    np.testing.assert_allclose(run.image, scene, atol=0.002)
    np.testing.assert_allclose(reconstruct(run, model).image, run.image, atol=1e-4)


@pytest.mark.parametrize(("name", "fingerprint"), [("prior", "3e0eebd22cd40831"), ("dictionary", "ade80eab3d8ccb87")])
def test_format_1_model_keeps_its_fingerprint_and_acquires(stored_directory, name, fingerprint):
    model = load_model(stored_directory / f"{name}-1.npz")
    scene = samples.generated("parts", 1, (8, 8), seed=1)[0]
    assert model.fingerprint == fingerprint
    image = acquire(CallbackCamera(lambda mask: np.vdot(mask, scene), (8, 8)), model, exposures=60).image
    assert np.corrcoef(image.ravel(), scene.ravel())[0, 1] > 0.9


def test_format_1_calibration_loads_with_every_correction(stored_directory):
    calibration = load_calibration(stored_directory / "calibration-1.npz")
    np.testing.assert_allclose(calibration.gain, [0.0108363], rtol=1e-5)
    assert all(getattr(calibration, part) is not None for part in ("response", "flat", "lag", "monitor"))
    assert calibration.compute_transmission(np.full((1, 8, 8), 128 / 255)).mean() == pytest.approx(0.5**2.2, abs=0.01)


# The exposures and PSNRs (dB) are those that the first release gave, before and after resuming.
@pytest.mark.parametrize(
    ("name", "strategy", "stored_psnr", "resumed_exposures", "resumed_psnr"),
    [
        ("adaptive-uncalibrated", "adaptive", 18.66, 48, 19.38),
        ("adaptive", "adaptive", 31.86, 48, 41.27),
        ("scan", "adaptive", 26.21, 48, 40.36),
        ("hadamard", "hadamard", 23.73, 48, 28.24),
        ("walk", "stack", 16.69, 30, 16.79),
    ],
)
def test_format_1_interrupted_run_loads_and_resumes(
    stored_directory, name, strategy, stored_psnr, resumed_exposures, resumed_psnr
):
    path = stored_directory / "interrupted.run"
    path.write_bytes(gzip.decompress((stored_directory / f"interrupted-{name}-1.run.gz").read_bytes()))
    model = load_model(stored_directory / "model-1.npz") if name == "walk" else None
    noise = np.random.default_rng(0).normal(0, 0.02, resumed_exposures)

    stored = load_run(path)
    assert (stored.ending, stored.exposures, stored.settings["strategy"]) == ("interrupted", STORED_EXPOSURES, strategy)
    assert stored.calibrated == (name != "adaptive-uncalibrated")
    expected_readings = 7 + 3 * (np.tensordot(stored.masks[:], SCENE, 2) + noise[:STORED_EXPOSURES])
    np.testing.assert_allclose(stored.readings.values[:, 0], expected_readings)
    assert compute_unclipped_psnr(stored) == pytest.approx(stored_psnr, abs=0.01)
    assert compute_unclipped_psnr(reconstruct(stored, model)) > stored_psnr - 2.5  # the masks suit an earlier prior

    remaining_noise = iter([*noise[:SCENE_CHECK_EXPOSURES], *noise[STORED_EXPOSURES:]])
    costs = Costs(exposure=1e-4, byte=1e-3) if name == "scan" else None
    camera = CallbackCamera(
        lambda mask: 7 + 3 * (np.vdot(mask, SCENE) + next(remaining_noise)), SCENE.shape, levels=256, costs=costs
    )
    resumed = acquire(camera, model, record=path, resume=True)
    assert (resumed.ending, resumed.exposures) == ("complete", resumed_exposures)
    assert any("Hadamard scan" in note for note in resumed.notes) == (name == "scan")
    assert compute_unclipped_psnr(resumed) > resumed_psnr - 1
    np.testing.assert_array_equal(load_run(path).masks[:STORED_EXPOSURES], stored.masks[:])


def test_format_1_tiled_run_reconstructs_and_resumes(stored_directory):
    path = stored_directory / "tiles.run"
    path.write_bytes(gzip.decompress((stored_directory / "interrupted-tiles-1.run.gz").read_bytes()))
    rows, columns = np.indices((16, 24))
    scene = 0.3 + 0.2 * np.sin(rows / 2) * np.cos(columns / 3) + 0.4 * ((rows > 7) & (columns > 12))
    stored = load_run(path)
    stored_error = compute_rms(stored.image - scene)
    assert stored.exposures == 140
    assert compute_rms(reconstruct(stored).image - scene) < 1.1 * stored_error

    camera = CallbackCamera(lambda mask: 0.1 + np.vdot(mask, scene), scene.shape, levels=16)
    resumed = acquire(camera, exposures=300, record=path, resume=True)
    assert resumed.exposures == 300
    assert compute_rms(resumed.image - scene) < 0.5 * stored_error
    assert not (resumed.masks[-20][:, :12].any() and resumed.masks[-20][:, 12:].any())


def compute_unclipped_psnr(result):
    return convert_rmse_to_psnr(compute_rms(result.image - SCENE))
