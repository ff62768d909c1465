"""The protocol that every built-in strategy must satisfy."""

import numpy as np
import pytest
from scipy.fft import dct
from support import FakeBench

from acquisition import Model, acquire, load_run, reconstruct, samples
from acquisition.measurement import ALL_OFF, ALL_ON, Batch, Bench, Noise
from acquisition.metrics import compute_rms
from acquisition.strategies.baselines import trained
from acquisition.strategies.composed import LazySelector
from acquisition.strategies.options import StrategyOptions
from acquisition.strategies.registry import STRATEGIES
from devices import Description

SHAPE = (8, 8)
BUDGET = 60
ROWS, COLUMNS = np.indices(SHAPE)
SCENE = 0.2 + 0.04 * COLUMNS + 0.4 * np.exp(-((ROWS - 3) ** 2 + (COLUMNS - 4) ** 2) / 8)
BENCH = Bench(Description("bench", SHAPE, None), Noise(np.full(1, 1e-6), np.zeros(1)), calibrated=True)
DCT_ROWS = dct(np.eye(8), axis=0, norm="ortho")[:4]
TREE = Model.from_atoms(np.kron(DCT_ROWS, DCT_ROWS), [-1] + [0] * 15, SHAPE)
CASES = [(name, "gaussian") for name in STRATEGIES] + [
    ("adaptive", name) for name in ("scan", "wavelet", "wavelet-bank")
]
for_each_strategy = pytest.mark.parametrize(("name", "selector"), CASES)


def get_model(name):
    return TREE if STRATEGIES[name].requires_tree else None


def build_strategy(name, selector):
    return STRATEGIES[name].build(BENCH, get_model(name), StrategyOptions(exposures=BUDGET, selector=selector))


def measure_batch(batch):
    return np.tensordot(batch.masks, SCENE, 2)[:, None]


def run_strategy(strategy, max_batch_size=BUDGET, on_batch=lambda: None):
    """Return the measured batches, each truncated to `max_batch_size`."""
    batches = []
    remaining = BUDGET
    while remaining and (batch := strategy.ask(remaining)) is not None:
        assert 1 <= len(batch.tags) <= remaining
        assert np.shape(batch.masks) == (len(batch.tags), *SHAPE)
        assert -1e-6 <= np.asarray(batch.masks).min() <= np.asarray(batch.masks).max() <= 1 + 1e-6
        batches.append(Batch(batch.masks[:max_batch_size], batch.tags[:max_batch_size]))
        strategy.tell(batches[-1], measure_batch(batches[-1]))
        remaining -= len(batches[-1].tags)
        on_batch()
    return batches


def concatenate_masks(batches):
    return np.concatenate([np.asarray(batch.masks) for batch in batches])


@for_each_strategy
def test_valid_batches_within_the_budget_give_the_scene(name, selector):
    strategy = build_strategy(name, selector)
    initial_image = strategy.picture().image
    assert initial_image.shape == (*SHAPE, 1)
    assert np.isfinite(initial_image).all()
    run_strategy(strategy)
    assert compute_rms(strategy.picture().image[..., 0] - SCENE) < 0.4 * SCENE.std()


@for_each_strategy
def test_picture_does_not_affect_later_masks(name, selector):
    observed = build_strategy(name, selector)
    masks = concatenate_masks(run_strategy(observed, on_batch=observed.picture))
    np.testing.assert_array_equal(masks, concatenate_masks(run_strategy(build_strategy(name, selector))))


@for_each_strategy
def test_reconstructor_needs_no_selector(name, selector):
    strategy = build_strategy(name, selector)
    reconstructor = build_strategy(name, selector).reconstructor
    for batch in run_strategy(strategy):
        reconstructor.tell(batch, measure_batch(batch))
    np.testing.assert_allclose(reconstructor.picture().image, strategy.picture().image, atol=0.01)


@pytest.mark.parametrize(
    ("name", "selector"), [case for case in CASES if case[1] == "scan" or not STRATEGIES[case[0]].needs_budget]
)
def test_truncated_batches_give_the_same_masks_and_picture(name, selector):
    truncated = build_strategy(name, selector)
    complete = build_strategy(name, selector)
    np.testing.assert_allclose(concatenate_masks(run_strategy(truncated, 3)), concatenate_masks(run_strategy(complete)))
    np.testing.assert_allclose(truncated.picture().image, complete.picture().image, atol=1e-4)


@for_each_strategy
def test_unrequested_reference_masks_and_nan_readings_are_tolerated(name, selector):
    strategy = build_strategy(name, selector)
    references = Batch(np.stack([np.zeros(SHAPE), np.ones(SHAPE)]), np.array([ALL_OFF, ALL_ON]))
    strategy.tell(references, measure_batch(references))
    batch = strategy.ask(BUDGET)
    intensity = measure_batch(batch)
    intensity[-1] = np.nan
    strategy.tell(batch, intensity)
    run_strategy(strategy)
    assert compute_rms(strategy.picture().image[..., 0] - SCENE) < 0.5 * SCENE.std()


@pytest.mark.parametrize("name", STRATEGIES)
def test_unused_model_is_noted_and_not_recorded(name, tmp_path):
    bench = FakeBench(SCENE, read_noise=0.01)
    result = bench.acquire(TREE, strategy=name, exposures=20, record=tmp_path / "a.run")
    is_used = STRATEGIES[name].requires_tree
    assert result.settings["model"] == (TREE.fingerprint if is_used else None)
    assert any("model was not used" in note for note in result.notes) != is_used
    assert acquire(bench.camera, TREE, exposures=24, record=tmp_path / "a.run", resume=True).exposures == 24


@pytest.mark.parametrize("name", STRATEGIES)
def test_reconstruction_with_another_model_keeps_the_strategy(name, tmp_path):
    bench = FakeBench(SCENE, read_noise=0.01)
    original = bench.acquire(get_model(name), strategy=name, exposures=20)
    other_model = Model.from_atoms(TREE.atoms[:3], [-1, 0, 0], SHAPE)
    reconstruct(original, other_model).save(tmp_path / "a.run")
    stored = load_run(tmp_path / "a.run")
    expected_settings = {"model": other_model.fingerprint, "reconstructor": "span"}
    assert stored.settings == original.settings | expected_settings
    np.testing.assert_allclose(reconstruct(stored, other_model).image, stored.image, atol=1e-6)
    assert reconstruct(stored, get_model(name)).settings == original.settings

    resumed = acquire(bench.camera, get_model(name), exposures=24, record=tmp_path / "a.run", resume=True)
    assert (resumed.settings["strategy"], resumed.settings["reconstructor"], resumed.exposures) == (name, None, 24)


@pytest.mark.parametrize("name", STRATEGIES)
def test_trained_accepts_the_trainable_strategies(name):
    images = samples.generated("parts", 4, SHAPE)
    if STRATEGIES[name].trainable:
        result = FakeBench(SCENE).acquire(TREE, strategy=trained(name, images), exposures=4)
        assert result.exposures == 4
        assert any("custom strategy is not passed the model" in note for note in result.notes)
    else:
        with pytest.raises(ValueError, match="baselines that learn"):
            trained(name, images)


def test_lazy_selector_forwards_each_batch_once():
    eager = build_strategy("hadamard", "gaussian")
    lazy = LazySelector(lambda: build_strategy("hadamard", "gaussian"))
    np.testing.assert_array_equal(concatenate_masks(run_strategy(lazy, 7)), concatenate_masks(run_strategy(eager, 7)))
