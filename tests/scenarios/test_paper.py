import numpy as np
import pytest

import scenarios
from acquisition import acquire, learn, samples
from acquisition.numerics.haar import build_haar_tree
from acquisition.strategies.baselines import trained
from acquisition.strategies.baselines.pca import compute_principal_components
from firmware_sim import IdealSensor
from scenarios.paper import curves
from scenarios.paper.signals import sample_rooted_subtrees


@pytest.mark.parametrize("budget", [9, 30])
@pytest.mark.parametrize("method", ["queue", "wavelet", "pca"])
def test_vectorized_curves_match_acquire(method, budget):
    images = samples.photographs(40, (12, 12))
    scene = images[0]
    model = learn(images, method="laser", depth=5)
    strategy, threshold = (trained("pca", images), None) if method == "pca" else (method, 0.1)
    result = acquire(
        IdealSensor(scene, 0.05),
        model if method == "queue" else None,
        strategy=strategy,
        threshold=threshold,
        exposures=budget,
    )
    atoms, parents = {
        "queue": (model.atoms, model.parents),
        "wavelet": build_haar_tree(scene.shape),
        "pca": (compute_principal_components(images).reshape(40, -1), np.arange(40) - 1),
    }[method]
    noise = np.zeros((1, len(parents)))
    noise[0, result.visited or range(budget)] = result.readings.values[:, 0] - np.tensordot(result.masks[:], scene, 2)
    ((snr, measurement_count),) = curves.compute_walk_curve(
        scene.reshape(1, -1), atoms, parents, noise, threshold or 0, [budget]
    )
    assert measurement_count == result.exposures
    assert snr == pytest.approx(10 * np.log10(np.sum(scene**2) / np.sum((result.image - scene) ** 2)), abs=1e-4)


def test_supports_are_rooted_subtrees_of_one_size():
    support = sample_rooted_subtrees(200, 63, 10, np.random.default_rng(0))
    assert np.all(support.sum(axis=1) == 10) and len(np.unique(support, axis=0)) > 150
    assert np.all(support[:, 1:] <= support[:, (np.arange(1, 63) - 1) // 2])


def run_experiment(tmp_path, table):
    (tmp_path / "paper.toml").write_text(f"paper = {{ {table}, trials = 8 }}")
    return scenarios.run(tmp_path / "paper.toml", tmp_path / "out", processes=1)


def test_the_true_dictionary_recovers_synthetic_signals_from_2k_plus_1_measurements(tmp_path):
    rows = run_experiment(tmp_path, 'experiment = "synthetic", count = 60, depth = 5, nonzeros = 6').rows
    snr = {tuple(row.values())[:5]: row["snr_db"] for row in rows}
    assert snr["unseen", "true", 0, "laser, threshold 1", 13] == curves.MAX_SNR_DB
    assert snr["unseen", "true", 0, "pca", 13] < 20 and snr["unseen", "true", 3, "laser, threshold 5", 13] < 20


def test_photographs_report_has_both_figures(tmp_path):
    outcome = run_experiment(tmp_path, 'experiment = "photographs", count = 20, depth = 4, shape = "16x16"')
    snr = {tuple(row.values())[:5]: row["snr_db"] for row in outcome.rows}
    assert (
        snr["training", "learned", 0, "laser, threshold 0", 15] > snr["unseen", "learned", 0, "laser, threshold 0", 15]
    )
    assert outcome.report.read_text("utf-8").count("<img") == 2
