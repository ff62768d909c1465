from itertools import count

import numpy as np
import pytest
from support.calibration import PHOTONS, READ_NOISE, get_corrections, make_noisy_bench, measure_uniform_masks

from acquisition import calibrate
from devices import CallbackCamera


def test_noise_estimate_is_unbiased_by_drift():
    estimates = [calibrate(make_noisy_bench(seed=seed, drift=0.02, levels=2).camera).noise for seed in range(8)]
    assert np.mean([noise.floor for noise in estimates]) == pytest.approx(READ_NOISE**2, rel=0.25)
    assert np.mean([noise.shot for noise in estimates]) == pytest.approx(1 / PHOTONS, rel=0.25)


def test_dark_channels_read_zero_and_are_reported():
    rng = np.random.default_rng(0)
    bench = make_noisy_bench(
        gain=np.array([0, 2.0, -5.0, 0, 0.01]),
        detector=lambda reading: reading + rng.normal(scale=[1e-3, 0, 0, 0, 0]),
    )
    calibration = calibrate(bench.camera)
    intensity = calibration.compute_intensity(measure_uniform_masks(bench.camera, 1))
    assert intensity[0] == pytest.approx([0, 256, 256, 0, 256], rel=0.02)
    assert "2 of 5 channels" in calibration.notes[0]


def test_noise_floor_includes_adc_quantization():
    calibration = calibrate(CallbackCamera(lambda mask: round(20 + 0.23 * mask.sum()), (32, 32)))
    assert not get_corrections(calibration)
    assert calibration.noise.floor == pytest.approx(1 / 12 / 0.23**2, rel=0.1)


@pytest.mark.parametrize("fault", ["nan", "inf", "stale"])
def test_sporadic_invalid_readings_are_excluded_from_calibration_and_intensity(fault):
    exposure_indices = count()
    last_reading = 0.0

    def inject_fault(reading):
        nonlocal last_reading
        if next(exposure_indices) % 23 == 22:
            return last_reading if fault == "stale" else float(fault)
        last_reading = reading
        return reading

    camera = make_noisy_bench(detector=inject_fault, drift=0).camera
    calibration = calibrate(camera)
    assert not get_corrections(calibration)
    levels = np.arange(46) % 2
    previous = measure_uniform_masks(camera, 0)
    intensity = []
    for level in levels:
        readings = measure_uniform_masks(camera, level)
        intensity.append(calibration.compute_intensity(readings, previous).item())
        previous = readings
    assert np.isnan(intensity).sum() == 2
    assert np.nanmax(np.abs(intensity - 256 * levels)) < 1
