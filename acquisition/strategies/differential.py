"""Encode signed atoms as non-negative masks. `reconstruction.coefficients` describes the scheme and decodes it."""

import numpy as np

from devices.camera import Description
from devices.typing import Array

from ..measurement import Batch, get_max_batch_size
from ..numerics.walsh import Indices
from ..reconstruction.coefficients import get_exposures_per_atom

_MIN_UNDITHERED_LEVELS = 64  # with fewer, rounding each pixel independently distorts an atom
_PART_SIGNS = np.array([[1.0], [-1.0]])


def needs_dithering(camera: Description) -> bool:
    return camera.levels is not None and camera.levels < _MIN_UNDITHERED_LEVELS


class DifferentialEncoder:
    """Counts the exposures so far, so that a pair that was interrupted continues with its negative part."""

    def __init__(self, camera: Description) -> None:
        self._camera = camera
        self._part_count = get_exposures_per_atom(camera)
        self._exposure_count = 0

    @property
    def completed_atom_count(self) -> int:
        return self._exposure_count // self._part_count

    def count_exposures(self, batch: Batch) -> None:
        if batch.tags[0] >= 0:  # otherwise a batch of reference masks
            self._exposure_count += len(batch.tags)

    def get_max_atom_count(self, max_exposures: int | None) -> int:
        """Return how many atoms the next batch can hold."""
        count = get_max_batch_size(self._part_count * self._camera.pixel_count)
        if max_exposures is None:
            return count
        return min(count, (max_exposures + self._exposure_count % self._part_count) // self._part_count)

    def encode_atoms(self, indices: Indices, atoms: Array, peak_transmission: float | Array = 1.0) -> Batch:
        """Return the batch for (count, pixels) atoms. `peak_transmission` is a scalar or (count,)."""
        masks = atoms if self._part_count == 1 else self.split_atoms(atoms, peak_transmission)
        tags = self.make_tags(indices.tolist())
        return Batch(masks.reshape(-1, *self._camera.shape)[-len(tags) :], tags)

    def make_tags(self, indices: list[int]) -> Indices:
        """Return the tags of the next exposures, which show these atoms."""
        tags = indices if self._part_count == 1 else [tag for index in indices for tag in (2 * index, 2 * index + 1)]
        return np.array(tags[self._exposure_count % self._part_count :], np.int64)

    def split_atoms(self, atoms: Array, peak_transmission: float | Array = 1.0) -> Array:
        """Return the (count, 2, pixels) positive and negative parts."""
        scales = peak_transmission / np.maximum(atoms.max(axis=1), -atoms.min(axis=1))
        masks = atoms[:, None] * (scales[:, None, None] * _PART_SIGNS)
        if needs_dithering(self._camera):
            # Quantising the cumulative sum is one-dimensional error diffusion, which preserves local means.
            masks = np.diff(self._camera.quantize_masks(masks.cumsum(axis=2)), prepend=0).clip(max=1)
        return np.maximum(masks, 0, out=masks)
