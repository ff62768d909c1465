"""Online learning of an overcomplete patch dictionary: it minimises ½‖x − aD‖² + λ‖a‖₁, one batch at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from devices.typing import Array

from ..model import Dictionary
from ..numerics.spams_library import import_spams
from ..numerics.sparse_coding import make_dct_dictionary
from ..parallel import map_ordered
from .particle_swarm import run_swarm_step

PATCH_SIZE = 8
BATCH_SIZE = 1024
PENALTY = 0.15  # λ, for patches of unit norm
_JOBS_PER_BATCH = 4


def create_dictionary() -> Dictionary:
    """The initial dictionary: DCT atoms, and empty sufficient statistics."""
    atoms = make_dct_dictionary(PATCH_SIZE)
    return Dictionary(atoms, np.zeros((len(atoms),) * 2), np.zeros_like(atoms), np.array(0), np.array([], str))


def normalize_patches(patches: Array) -> Array:
    """`patches` (count, ...) as rows of zero mean and unit norm. Constant or non-finite patches become 0."""
    rows = patches.reshape(len(patches), -1).astype(float)
    rows[~np.isfinite(rows).all(axis=1) | (rows == rows[:, :1]).all(axis=1)] = 0
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def compute_sparse_codes(patches: Array, atoms: Array) -> scipy.sparse.csr_matrix:
    """Codes (count, atoms) for `patches` (count, pixels): the paper's equation 2, solved by LARS."""
    spams = import_spams()
    return spams.lasso(np.asfortranarray(patches.T), D=np.asfortranarray(atoms.T), lambda1=PENALTY, numThreads=1).T


def compute_objective(patches: Array, atoms: Array) -> float:
    """The paper's equation 1, averaged over `patches` (count, pixels)."""
    codes = compute_sparse_codes(patches, atoms)
    return float(0.5 * np.sum((patches - codes @ atoms) ** 2) + PENALTY * abs(codes).sum()) / len(patches)


def learn_batch(
    dictionary: Dictionary,
    patches: Array,
    reference_patches: Array | None,
    rng: np.random.Generator,
    client: Any = None,
) -> Dictionary:
    """One update from normalised `patches` (count, pixels), then a swarm step if there are `reference_patches`."""
    jobs = np.array_split(patches, min(_JOBS_PER_BATCH, len(patches)))
    codes = scipy.sparse.vstack(list(map_ordered(client, compute_sparse_codes, jobs, dictionary.atoms))).toarray()
    batch_count = dictionary.batch_count + 1
    forgetting_factor = (1 - 1 / batch_count) ** 4  # discounts codes from the early, inaccurate atoms
    code_products = forgetting_factor * dictionary.code_products + codes.T @ codes
    patch_products = forgetting_factor * dictionary.patch_products + codes.T @ patches

    # Equations 3 and 4, by block coordinate descent. An unused atom is reset to a patch with a large residual.
    atoms = dictionary.atoms.copy()
    indices_by_residual = iter(np.argsort(-np.sum((patches - codes @ atoms) ** 2, axis=1)))
    for atom_index, usage in enumerate(code_products.diagonal()):
        if usage > 1e-9:
            atoms[atom_index] += (patch_products[atom_index] - code_products[atom_index] @ atoms) / usage
            atoms[atom_index] /= max(np.linalg.norm(atoms[atom_index]), 1)
        elif (patch_index := next(indices_by_residual, None)) is not None:
            atoms[atom_index] = patches[patch_index]
    if reference_patches is not None:
        replaced = run_swarm_step(atoms, patches, codes, reference_patches, code_products.diagonal(), PENALTY, rng)
        # Their old statistics would undo the replacement in the next update.
        code_products[replaced] = code_products[:, replaced] = patch_products[replaced] = 0
    return replace(
        dictionary,
        atoms=atoms,
        code_products=code_products,
        patch_products=patch_products,
        batch_count=np.array(batch_count),
    )
