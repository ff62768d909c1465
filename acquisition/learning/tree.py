"""The LASeR learner: an orthonormal dictionary in which the training images are tree-sparse.

It minimises ½‖X − AD‖² + λ Σ Ω(a) by alternating over codes A and atoms D. Ω sums a norm of every subtree's codes.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.sparse
from numpy.typing import NDArray
from tqdm import tqdm

from devices.typing import Array

from ..model import Tree
from ..numerics.pca import MAX_GRAM_SIZE, compute_exact_pca
from ..numerics.spams_library import import_spams
from ..parallel import connect_cluster, map_ordered, upload_jobs

MAX_ATOM_COUNT = 4096
MAX_TREE_VALUES = 2**26  # atoms × pixels
_DEFAULT_MAX_ATOM_COUNT = 511
_BLOCK_SIZE = 2048  # images coded at once
_TARGET_DENSITY = 0.5  # the fraction of codes that the default λ leaves nonzero
_RELATIVE_TOLERANCE = 1e-5  # of the objective's decrease in one iteration
_MOMENTUM = 0.95


class TreeFit(NamedTuple):
    tree: Tree
    penalty: float  # λ
    objectives: list[float]  # per image, at the start and after each iteration


class TreeCoder:
    """The proximal operator of Ω, which solves sparse coding exactly when the atoms are orthonormal."""

    def __init__(self, parents: NDArray[np.int64], norm: str) -> None:
        if norm not in ("l2", "linf"):
            raise ValueError(f'norm must be "l2" or "linf", not {norm!r}')
        atom_count = len(parents)
        edges = np.ones(atom_count - 1, bool), (np.arange(1, atom_count), parents[1:])
        adjacency = scipy.sparse.csc_matrix(edges, shape=(atom_count, atom_count))
        self.order = scipy.sparse.csgraph.depth_first_order(adjacency.T, 0, return_predecessors=False)
        self._groups = adjacency[self.order][:, self.order].sorted_indices()
        self._norm = norm

    def __call__(self, projections: Array, penalty: float) -> Array:
        """Codes (images, atoms) for `projections` on the atoms in depth-first `order`, which SPAMS requires."""
        if not penalty:  # SPAMS would divide 0 by 0 in an unused subtree
            return projections
        atom_count = len(self.order)
        tree = {
            "groups": self._groups,
            "eta_g": np.ones(atom_count, projections.dtype),
            "own_variables": np.arange(atom_count, dtype=np.int32),
            "N_own_variables": np.ones(atom_count, np.int32),
        }
        columns = np.asfortranarray(projections.T)
        return import_spams().proximalTree(columns, tree, numThreads=1, lambda1=penalty, regul=f"tree-{self._norm}").T


def make_balanced_parents(depth: int, degree: int) -> NDArray[np.int64]:
    """Each atom's parent index in a complete tree of `depth` levels, in breadth-first order. The root's is -1."""
    if not all(isinstance(value, int | np.integer) and value >= 1 for value in (depth, degree)):
        raise ValueError(f"depth and degree must be integers, 1 or more, not {depth} and {degree}")
    atom_count = 0
    for level in range(depth):
        atom_count += degree**level
        if atom_count > MAX_ATOM_COUNT:
            raise ValueError(f"a tree of depth {depth} and degree {degree} exceeds the limit of {MAX_ATOM_COUNT} atoms")
    return (np.arange(atom_count) - 1) // degree


def learn_tree(
    images: Array,
    *,
    depth: int | None = None,
    degree: int = 2,
    norm: str = "l2",
    penalty: float | None = None,
    rounds: int = 100,
    seed: int = 0,
    progress: bool = False,
    cluster: str | None = None,
) -> TreeFit:
    """Learn from images (count, rows, columns) or signals (count, length), without centring or scaling them."""
    signals = np.asarray(images, np.float32).reshape(len(images), -1)
    pixel_count = signals.shape[1]
    parents = _make_parents(depth, degree, pixel_count)
    coder = TreeCoder(parents, norm)
    if penalty is not None and not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be finite and 0 or more, not {penalty}")

    basis = _complete_basis(compute_exact_pca(signals).axes, len(parents), images.shape[1:])
    # The atoms never leave the span of `basis`, so with few images the iterations run in its coordinates.
    use_subspace = len(signals) <= min(MAX_GRAM_SIZE, pixel_count / 2)
    if use_subspace:
        signals = signals @ basis.T.astype(np.float32)
    atoms = (np.eye(len(parents), len(basis)) if use_subspace else basis)[coder.order].astype(np.float32)
    if penalty is None:
        sample_indices = np.random.default_rng(seed).permutation(len(signals))[:256]
        penalty = _select_penalty(coder, signals[sample_indices] @ atoms.T)
    with connect_cluster(cluster) as client:
        atoms, objectives = _minimize_objective(client, signals, atoms, coder, penalty, rounds, progress)

    atoms = atoms[np.argsort(coder.order)].astype(float)
    if use_subspace:
        atoms = atoms @ basis
    atoms = 1.5 * atoms - 0.5 * (atoms @ atoms.T) @ atoms  # a Newton-Schulz step removes float32 rounding error
    return TreeFit(Tree(atoms, parents), penalty, objectives)


def _make_parents(depth: int | None, degree: int, pixel_count: int) -> NDArray[np.int64]:
    """A balanced tree within the limits for `pixel_count`. The default depth is the largest that fits."""
    max_atom_count = MAX_TREE_VALUES // pixel_count
    if depth is None:
        capacity = min(_DEFAULT_MAX_ATOM_COUNT, pixel_count, max_atom_count)
        depth = atom_count = 1
        while degree >= 1 and (atom_count := atom_count + degree**depth) <= capacity:
            depth += 1
    parents = make_balanced_parents(depth, degree)
    if len(parents) > pixel_count:
        raise ValueError(f"depth {depth} gives {len(parents)} atoms, but {pixel_count} pixels allow only {pixel_count}")
    if len(parents) > max_atom_count:
        raise ValueError(f"at {pixel_count} pixels the limit is {max_atom_count} atoms, not {len(parents)}")
    return parents


def _complete_basis(basis: Array, min_count: int, shape: tuple[int, ...]) -> Array:
    """Extend the orthonormal `basis` (count, pixels) to `min_count` rows with the smoothest orthogonal directions."""
    if len(basis) >= min_count:
        return basis
    squared_frequencies = np.sum(np.indices(shape).reshape(len(shape), -1).T ** 2 / np.square(shape), axis=1)
    impulses = np.zeros((min_count, basis.shape[1]))
    impulses[np.arange(min_count), np.argsort(squared_frequencies, kind="stable")[:min_count]] = 1
    cosines = scipy.fft.idctn(impulses.reshape(min_count, *shape), axes=range(1, len(shape) + 1), norm="ortho")
    cosines = cosines.reshape(min_count, -1)
    null_space = np.linalg.svd(basis @ cosines.T)[2][len(basis) :]  # combinations of cosines orthogonal to `basis`
    roughness = (null_space * np.arange(min_count)) @ null_space.T
    return np.vstack([basis, np.linalg.eigh(roughness)[1].T @ null_space @ cosines])


def _select_penalty(coder: TreeCoder, projections: Array) -> float:
    """The λ that gives `_TARGET_DENSITY` for `projections` (images, atoms), by bisection on a log scale."""
    upper = float(np.linalg.norm(projections, axis=1).max())
    lower = 1e-6 * upper
    target_count = _TARGET_DENSITY * np.count_nonzero(np.abs(projections) > 10 * lower)
    for _ in range(12):
        midpoint = (lower * upper) ** 0.5
        if np.count_nonzero(coder(projections, midpoint)) > target_count:
            lower = midpoint
        else:
            upper = midpoint
    return lower


def _minimize_objective(
    client: Any, signals: Array, atoms: Array, coder: TreeCoder, penalty: float, max_iterations: int, progress: bool
) -> tuple[Array, list[float]]:
    """Iterate the paper's equation 7 with momentum. A step that raises the objective is rejected, and resets it."""
    energy = float(np.vecdot(signals, signals).sum(dtype=float))
    blocks = upload_jobs(client, np.array_split(signals, -(-len(signals) // _BLOCK_SIZE)))

    def evaluate_atoms(atoms: Array) -> tuple[float, Array]:
        """The objective per image, and AᵀX. At the optimal codes for any norm Ω, the objective is ½‖X‖² − ½‖A‖²."""
        residual_energy = energy
        correlation = np.zeros_like(atoms)
        for code_energy, block_correlation in map_ordered(client, _encode_block, blocks, atoms, coder, penalty):
            residual_energy -= code_energy
            correlation += block_correlation
        return residual_energy / (2 * len(signals)), correlation

    objective, correlation = evaluate_atoms(atoms)
    objectives = [objective]
    previous_correlation = correlation
    momentum = 0.0
    for _ in tqdm(range(max_iterations), "Learning", unit=" rounds", disable=not progress, leave=False):
        extrapolated = correlation + momentum * (correlation - previous_correlation)
        # Equation 7 is singular when an atom is unused. A small proximal term keeps such atoms in position.
        candidate = _project_to_orthonormal(extrapolated + 1e-7 * energy * atoms)
        objective, candidate_correlation = evaluate_atoms(candidate)
        decrease = objectives[-1] - objective
        if decrease > 0:
            atoms = candidate
            previous_correlation = correlation
            correlation = candidate_correlation
        objectives.append(min(objective, objectives[-1]))
        has_stalled = decrease <= _RELATIVE_TOLERANCE * abs(objective)
        if has_stalled and not momentum:
            break
        momentum = 0.0 if has_stalled else _MOMENTUM
    return atoms, objectives


def _encode_block(signals: Array, atoms: Array, coder: TreeCoder, penalty: float) -> tuple[float, Array]:
    """‖A‖² and AᵀX (atoms, pixels) for `signals` X (count, pixels)."""
    codes = coder(signals @ atoms.T, penalty)
    return float(np.square(codes, dtype=float).sum()), codes.T @ signals


def _project_to_orthonormal(matrix: Array) -> Array:
    left_vectors, _, right_vectors = scipy.linalg.svd(matrix, full_matrices=False)  # NumPy would use float64
    return left_vectors @ right_vectors
