from dataclasses import replace

import numpy as np
import pytest
from support.adaptive import SHAPE, generate_test_parts, make_noisy_bench

from acquisition import Model, acquire, reconstruct
from acquisition.metrics import compute_rms
from acquisition.priors.prior import load_generic_prior
from acquisition.priors.refiner import Refiner
from devices import CallbackCamera


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("strategy", ["adaptive", "hadamard"])
def test_generic_refiner_improves_psnr_for_any_masks(strategy, channel_count):
    prior = load_generic_prior()
    zero_refiner = Refiner({name: 0 * layer for name, layer in prior.refiner.weights.items()})
    models = Model(SHAPE, prior=replace(prior, refiner=zero_refiner)), Model(SHAPE, prior=prior)
    bench, gains = make_noisy_bench((*SHAPE, channel_count)), []
    for scene in generate_test_parts()[:, :, :, None] * np.linspace(1, 0.3, channel_count):
        result = bench.acquire(scene=scene, exposures=200, strategy=strategy)
        unrefined, refined = (compute_rms(np.atleast_3d(reconstruct(result, model).image) - scene) for model in models)
        gains.append(20 * np.log10(unrefined / refined))
    assert np.mean(gains) > 0.15


def test_refined_image_is_consistent_with_readings():
    scene = generate_test_parts()[0] + 0.2
    result = acquire(CallbackCamera(lambda mask: np.vdot(mask, scene), SHAPE, levels=None), exposures=200)
    predicted, readings = np.tensordot(result.masks[:], result.image), result.readings.values[:, 0]
    np.testing.assert_allclose(predicted * readings.sum() / predicted.sum(), readings, atol=1e-4 * readings.max())
