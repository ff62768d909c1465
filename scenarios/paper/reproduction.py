"""Every curve of the paper's figure 2, as jobs."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from acquisition.learning.tree import learn_tree, make_balanced_parents
from acquisition.numerics.haar import build_haar_tree
from acquisition.strategies.baselines.pca import compute_principal_components
from devices.typing import Array

from ..jobs import Job, JobRunner
from ..journal import Journal, compute_digest
from ..results import ResultTable, Row
from ..schema import PaperScenario
from . import curves
from .signals import generate_synthetic_signals, load_photographs

CurveKey = tuple[str, str, float, float | None, str]  # signals, dictionary, noise, threshold and method

_KEY_COLUMNS = ("signals", "dictionary", "noise", "strategy", "exposures")
WAVELET_THRESHOLDS = 0, 0.5
_MAX_LASSO_MEASUREMENTS = 600  # larger LASSO problems are too slow for 500 trials
_MAX_NOISELESS_TRIALS = 163  # without noise, repeating a signal adds no information


class Reproduction:
    def __init__(self, scenario: PaperScenario, directory: Path) -> None:
        config = scenario.paper
        self.seed = scenario.seed
        self.trial_count = config.trials
        self._penalty = config.penalty
        if config.experiment == "photographs":
            self.signals = load_photographs(config, directory, self.seed)
        else:
            self.signals = generate_synthetic_signals(config, self.seed)
        self.parents = make_balanced_parents(self.signals.depth, 2)
        self.notes: list[str] = []
        self._rows: dict[tuple[Any, ...], Row] = {}
        for curve in self._enumerate_curves():
            for budget in self._get_budgets(curve[-1]):
                self._rows[*curve[:3], _format_label(*curve[3:]), budget] = {"taken": None, "snr_db": None}

    def run(self, runner: JobRunner, journal: Journal) -> None:
        training = self.signals.training
        training_jobs: dict[str, Job] = {
            "tree": partial(learn_tree, training, depth=self.signals.depth, penalty=self._penalty, seed=self.seed),
            "pca": partial(compute_principal_components, training),
        }
        learned = dict(runner.run("Learning", training_jobs))
        self.fit = learned["tree"]
        self.components = learned["pca"].reshape(len(learned["pca"]), -1)
        input_digest = compute_digest(training, self.signals.unseen, self.fit.tree.atoms, self.seed, self.trial_count)
        tasks: dict[str, tuple[CurveKey, list[int]]] = {}
        for curve in self._enumerate_curves():  # the LASSO is slow, so each of its budgets is a separate job
            groups = (
                [[budget] for budget in self._get_budgets("lasso")] if curve[-1] == "lasso" else [self.signals.budgets]
            )
            tasks |= {compute_digest(input_digest, curve, budgets): (curve, budgets) for budgets in groups}
        jobs = {
            key: self._make_job(curve, budgets)
            for key, (curve, budgets) in tasks.items()
            if journal.get_result(key) is None
        }
        for key, result in runner.run("Sensing", jobs, len(tasks) - len(jobs)):
            journal.store_result(key, result)
        for key, (curve, budgets) in tasks.items():
            for budget, (snr, taken) in zip(budgets, journal.get_result(key), strict=True):
                self._rows[*curve[:3], _format_label(*curve[3:]), budget] = {"taken": taken, "snr_db": snr}

    def get_results(self) -> ResultTable:
        rows = [dict(zip(_KEY_COLUMNS, key, strict=True)) | metrics for key, metrics in self._rows.items()]
        return ResultTable(_KEY_COLUMNS, ("taken", "snr_db"), rows)

    def _enumerate_curves(self) -> Iterator[CurveKey]:
        are_images = self.signals.are_images
        methods: list[tuple[float | None, str]] = [(threshold, "laser") for threshold in self.signals.thresholds]
        methods += [
            (None, "pca"),
            *[(threshold, "wavelet") for threshold in WAVELET_THRESHOLDS if are_images],
            (None, "lasso"),
        ]
        for panel in product(
            ("training", "unseen"), ("learned",) if are_images else ("learned", "true"), self.signals.noise_levels
        ):
            yield from ((*panel, *method) for method in methods)

    def _get_budgets(self, method: str) -> list[int]:
        return [budget for budget in self.signals.budgets if method != "lasso" or budget <= _MAX_LASSO_MEASUREMENTS]

    def _make_job(self, curve: CurveKey, budgets: list[int]) -> Job:
        split, dictionary, noise, threshold, method = curve
        images = getattr(self.signals, split)[: self.trial_count]
        tree = self.fit.tree.atoms if dictionary == "learned" else self.signals.true_atoms
        atoms = self.components if method == "pca" else tree
        trial_count = self.trial_count if noise else min(len(images), _MAX_NOISELESS_TRIALS)
        return partial(
            _compute_curve, images, trial_count, self.seed, noise, method, atoms, self.parents, threshold, budgets
        )


def draw_unit_vectors(count: int, length: int, seed: int) -> Array:
    """(count, length), uniform on the unit sphere."""
    vectors = np.random.default_rng([seed, 1]).standard_normal((count, length))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _format_label(threshold: float | None, method: str) -> str:
    return method if threshold is None else f"{method}, threshold {threshold:g}"


def _compute_curve(
    images: Array,
    trial_count: int,
    seed: int,
    sigma: float,
    method: str,
    atoms: Any,
    parents: Any,
    threshold: Any,
    budgets: list[int],
) -> list[tuple[float, float]]:
    """(mean SNR, mean measurements) at each budget. Trials cycle through `images`, each with independent noise."""
    rows = images[np.arange(trial_count) % len(images)].reshape(trial_count, -1)
    if method == "wavelet":
        atoms, parents = build_haar_tree(images.shape[1:])
    measurement_count = budgets[0] if method == "lasso" else atoms.shape[0]
    noise = sigma * np.random.default_rng([seed, 2]).standard_normal((trial_count, measurement_count))
    if method == "lasso":
        vectors = draw_unit_vectors(measurement_count, rows.shape[1], seed)
        snr, _ = curves.evaluate_lasso(rows, atoms, vectors, noise)
        return [(snr, measurement_count)]
    if method == "pca":
        return curves.compute_scan_curve(rows, atoms, noise, budgets)
    return curves.compute_walk_curve(rows, atoms, parents, noise, threshold, budgets)
