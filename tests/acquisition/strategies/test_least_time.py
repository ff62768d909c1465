import re
from dataclasses import replace

import numpy as np
import pytest
from support.least_time import SCENE, acquire_least_time, measure_psnr

from acquisition import acquire, calibrate
from acquisition.strategies.cost_model import choose_selector, estimate_duration
from devices import Costs, Description
from firmware_sim import RIGS, simulate


def calibrate_rig(name, scene=SCENE, **changes):
    camera = simulate(np.ones_like(scene), replace(RIGS[name], **changes))
    calibration = calibrate(camera)
    camera.place(scene)
    return camera, calibration


def test_camera_without_costs_gets_adaptive_masks_and_a_note():
    assert "adaptive masks: the camera declares no costs" in acquire_least_time(costs=None, exposures=20).notes[0]


@pytest.mark.parametrize(("rig", "memory"), [("dmd", 2**20), ("pico", 100_000), ("pico", 1100)])
def test_later_least_time_run_beats_the_paired_scan_in_time_and_psnr(rig, memory):
    def acquire_twice(**options):
        camera, calibration = calibrate_rig(rig, memory=memory)
        acquire(camera, calibration=calibration, **options)
        return acquire(camera, calibration=calibration, **options)

    least_time = acquire_twice(exposures=200, least_time=True)
    paired = acquire_twice(exposures=260, strategy="hadamard")
    assert least_time.bench_time < 0.85 * paired.bench_time
    assert measure_psnr(least_time) > measure_psnr(paired)


def test_second_run_uploads_no_masks():
    camera, calibration = calibrate_rig("dmd")
    first = acquire(camera, exposures=200, calibration=calibration, least_time=True)
    camera.place(SCENE[::-1])
    assert acquire(camera, exposures=200, calibration=calibration, least_time=True).bench_time < first.bench_time / 10


@pytest.mark.parametrize(("rig", "selector"), [("projector", "gaussian"), ("dmd", "scan"), ("pico", "scan")])
def test_declared_costs_select_the_strategy(rig, selector):
    camera, calibration = calibrate_rig(rig)
    result = acquire(camera, exposures=100, calibration=calibration, least_time=True)
    assert result.settings["selector"] == selector
    assert any("For the least time" in note for note in result.notes)
    assert 98 <= result.exposures <= 100
    assert measure_psnr(result) > -10 * np.log10(SCENE.var()) + 2


def test_bank_larger_than_device_memory_includes_upload_time():
    camera = Description("bank", (64, 64), stored_masks=5000, costs=Costs(exposure=1e-3, upload=0.05))
    assert choose_selector(camera, None, 500, least_time=True) in ("scan", "wavelet-bank")
    assert choose_selector(replace(camera, stored_masks=16), None, 500, least_time=True) == "gaussian"
    first_run, later_runs = estimate_duration(camera, "wavelet-bank", 500)
    assert first_run - later_runs == pytest.approx(4097 * 0.05, rel=0.01)


@pytest.mark.parametrize("upload_time", [0.002, 0.3, 20.0])
def test_note_estimates_a_first_run_with_its_uploads(upload_time):
    with simulate(SCENE[:16, :16], replace(RIGS["dmd"], upload_time=upload_time)) as camera:
        result = acquire(camera, exposures=48, least_time=True)
    estimate = float(re.search(r"about (\S+) s", " ".join(result.notes))[1])
    assert result.bench_time / 3 < estimate < 3 * result.bench_time


def test_least_time_works_without_a_calibration():
    result = acquire(simulate(SCENE, RIGS["pico"]), least_time=True)
    assert np.corrcoef(result.image.ravel(), SCENE.ravel())[0, 1] > 0.85
