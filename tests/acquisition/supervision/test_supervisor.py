import re
from functools import cache

import numpy as np
import pytest
from support import FakeBench
from support.adaptive import load_test_photographs

from acquisition import acquire, load_run, reconstruct
from acquisition.measurement import REPEAT_TAG_OFFSET, Batch, Picture
from acquisition.metrics import compute_psnr
from acquisition.supervision.ripple import fit_ripple
from acquisition.views import report
from devices import CallbackCamera, DeviceError

SCENE = load_test_photographs()[0]
BRIGHTNESS = SCENE.sum()
BUDGET = 256


@cache
def get_calibration():
    return FakeBench(SCENE, photons=1e4, read_noise=0.002, offset=0, gain=1).calibration


def acquire_disturbed(disturb=lambda index, light: light, *, scene=SCENE, times=None, **options):
    """`disturb` maps an exposure index and its light to the reading. `times` are the clock's value at each index."""
    rng, indices = np.random.default_rng(0), [0]

    def measure_mask(mask):
        light = disturb(indices[0], np.vdot(mask, scene))
        indices[0] += 1
        return light + rng.normal() * np.sqrt(0.002**2 + 1e-4 * np.clip(light, 0, 1e4))

    camera = CallbackCamera(
        measure_mask, scene.shape, levels=None, clock=lambda: indices[0] if times is None else times[indices[0]]
    )
    return acquire(camera, **{"exposures": BUDGET, "calibration": get_calibration()} | options)


@cache
def get_clean_psnr(**options):
    return compute_psnr(acquire_disturbed(**options).image, SCENE)


def count_repeats(result):
    return sum(np.count_nonzero(chunk.tags <= REPEAT_TAG_OFFSET) for chunk in result.run.chunks)


