"""Decode differential measurements into the coefficients of signed atoms.

An atom is shown as two masks, its positive and its negative part, and the readings are subtracted. That cancels the
offset, the leakage through closed pixels, and slow drift except for a small factor on the coefficient itself. A signed
camera takes the atom in one exposure. A mask's tag is `atom index × exposures per atom`, plus 1 for a negative part.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from devices.camera import Description
from devices.mask_bank import IndexedMasks, Masks, concatenate_masks
from devices.typing import Array

from ..banks.pairs import PairBank
from ..measurement import Batch, Bench, Picture
from ..numerics.walsh import Indices

AtomSource = Callable[[Indices], Array]  # (count,) atom indices -> (count, pixels) atoms

_ROUNDING_ERROR = 1e-12  # relative; the noise of a noiseless bench


class Coefficients(NamedTuple):
    indices: Indices  # (count,) of the atoms
    values: Array  # (count, channels); NaN where a reading was unusable
    variances: Array  # (count, channels)


def get_exposures_per_atom(camera: Description) -> int:
    return 1 if camera.signed else 2


def recover_atoms(batches: Iterable[Batch], atom_count: int, camera: Description) -> Array:
    """Return (atom_count, pixels) unit-norm atoms from their latest masks; zeros for an atom that was never shown."""
    parts = np.zeros((atom_count, 2, *camera.shape))
    for masks, tags in batches:
        parts[np.divmod(tags[tags >= 0], get_exposures_per_atom(camera))] = masks[tags >= 0]
    atoms = (parts[:, 0] - parts[:, 1]).reshape(atom_count, -1)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True).clip(_ROUNDING_ERROR)


class DifferentialDecoder:
    """Pairs consecutive exposures, also across batches. The atoms describe the scene without a (pixels,) flat field."""

    def __init__(self, bench: Bench, get_atoms: AtomSource, flat_field: Array | None = None) -> None:
        self._flat_field = flat_field
        self._valid_pixels = None if bench.valid_pixels is None else bench.valid_pixels.ravel()
        self._noise = bench.noise
        self._get_atoms = get_atoms
        self._part_count = get_exposures_per_atom(bench.camera)
        self._unpaired: tuple[Masks, Array] | None = None  # a positive part's mask and intensity

    def decode_batch(self, batch: Batch[Masks], intensity: Array) -> Coefficients | None:
        """Return the coefficients of the atoms that this batch completes, or None if it completes none."""
        masks, tags = batch
        if tags[0] < 0:
            return None  # reference masks
        if self._unpaired is not None:
            masks = concatenate_masks([self._unpaired[0], masks])
            intensity = np.concatenate([self._unpaired[1], intensity])
            tags = np.append(tags[0] - 1, tags)
        stop = len(tags) - len(tags) % self._part_count
        self._unpaired = (masks[stop:], intensity[stop:]) if stop < len(tags) else None
        if not stop:
            return None
        indices = tags[: stop : self._part_count] // self._part_count
        return self._compute_coefficients(indices, masks[:stop], intensity[:stop])

    def compute_gains(self, indices: Indices, masks: Masks) -> Array:
        """Return each atom's (count, 1) gain in the masks as shown, with their scaling, dimming and quantisation."""
        if isinstance(masks, IndexedMasks) and isinstance(masks.bank, PairBank):
            return masks.bank.gains.take(indices, axis=0)
        parts = np.asarray(masks).reshape(len(indices), self._part_count, -1)
        atoms = self._get_atoms(indices)
        lit_atoms = atoms if self._flat_field is None else atoms * self._flat_field
        gains = self._subtract_parts(np.vecdot(parts, lit_atoms[:, None]).reshape(-1, 1))
        if self._valid_pixels is not None:  # closed pixels count as a black scene, not as a loss of gain
            fractions = (atoms**2 @ self._valid_pixels / np.vecdot(atoms, atoms))[:, None]
            gains = np.divide(gains, fractions, out=np.ones_like(gains), where=fractions > 0)
        gains[gains == 0] = np.nan  # the masks were quantised to zero
        return gains

    def _compute_coefficients(self, indices: Indices, masks: Masks, intensity: Array) -> Coefficients:
        gains = self.compute_gains(indices, masks)
        variances = self._noise.compute_variance(intensity) + (_ROUNDING_ERROR * intensity) ** 2
        if self._part_count == 2:
            variances = variances[::2] + variances[1::2]
        return Coefficients(indices, self._subtract_parts(intensity) / gains, variances / gains**2)

    def _subtract_parts(self, values: Array) -> Array:
        return values if self._part_count == 1 else values[::2] - values[1::2]


def fill_closed_pixels(values: Array, open_sums: Array, closed_sums: Array) -> Array:
    """Return (count, channels) coefficients as if the closed pixels had the mean of the open ones.

    A partial scan would otherwise blur their black into the region. The (count,) sums are those of each atom.
    """
    return values + np.outer(closed_sums, open_sums @ values / (open_sums @ open_sums or 1))


class CoefficientReconstructor:
    """Averages repeated measurements of each atom, and maps the coefficients to an image with `estimate_image`."""

    def __init__(
        self, bench: Bench, get_atoms: AtomSource, atom_count: int, estimate_image: Callable[[Coefficients], Array]
    ) -> None:
        self._shape = (*bench.camera.shape, bench.camera.channels)
        self._decoder = DifferentialDecoder(bench, get_atoms)
        self._estimate_image = estimate_image
        self._get_atoms = get_atoms
        self._valid_pixels = None if bench.valid_pixels is None else bench.valid_pixels.ravel()
        self._region_sums = np.zeros((atom_count, 2))  # of each atom, over the valid pixels and over the others
        self._counts = np.zeros(atom_count)
        self._value_sums = np.zeros((atom_count, bench.camera.channels))
        self._variance_sums = np.zeros_like(self._value_sums)

    def tell(self, batch: Batch, intensity: Array) -> None:
        if (coefficients := self._decoder.decode_batch(batch, intensity)) is None:
            return
        is_usable = np.isfinite(coefficients.values).all(axis=1)
        indices = coefficients.indices[is_usable]
        if self._valid_pixels is not None and len(indices):
            regions = np.column_stack([self._valid_pixels, ~self._valid_pixels])
            self._region_sums[indices] = self._get_atoms(indices) @ regions
        np.add.at(self._counts, indices, 1)
        np.add.at(self._value_sums, indices, coefficients.values[is_usable])
        np.add.at(self._variance_sums, indices, coefficients.variances[is_usable])

    def picture(self) -> Picture:
        indices = np.flatnonzero(self._counts)
        if not len(indices):
            return Picture(np.zeros(self._shape))
        counts = self._counts[indices, None]
        values = fill_closed_pixels(self._value_sums[indices] / counts, *self._region_sums[indices].T)
        means = Coefficients(indices, values, self._variance_sums[indices] / counts**2)
        return Picture(self._estimate_image(means).reshape(self._shape))
