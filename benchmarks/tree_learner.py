"""The tree learner beside spams.proximalTree with a full SVD each round: CPU time to the same objective.

python benchmarks/tree_learner.py PHOTOGRAPHS SMALL_IMAGES
"""

import time

import click
import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

from acquisition.io.images import read_images
from acquisition.learning.tree import TreeCoder, learn_tree, make_balanced_parents


def compute_objective(rows, atoms, depth, penalty):
    """Evaluate the definition in float64, identically for both learners."""
    parents = make_balanced_parents(depth, 2)
    coder = TreeCoder(parents, "l2")
    codes = coder(rows @ atoms[coder.order].T, penalty)[:, np.argsort(coder.order)]
    subtrees = scipy.sparse.lil_array(np.eye(len(parents)))
    for atom in range(len(parents) - 1, 0, -1):
        subtrees[[parents[atom]]] += subtrees[[atom]]
    norms = np.sqrt(subtrees.tocsr() @ codes.T**2)
    return (0.5 * np.sum((rows - codes @ atoms) ** 2) + penalty * norms.sum()) / len(rows)


def learn_with_spams(rows, atoms, depth, penalty, rounds):
    coder = TreeCoder(make_balanced_parents(depth, 2), "l2")
    atoms = atoms[coder.order]
    for _ in range(rounds):
        left, _, right = np.linalg.svd(rows.T @ coder(rows @ atoms.T, penalty), full_matrices=False)
        atoms = (left @ right).T
    return atoms[np.argsort(coder.order)]


def time_call(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


@click.command(help=__doc__)
@click.argument("photographs")
@click.argument("small_images")
@click.option("--rounds", default=50, help="The baseline's iterations. Initialization is not timed for it.")
def main(photographs, small_images, rounds):
    for source, count, side, depth in ((photographs, 163, 128, 7), (small_images, 9000, 32, 9)):
        images = read_images(source, (side, side))[:count]
        rows = images.reshape(len(images), -1).astype(float)
        start, penalty, objectives = learn_tree(images, depth=depth, rounds=0)
        atoms, baseline_seconds = time_call(learn_with_spams, rows, start.atoms, depth, penalty, rounds)
        target_objective = compute_objective(rows, atoms, depth, penalty)
        objectives = learn_tree(images, depth=depth, rounds=rounds).objectives
        round_count = next((index for index, value in enumerate(objectives) if value <= target_objective), rounds)
        fit, seconds = time_call(learn_tree, images, depth=depth, rounds=round_count)
        final_objective = compute_objective(rows, fit.tree.atoms, depth, penalty)
        print(
            f"{len(rows)} images at {side}x{side}, {len(atoms)} atoms: "
            f"peer {baseline_seconds:.2f} s, {rounds} rounds, to "
            f"{target_objective:.4f}; ours {seconds:.2f} s, {round_count} rounds, "
            f"to {final_objective:.4f}; {baseline_seconds / seconds:.1f}x"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
