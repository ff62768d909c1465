"""Scenes that are exactly sparse in a random tree dictionary."""

from typing import NamedTuple

import numpy as np

from acquisition import Model


class PlantedTree(NamedTuple):
    model: Model
    scene: np.ndarray  # (*shape, *channels)
    support: list[int]  # indices of the atoms with nonzero coefficients: a rooted subtree


def make_planted_tree(seed=0, atom_count=63, nonzero_count=12, shape=(8, 8), channels=()):
    """A binary tree of random orthonormal atoms under a constant root, and a scene on a rooted subtree of it."""
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(shape[0] * shape[1], atom_count))
    basis[:, 0] = 1
    atoms = np.linalg.qr(basis)[0].T
    atoms[0] = np.abs(atoms[0])
    parents = (np.arange(atom_count) - 1) // 2

    support = [0]
    while len(support) < nonzero_count:
        frontier = np.setdiff1d(np.flatnonzero(np.isin(parents, support)), support)
        support.append(rng.choice(frontier).item())

    size = (nonzero_count, *channels)
    coefficients = rng.uniform(0.1, 0.2, size) * rng.choice([-1, 1], size)
    coefficients[0] = 0.5 * np.sqrt(atoms.shape[1])  # a mean intensity of 0.5
    scene = (atoms[support].T @ coefficients).reshape(*shape, *channels)
    return PlantedTree(Model.from_atoms(atoms, parents, shape), scene, support)
