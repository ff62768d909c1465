"""Calibrated runs on benches with detector flaws, against the scene. A complete scan shows any residual error."""

from dataclasses import replace

import numpy as np
import pytest
from support.calibration import OFFSET, RANDOM_SCENE, WHITE_TARGET, get_corrections, make_noisy_bench
from support.fake_bench import FakeBench

from acquisition import AcquisitionInterrupted, Calibration, acquire, calibrate, check, reconstruct
from acquisition.metrics import compute_rms
from devices import CallbackCamera, DeviceError
from firmware_sim import Rig, simulate

BRIGHT_RIG = Rig(photons=1e6, drift=0)
SCENE = RANDOM_SCENE[:8, :8]


def calibrate_rig(scene=SCENE, seed=0, **rig_fields):
    camera = simulate(np.ones(scene.shape), replace(BRIGHT_RIG, **rig_fields), seed=seed)
    calibration = Calibration.from_bytes(calibrate(camera).to_bytes())
    camera.place(scene)
    return camera, calibration


@pytest.mark.parametrize(
    ("rig_fields", "expected"),
    [
        ({"response_exponent": 0.3}, {"curve"}),
        ({"response_exponent": 1.3, "gamma": 2.2}, {"curve", "response"}),
        ({"dead_time_loss": 0.05}, {"curve"}),
        ({"dead_time_loss": 0.4, "vignetting": 0.3}, {"curve", "flat"}),
        ({"coupling_time": 0.03}, {"coupling"}),
        ({"coupling_time": 1.0, "lag": 0.0004}, {"coupling", "lag"}),
        ({"reading_delay": 1}, {"delay"}),
        ({"reading_delay": 11, "lag": 0.0004}, {"delay", "lag"}),
        ({"reading_delay": 2, "coupling_time": 0.2, "response_exponent": 0.6}, {"delay", "coupling", "curve"}),
        ({"grey_noise": 0.05}, {"has_noisy_greys"}),
    ],
)
def test_flaw_is_identified_and_corrected(rig_fields, expected):
    camera, calibration = calibrate_rig(**rig_fields)
    assert get_corrections(calibration) == expected
    result = acquire(camera, calibration=calibration, strategy="hadamard")
    assert compute_rms(result.image - SCENE) < 0.012


@pytest.mark.parametrize("rig_fields", [{"dropouts": 0.03, "spikes": 0.02}, {"dropouts": 0.03, "burst_length": 3}])
@pytest.mark.parametrize("seed", range(2))
def test_outliers_do_not_affect_calibration_and_are_named(rig_fields, seed):
    camera, calibration = calibrate_rig(seed=seed, **rig_fields)
    assert not get_corrections(calibration)
    assert calibration.white_level == pytest.approx(0.75, abs=1e-3)
    assert calibration.noise.shot == pytest.approx(1e-6, rel=0.6)
    camera.place(np.ones((8, 8)))
    finding = check(camera).findings["outliers"]
    assert finding.verdict == "warning"
    assert "dropout" in finding.message


@pytest.mark.parametrize("flaw", ["flicker", "ripple", "pink_noise"])
def test_lamp_noise_is_separated_from_shot_noise(flaw):
    _, calibration = calibrate_rig(**{flaw: 0.01}, photons=1e3, scene=WHITE_TARGET)
    assert not get_corrections(calibration)
    assert 0.002 < calibration.noise.flicker**0.5 < 0.013
    assert calibration.noise.shot == pytest.approx(1e-3, rel=0.5)


def test_noise_model_is_carried_through_the_curve():
    rng = np.random.default_rng(0)
    camera = CallbackCamera(lambda mask: (mask.mean() + 0.01) ** 0.35 + rng.normal(0, 5e-4), (16, 16))
    noise = calibrate(camera).noise
    light = np.array([[0], [0.1], [0.5], [1]])
    expected_std = 5e-4 / 0.35 * (light + 0.01) ** 0.65 * 256
    assert np.sqrt(noise.compute_variance(256 * light)) == pytest.approx(expected_std, rel=0.3)


def test_sigmoid_response_is_inverted_and_survives_a_refresh():
    bench = make_noisy_bench(drift=0, detector=lambda reading: np.tanh((reading - OFFSET - 3e-4) * 2000))
    calibration = calibrate(bench.camera)
    bench.lamp = 0.7
    bench.ambient = 10
    refreshed = calibrate(bench.camera, refresh=calibration)
    result = bench.acquire(scene=RANDOM_SCENE, calibration=refreshed, strategy="hadamard")
    assert compute_rms(result.image - RANDOM_SCENE) < 0.03


