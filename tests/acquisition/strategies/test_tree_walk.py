import numpy as np
import pytest
from scipy.fft import dct
from support import FakeBench, make_planted_tree

from acquisition import Model, acquire, load_run, reconstruct
from firmware_sim import IdealSensor

WALKS = ["stack", "queue"]


def list_expected_atoms(model, support):
    """Return the root, and the children of the atoms in `support`."""
    return sorted({0, *np.flatnonzero(np.isin(model.parents, support)).tolist()})


@pytest.mark.parametrize("strategy", WALKS)
@pytest.mark.parametrize("mode", ["calibrated", "uncalibrated", "signed"])
@pytest.mark.parametrize("seed", range(4))
def test_tree_sparse_scene_is_recovered_exactly(strategy, mode, seed):
    model, scene, support = make_planted_tree(seed, nonzero_count=1 + 7 * seed)
    bench = FakeBench(scene)
    camera = IdealSensor(scene) if mode == "signed" else bench.camera
    calibration = bench.calibration if mode == "calibrated" else None
    result = acquire(camera, model, strategy=strategy, threshold=0.05, calibration=calibration)
    np.testing.assert_allclose(result.image, scene, atol=1e-10)
    assert sorted(result.visited) == list_expected_atoms(model, support)
    assert len(result.visited) <= 2 * len(support) + 1
    overhead = 18 if mode == "uncalibrated" else 0
    assert result.exposures == len(result.visited) * (1 if mode == "signed" else 2) + overhead


@pytest.mark.parametrize(
    ("strategy", "order", "batch_sizes"),
    [("stack", [0, 1, 3, 4, 2, 5, 6], [1] * 7), ("queue", [0, 1, 2, 3, 4, 5, 6], [1, 2, 4])],
)
def test_traversal_order_and_batch_sizes(strategy, order, batch_sizes):
    model, scene, _ = make_planted_tree(atom_count=7, nonzero_count=7)
    steps = []
    result = acquire(IdealSensor(scene), model, strategy=strategy, threshold=0, observers=[steps.append])
    assert result.visited == order
    assert [len(step.masks) for step in steps] == batch_sizes


def test_walk_supports_any_degree_and_atom_order():
    model = Model.from_atoms(np.eye(6), [5, 5, 0, 5, 1, -1], (2, 3))
    scene = np.array([[0.0, -1, 0], [0, 2, 3]])
    result = acquire(IdealSensor(scene), model, strategy="stack", threshold=0.5)
    assert result.visited == [5, 0, 1, 4, 3]
    np.testing.assert_array_equal(result.image, scene)


@pytest.mark.parametrize("strategy", WALKS)
@pytest.mark.parametrize("budget", [1, 2, 9, 20])
def test_budget_limits_the_walk(strategy, budget):
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene)
    result = acquire(bench.camera, model, strategy=strategy, exposures=budget, calibration=bench.calibration)
    assert result.exposures == len(bench.masks) == budget // 2 * 2
    assert ("too few" in "".join(result.notes)) == (budget == 1)
    atoms = model.atoms[result.visited]
    np.testing.assert_allclose(result.image.ravel(), atoms.T @ atoms @ scene.ravel(), atol=1e-10)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_default_threshold_derives_from_the_noise(noise, channels):
    model, scene, support = make_planted_tree(channels=channels)
    bench = FakeBench(scene, read_noise=noise)
    result = acquire(bench.camera, model, calibration=bench.calibration)
    assert result.settings["strategy"] == "queue"
    assert sorted(result.visited) == list_expected_atoms(model, support)
    np.testing.assert_allclose(result.image, scene, atol=noise + 1e-10)


def test_one_significant_channel_suffices():
    model, sparse_scene, _ = make_planted_tree()
    bench = FakeBench(np.dstack([np.full_like(sparse_scene, 0.3), sparse_scene]))
    result = acquire(bench.camera, model, threshold=0.09, calibration=bench.calibration)
    np.testing.assert_allclose(result.image, bench.scene, atol=1e-10)


