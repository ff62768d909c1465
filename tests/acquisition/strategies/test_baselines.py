import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ortho_group
from support import FakeBench

from acquisition import Model, acquire, learn, load_run, reconstruct, samples
from acquisition.metrics import compute_rms
from acquisition.numerics.haar import build_haar_tree
from acquisition.reconstruction.wiener import fit_wiener_prior
from acquisition.strategies.baselines import trained
from acquisition.strategies.registry import STRATEGIES
from firmware_sim import IdealSensor

MODEL_FREE_BASELINES = [name for name, spec in STRATEGIES.items() if not spec.requires_tree and name != "adaptive"]
PARTS = samples.generated("parts", 208, (16, 16))
TEST_PARTS = PARTS[:8]
TRAINING_PARTS = PARTS[8:]


def make_scene(shape):
    return samples.photographs(1, shape, seed=3, held_out=True)[0]


def measure_rmse(scenes, model=None, **options):
    return compute_rms(np.array([acquire(IdealSensor(scene), model, **options).image for scene in scenes]) - scenes)


@pytest.fixture(scope="module")
def parts_model():
    return learn(TRAINING_PARTS, quick=True)


@pytest.mark.parametrize("shape", [(16, 16), (9, 14)])
@pytest.mark.parametrize("name", MODEL_FREE_BASELINES)
def test_complete_noiseless_scan_recovers_the_scene(name, shape):
    assert measure_rmse([make_scene(shape)], strategy=name) < 1e-3


@pytest.mark.parametrize("name", MODEL_FREE_BASELINES)
def test_colour_scan_corrects_gain_and_offset(name):
    scene = make_scene((8, 12))[..., None] * [1, 0.5, 0.1]
    assert compute_rms(FakeBench(scene, offset=40, read_noise=0.001).acquire(strategy=name).image - scene) < 0.01


@pytest.mark.parametrize("shape", [(32, 32), (20, 36)])
@pytest.mark.parametrize("name", MODEL_FREE_BASELINES)
def test_short_scan_spends_its_budget_and_covers_the_field(name, shape):
    scene = make_scene(shape)
    result = acquire(IdealSensor(scene), strategy=name, exposures=100)
    assert result.exposures == 100
    assert compute_rms(result.image - scene) < 0.7 * scene.std()


@pytest.mark.parametrize("name", ["fourier", "hadamard", "pca", "raster"])
def test_repeated_scan_averages_the_noise(name):
    scene = make_scene((16, 16))
    single, repeated = (
        acquire(IdealSensor(scene, 0.01), strategy=name, exposures=budget).image for budget in (265, 265 * 9)
    )
    assert compute_rms(repeated - scene) < 0.5 * compute_rms(single - scene)


def test_nan_reading_is_excluded_from_the_picture():
    scene = make_scene((16, 16))
    bench = FakeBench(scene)
    bench.faults = {300: np.nan}
    assert compute_rms(bench.acquire(strategy="hadamard").image - scene) < 0.01


@pytest.mark.parametrize("brightness", [1, 0.3])
def test_hadamard_picture_matches_the_dense_posterior_mean(brightness):
    images = samples.generated("parts", 41, (16, 16))
    prior = fit_wiener_prior(images[1:])
    result = acquire(IdealSensor(brightness * images[0], 0.05), strategy=trained("hadamard", images[1:]), exposures=60)
    masks = result.masks[:].reshape(60, -1)
    readings = result.readings.values[:, 0]
    scale = 1 if brightness == 1 else readings[0] / (masks[0] @ prior.mean.ravel())
    mean = scale * prior.mean.ravel()
    cross_covariance = scale**2 * prior.apply_covariance(result.masks[:]).reshape(60, -1)
    weights = np.linalg.solve(cross_covariance @ masks.T + 0.05**2 * np.eye(60), readings - masks @ mean)
    np.testing.assert_allclose(result.image.ravel(), mean + weights @ cross_covariance, atol=2e-3)


@pytest.mark.parametrize("name", ["hadamard", "pca"])
def test_training_images_and_models_reduce_the_error(name, parts_model):
    generic_rmse = measure_rmse(TEST_PARTS, strategy=name, exposures=20)
    assert measure_rmse(TEST_PARTS, strategy=trained(name, TRAINING_PARTS), exposures=20) < 0.7 * generic_rmse
    assert measure_rmse(TEST_PARTS, parts_model, strategy=name, exposures=20) < 0.7 * generic_rmse


