import numpy as np
import pytest
from support.calibration import (
    RANDOM_SCENE,
    WHITE_LEVEL,
    get_corrections,
    make_delayed_detector,
    make_lagging_detector,
    make_noisy_bench,
    measure_uniform_masks,
)

from acquisition.calibration import calibrate_from_references
from devices import DeviceError


def measure_references(**bench_options):
    camera = make_noisy_bench(**bench_options).camera
    off, on = (measure_uniform_masks(camera, level, count=4) for level in (0, 1))
    return calibrate_from_references(camera.description, off, on)


def test_relative_units_preserve_channel_ratios():
    camera = make_noisy_bench(gain=np.array([1.0, 3.0]), drift=0).camera
    off, on = (measure_uniform_masks(camera, level, count=4) for level in (0, 1))
    calibration = calibrate_from_references(camera.description, off, on)
    assert calibration.compute_intensity(on).mean(axis=0) / 256 == pytest.approx([0.25, 0.75], rel=0.01)
    assert not calibration.make_bench(camera.description).calibrated


def test_references_without_signal_or_valid_readings_are_rejected():
    camera = make_noisy_bench().camera
    off, on = (measure_uniform_masks(camera, level, count=4) for level in (0, 1))
    with pytest.raises(DeviceError, match="don't follow"):
        calibrate_from_references(camera.description, off, off)
    with pytest.raises(DeviceError, match="open, every reading is saturated"):
        calibrate_from_references(camera.description, off, on._replace(valid=~on.valid))


def test_references_detect_delay_clipping_and_lag():
    with pytest.raises(DeviceError, match="100% of each reading"):
        measure_references(detector=make_delayed_detector(1))
    with pytest.raises(DeviceError, match="saturates"):
        measure_references(detector=lambda reading: min(reading, WHITE_LEVEL - 1e-4))
    assert "10% of each reading" in measure_references(detector=make_lagging_detector(0.1), offset=0).notes[0]


@pytest.mark.parametrize("gamma", [1, 2.2, 0.6])
def test_grey_reference_estimates_gamma_on_a_nonuniform_scene(gamma):
    camera = make_noisy_bench(RANDOM_SCENE, response=lambda mask: mask**gamma, leakage=0.01).camera
    references = (measure_uniform_masks(camera, level, count=2) for level in (0, 1, 128 / 255))
    calibration = calibrate_from_references(camera.description, *references)
    levels = np.arange(256) / 255
    assert get_corrections(calibration) == ({"response"} if gamma != 1 else set())
    assert calibration.compute_transmission(levels) == pytest.approx(levels**gamma, abs=0.003)


def test_never_repeats_is_set_only_for_unquantized_readings():
    assert measure_references().never_repeats
    for seed in range(20):
        assert not measure_references(seed=seed, detector=lambda reading: round(reading, 9)).never_repeats


@pytest.mark.parametrize("count", [2, 3, 4, 8])
@pytest.mark.parametrize("previous_level", [0, 1])
@pytest.mark.parametrize("carryover", [0.27, 0.34, 0.6])
def test_large_lag_is_refused_with_any_reference_count(carryover, previous_level, count):
    camera = make_noisy_bench(detector=make_lagging_detector(carryover)).camera
    measure_uniform_masks(camera, previous_level, count=40)
    off, on = (measure_uniform_masks(camera, level, count) for level in (0, 1))
    with pytest.raises(DeviceError, match=r"comes from earlier masks|mask settled"):
        calibrate_from_references(camera.description, off, on)
