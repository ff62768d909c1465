"""The LASeR paper's tree walk: measure an atom, then its children if its coefficient is significant."""

from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from devices.mask_bank import IndexedMasks, Masks
from devices.packing import MAX_LEVELS
from devices.typing import Array

from ..banks.pairs import PairBank
from ..measurement import Batch, Bench
from ..model import Tree
from ..numerics.walsh import Indices
from ..reconstruction.coefficients import Coefficients
from ..reconstruction.tree import MAX_ATTEMPTS, TreeReconstructor
from .composed import ComposedStrategy
from .differential import DifferentialEncoder

_FALSE_POSITIVE_RATE = 0.0027  # of the default significance test: 3σ for one channel
_CACHED_PIXELS = 2**15  # atoms are split in chunks that fit in a CPU cache
_PAIR_BANKS: WeakKeyDictionary[Tree, tuple[object, PairBank]] = WeakKeyDictionary()  # for each tree's latest bench


def get_pair_bank(bench: Bench, tree: Tree, flat_field: Array | None) -> PairBank | None:
    """Return the bank that caches the tree's masks on this bench, or None if they have over 8 bits."""
    camera = bench.camera
    if camera.signed or camera.levels is None or camera.levels > MAX_LEVELS:
        return None
    fields = [None if field is None else field.tobytes() for field in (flat_field, bench.valid_pixels)]
    key = camera.shape, camera.levels, fields
    entry = _PAIR_BANKS.get(tree)
    if entry is None or entry[0] != key:
        entry = _PAIR_BANKS[tree] = key, PairBank(camera.shape, camera.levels, len(tree.atoms))
    return entry[1]


def build_tree_walk(
    bench: Bench,
    atoms: Array | sparse.csr_array,
    parents: Indices,
    threshold: float | None,
    *,
    depth_first: bool = False,
    flat_field: Array | None = None,
    bank: PairBank | None = None,
) -> ComposedStrategy:
    """`atoms` is (atoms, pixels), and `parents` is (atoms,) with -1 for the root."""
    reconstructor = TreeReconstructor(bench, atoms, flat_field)
    return ComposedStrategy(TreeWalk(bench, reconstructor, parents, threshold, depth_first, bank), reconstructor)


class TreeWalk:
    """The mask selector. Depth first, a batch is one atom; breadth first, it is a level of the tree.

    Masks are divided by the flat field, so that the coefficients are those of the scene alone. An atom with an unusable
    reading is repeated, from the third attempt on at half the previous transmission.
    """

    def __init__(
        self,
        bench: Bench,
        reconstructor: TreeReconstructor,
        parents: Indices,
        threshold: float | None,
        depth_first: bool,
        bank: PairBank | None = None,
    ) -> None:
        self._bench = bench
        self._bank = bank
        self._reconstructor = reconstructor
        self._encoder = DifferentialEncoder(bench.camera)
        self._threshold = threshold
        self._critical_chi_square = chdtri(bench.camera.channels, _FALSE_POSITIVE_RATE)
        self._depth_first = depth_first
        # The children of atom i are _sorted_atoms[_child_offsets[i] : _child_offsets[i + 1]]; the root precedes them.
        self._sorted_atoms = np.argsort(parents, kind="stable").tolist()
        self._child_offsets = np.bincount(parents + 1, minlength=len(parents) + 1).cumsum().tolist()
        self._frontier: dict[int, None] = {}  # an ordered set of atom indices
        self._enqueue_atoms(self._sorted_atoms[: self._child_offsets[0]])

    def ask(self, max_exposures: int | None) -> Batch[Masks] | None:
        count = self._encoder.get_max_atom_count(max_exposures)
        indices = list(
            islice(reversed(self._frontier), min(count, 1)) if self._depth_first else islice(self._frontier, count)
        )
        if not indices:
            return None
        failure_counts = self._reconstructor.failure_counts
        halving_counts = [max(failure_counts[index] - 1, 0) for index in indices] if failure_counts else [0]
        if self._bank is None or any(halving_counts):
            atom_indices = np.array(indices)
            return self._encoder.encode_atoms(
                atom_indices, self._get_atoms(atom_indices), 0.5 ** np.array(halving_counts)
            )
        for index in indices:
            if not self._bank.is_stored[index]:
                self._store_chunk(self._bank, index)
        tags = self._encoder.make_tags(indices)
        return Batch(IndexedMasks(self._bank, tags), tags)

    def _get_atoms(self, indices: Indices) -> Array:
        """Return (count, pixels) atoms, divided by the flat field where it is not 0."""
        atoms = self._reconstructor.get_atoms(indices)
        flat_field = self._reconstructor.flat_field
        return atoms if flat_field is None else atoms / np.where(flat_field, flat_field, np.inf)

    def _store_chunk(self, bank: PairBank, index: int) -> None:
        """Store the masks of the aligned chunk of atoms that includes `index`."""
        camera, valid_pixels = self._bench.camera, self._bench.valid_pixels
        chunk_size = max(_CACHED_PIXELS // camera.pixel_count, 1)
        start = index - index % chunk_size
        indices = np.arange(start, min(start + chunk_size, len(bank.is_stored)))
        masks = camera.quantize_masks(self._encoder.split_atoms(self._get_atoms(indices)))
        if valid_pixels is not None:
            masks *= valid_pixels.ravel()
        bank.store_pairs(indices, masks, self._reconstructor.decoder.compute_gains(indices, masks))

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._encoder.count_exposures(batch)
        if (coefficients := self._reconstructor.latest_coefficients) is None:
            return
        statistics, threshold = self._compute_test_statistics(coefficients)
        for index, statistic in zip(coefficients.indices.tolist(), statistics.tolist(), strict=True):
            self._frontier.pop(index, None)
            is_unusable = not statistic >= 0  # NaN
            if is_unusable and self._reconstructor.failure_counts[index] < MAX_ATTEMPTS:
                self._enqueue_atoms([index])
            elif is_unusable or statistic >= threshold:  # a missing atom's children may be significant
                self._enqueue_atoms(self._sorted_atoms[self._child_offsets[index] : self._child_offsets[index + 1]])

    def _compute_test_statistics(self, coefficients: Coefficients) -> tuple[Array, float]:
        """Return each atom's (count,) statistic, and the value from which it is significant."""
        if self._threshold is None:
            return (coefficients.values**2 / coefficients.variances).sum(axis=1), self._critical_chi_square
        return np.abs(coefficients.values).max(axis=1), self._threshold

    def _enqueue_atoms(self, indices: list[int]) -> None:
        self._frontier.update(dict.fromkeys(reversed(indices) if self._depth_first else indices))
