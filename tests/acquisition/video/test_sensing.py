import numpy as np
import pytest

from acquisition.banks import decode_bank
from acquisition.banks.pyramid import MultiplexedBank, SpotBank, encode_region
from acquisition.reconstruction.video.multiplexed import MultiplexedSensing
from acquisition.reconstruction.video.sensing import Observations
from acquisition.reconstruction.video.spots import SpotSensing

KINDS = [(SpotBank, SpotSensing), (MultiplexedBank, MultiplexedSensing)]


@pytest.mark.parametrize(("bank_type", "sensing_type"), KINDS)
@pytest.mark.parametrize("shape", [(16, 16), (21, 13), (1, 9)])
def test_rendered_masks_give_the_predicted_values(bank_type, sensing_type, shape):
    rng = np.random.default_rng(0)
    valid_pixels = rng.random(shape) < 0.9
    valid_pixels[:, 0] = False
    bank = bank_type(shape, 3, encode_region(valid_pixels))
    sensing = sensing_type(bank)
    scene = rng.random(shape)
    indices = np.concatenate([sensing.get_reference_indices(100), np.arange(bank.dark_index)])
    light = 3 + np.tensordot(bank.render(indices), scene)

    observations = sensing.subtract_references(indices, light, np.ones(len(light)))

    coefficients = bank.pyramid.analyse_image(bank.pyramid.pad_image((scene * valid_pixels)[bank.box]))
    assert observations.values == pytest.approx(sensing.predict_values(observations.indices, coefficients), abs=1e-4)
    top_means = sensing.compute_top_means(observations.indices, observations.values)
    assert top_means == pytest.approx(coefficients[0, bank.pyramid.top], abs=1e-5)


@pytest.mark.parametrize(("bank_type", "sensing_type"), KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_conditioning_equals_the_dense_posterior(bank_type, sensing_type, seed):
    rng = np.random.default_rng(seed)
    sensing = sensing_type(bank_type((8, 24), 3))
    pyramid = sensing.bank.pyramid
    indices = rng.integers(sensing.bank.dark_index, size=80)  # with repeats
    observations = Observations(indices, rng.normal(size=80), rng.uniform(0.01, 1, 80))
    variances = rng.uniform(0.01, 1, (4, pyramid.cell_count))
    free = slice(pyramid.top.start, None)  # the top cells' means, and all details
    unit_coefficients = np.eye(variances.size)[free].reshape(-1, *variances.shape)
    for coefficients in unit_coefficients:
        pyramid.synthesise_image(coefficients)
    matrix = np.array([sensing.predict_values(indices, coefficients) for coefficients in unit_coefficients])
    weighted = matrix / observations.noise_variances
    covariance = np.linalg.inv(np.diag(1 / variances.ravel()[free]) + weighted @ matrix.T)

    means, posterior = sensing.condition_prior(observations, variances)

    assert means.ravel()[free] == pytest.approx(covariance @ weighted @ observations.values, abs=1e-5)
    assert posterior.ravel()[free] == pytest.approx(np.diag(covariance), abs=1e-5)


def test_stored_multiplexed_indices_keep_their_masks():
    bank = MultiplexedBank((4, 4), 2)
    assert np.packbits(bank.render(np.arange(1, 7))).tobytes().hex() == "55aa99996699aaaaf00fc3c3"


@pytest.mark.parametrize("parameters", ['{"level_count": 99}', '{"level_count": 3, "region": "AAAA"}', "{}"])
def test_invalid_stored_parameters_are_refused(parameters):
    with pytest.raises(ValueError, match="invalid parameters"):
        decode_bank(SpotBank.kind, (8, 8), parameters)
