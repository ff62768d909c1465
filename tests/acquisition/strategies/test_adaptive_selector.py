import numpy as np
import pytest
from support.adaptive import SHAPE, load_test_photographs, make_noisy_bench

from acquisition import acquire, reconstruct, samples
from acquisition.metrics import compute_rms
from devices import CallbackCamera


@pytest.mark.parametrize("levels", [256, 2])
@pytest.mark.parametrize(("photons", "scan_exposures"), [(1e4, 220), (1e2, 128)])
def test_generic_prior_outperforms_hadamard_scan(levels, photons, scan_exposures):
    bench, scenes = make_noisy_bench(levels=levels, photons=photons), load_test_photographs()
    scan_psnr = bench.measure_psnr(scenes, exposures=scan_exposures, strategy="hadamard")
    assert bench.measure_psnr(scenes, exposures=128) > scan_psnr


def test_masks_concentrate_on_textured_region():
    scene = np.full(SHAPE, 0.4)
    scene[:, :16] = load_test_photographs()[0][:, :16]
    scene[:, :16] += 0.15 * np.kron(np.random.default_rng(0).random((16, 8)), np.ones((2, 2)))
    result = make_noisy_bench().acquire(scene=scene, exposures=250)
    contrast = np.std(result.masks[160:], axis=0)
    assert contrast[:, :14].mean() > 1.2 * contrast[:, 20:].mean()
    assert result.error_map[:, :14].mean() > 1.3 * result.error_map[:, 20:].mean()


def test_quality_stops_low_contrast_scene_earlier():
    bench, scene = make_noisy_bench(), load_test_photographs()[0]
    low_contrast = bench.acquire(scene=0.4 + 0.2 * scene, quality=30)
    full_contrast = bench.acquire(scene=scene, quality=30)
    assert low_contrast.exposures < full_contrast.exposures / 2
    assert max(low_contrast.expected_error, full_contrast.expected_error) <= 10 ** (-30 / 20)


def test_unreached_quality_adds_note():
    result = make_noisy_bench().acquire(scene=load_test_photographs()[0], quality=70, exposures=60)
    assert "short of the 70 dB" in result.notes[-1]


@pytest.mark.parametrize("read_noise_photons", [20, 10_000])
def test_psnr_increases_with_budget_beyond_pixel_count(read_noise_photons):
    bench = make_noisy_bench((8, 8), read_noise_photons=read_noise_photons)
    scenes = samples.photographs(2, (8, 8), 0, held_out=True)
    psnrs = [bench.measure_psnr(scenes, exposures=count) for count in (32, 128, 512, 4096)]
    assert np.all(np.diff(psnrs) > 1)


@pytest.mark.parametrize("seed", range(8))
def test_random_shape_spends_exact_budget_and_recovers_ramp(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, [40, 200][seed % 2], 2).tolist())
    budget = int(rng.integers(40, 300))
    scene = np.add.outer(np.linspace(0.2, 0.5, shape[0]), np.linspace(0, 0.3, shape[1]))
    camera = CallbackCamera(lambda mask: 7 + 3 * np.vdot(mask, scene), shape, levels=[256, None, 2][seed % 3])
    result = acquire(camera, exposures=budget)
    assert result.exposures == budget
    assert compute_rms(result.image * scene.mean() / result.image.mean() - scene) < 0.02


def test_tiled_field_outperforms_scan_and_reconstructs_from_tags():
    bench, scene = make_noisy_bench((90, 110)), samples.photographs(1, (90, 110), 0, held_out=True)[0]
    result = bench.acquire(scene=scene, exposures=700)
    scan = bench.acquire(scene=scene, exposures=1200, strategy="hadamard")
    assert compute_rms(result.image - scene) < compute_rms(scan.image - scene)
    assert compute_rms(reconstruct(result).image - result.image) < result.expected_error / 2


def test_dim_light_masks_are_sparser_than_read_noise_masks():
    scene = load_test_photographs()[0]
    dim_masks = make_noisy_bench(photons=30, read_noise_photons=1).acquire(scene=scene, exposures=200).masks
    read_noise_masks = make_noisy_bench(read_noise_photons=10_000).acquire(scene=scene, exposures=200).masks
    assert 0.2 < np.median(np.mean(dim_masks[100:], axis=(1, 2))) < 0.35  # wide enough to show a dropout
    assert np.median(np.std(read_noise_masks[100:], axis=(1, 2))) > 0.45