def test_walk_tolerates_leakage_and_lamp_drift():
    model, scene, support = make_planted_tree()
    bench = FakeBench(scene, leakage=0.05)
    bench.lamp = lambda index: 1 + 0.02 * np.sin((index + 1) / 200)
    result = acquire(bench.camera, model, threshold=0.05, calibration=bench.calibration)
    assert sorted(result.visited) == list_expected_atoms(model, support)
    np.testing.assert_allclose(result.image, scene, atol=0.001)


@pytest.mark.parametrize("levels", [2, 4, 256, 1024])
def test_few_levels_are_dithered(levels):
    dct_rows = dct(np.eye(32), axis=0, norm="ortho")[:4]
    model = Model.from_atoms(np.kron(dct_rows, dct_rows), [-1] + [0] * 15, (32, 32))
    scene = 0.5 + (np.random.default_rng(0).normal(0, 1, 15) @ model.atoms[1:]).reshape(32, 32)
    bench = FakeBench(scene, levels=levels)
    result = acquire(bench.camera, model, threshold=0, calibration=bench.calibration)
    assert np.std(result.image - scene) < 0.05 * np.std(scene)
    np.testing.assert_array_equal(bench.masks, bench.camera.description.quantize_masks(np.array(bench.masks)))
    np.testing.assert_array_equal(result.masks[:], bench.masks)


@pytest.mark.parametrize("strategy", WALKS)
@pytest.mark.parametrize("reading", [np.nan, np.inf, 1e6])
def test_invalid_reading_is_repeated(strategy, reading):
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene, full_scale=1e6)
    bench.faults = {0: reading, 5: reading}
    result = acquire(bench.camera, model, strategy=strategy, threshold=0.05, calibration=bench.calibration)
    np.testing.assert_allclose(result.image, scene, atol=1e-10)
    assert np.flatnonzero(~result.readings.valid).tolist() == [0, 5]
    assert result.notes[-1].startswith("2 of 46 readings")


def test_saturating_atom_is_repeated_at_lower_transmission():
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene, full_scale=250)
    bench.set_scene(6 * scene)
    result = acquire(bench.camera, model, threshold=0.3, calibration=bench.calibration)
    np.testing.assert_allclose(result.image, 6 * scene, atol=1e-9)


def test_missing_atom_is_noted_and_its_children_are_measured():
    model, scene, _ = make_planted_tree()
    bench = FakeBench(scene)
    bench.faults = dict.fromkeys(range(12), np.nan)
    result = acquire(bench.camera, model, threshold=0.05, calibration=bench.calibration)
    np.testing.assert_allclose(result.image, scene - 0.5, atol=1e-10)
    assert "no usable reading" in result.notes[0]


@pytest.mark.parametrize("levels", [2, 5, 256])
def test_cached_masks_give_the_run_of_uncached_masks(tmp_path, monkeypatch, levels):
    model, scene, _ = make_planted_tree()
    flat_field = np.linspace(0.5, 1.5, 64).reshape(8, 8)
    benches = [FakeBench(scene, levels=levels, flat_field=field) for field in (1.0, flat_field, 1.0)]
    for index, bench in enumerate(benches):
        bench.acquire(model, strategy="stack", threshold=0.05, record=tmp_path / f"{index}.run")
    monkeypatch.setattr("acquisition.strategies.registry.get_pair_bank", lambda *arguments: None)
    for index, bench in enumerate(benches):
        cached = load_run(tmp_path / f"{index}.run")
        uncached = bench.acquire(model, strategy="stack", threshold=0.05)
        np.testing.assert_array_equal(cached.masks[:], bench.masks)
        np.testing.assert_array_equal(cached.image, uncached.image)
        np.testing.assert_array_equal(reconstruct(cached, model, exposures=5).masks[:], bench.masks[:5])
