import sys
from dataclasses import replace

import numpy as np
import pytest
from support.adaptive import make_noisy_bench

from acquisition import learn, load_model, samples
from acquisition.learning.refiner import fine_tuning
from acquisition.learning.refiner.samples import TrainingSample, evaluate_refiner
from acquisition.numerics.convolution import convolve_stack
from acquisition.priors.prior import load_generic_prior
from acquisition.priors.refiner import Refiner, RefinerFeatures, run_network


@pytest.mark.parametrize(("count", "shape"), [(1, (12, 12)), (12, (3, 20)), (30, (1, 1))])
@pytest.mark.usefixtures("small_mixtures")
def test_few_or_small_training_images_give_usable_model(count, shape):
    images = samples.generated("leaves", count, (20, 20), 0)[:, : shape[0], : shape[1]]
    assert make_noisy_bench(shape).measure_psnr(images[:1], learn(images), exposures=2 * images[0].size + 10) > 35


def test_all_zero_training_images_are_rejected():
    with pytest.raises(ValueError, match="black"):
        learn(np.zeros((5, 8, 8)))


@pytest.mark.usefixtures("small_mixtures")
def test_saved_fine_tuned_refiner_improves_held_out_psnr(tmp_path):
    pytest.importorskip("torch")
    training, scenes = np.split(samples.generated("parts", 116, (16, 16), 0), [100])
    learn(training).save(tmp_path / "parts.model")
    model, bench = load_model(tmp_path / "parts.model"), make_noisy_bench((16, 16))
    baseline = replace(model, prior=replace(model.prior, refiner=None))
    tuned_psnr, generic_psnr = (bench.measure_psnr(scenes, each, exposures=30) for each in (model, baseline))
    assert tuned_psnr > generic_psnr + 0.1


def test_refiner_is_fitted_without_torch(monkeypatch):
    generic_refiner = load_generic_prior().refiner
    expected = Refiner(generic_refiner.weights | {"output0": -generic_refiner.weights["output0"]})
    rng = np.random.default_rng(0)

    def simulate_fold(*arguments):
        maps = rng.standard_normal((20, 16, 16, 9), np.float32)
        return list(map(TrainingSample, maps, run_network(np, convolve_stack, expected.weights, maps), strict=True))

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(fine_tuning, "map_in_processes", map)
    monkeypatch.setattr(fine_tuning, "_simulate_fold", simulate_fold)
    refiner = fine_tuning.fine_tune_refiner(load_generic_prior(), np.ones((100, 16, 16)), None, rng, False)
    held_out = simulate_fold()
    assert evaluate_refiner(refiner, held_out) < np.log(0.2) < 0 < evaluate_refiner(generic_refiner, held_out)


def test_mirrored_sample_equals_the_sample_of_the_mirrored_posterior():
    mean, variances, exemplar_term, error = np.random.default_rng(0).uniform(0.1, 1, (4, 8, 12)).astype(np.float32)

    def make_sample(columns):
        images = (np.ascontiguousarray(image[:, columns]) for image in (mean, variances, exemplar_term))
        return TrainingSample.from_features(RefinerFeatures.from_posterior(*images, 20), error[:, columns])

    for actual, expected in zip(make_sample(np.s_[:]).mirror_scene(), make_sample(np.s_[::-1]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-3)