FAULTS = {
    "dropouts": (lambda index, light: light * (index % 41 != 9), "dropouts"),
    "dark opening": (lambda index, light: light * (index > 1), "dropouts"),
    "blackout": (lambda index, light: light * (not 90 < index < 105), "dropouts"),
    "spikes": (lambda index, light: light + 80 * (index in (70, 71, 180)), "outliers"),
    "overflow": (lambda index, light: 9.9e37 if index in (0, 60) else light, "overflow"),
    "NaN opening": (lambda index, light: np.nan if index < 2 else light, "not finite"),
    "lamp step": (lambda index, light: light * (1.08 if index >= 130 else 1), "the lamp by +8"),
    "ambient step": (lambda index, light: light - 20 * (index >= 120), "the ambient light by"),
    "bleaching": (lambda index, light: light * 0.8 ** (index / BUDGET), "drifted"),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("options", [{}, {"strategy": "hadamard"}], ids=["adaptive", "hadamard"])
def test_fault_costs_little_and_is_named(name, options):
    disturb, cause = FAULTS[name]
    result = acquire_disturbed(disturb, **options)
    if name != "NaN opening" or not options:
        assert compute_psnr(result.image, SCENE) > get_clean_psnr(**options) - 1.5
    assert any(cause[: 8 if options else None] in note for note in result.notes), result.notes


@pytest.mark.parametrize("is_lamp", [True, False])
def test_ripple_is_cancelled_with_uneven_timing(is_lamp):
    times = np.cumsum(np.random.default_rng(1).uniform(0.7e-3, 1.3e-3, 500))
    ripple = 0.015 * np.sin(2 * np.pi * 100 * times[1:])
    result = acquire_disturbed(
        lambda index, light: light + ripple[index] * (light if is_lamp else BRIGHTNESS / 2), times=times, exposures=384
    )
    assert compute_psnr(result.image, SCENE) > get_clean_psnr(exposures=384) - 3.5  # it is found only mid-run
    (period,) = re.findall(r"period of ([\d.]+) seconds", " ".join(result.notes))
    assert float(period) == pytest.approx(0.01, rel=0.002)


def test_fruitless_ripple_search_waits_for_the_run_to_grow(monkeypatch):
    lengths = []

    def record_search(series, *arguments):
        lengths.append(len(series))
        return fit_ripple(series, *arguments)

    monkeypatch.setattr("acquisition.supervision.assessment.fit_ripple", record_search)
    bench = FakeBench(np.kron(SCENE, np.ones((3, 3))), photons=1e4, read_noise=2)
    acquire(bench.camera, exposures=2000, calibration=bench.calibration)
    assert 1 <= sum(length > 1000 for length in lengths) <= 5


@pytest.mark.parametrize("name", ["dark opening", "overflow", "NaN opening", "lamp step"])
def test_uncalibrated_run_survives_faults(name):
    image = acquire_disturbed(FAULTS[name][0], calibration=None).image
    assert compute_psnr(image * SCENE.mean() / image.mean(), SCENE) > get_clean_psnr() - 2


@pytest.mark.parametrize("budget", [16, 64, BUDGET])
def test_clean_run_spends_little_on_checks(budget):
    result = acquire_disturbed(exposures=budget)
    reference_count = sum(np.ptp(mask) == 0 for mask in result.masks[2:])
    assert count_repeats(result) + reference_count <= 0.025 * budget
    assert not result.notes


@pytest.mark.parametrize("strategy", ["adaptive", "hadamard", "raster"])
def test_beads_are_not_rejected(strategy):
    scene = np.full(SCENE.shape, 0.002)
    scene[[5, 20, 27], [9, 22, 4]] = 1
    assert not acquire_disturbed(scene=scene, strategy=strategy).residuals.is_rejected.any()


def test_users_strategy_gets_whole_batches_with_a_dropout_replaced():
    class Rows:
        def __init__(self, bench):
            self.image, self.is_done = np.zeros((*SCENE.shape, 1)), False

        def ask(self, max_exposures):
            return None if self.is_done else Batch(np.eye(32)[:, :, None] * np.ones(32), np.arange(32))

        def tell(self, batch, intensity):
            if batch.tags[0] >= 0:
                self.image[:], self.is_done = intensity[:, None] / 32, True

        def picture(self):
            return Picture(self.image)

    assert acquire_disturbed(strategy=Rows, exposures=None).exposures == 32
    result = acquire_disturbed(lambda index, light: light * (index != 7), strategy=Rows, exposures=None)
    np.testing.assert_allclose(result.image[:, 0], SCENE.mean(axis=1), atol=0.01)


@pytest.mark.parametrize("strategy", ["adaptive", "hadamard", "wavelet"])
def test_run_with_the_lamp_off_fails_and_resumes(strategy, tmp_path):
    options = {"strategy": strategy, "record": tmp_path / "a.run"}
    with pytest.raises(DeviceError, match="lamp is on"):
        acquire_disturbed(lambda index, light: 0, **options)
    assert load_run(options["record"]).ending.startswith("failed")
    if strategy == "adaptive":
        assert compute_psnr(acquire_disturbed(resume=True, **options).image, SCENE) > get_clean_psnr() - 2


@pytest.mark.parametrize("strategy", ["adaptive", "hadamard"])
def test_resume_refuses_a_moved_sample_but_not_a_dimmer_lamp(strategy, tmp_path):
    path = tmp_path / "a.run"
    acquire_disturbed(exposures=120, strategy=strategy, record=path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="sample has moved"):
        acquire_disturbed(scene=np.roll(SCENE, 1, axis=1), record=path, resume=True)
    with pytest.raises(DeviceError, match="lamp is on"):
        acquire_disturbed(lambda index, light: 0, record=path, resume=True)
    assert path.read_bytes() == content
    result = acquire_disturbed(lambda index, light: 0.8 * light, record=path, resume=True)
    assert compute_psnr(result.image, SCENE) > get_clean_psnr(strategy=strategy) - 1.5


def test_rejected_readings_are_stored_replayed_and_reported(tmp_path):
    result = acquire_disturbed(FAULTS["spikes"][0], record=tmp_path / "a.run")
    stored = load_run(tmp_path / "a.run")
    assert np.flatnonzero(stored.residuals.is_rejected).tolist() == [70, 71, 180]
    assert stored.residuals.values[70] == pytest.approx(80, abs=15)
    assert compute_psnr(reconstruct(stored).image, SCENE) > compute_psnr(result.image, SCENE) - 1
    report(stored, tmp_path / "a.html")
    assert "Residuals" in (tmp_path / "a.html").read_text()