@pytest.mark.parametrize("name", ["hadamard", "pca"])
@pytest.mark.usefixtures("small_mixtures")
def test_prior_without_exemplars_supplies_its_spectrum(name):
    profiles = np.random.default_rng(0).random((48, 1, 16))
    stripes = np.repeat(profiles, 16, axis=1)
    model = learn(stripes[8:], quick=True)
    model = replace(model, prior=replace(model.prior, exemplars=None))
    options = {"strategy": name, "exposures": 40}
    assert measure_rmse(stripes[:8], model, **options) < 0.7 * measure_rmse(stripes[:8], **options)


def test_reconstructed_hadamard_run_keeps_its_strategy(parts_model, tmp_path):
    result = FakeBench(TEST_PARTS[0], read_noise=0.01).acquire(strategy="hadamard", exposures=40)
    reconstruct(result, parts_model).save(tmp_path / "a.run")
    stored = load_run(tmp_path / "a.run")
    assert (stored.settings["strategy"], stored.settings["reconstructor"]) == ("hadamard", "gaussian")
    assert compute_rms(stored.image - TEST_PARTS[0]) < compute_rms(result.image - TEST_PARTS[0])


@pytest.mark.parametrize("name", ["hadamard", "pca"])
def test_first_release_run_with_an_unused_model_resumes_without_it(name, parts_model, tmp_path):
    bench = FakeBench(TEST_PARTS[0])
    expected = bench.acquire(strategy=name, exposures=60)
    settings = bench.acquire(strategy=name, exposures=20, record=tmp_path / "a.run").settings
    later_keys = ("strategy_model", "reconstructor", "selector")
    settings = {key: settings[key] for key in settings if key not in later_keys} | {"model": parts_model.fingerprint}
    with closing(sqlite3.connect(tmp_path / "a.run", isolation_level=None)) as database:
        database.execute("UPDATE setup SET settings = ?", [json.dumps(settings)])

    for budget in (40, 60):
        resumed = acquire(bench.camera, parts_model, exposures=budget, record=tmp_path / "a.run", resume=True)
    np.testing.assert_array_equal(resumed.masks[:], expected.masks[:])
    np.testing.assert_allclose(resumed.image, expected.image, atol=1e-6)
    assert any("the run began without it" in note for note in resumed.notes)


def test_variance_order_matches_sequency_order_at_non_power_of_two_shapes():
    scenes = samples.generated("leaves", 6, (20, 50))
    sequency_rmse = measure_rmse(scenes, strategy="hadamard-sequency", exposures=100)
    assert measure_rmse(scenes, strategy="hadamard", exposures=100) < 1.05 * sequency_rmse


def test_training_images_of_another_shape_are_rejected():
    with pytest.raises(ValueError, match=r"\(8, 8\), but the camera has \(4, 4\)"):
        acquire(IdealSensor(np.ones((4, 4))), strategy=trained("hadamard", samples.photographs(4, (8, 8))))


@pytest.mark.parametrize("shape", [(8, 8), (5, 12), (1, 7), (1, 1)])
def test_haar_atoms_are_orthonormal_with_nested_supports(shape):
    atoms, parents = build_haar_tree(shape)
    atoms = atoms.toarray()
    assert np.allclose(atoms @ atoms.T, np.eye(shape[0] * shape[1]))
    assert not np.any((atoms[1:] != 0) & (atoms[parents[1:]] == 0))


def test_wavelet_walk_skips_constant_regions():
    scene = np.zeros((32, 32))
    scene[3, 5] = 1
    result = acquire(IdealSensor(scene), strategy="wavelet", threshold=0.01)
    assert np.allclose(result.image, scene)
    assert result.exposures == 1 + 3 + 4 * 12


def test_lasso_recovers_a_sparse_signal_from_few_projections():
    atoms = ortho_group.rvs(100, random_state=0)
    scene = ([3, -2, 1, 2] @ atoms[[5, 40, 41, 90]]).reshape(10, 10)
    model = Model.from_atoms(atoms, np.arange(100) - 1, (10, 10))
    assert measure_rmse([scene], model, strategy="lasso", exposures=40) < 0.01 * scene.std()
