import shutil

import numpy as np
import pytest
from support.least_time import SCENE, acquire_least_time, measure_psnr

from acquisition import learn, load_run, reconstruct, samples


@pytest.fixture(autouse=True)
def select_scan(monkeypatch):
    monkeypatch.setattr("acquisition.runs.setup.choose_selector", lambda *arguments: "scan")


@pytest.fixture(scope="module")
def parts():
    images = samples.generated("parts", 201, (16, 16))
    return learn(images[1:], quick=True), images[0]


@pytest.mark.parametrize("stop", [1, 18, 50])
def test_resumed_run_equals_the_uninterrupted_run(tmp_path, stop):
    path = tmp_path / "a.run"
    uninterrupted = acquire_least_time(exposures=150)
    with pytest.raises(KeyboardInterrupt, match=f"after {stop} exposures"):
        acquire_least_time(exposures=150, record=path, faults={stop: KeyboardInterrupt()})
    resumed = acquire_least_time(record=path, resume=True)
    assert np.array_equal(resumed.masks[:], uninterrupted.masks[:])
    assert measure_psnr(resumed) == pytest.approx(measure_psnr(uninterrupted), abs=0.1)
    assert load_run(path).notes == resumed.notes
    assert np.allclose(reconstruct(path).image, resumed.image)
    assert measure_psnr(reconstruct(path, exposures=40)) < measure_psnr(resumed) - 1


def test_killed_run_loads_without_its_model(tmp_path, parts):
    model, scene = parts
    (live := tmp_path / "live").mkdir()
    observers = [lambda step: shutil.copytree(live, tmp_path / "killed", dirs_exist_ok=True)]
    acquire_least_time(scene, model, exposures=120, record=live / "a.run", observers=observers)
    result = load_run(tmp_path / "killed" / "a.run")
    assert (result.ending, result.exposures) == ("unfinished", 120)
    assert measure_psnr(result, scene) > -10 * np.log10(scene.var()) + 5


@pytest.mark.parametrize(
    ("imperfection", "max_loss"),
    [
        ({"bench_fields": {"lamp": lambda index: 1 + 0.02 * np.sin(index / 100)}}, 0.3),
        ({"bench_fields": {"ambient": lambda index: 20 * np.sin(index / 100)}}, 0.6),
        ({"bench_fields": {"lamp": lambda index: 1.05 if index > 160 else 1}}, 0.7),
        ({"faults": {6: np.nan}}, 0.3),  # after the validation masks
        ({"faults": dict.fromkeys(range(116, 300, 11), np.nan)}, 0.5),
    ],
    ids=["lamp drift", "ambient drift", "lamp step", "invalid all-on reading", "periodic invalid readings"],
)
def test_scan_psnr_tolerates_drift_and_invalid_readings(imperfection, max_loss):
    assert (
        measure_psnr(acquire_least_time(exposures=300, **imperfection))
        > measure_psnr(acquire_least_time(exposures=300)) - max_loss
    )


def test_channels_are_reconstructed_independently():
    scene = np.dstack([SCENE, 0.2 * SCENE.T, 0 * SCENE])
    result = acquire_least_time(scene, exposures=400)
    assert np.allclose(result.image[..., 0], acquire_least_time(exposures=400).image, atol=0.02)
    assert np.allclose(result.image[..., 1], 0.2 * acquire_least_time(SCENE.T, exposures=400).image, atol=0.02)
    assert result.image[..., 2].max() < 0.01


def test_scan_stops_near_the_target_psnr():
    low, high = acquire_least_time(quality=22), acquire_least_time(quality=27)
    assert low.exposures < high.exposures < SCENE.size
    assert (measure_psnr(low), measure_psnr(high)) == pytest.approx((22, 27), abs=2.5)
    assert "short of the 27 dB" in acquire_least_time(quality=27, exposures=50).notes[-1]
    assert "short of the 99 dB" in acquire_least_time(quality=99).notes[-1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (12, 20), (16, 16)])
def test_scan_supports_any_shape_and_budget(shape):
    scene = SCENE[: shape[0], : shape[1]]
    results = [acquire_least_time(scene, exposures=budget) for budget in (1, 2, 3, 40, 3000)]
    assert all(np.isfinite(result.image).all() and np.isfinite(result.error_map).all() for result in results)
    assert "blank" in results[0].notes[-1]
    assert measure_psnr(results[-1], scene) > 40


def test_model_improves_matching_scenes_and_falls_back_on_others(parts):
    model, scene = parts
    assert (
        measure_psnr(acquire_least_time(scene, model, exposures=60), scene)
        > measure_psnr(acquire_least_time(scene, exposures=60), scene) + 1
    )
    other = acquire_least_time(SCENE[:16, :16], model, exposures=120)
    assert "did not explain" in other.notes[-1]
    assert (
        measure_psnr(other, SCENE[:16, :16])
        > measure_psnr(acquire_least_time(SCENE[:16, :16], exposures=120), SCENE[:16, :16]) - 1
    )


def test_unused_reference_is_noted():
    assert "no use of the reference" in acquire_least_time(exposures=20, reference=SCENE).notes[-1]