def test_mask_that_blurs_dithers_is_not_taken_for_a_detector_curve():
    def measure_blurred(mask):
        return np.sum(mask.reshape(8, 2, 8, 2).mean(axis=(1, 3)) ** 2.2)

    assert calibrate(CallbackCamera(measure_blurred, (16, 16))).curve is None


def test_noisy_greys_make_a_run_binary():
    camera, calibration = calibrate_rig(grey_noise=0.05)
    assert np.isin(acquire(camera, exposures=40, calibration=calibration).masks[:], (0, 1)).all()


@pytest.mark.parametrize("rig_fields", [{"reading_delay": 3}, {"coupling_time": 0.1}])
def test_trailers_count_against_the_budget_and_replay_after_a_resume(rig_fields, tmp_path):
    camera, calibration = calibrate_rig(**rig_fields)

    def interrupt_run(step):
        if step.exposures > 30:
            raise KeyboardInterrupt

    options = {"exposures": 300, "calibration": calibration, "record": tmp_path / "a.run"}
    start_count = camera.bench.board.exposure_count
    assert acquire(camera, exposures=30, calibration=calibration).exposures == 30
    assert camera.bench.board.exposure_count == start_count + 30
    with pytest.raises(AcquisitionInterrupted):
        acquire(camera, observers=[interrupt_run], **options)
    result = acquire(camera, resume=True, **options)
    assert result.exposures == 300
    assert compute_rms(result.image - SCENE) < 0.03
    assert compute_rms(reconstruct(result).image - SCENE) < 0.03


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_balanced_detection_cancels_flicker(is_calibrated):
    camera, calibration = calibrate_rig(balanced=True, flicker=0.01)
    assert get_corrections(calibration) == {"balance"}
    image = acquire(camera, calibration=calibration if is_calibrated else None, strategy="hadamard").image
    assert image.shape == SCENE.shape
    assert compute_rms(image * SCENE.mean() / image.mean() - SCENE) < 0.01  # 0.06 with one detector


def test_inverting_amplifier_is_not_taken_for_balanced_detection():
    assert make_noisy_bench(gain=np.array([1.0, -2.0])).calibration.balance is None


@pytest.mark.parametrize("hot_value", [1e4, np.nan])
@pytest.mark.parametrize("calibration_kind", ["none", "hot", "earlier"])
def test_hot_channel_is_named_and_zero(calibration_kind, hot_value):
    def saturate_channel(reading):
        return np.where(np.arange(4) == 2, hot_value, reading)

    bench = FakeBench(SCENE, gain=np.ones(4), read_noise=1e-3, full_scale=1e4, detector=saturate_channel)
    calibrations = {"none": None, "hot": bench.calibration, "earlier": replace(bench, detector=np.copy).calibration}
    result = bench.acquire(calibration=calibrations[calibration_kind], strategy="hadamard")
    assert not result.image[..., 2].any()
    assert compute_rms(result.image[..., 0] * SCENE.mean() / result.image[..., 0].mean() - SCENE) < 0.01
    assert [note for note in result.notes if "1 of 4 channels were saturated" in note and note.endswith(": 2.")]


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_channel_that_only_the_sample_saturates_does_not_block_the_others(is_calibrated):
    spectrum = np.where(np.arange(12) == 7, 20, 1)
    bench = FakeBench(np.multiply.outer(SCENE, spectrum), read_noise=1e-3, full_scale=500)
    result = bench.acquire(exposures=100, calibration=bench.calibration if is_calibrated else None)
    assert np.flatnonzero(~result.image.any(axis=(0, 1))).tolist() == [7]
    assert compute_rms(result.image[..., 0] * SCENE.mean() / result.image[..., 0].mean() - SCENE) < 0.02


def test_saturation_of_many_channels_is_refused():
    with pytest.raises(DeviceError, match="saturates"):
        calibrate(FakeBench(WHITE_TARGET, gain=np.array([1.0, 1, 10]), read_noise=0.01, full_scale=1e3).camera)


@pytest.mark.parametrize("target", ["sample", "dark"])
def test_intensities_compare_between_runs_without_a_white_target(target):
    """The last channel is dark in the calibration sample."""
    colours = np.array([1, 0.5, 0.25])
    bench = FakeBench(np.multiply.outer(SCENE.T, [0.2, 0.4, 0]), read_noise=1e-4, lamp=float(target == "sample"))
    calibration = Calibration.from_bytes(calibrate(bench.camera, target=target).to_bytes())
    bench.lamp = 1.0
    unit = 0.5 / (0.2 * SCENE.mean()) if target == "sample" else bench.gain * SCENE.size
    for brightness in (0.02, 0.6):
        scene = np.multiply.outer(brightness * SCENE, colours)
        image = bench.acquire(scene=scene, calibration=calibration, strategy="hadamard").image
        assert compute_rms(image / unit - scene) < 0.01 * brightness
