"""Particle swarm optimisation of the least used atoms, over combinations of other atoms and reference patches."""

import numpy as np

from devices.typing import Array

_ATOMS_PER_STEP = 2
_NEIGHBOR_COUNT = 3
_REFERENCE_PATCH_COUNT = 4
_PARTICLE_COUNT = 12
_ITERATION_COUNT = 8
_INERTIA = 0.6
_ACCELERATION = 1.2


def run_swarm_step(
    atoms: Array,
    patches: Array,
    codes: Array,
    reference_patches: Array,
    usage: Array,
    penalty: float,
    rng: np.random.Generator,
) -> list[int]:
    """Replace in place some of the `atoms` (atoms, pixels) with the least `usage` (atoms,), and return their indices.

    `patches` and `reference_patches` are (count, pixels) at the same positions, and `codes` is (count, atoms).
    The search uses half of the patches. A candidate must lower the objective both on that half and on the other.
    """
    replaced_indices = []
    residuals = patches - codes @ atoms
    training = np.s_[::2]
    validation = np.s_[1::2]
    for index in np.argsort(usage)[:_ATOMS_PER_STEP]:
        partial_residuals = residuals + np.outer(codes[:, index], atoms[index])  # without this atom
        neighbor_indices = np.argsort(-np.abs(atoms @ atoms[index]))[: _NEIGHBOR_COUNT + 1]  # `index` is first
        # The reference patches that correlate with the residual show the same structure with independent noise.
        references = reference_patches[training]
        correlations: Array = np.vecdot(partial_residuals[training], references)
        reference_indices = np.argsort(-abs(correlations))[:_REFERENCE_PATCH_COUNT]
        neighbors, best_references = atoms[neighbor_indices], references[reference_indices]
        basis = np.vstack([neighbors, best_references])
        candidate = _optimize_atom(basis, partial_residuals[training], penalty, rng)
        old_and_new = np.array([atoms[index], candidate])
        if all(
            np.diff(_compute_objective_decrease(partial_residuals[subset] @ old_and_new.T, penalty)) > 0
            for subset in (training, validation)
        ):
            projections = partial_residuals @ candidate
            atoms[index] = candidate
            residuals = partial_residuals - np.outer(projections - np.clip(projections, -penalty, penalty), candidate)
            replaced_indices.append(int(index))
    return replaced_indices


def _optimize_atom(basis: Array, residuals: Array, penalty: float, rng: np.random.Generator) -> Array:
    """The unit-norm combination of `basis` (vectors, pixels) that best codes `residuals` (count, pixels).

    The last rows of `basis` are reference patches, and the best of them is a third attractor for the particles.
    """
    projections = residuals @ basis.T

    def compute_fitness(positions: Array) -> Array:
        norms = np.linalg.norm(positions @ basis, axis=1) + 1e-12
        return _compute_objective_decrease(projections @ positions.T / norms, penalty)

    unit_vectors = np.eye(len(basis))
    reference_positions = unit_vectors[_NEIGHBOR_COUNT + 1 :]
    reference_best = reference_positions[np.argmax(compute_fitness(reference_positions))]
    perturbations = rng.normal(0, 0.3, (_PARTICLE_COUNT - len(basis), len(basis)))
    positions = np.vstack([unit_vectors, unit_vectors[0] + perturbations])
    velocities = np.zeros_like(positions)
    personal_bests = positions.copy()
    best_fitness = compute_fitness(positions)
    for _ in range(_ITERATION_COUNT):
        global_best = personal_bests[np.argmax(best_fitness)]
        offsets = np.array([personal_bests - positions, global_best - positions, (reference_best - positions) / 2])
        velocities = _INERTIA * velocities + _ACCELERATION * np.sum(rng.random(offsets.shape) * offsets, axis=0)
        positions = positions + velocities
        fitness = compute_fitness(positions)
        has_improved = fitness > best_fitness
        personal_bests[has_improved] = positions[has_improved]
        best_fitness = np.maximum(fitness, best_fitness)
    atom = personal_bests[np.argmax(best_fitness)] @ basis
    return atom / (np.linalg.norm(atom) + 1e-12)


def _compute_objective_decrease(projections: Array, penalty: float) -> Array:
    """For each column of `projections` (count, atoms), the decrease when only that atom's codes are optimised."""
    return 0.5 * np.sum(np.maximum(np.abs(projections) - penalty, 0) ** 2, axis=0)
