"""The simulated bench follows its parameters, and the driver's declared costs follow the bench."""

from dataclasses import replace
from math import exp, inf

import numpy as np
import pytest
from scipy.linalg import hadamard

from devices.packing import packed_size
from firmware_sim import RIGS, Faults, IdealSensor, Rig, simulate

NOISELESS_RIG = Rig(shot_noise=False, read_noise=0, drift=0, contrast=inf, white_level=0.5, dark_offset=0.1)
WHITE = np.ones((4, 4))
SCENE = np.random.default_rng(1).random((16, 12))
MASKS = np.random.default_rng(2).random((60, 16, 12))


def measure_white_target(count=4000, **overrides):
    return simulate(WHITE, replace(NOISELESS_RIG, **overrides)).measure(np.ones((count, 4, 4))).values


@pytest.mark.parametrize(("levels", "gamma", "contrast"), [(256, 1, inf), (2, 1, 100), (64, 2.2, 100)])
def test_reading_matches_forward_model(levels, gamma, contrast):
    masks = MASKS.copy()
    cube = np.random.default_rng(0).random((16, 12, 3))
    camera = simulate(cube, replace(NOISELESS_RIG, levels=levels, gamma=gamma, contrast=contrast))
    masks[::2, :5] = masks[::3, :, 7:] = 0
    transmittance = 1 / contrast + (1 - 1 / contrast) * camera.description.quantize_masks(masks) ** gamma
    np.testing.assert_allclose(
        camera.measure(masks).values, 0.1 + 0.5 * np.tensordot(transmittance, cube, 2) / 192, atol=2e-7
    )


@pytest.mark.parametrize(
    ("overrides", "expected_std"),
    [
        ({"shot_noise": True, "photons": 1}, 1 / 4),
        ({"shot_noise": True, "photons": 1e4}, 1 / 400),
        ({"read_noise": 160, "photons": 1000}, 0.01),
        ({"flicker": 0.02}, 0.02),
        ({"drift": 0.01, "drift_time": 0.005}, 0.01),
    ],
)
def test_noise_source_has_configured_standard_deviation(overrides, expected_std):
    intensity = (measure_white_target(white_level=0.25, **overrides) - 0.1) / 0.25
    assert intensity.std() == pytest.approx(expected_std, rel=0.1)
    assert intensity.mean() == pytest.approx(1, abs=expected_std / 4)


def test_drift_depends_on_clock_only_with_drift_by_clock():
    def measure_after_pause(pause, by_clock):
        camera = simulate(WHITE, replace(NOISELESS_RIG, drift=0.05, drift_by_clock=by_clock))
        camera.wait(pause)
        return camera.measure([WHITE]).values.item()

    assert measure_after_pause(0, False) == measure_after_pause(9, False)
    assert measure_after_pause(0, True) != measure_after_pause(9, True)


def test_monitor_channel_measures_same_flicker():
    signal, monitor = (measure_white_target(100, flicker=0.05, monitor=True) - 0.1).T
    assert simulate(WHITE, Rig(monitor=True)).description.monitor == 1
    assert signal.std() > 0.01
    np.testing.assert_allclose(signal, monitor)


def test_adc_quantizes_and_saturates_with_longer_integration():
    assert measure_white_target(1, adc_bits=3) == 5 / 8
    camera = simulate(WHITE, NOISELESS_RIG)
    camera.integration_time *= 3
    values, _, valid = camera.measure([WHITE / 5, WHITE])
    np.testing.assert_allclose(values[:, 0], [0.4, 1], atol=1e-6)
    assert valid.tolist() == [True, False]
    assert camera.description.settings == {"integration_time": 0.0024}


def test_detector_step_response_follows_lag():
    values = measure_white_target(3, lag=0.01, settling_time=0.01, integration_time=1e-6)[:, 0]
    np.testing.assert_allclose(values, [0.6 - 0.5 * exp(-step) for step in (1, 2, 3)], atol=1e-4)


def test_vignetting_darkens_the_corners():
    pixels = np.eye(25).reshape(25, 5, 5)
    intensity = simulate(np.ones((5, 5)), replace(NOISELESS_RIG, vignetting=0.4)).measure(pixels).values[:, 0] - 0.1
    assert intensity[0] / intensity[12] == pytest.approx(0.6, abs=1e-4)
    assert intensity.sum() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("rig", [Rig(), *RIGS.values()], ids=["default", *RIGS])
