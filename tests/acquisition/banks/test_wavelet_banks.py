import hashlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acquisition.banks import decode_bank
from acquisition.banks.wavelet_groups import WaveletGroupBank, WaveletTileBank
from acquisition.banks.wavelet_spots import WaveletSpotBank
from acquisition.measurement import Bench, Noise
from acquisition.numerics.spline_wavelets import HAAR, QUADRATIC
from acquisition.numerics.wavelet_pyramid import make_pyramid
from acquisition.reconstruction.wavelet.decoding import decode_round
from devices import Description, IndexedMasks


def make_bank(kind, shape):
    pixel_count = shape[0] * shape[1]
    if kind == "spots":
        return WaveletSpotBank(shape, 10**6)
    if kind == "tiles":
        return WaveletTileBank(shape, 16, 10**6)
    coefficients = np.random.default_rng(0).permutation(pixel_count)
    return WaveletGroupBank(shape, QUADRATIC, np.array_split(coefficients, pixel_count // 30 + 1))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(["spots", "tiles", "splines"]), st.tuples(st.integers(1, 21), st.integers(1, 21)))
def test_masks_are_in_range_and_decode_to_the_profile_products(kind, shape):
    bank = make_bank(kind, shape)
    stored = decode_bank(bank.kind, shape, json.dumps(bank.parameters))
    indices = np.random.default_rng(1).permutation(len(bank))
    masks = stored.render(indices)
    assert 0 <= masks.min() <= masks.max() <= 1
    scene = np.random.default_rng(2).random(shape)
    bench = Bench(Description("bench", shape, None), Noise(np.ones(1), np.zeros(1)), calibrated=True)
    offset = np.array([3.0])
    products = decode_round(
        bench, [(IndexedMasks(bank, indices), np.tensordot(masks, scene)[:, None] + offset)], offset
    )
    pyramid = make_pyramid(shape, QUADRATIC if kind == "splines" else HAAR)
    expected = pyramid.read_profiles(pyramid.analyze(scene), include_cell_sums=kind == "spots")
    assert sorted(products.coefficients) == list(range(scene.size))
    np.testing.assert_allclose(products.values[:, 0], expected.ravel()[products.coefficients], atol=2e-3)


@pytest.mark.parametrize(("kind", "digest"), [("spots", "a8509ffdc1c7"), ("tiles", "b16305a9284c")])
def test_binary_banks_keep_the_masks_that_stored_runs_refer_to(kind, digest):
    bank = make_bank(kind, (11, 14))
    assert hashlib.sha256(np.packbits(bank.render(np.arange(len(bank))))).hexdigest()[:12] == digest


def test_spline_groups_keep_the_masks_that_stored_runs_refer_to():
    masks = WaveletGroupBank((11, 14), QUADRATIC, [[1, 17, 40, 100]]).render(np.arange(5))
    np.testing.assert_allclose(
        np.tensordot(masks, np.sin(np.arange(154.0)).reshape(11, 14)),
        [0.5139, 0.8861, 0.8729, -0.0062, 0.5673],
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("wavelet-groups", {"order": 3, "groups": [[64]]}),
        ("wavelet-groups", {"order": 2, "groups": [[1]]}),
        ("wavelet-groups", {"order": 3, "groups": [[1] * 500]}),
        ("wavelet-tiles", {"group_size": 2**40, "max_count": 5}),
        ("wavelet-spots", {"max_count": -1}),
    ],
)
def test_invalid_stored_parameters_are_refused(kind, parameters):
    with pytest.raises(ValueError, match="invalid parameters"):
        decode_bank(kind, (8, 8), json.dumps(parameters))
