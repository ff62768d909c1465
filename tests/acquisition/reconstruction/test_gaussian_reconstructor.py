import numpy as np
import pytest
from support.adaptive import SHAPE, generate_test_parts, learn_parts_model, load_test_photographs, make_noisy_bench

from acquisition import acquire, load_model, samples
from acquisition.metrics import compute_rms
from devices import CallbackCamera, DeviceError


def test_learned_prior_halves_exposures_at_any_brightness():
    bench, scenes, model = make_noisy_bench(photons=1e6), generate_test_parts(), learn_parts_model()
    psnr = bench.measure_psnr(scenes, model, exposures=40)
    assert psnr > bench.measure_psnr(scenes, exposures=80)
    assert bench.measure_psnr(scenes / 10, model, exposures=40) == pytest.approx(psnr + 20, abs=1)
    assert not any(bench.acquire(model, scene=scene, exposures=128).notes for scene in scenes)


def test_out_of_distribution_scene_falls_back_to_generic_prior():
    bench, scenes, model = make_noisy_bench(), load_test_photographs(), learn_parts_model()
    assert all("generic" in bench.acquire(model, scene=scene, exposures=128).notes[0] for scene in scenes)
    assert bench.measure_psnr(scenes, model, exposures=128) > bench.measure_psnr(scenes, exposures=128) - 0.7


def test_reloaded_model_gives_same_image(tmp_path):
    bench, model = make_noisy_bench(), learn_parts_model()
    bench.set_scene(generate_test_parts()[0])
    model.save(tmp_path / "parts.model")
    image = bench.acquire(load_model(tmp_path / "parts.model"), exposures=40).image
    np.testing.assert_allclose(image, bench.acquire(model, exposures=40).image, atol=1e-3)


@pytest.mark.parametrize("exposures", [64, 256])
def test_expected_error_tracks_true_rmse(exposures):
    bench, ratios = make_noisy_bench(), []
    for scene in samples.photographs(12, SHAPE, 1, held_out=True):
        result = bench.acquire(scene=scene, exposures=exposures)
        ratios.append(result.expected_error / compute_rms(result.image - scene))
    assert np.median(np.abs(20 * np.log10(ratios))) < 2.5


@pytest.mark.parametrize(("source", "mean", "amplitude"), [("lamp", 1, 0.01), ("ambient", 3, 3)])
def test_drift_costs_under_1_db(source, mean, amplitude):
    bench, scenes = make_noisy_bench(), load_test_photographs()
    baseline_psnr = bench.measure_psnr(scenes, exposures=300)
    setattr(bench, source, lambda index: mean + amplitude * np.sin(index / 150))
    assert bench.measure_psnr(scenes, exposures=300) > baseline_psnr - 1


def test_uncalibrated_gamma_adds_note_and_keeps_image_bounded():
    bench = make_noisy_bench()
    bench.response = lambda mask: mask**2.2
    result = bench.acquire(scene=load_test_photographs()[0], exposures=256)
    assert "contradict" in result.notes[0]
    assert result.image.max() < 1.5


def test_multichannel_run_matches_one_run_per_channel():
    first, second = load_test_photographs()[:2, :, :, None]
    cube = first * np.linspace(0.2, 0.9, 5) + 0.1 * second * np.linspace(1, 0, 5)
    single_channel_psnr = make_noisy_bench().measure_psnr(np.moveaxis(cube, -1, 0), exposures=200)
    bench = make_noisy_bench(cube.shape)
    assert bench.acquire(scene=cube, exposures=200).error_map.shape == cube.shape
    assert bench.measure_psnr([cube], exposures=200) > single_channel_psnr - 2


def test_zero_scene_is_reported_as_no_light():
    with pytest.raises(DeviceError, match="all at the dark level"):
        make_noisy_bench((16, 16)).acquire(scene=np.zeros((16, 16)), exposures=60)


def test_pixel_count_above_limit_is_rejected():
    with pytest.raises(ValueError, match="2,097,152 pixels"):
        acquire(CallbackCamera(np.sum, (1024, 2049)), exposures=100)


def test_reference_image_saves_exposures_and_preserves_changes():
    bench, reference = make_noisy_bench(), load_test_photographs()[0]
    scene = 0.8 * reference
    scene[8:16, 18:26] = 0.95
    image = bench.acquire(scene=scene, exposures=80, reference=reference).image
    assert compute_rms(image - scene) < compute_rms(bench.acquire(exposures=240).image - scene)
    assert image[10:14, 20:24].mean() == pytest.approx(0.95, abs=0.07)


def test_unrelated_reference_image_costs_under_half_db():
    bench, scenes = make_noisy_bench(), load_test_photographs()
    reference = samples.generated("leaves", 1, SHAPE, 5)[0]
    baseline_psnr = bench.measure_psnr(scenes, exposures=200)
    assert bench.measure_psnr(scenes, exposures=200, reference=reference) > baseline_psnr - 0.5
