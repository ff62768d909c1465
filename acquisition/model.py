"""The learned model and its file."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devices.typing import Array, Shape

from .io.atomic import PathLike
from .io.npz import Arrays, load_arrays, save_arrays
from .priors.storage import StoredPart, flatten_groups, split_groups

if TYPE_CHECKING:
    from .priors.prior import Prior

VERSION = 2


@dataclass(frozen=True, eq=False)
class Tree(StoredPart):
    """An orthonormal dictionary whose atoms are the nodes of a rooted tree."""

    atoms: Array  # (atoms, pixels), orthonormal rows
    parents: NDArray[np.int64]  # (atoms,), -1 for the root

    STORED_KEYS: ClassVar = {"atoms": "atoms", "parents": "parents"}

    def __post_init__(self) -> None:
        count = len(self.atoms)
        if self.parents.shape != (count,):
            raise ValueError(f"{count} atoms need {count} parents, not an array of shape {self.parents.shape}")
        if np.sum(self.parents == -1) != 1 or not -1 <= self.parents.min() <= self.parents.max() < count:
            raise ValueError(f"parents must be -1 for the one root, and from 0 to {count - 1} for the other atoms")
        ancestors = np.append(self.parents, -1)
        for _ in range(count.bit_length()):  # pointer jumping
            ancestors = ancestors[ancestors]
        if ancestors.max() >= 0:
            raise ValueError(f"parents contain a cycle: atom {np.argmax(ancestors >= 0)} has no path to the root")
        if count > self.atoms.shape[1] or not np.allclose(self.atoms @ self.atoms.T, np.eye(count), atol=1e-4):
            raise ValueError("atoms must be orthonormal rows: atoms @ atoms.T differs from the identity by over 1e-4")


@dataclass(frozen=True, eq=False)
class Dictionary(StoredPart):
    """An overcomplete dictionary of zero-mean, single-band patches, with the online learner's state."""

    atoms: Array  # (atoms, patch pixels)
    code_products: Array  # (atoms, atoms), the running sum of code × code
    patch_products: Array  # (atoms, patch pixels), the running sum of code × patch
    batch_count: NDArray[np.int64]  # () the count of training batches
    source_digests: NDArray[np.str_]  # (blocks,) digests of the raster blocks that it was trained on

    STORED_KEYS: ClassVar = {
        "atoms": "atoms",
        "code_products": "code_products",
        "patch_products": "patch_products",
        "batch_count": "batches",
        "source_digests": "sources",
    }

    def __post_init__(self) -> None:
        count, _ = self.atoms.shape
        shapes = self.code_products.shape, self.patch_products.shape
        expected = (count, count), self.atoms.shape
        if shapes != expected:
            raise ValueError(f"code_products and patch_products have shapes {shapes}, not {expected}")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A prior for adaptive sensing, a tree dictionary to traverse, or a patch dictionary for reconstruction."""

    shape: Shape  # the scene's; with a patch dictionary, which suits any scene, the patch's
    tree: Tree | None = None
    prior: Prior | None = None
    dictionary: Dictionary | None = None

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or min(self.shape) < 1:
            raise ValueError(f"shape must be (rows, columns), not {self.shape}")
        for part in (self.tree, self.dictionary):
            if part and part.atoms.shape[1] != self.shape[0] * self.shape[1]:
                raise ValueError(f"atoms of {part.atoms.shape[1]} pixels do not match shape {self.shape}")

    @classmethod
    def from_atoms(cls, atoms: ArrayLike, parents: ArrayLike, shape: Shape) -> Self:
        """Wrap orthonormal `atoms` (atoms, pixels), where `parents[i]` is atom i's parent and -1 marks the root."""
        atoms = np.array(atoms, float, order="C")
        parents = np.asarray(parents)
        if atoms.ndim < 2 or not atoms.size:
            raise ValueError(f"atoms must have the shape (atoms, pixels), not {atoms.shape}")
        if parents.dtype.kind not in "iuf" or np.any(parents % 1):
            raise ValueError("parents must be integers")
        tree = Tree(atoms.reshape(len(atoms), -1), parents.astype(np.int64))
        return cls(tuple(shape), tree)  # type: ignore[arg-type]

    @property
    def atoms(self) -> Array:
        """(atoms, pixels): the tree's orthonormal rows, or the dictionary's patches."""
        return (self.dictionary or self._require_tree()).atoms

    @property
    def parents(self) -> NDArray[np.int64]:
        """(atoms,): each atom's parent, -1 for the root."""
        return self._require_tree().parents

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the stored keys and arrays, unchanged by saving and loading."""
        digest = hashlib.sha256()
        for key, array in sorted(self._to_arrays().items()):
            digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file for `load_model`. A different file at `path` raises FileExistsError, unless `overwrite`."""
        save_arrays(path, "model", VERSION, self._to_arrays(), overwrite)

    def __repr__(self) -> str:
        parts = ["a prior"] if self.prior is not None else []
        parts += [f"a tree of {len(self.tree.atoms)} atoms"] if self.tree else []
        parts += [f"a dictionary of {len(self.dictionary.atoms)} patches"] if self.dictionary else []
        return f"<Model {self.shape[0]}x{self.shape[1]}: {', '.join(parts) or 'empty'}>"

    def _require_tree(self) -> Tree:
        if self.tree is None:
            raise AttributeError('this model has no tree of atoms: learn one with method="laser"')
        return self.tree

    def _to_arrays(self) -> Arrays:
        parts: dict[str, StoredPart | Prior | None]
        parts = {"tree": self.tree, "prior": self.prior, "dictionary": self.dictionary}
        groups = {key: part.to_arrays() for key, part in parts.items() if part}
        return {"shape": np.array(self.shape, np.int64), **flatten_groups(groups)}


def load_model(path: PathLike) -> Model:
    """Read a file that `Model.save` wrote."""
    arrays = load_arrays(path, "model", VERSION)
    groups = split_groups(arrays)
    try:
        tree = Tree.from_arrays(groups["tree"]) if "tree" in groups else None
        prior = _decode_prior(groups["prior"]) if "prior" in groups else None
        dictionary = Dictionary.from_arrays(groups["dictionary"]) if "dictionary" in groups else None
        if not (tree or prior or dictionary):
            raise ValueError("it contains no tree, prior or dictionary")
        row_count, column_count = map(int, arrays["shape"])
        return Model((row_count, column_count), tree, prior, dictionary)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from error


def _decode_prior(arrays: Arrays) -> Prior:
    from .priors.prior import Prior  # deferred, so that trees load without SciPy

    return Prior.from_arrays(arrays)
