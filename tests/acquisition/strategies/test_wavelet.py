"""The wavelet strategy, through `acquire`."""

import numpy as np
import pytest
from support import FakeBench
from support.banks import FakeDmd

from acquisition import acquire, load_run, reconstruct, samples
from acquisition.calibration import Calibration
from acquisition.metrics import compute_psnr, convert_rmse_to_psnr
from devices import Costs

SHAPE = (75, 90)
SCENE = samples.photographs(1, SHAPE, seed=1, held_out=True)[0]
DMD_COSTS = Costs(exposure=5e-5, batch=2e-3, upload=1e-3)


class IdealBench(FakeBench):
    """Readings are intensities, so the calibration needs no exposures."""

    def __init__(self, scene, read_noise=0.01, **options):
        super().__init__(scene, offset=0, gain=1, read_noise=read_noise, **options)
        ideal = Calibration.make_ideal(self.camera.description)
        noise = type(ideal.noise)(ideal.noise.floor + read_noise**2, ideal.noise.shot + 1 / self.photons)
        self.calibration = Calibration(ideal.camera, ideal.offset, ideal.gain, noise)


@pytest.mark.parametrize(
    ("options", "min_margin"),
    [
        ({}, 2.5),
        ({"levels": 2}, 2),
        ({"levels": 256, "photons": 1e4}, 2),
        ({"photons": 100}, 0.5),
        ({"read_noise": 2}, 0),
    ],
    ids=["clean", "binary", "bright", "dim", "detector noise"],
)
def test_large_field_beats_a_hadamard_scan_and_states_its_error(options, min_margin):
    bench = IdealBench(SCENE, **options)
    result = bench.acquire(exposures=700)
    psnr = compute_psnr(result.image, SCENE)
    assert result.settings["selector"] == "wavelet"
    assert 690 <= result.exposures <= 700
    np.testing.assert_allclose(result.masks[100:110], bench.masks[100:110], atol=1e-6)
    assert psnr > compute_psnr(bench.acquire(exposures=700, strategy="hadamard").image, SCENE) + min_margin
    assert convert_rmse_to_psnr(result.expected_error) == pytest.approx(psnr, abs=2.5)


def test_resumed_and_replayed_runs_match_the_uninterrupted_run(tmp_path):
    bench, path = IdealBench(SCENE), tmp_path / "a.run"
    whole = bench.acquire(exposures=500)
    np.testing.assert_allclose(reconstruct(whole).image, whole.image, atol=1e-4)
    bench.faults = {200: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        bench.acquire(exposures=500, record=path)
    resumed = bench.acquire(record=path, resume=True)
    assert compute_psnr(resumed.image, SCENE) > compute_psnr(whole.image, SCENE) - 0.5
    assert path.stat().st_size < 500 * SCENE.size / 8
    np.testing.assert_array_equal(load_run(path).masks[300], resumed.masks[300])


def test_colour_is_nearly_as_good_as_one_run_for_each_channel():
    cube = np.dstack([SCENE, 0.7 * SCENE + 0.3 * SCENE[::-1], 0.5 * SCENE])
    separate = np.dstack([IdealBench(cube[..., channel]).acquire(exposures=500).image for channel in range(3)])
    assert compute_psnr(IdealBench(cube).acquire(exposures=500).image, cube) > compute_psnr(separate, cube) - 0.7


def test_reference_picture_saves_exposures_and_a_wrong_one_costs_little():
    changed = SCENE.copy()
    changed[20:30, 30:45] = 0.9
    bench = IdealBench(changed)
    plain, right, wrong = (
        compute_psnr(bench.acquire(exposures=500, reference=reference).image, changed)
        for reference in (None, SCENE, SCENE[::-1])
    )
    assert right > plain + 5
    assert wrong > plain - 0.3


def test_run_stops_near_the_requested_quality():
    result = IdealBench(SCENE).acquire(quality=27)
    assert 25 < compute_psnr(result.image, SCENE) < 30


@pytest.mark.parametrize(("read_noise", "kind"), [(0.01, "wavelet-spots"), (3, "wavelet-tiles")])
def test_least_time_uploads_one_bank_that_suits_the_noise(read_noise, kind):
    bench = IdealBench(SCENE[:32, :48], read_noise, costs=DMD_COSTS)
    dmd = FakeDmd(bench.measure, (32, 48), 4000, levels=None, costs=DMD_COSTS)
    options = {"exposures": 400, "calibration": bench.calibration, "least_time": True}
    acquire(dmd.camera, **options)
    upload_count = dmd.upload_count
    bench.set_scene(SCENE[40:72, 40:88])
    result = acquire(dmd.camera, **options)
    assert dmd.upload_count == upload_count
    assert kind in {batch.masks.bank.kind for batch, _ in result.run.iterate_batches() if batch.tags.max() >= 0}
    assert (
        compute_psnr(result.image, bench.scene) > compute_psnr(np.full((32, 48), bench.scene.mean()), bench.scene) + 2
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (5, 3), (33, 2)])
@pytest.mark.parametrize("selector", ["wavelet", "wavelet-bank"])
def test_any_shape_and_budget_give_a_finite_picture(shape, selector, monkeypatch):
    monkeypatch.setattr("acquisition.runs.setup.choose_selector", lambda *arguments: selector)
    scene = SCENE[: shape[0], : shape[1]]
    results = [IdealBench(scene, 1e-3).acquire(exposures=budget) for budget in (1, 2, 3, 10, 3 * scene.size + 20)]
    assert all(np.isfinite(result.image).all() and np.isfinite(result.error_map).all() for result in results)
    assert compute_psnr(results[-1].image, scene) > 40


def test_fine_grating_on_a_uniform_field_is_found():
    scene = np.full((96, 96), 0.5)
    scene[40:56, 60:76] += 0.3 * (-1.0) ** np.arange(16)
    image = IdealBench(scene, photons=1e4).acquire(exposures=1500).image
    assert np.mean((image - 0.5)[40:56, 60:76] * (-1.0) ** np.arange(16)) > 0.21  # 70 % of its amplitude


def test_flicker_selects_small_groups():
    bench = FakeBench(SCENE, read_noise=0.01, flicker=0.01)
    psnr = compute_psnr(bench.acquire(exposures=700).image, SCENE)
    assert psnr > compute_psnr(IdealBench(SCENE).acquire(exposures=700).image, SCENE) - 3
