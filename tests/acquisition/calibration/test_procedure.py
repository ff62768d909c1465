from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calibration import (
    GAIN,
    RANDOM_SCENE,
    WHITE_TARGET,
    get_corrections,
    make_lagging_detector,
    make_noisy_bench,
    measure_normalized_error,
)

from acquisition import Calibration, acquire, calibrate, samples
from acquisition.metrics import compute_rms, convert_rmse_to_psnr
from devices import CallbackCamera, DeviceError
from firmware_sim import RIGS, Rig, simulate

Y, X = np.mgrid[-1:1:16j, -1:1:16j]


@pytest.mark.parametrize("photons", [1e2, 1e4, 1e8])
@pytest.mark.parametrize("seed", range(4))
def test_slow_drift_causes_no_spurious_correction(seed, photons):
    bench = make_noisy_bench(seed=seed, photons=photons, read_noise=20 / photons)
    calibration = calibrate(bench.camera)
    assert not get_corrections(calibration)
    assert not calibration.notes
    assert calibration.gain == pytest.approx([GAIN], rel=0.01)
    assert bench.exposure_count < 1200


@pytest.mark.parametrize("seed", range(8))
def test_fast_drift_and_coarse_quantization_cause_no_spurious_correction(seed):
    fast_drift = Rig(drift=0.02, drift_time=0.2, photons=1e6)
    coarse_adc = Rig(adc_bits=6 + seed, shot_noise=False, read_noise=0, drift=0)
    for rig in (fast_drift, coarse_adc):
        assert not get_corrections(calibrate(simulate(WHITE_TARGET, rig, seed=seed)))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    levels=st.sampled_from([2, 3, 256, 1000, None]),
    gain=st.sampled_from([1, -1e-9, 3e7, -0.37]),
    offset=st.sampled_from([0, 40.3]),
)
def test_noiseless_calibration_is_exact_for_any_shape_and_gain(shape, levels, gain, offset):
    camera = CallbackCamera(lambda mask: gain * (offset + mask.sum()), shape, levels=levels)
    calibration = calibrate(camera)
    masks = calibration.encode_masks(np.random.default_rng(0).random((3, *shape)))
    assert not get_corrections(calibration)
    assert calibration.compute_intensity(camera.measure(masks))[:, 0] == pytest.approx(masks.sum(axis=(1, 2)), abs=1e-9)
    assert 0 < calibration.noise.compute_variance(np.array(400)) < 1e-12


@pytest.mark.parametrize(
    ("options", "carryover", "expected"),
    [
        ({"response": lambda mask: mask**2.2, "leakage": 0.01}, 0, {"response"}),
        ({"response": lambda mask: mask**2.2, "levels": None}, 0, {"response"}),
        ({"response": lambda mask: mask**0.6, "levels": 4}, 0, {"response"}),
        ({"response": lambda mask: np.sin(mask * np.pi / 2) ** 2}, 0, {"response"}),
        ({"response": lambda mask: np.clip((mask * 255 - 16) / 219, 0, 1) ** 2.2}, 0, {"response"}),
        ({"flat_field": 1 + 0.3 * X, "levels": 2}, 0, {"flat"}),
        ({"flat_field": np.exp(-((Y - 0.3) ** 2) - 2 * X**2)}, 0, {"flat"}),
        ({}, 0.3, {"lag"}),
        ({"gain": -2.0}, 0.75, {"lag"}),
        ({"response": np.square, "flat_field": 2 - Y**2, "leakage": 0.01}, 0.2, {"response", "flat", "lag"}),
        ({"flicker": 0.02, "monitor": lambda lamp: 0.3 + 2 * lamp, "leakage": 0.01}, 0, set()),
    ],
)
def test_corrections_reduce_the_error_to_the_noise_level(options, carryover, expected):
    bench = make_noisy_bench(**options, detector=make_lagging_detector(carryover), drift=0)
    calibration = Calibration.from_bytes(calibrate(bench.camera).to_bytes())
    bench.scene = RANDOM_SCENE
    assert get_corrections(calibration) == expected
    assert measure_normalized_error(bench.camera, calibration, RANDOM_SCENE, pause_seconds=0.001) < 1.5
    assert calibration.noise.compute_variance(np.array(256)) < 2**2
    assert bench.exposure_count < 2500


def test_refresh_updates_offset_and_gain_in_few_exposures():
    bench = make_noisy_bench(response=np.square, drift=0)
    original = calibrate(bench.camera)
    bench.lamp = 0.6
    bench.offset = 0.71
    bench.masks.clear()
    refreshed = calibrate(bench.camera, refresh=original)
    assert bench.exposure_count < 12
    assert (refreshed.gain[0], refreshed.offset[0]) == pytest.approx((0.6 * GAIN, 0.71), rel=2e-3)
    assert refreshed.response is original.response
    bench.lamp = 0
    with pytest.raises(DeviceError, match="no signal"):
        calibrate(bench.camera, refresh=original)


def test_calibrated_projector_psnr_is_within_1_db_of_a_linear_lag_free_projector():
    (scene,) = samples.photographs(1, (16, 16), seed=0)

    def measure_psnr(rig, **calibration_overrides):
        camera = simulate(WHITE_TARGET, rig)
        calibration = replace(calibrate(camera), **calibration_overrides)
        camera.place(scene)
        image = acquire(camera, exposures=200, calibration=calibration, strategy="hadamard").image
        return convert_rmse_to_psnr(compute_rms(image - scene))

    ideal_psnr = measure_psnr(replace(RIGS["projector"], gamma=1, contrast=np.inf, lag=0))
    assert measure_psnr(RIGS["projector"]) > ideal_psnr - 1 > measure_psnr(RIGS["projector"], lag=None)