def test_preset_is_unsaturated_on_white_and_reproducible(rig):
    first, repeated, other = (simulate(WHITE, rig, seed=seed).measure([WHITE] * 50) for seed in (1, 1, 2))
    assert first.valid.all()
    assert all((array == repeated_array).all() for array, repeated_array in zip(first, repeated, strict=True))
    assert (first.values != other.values).any()


def test_scene_change_affects_readings_of_stored_masks():
    camera = simulate(np.ones((4, 4, 2)), NOISELESS_RIG)
    camera.show(WHITE)
    camera.place(WHITE / 2)
    np.testing.assert_allclose(camera.read(), [0.35, 0.35], atol=1e-6)


def test_readings_support_2000_channels():
    spectrum = np.linspace(0, 1, 2000)
    values = simulate(WHITE[..., None] * spectrum, NOISELESS_RIG).measure([WHITE] * 3).values
    np.testing.assert_allclose(values, np.tile(0.1 + 0.5 * spectrum, (3, 1)), atol=1e-6)


def test_mask_memory_size_does_not_affect_readings():
    order = np.random.default_rng(0).integers(8, size=200)
    expected = simulate(SCENE).measure(MASKS[order]).values
    for memory in (203, 500, 1100):
        assert (simulate(SCENE, Rig(memory=memory)).measure(MASKS[order]).values == expected).all()


@pytest.mark.parametrize("rig", [Rig(), *RIGS.values()], ids=["default", *RIGS])
@pytest.mark.parametrize("count", [30, 400])
@pytest.mark.parametrize("kind", ["local", "hadamard"])
def test_declared_costs_predict_bench_time(rig, count, kind):
    rng = np.random.default_rng(0)
    masks = np.zeros((count, 32, 32))
    masks[:, 8:20, 4:16] = rng.random((count, 12, 12))
    if kind == "hadamard":
        masks = (1 + hadamard(1024)[:count].reshape(masks.shape)) / 2
    camera = simulate(np.ones((32, 32)), rig)
    costs = camera.description.costs
    uploads = sum(costs.upload + costs.byte * packed_size(mask, rig.levels) for mask in masks)
    for needs_upload in (True, False):
        start = camera.clock()
        camera.measure(masks)
        predicted = costs.batch + count * costs.exposure + needs_upload * uploads
        assert camera.clock() - start == pytest.approx(predicted, rel=0.05)


def test_ideal_sensor_returns_projection_plus_noise():
    vectors = MASKS - 0.5
    np.testing.assert_allclose(IdealSensor(SCENE).measure(vectors).values[:, 0], np.tensordot(vectors, SCENE, 2))
    unit = vectors[0] / np.linalg.norm(vectors[0])
    assert IdealSensor(SCENE, noise=0.3).measure([unit] * 4000).values.std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Rig(levels=1), "levels is a whole number from 2 to 256"),
        (lambda: Rig(photons=float("nan")), "photons"),
        (lambda: Rig(baud="fast"), "baud"),
        (lambda: Faults(reset_at=5), "reset_at is a list"),
        (lambda: simulate(WHITE * 255), "from 0 to 1"),
        (lambda: simulate(np.ones(9)), "shape"),
        (lambda: simulate(np.ones((64, 64)), Rig(memory=1000)), "memory must hold one mask"),
        (lambda: simulate(WHITE).place(np.ones((4, 5))), "shape"),
        (lambda: setattr(simulate(WHITE), "integration_time", 0), "integration time"),
        (lambda: IdealSensor(WHITE, noise=-1), "noise"),
    ],
)
def test_invalid_value_is_reported(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_declared_costs_predict_bench_time_with_slow_uploads():
    masks = np.random.default_rng(0).random((12, 8, 8)) < 0.5
    with simulate(np.ones((8, 8)), Rig(upload_time=20.0)) as camera:
        costs = camera.description.costs
        start_time = camera.clock()
        assert camera.measure(np.concatenate([masks, masks])).valid.all()
        expected = costs.batch + 24 * costs.exposure + 12 * costs.upload
        assert camera.clock() - start_time == pytest.approx(expected, rel=0.05)
