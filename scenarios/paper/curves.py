"""SNR against measurements on the ideal sensor, for hundreds of trials at once.

With orthonormal atoms, a run's error follows from the coefficients and the noise alone, so no image is formed.
The tests compare these curves with `acquire`. `signals` is (trials, pixels), and `atoms` is (atoms, pixels).
"""

import numpy as np
from scipy import sparse

from acquisition.numerics.walsh import Indices
from acquisition.reconstruction.sparse import list_penalties, solve_lasso
from devices.typing import Array

MAX_SNR_DB = 60.0  # the SNR assigned to an exact recovery
_PILOT_TRIAL_COUNT = 8  # trials on which the LASSO's penalty is chosen


def compute_walk_curve(
    signals: Array, atoms: Array, parents: Indices, noise: Array, threshold: float, budgets: list[int]
) -> list[tuple[float, float]]:
    """Mean SNR and measurements taken by a queue walk at each budget. `noise` is (trials, atoms)."""
    atom_count = len(parents)
    adjacency = sparse.csr_array(
        (np.ones(atom_count - 1), (parents[1:], np.arange(1, atom_count))), shape=(atom_count, atom_count)
    )
    order = sparse.csgraph.breadth_first_order(adjacency, 0, return_predecessors=False)
    coefficients = atoms @ signals.T
    significant = np.abs(coefficients + noise.T) >= threshold
    visited = np.ones_like(significant)
    for atom in order[1:]:
        visited[atom] = visited[parents[atom]] & significant[parents[atom]]
    error_reductions = (visited * (coefficients**2 - noise.T**2))[order]
    measurement_counts = visited[order].cumsum(axis=0)
    energies = np.vecdot(signals, signals)
    return [
        (
            _compute_mean_snr(energies, energies - error_reductions.sum(axis=0, where=measurement_counts <= budget)),
            float(np.minimum(measurement_counts[-1], budget).mean()),
        )
        for budget in budgets
    ]


def compute_scan_curve(signals: Array, atoms: Array, noise: Array, budgets: list[int]) -> list[tuple[float, float]]:
    """A fixed scan is a walk down a chain, in which everything is significant."""
    return compute_walk_curve(signals, atoms, np.arange(len(atoms)) - 1, noise, 0, budgets)


def evaluate_lasso(signals: Array, atoms: Array, vectors: Array, noise: Array) -> tuple[float, Array]:
    """Mean SNR and codes (trials, atoms) of the LASSO. As in the paper, an oracle chooses the penalty.

    `vectors` is (measurements, pixels) with unit rows, and `noise` is (trials, measurements).
    """
    scale = signals.shape[1] ** 0.5  # keeps SPAMS's numbers near 1
    matrix = scale * vectors @ atoms.T
    readings = scale * (signals @ vectors.T + noise)
    coefficients = signals @ atoms.T
    energies = np.vecdot(signals, signals)

    def evaluate_penalty(penalty: float, trials: slice) -> tuple[float, Array]:
        codes = solve_lasso(matrix, readings[trials], penalty)
        return _compute_mean_snr(
            energies[trials], energies[trials] + np.vecdot(codes, codes - 2 * coefficients[trials])
        ), codes

    penalties = list_penalties(matrix, readings)
    scores = []
    for penalty in penalties:  # small penalties are slow, so stop once they no longer improve the SNR
        scores.append(evaluate_penalty(penalty, slice(_PILOT_TRIAL_COUNT))[0])
        if len(scores) > 3 and max(scores[-2:]) < max(scores[:-2]) + 0.005:
            break
    best_index = np.argmax(np.array(scores) > max(scores) - 0.005)
    return evaluate_penalty(penalties[best_index], slice(None))


def _compute_mean_snr(energies: Array, squared_errors: Array) -> float:
    relative_errors = squared_errors / energies.clip(min=1e-300)
    min_error: float = 10 ** (-MAX_SNR_DB / 10)
    snrs = -10 * np.log10(relative_errors.clip(min=min_error))
    return float(snrs.mean())
