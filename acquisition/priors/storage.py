"""Conversion between a model's parts and their stored arrays.

Stored keys are part of the file format and are hashed into `Model.fingerprint`. Fields may be renamed; keys may not.
"""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from ..io.npz import Arrays


class StoredPart:
    """A base for dataclasses whose fields are arrays."""

    STORED_KEYS: ClassVar[Mapping[str, str]]  # field name -> stored key

    def to_arrays(self) -> Arrays:
        return {key: np.asarray(getattr(self, field)) for field, key in self.STORED_KEYS.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if arrays.keys() != set(cls.STORED_KEYS.values()):
            raise ValueError(f"expected the arrays {sorted(cls.STORED_KEYS.values())}, found {sorted(arrays)}")
        return cls(**{field: arrays[key] for field, key in cls.STORED_KEYS.items()})


def validate_weights(weights: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise ValueError unless `weights` are finite, and have exactly the names and `shapes` given."""
    for name in sorted(weights.keys() | shapes.keys()):
        shape, expected_shape = weights[name].shape if name in weights else None, shapes.get(name)
        if shape != expected_shape:
            raise ValueError(f"the network's layer {name!r} has shape {shape}, not {expected_shape}")
        if not np.isfinite(weights[name]).all():
            raise ValueError(f"the network's layer {name!r} has values that are not finite")


def flatten_groups(groups: Mapping[str, Arrays]) -> Arrays:
    """Return all groups' arrays under the keys `group.key`."""
    return {f"{group}.{key}": array for group, arrays in groups.items() for key, array in arrays.items()}


def split_groups(arrays: Arrays) -> dict[str, Arrays]:
    """Invert `flatten_groups`, skipping keys without a group."""
    groups: dict[str, Arrays] = {}
    for path, array in arrays.items():
        group, _, key = path.partition(".")
        if key:
            groups.setdefault(group, {})[key] = array
    return groups
