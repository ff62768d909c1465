"""Detail that the prior does not expect, and the stated error's check against validation masks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.adaptive import SHAPE, generate_test_parts, learn_parts_model, load_test_photographs, make_noisy_bench

from acquisition.banks.random_binary import RandomBinaryBank
from acquisition.measurement import VALIDATION, Batch, Bench, Noise, Picture
from acquisition.metrics import compute_psnr, compute_rms, convert_rmse_to_psnr
from acquisition.reconstruction.error_scale import estimate_error_scale
from acquisition.reconstruction.held_out import HeldOutReconstructor
from acquisition.strategies.default import build_adaptive
from acquisition.strategies.options import StrategyOptions
from devices import Description

NOISE = Noise(np.array([1e-6]), np.array([1e-4]))


def make_beads(seed):
    rng, scene = np.random.default_rng(seed), np.zeros(SHAPE)
    scene[tuple(rng.integers(2, 30, (2, 5)))] = rng.uniform(0.5, 1, 5)
    scene = ndimage.gaussian_filter(scene, 0.6)
    return scene / scene.max()


def make_grating(period, angle):
    rows, columns = np.indices(SHAPE)
    return 0.5 + 0.3 * np.cos(2 * np.pi * (rows * np.sin(angle) + columns * np.cos(angle)) / period)


def run_strategy(scene, options, valid_pixels=None):
    """Return the picture and the exposure count of the default strategy on a steady bench."""
    bench = Bench(Description("test", scene.shape, 256), NOISE, calibrated=True, valid_pixels=valid_pixels)
    strategy, rng, count = build_adaptive(bench, None, options), np.random.default_rng(0), 0
    while count < options.exposures and (batch := strategy.ask(options.exposures - count)):
        batch = batch._replace(masks=np.asarray(batch.masks) * (1 if valid_pixels is None else valid_pixels))
        intensity = np.tensordot(batch.masks, scene)[:, None]
        strategy.tell(batch, rng.normal(intensity, np.sqrt(NOISE.compute_variance(intensity))))
        count += len(intensity)
    return strategy.picture(), count


@pytest.mark.parametrize("scale", [0.1, 1, 300])
def test_error_scale_is_recovered_through_noise(scale):
    residuals = np.random.default_rng(0).normal(0, np.sqrt(2 * scale + 0.1), 400)
    result = estimate_error_scale(residuals, 2, np.full(400, 0.1))
    assert result.estimate == pytest.approx(scale, rel=0.25)
    assert result.margin == 0


def test_residuals_dominated_by_noise_leave_the_error_unchanged():
    result = estimate_error_scale(np.random.default_rng(0).normal(0, 100, 16), 1, np.full(16, 1e4))
    assert result.estimate == pytest.approx(1, rel=0.1)
    assert result.margin > 1


def test_held_out_readings_correct_any_reconstructor():
    class OverconfidentReconstructor:
        def picture(self):
            return Picture(np.full((*SHAPE, 1), 0.5), np.full((*SHAPE, 1), 0.01))

    scene, masks = make_grating(2, 0), RandomBinaryBank(SHAPE).render(np.arange(32))
    reconstructor = HeldOutReconstructor(Bench(Description("test", SHAPE), NOISE, True), OverconfidentReconstructor())
    intensity = 7 + np.tensordot(masks, scene)[:, None]
    intensity[3] = np.nan
    reconstructor.tell(Batch(masks, np.full(32, VALIDATION)), intensity)
    assert reconstructor.picture().error_map.mean() == pytest.approx(0.3, rel=0.3)


def test_beads_keep_their_height():
    scene = make_beads(0)
    image = make_noisy_bench().acquire(scene=scene, exposures=256).image
    is_peak = (scene == ndimage.maximum_filter(scene, 3)) & (scene > 0.2)
    np.testing.assert_allclose(image[is_peak], scene[is_peak], rtol=0.2)


@pytest.mark.parametrize(("period", "angle"), [(2, 0), (2.6, 1.0)])
def test_fine_grating_is_found(period, angle):
    scene = make_grating(period, angle)
    assert compute_psnr(make_noisy_bench().acquire(scene=scene, exposures=300).image, scene) > 25


@pytest.mark.parametrize("index", range(3))
def test_speck_on_familiar_scene_keeps_its_height(index):
    scene = generate_test_parts()[index].copy()
    scene[1:3, 1:3] += 0.6
    image = make_noisy_bench().acquire(learn_parts_model(), scene=scene, exposures=256).image
    assert image[1:3, 1:3].mean() == pytest.approx(scene[1:3, 1:3].mean(), abs=0.3 * 0.6)


@pytest.mark.parametrize("selector", ["gaussian", "scan"])
@pytest.mark.parametrize(("scene", "quality"), [(make_beads(1), 35), (make_grating(2.3, 0.4), 25)])
def test_early_stop_reaches_the_requested_quality(selector, scene, quality):
    picture, count = run_strategy(scene, StrategyOptions(exposures=1300, quality=quality, selector=selector))
    assert count < 1300
    assert compute_psnr(picture.image[:, :, 0], scene) > quality - 2


def test_binned_field_states_the_error_within_cells():
    scene = np.tile(make_grating(2, 0), (3, 3))
    picture, _ = run_strategy(scene, StrategyOptions(exposures=300))
    assert compute_rms(picture.error_map) == pytest.approx(0.3, rel=0.6)


def test_exposures_are_spent_on_valid_pixels():
    scene, valid_pixels = load_test_photographs()[0], np.zeros(SHAPE, bool)
    valid_pixels[8:24, 4:20] = True
    options = StrategyOptions(exposures=100)
    whole, region = (run_strategy(scene, options, valid)[0] for valid in (None, valid_pixels))
    whole_psnr, psnr = (compute_psnr(part.image[valid_pixels, 0], scene[valid_pixels]) for part in (whole, region))
    assert psnr > whole_psnr + 3
    assert convert_rmse_to_psnr(compute_rms(region.error_map[valid_pixels])) == pytest.approx(psnr, abs=3)
    assert run_strategy(scene, replace(options, exposures=400, quality=psnr - 3), valid_pixels)[1] < 150


def test_moving_scene_is_shown_at_its_mean_position():
    scene, budget = load_test_photographs()[0], 400
    bench = Bench(Description("test", SHAPE, 256), NOISE, calibrated=True)
    strategy, count = build_adaptive(bench, None, StrategyOptions(exposures=budget)), 0
    while count < budget:
        batch = strategy.ask(budget - count)
        offsets = np.outer((count + np.arange(len(batch.tags))) / budget - 0.5, (1.2, -1.6))
        frames = [ndimage.shift(scene, offset, order=1, mode="nearest") for offset in offsets]
        strategy.tell(batch, np.sum(batch.masks * frames, axis=(1, 2))[:, None])
        count += len(offsets)
    picture, still = strategy.picture(), run_strategy(scene, StrategyOptions(exposures=budget))[0]
    assert "moved by about 2 px" in picture.notes[-1]
    assert not still.notes
    assert compute_psnr(picture.image[:, :, 0], scene) > compute_psnr(still.image[:, :, 0], scene) - 2


def test_small_inclusion_keeps_its_spectral_line():
    channels = np.arange(32)
    spectra = [0.1 + 0.3 * np.exp(-(((channels - centre) / 6) ** 2)) for centre in (6, 25)]
    cube = np.tensordot(load_test_photographs()[:2], spectra, (0, 0))
    cube[20:22, 9:11, 17] += 0.4
    image = make_noisy_bench(cube.shape, photons=1e3).acquire(scene=cube, exposures=300).image
    assert np.mean(image[20:22, 9:11, 17] - image[20:22, 9:11, 16]) == pytest.approx(0.4, rel=0.2)


def test_random_bank_is_reproducible():
    masks = RandomBinaryBank((4, 4), 32).render(np.array([0, 31]))
    assert np.flatnonzero(masks).tolist() == [7, 13, 14, 19, 21, 24, 26, 29]
    with pytest.raises(ValueError, match="count"):
        RandomBinaryBank((4, 4), 2**40)
