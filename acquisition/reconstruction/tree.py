"""The reconstructor of a tree walk: the sum of the measured atoms, weighted by their coefficients."""

from collections import Counter

import numpy as np
from scipy import sparse

from devices.typing import Array

from ..measurement import Batch, Bench, Picture
from ..numerics.walsh import Indices
from .coefficients import Coefficients, DifferentialDecoder

MAX_ATTEMPTS = 6  # for an atom whose readings are unusable


class TreeReconstructor:
    """`atoms` are orthonormal (atoms, pixels) rows. They describe the scene without the (rows, columns) flat field."""

    def __init__(self, bench: Bench, atoms: Array | sparse.csr_array, flat_field: Array | None = None) -> None:
        self.flat_field = None if flat_field is None else flat_field.ravel()
        self.latest_coefficients: Coefficients | None = None  # those that the last batch completed
        self.failure_counts: Counter[int] = Counter()  # by atom index
        self._shape = bench.camera.shape
        self._atoms = atoms
        self.decoder = DifferentialDecoder(bench, self.get_atoms, self.flat_field)
        self._values = np.zeros((atoms.shape[0], bench.camera.channels))
        self._visited: list[int] = []

    def get_atoms(self, indices: Indices) -> Array:
        """Return dense (count, pixels) rows."""
        rows = self._atoms[indices]
        return rows if isinstance(rows, np.ndarray) else rows.toarray()

    def tell(self, batch: Batch, intensity: Array) -> None:
        self.latest_coefficients = self.decoder.decode_batch(batch, intensity)
        if self.latest_coefficients is None:
            return
        indices, values, _ = self.latest_coefficients
        if not np.count_nonzero(np.isnan(values)):
            self._visited += indices.tolist()
            self._values[indices] = values
            return
        are_unusable = np.isnan(values).any(axis=1).tolist()
        for index, value, is_unusable in zip(indices.tolist(), values, are_unusable, strict=True):
            if is_unusable:
                self.failure_counts[index] += 1
            else:
                self._visited.append(index)
                self._values[index] = value

    def picture(self) -> Picture:
        image = self._apply_flat_field(self._values.T @ self._atoms).T  # the caller divides the flat field out
        missing_count = sum(count >= MAX_ATTEMPTS for count in self.failure_counts.values())
        note = f"{missing_count} atoms gave no usable reading in {MAX_ATTEMPTS} attempts, and are missing."
        notes = (note,) if missing_count else ()
        return Picture(image.reshape(*self._shape, -1), visited=tuple(self._visited), notes=notes)

    def _apply_flat_field(self, rows: Array) -> Array:
        return rows if self.flat_field is None else rows * self.flat_field
