"""The paper's two data sets, each with unseen signals beside its training signals, and the settings of its figure 2."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import ortho_group

from acquisition import samples
from acquisition.io.images import read_images
from devices.typing import Array

from ..inputs import resolve_path
from ..schema import ExperimentConfig

AMPLITUDE_RANGE = 10, 30  # the paper gives none; these lie above its largest threshold, which suits its method best


@dataclass(frozen=True, eq=False)
class SignalSet:
    training: Array  # (count, rows, columns); a synthetic signal has one row
    unseen: Array  # (held-out count, rows, columns)
    depth: int
    true_atoms: Array | None  # (atoms, pixels) for synthetic signals
    noise_levels: tuple[float, ...]
    thresholds: tuple[float, ...]
    budgets: list[int]  # measurement counts at which the curves are evaluated

    @property
    def are_images(self) -> bool:
        return self.true_atoms is None


def load_photographs(experiment: ExperimentConfig, directory: Path, seed: int) -> SignalSet:
    count = experiment.count or 163
    depth = experiment.depth or 7
    shape = experiment.shape
    if experiment.path is None:
        training, unseen = (samples.photographs(count, shape, seed, held_out) for held_out in (False, True))
    else:
        images = read_images(resolve_path(directory, "paper.path", experiment.path), shape)
        if len(images) <= count:
            raise ValueError(
                f"{experiment.path} has {len(images)} images: need {count} for training and at least one to hold out"
            )
        images = np.random.default_rng(seed).permutation(images).astype(float)
        training, unseen = images[:count], images[count : 2 * count]
    budgets = _clip_budgets([5, 10, 15, 20, 30, 40, 50, 65, 80, 100], depth)
    return SignalSet(training, unseen, depth, None, (0, 0.3, 0.8), (0, 0.3, 0.5, 2), budgets)


def generate_synthetic_signals(experiment: ExperimentConfig, seed: int) -> SignalSet:
    count = experiment.count or 4500
    depth = experiment.depth or 10
    rng = np.random.default_rng(seed)
    length = 2**depth - 1
    support_size = experiment.nonzeros
    atoms = ortho_group.rvs(length, random_state=rng)
    support = sample_rooted_subtrees(count + experiment.trials, length, support_size, rng)
    codes = support * rng.uniform(*AMPLITUDE_RANGE, support.shape) * rng.choice([-1, 1], support.shape)
    signals = (codes @ atoms)[:, None]
    budgets = _clip_budgets(
        [round(ratio * support_size) for ratio in (1 / 6, 1 / 3, 2 / 3, 1, 1.5, 3, 4)] + [2 * support_size + 1], depth
    )
    return SignalSet(signals[:count], signals[count:], depth, atoms, (0, 3, 5), (0, 1, 2, 3, 5, 8), budgets)


def sample_rooted_subtrees(count: int, node_count: int, support_size: int, rng: np.random.Generator) -> Array:
    """Binary supports (count, node_count) on a level-order binary tree, grown by adding uniformly random children."""
    # Exponential delays are memoryless, so every node of the frontier is equally likely to arrive next.
    arrival_times = rng.exponential(size=(count, node_count))
    for node in range(1, node_count):
        arrival_times[:, node] += arrival_times[:, (node - 1) // 2]
    return (arrival_times <= np.sort(arrival_times)[:, support_size - 1 : support_size]).astype(float)


def _clip_budgets(requested: list[int], depth: int) -> list[int]:
    atom_count = 2**depth - 1
    return sorted({count for count in requested if 0 < count < atom_count} | {atom_count})
