"""The masks of a run as multiples of Walsh, Fourier or raster patterns on a common pedestal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import IndexedMasks, Indices
from devices.typing import Array

from ..banks.patterns import FourierBank, RasterBank, WalshBank
from ..numerics.transforms import FourierTransform, PatternTransform, RasterTransform
from ..numerics.walsh import WalshTransform
from ..priors.stationary import StationaryGaussianPrior
from ..runs.run import Run

_MAX_UNEXPLAINED_ENERGY = 1e-4  # fraction of a recognised mask's; rounding to 8 bits leaves a tenth of this
_TOLERANCE = 0.01  # in mask values
_BLOCK_PIXELS = 2**17  # recognised at a time, so that other masks are rejected early


@dataclass(frozen=True, eq=False)
class ScanDesign:
    """Mask i is `pedestal` + Σⱼ amplitudes[i, j] × pattern indices[i, j]. Only a Fourier mask has a second term."""

    transform: PatternTransform
    pedestal: float  # 0 for signed and raster masks
    indices: Indices  # (exposures, 2), the lower first
    amplitudes: Array  # (exposures, 2)
    is_rectified: bool = False  # each mask also has even harmonics, which cancel between opposite phases

    @property
    def is_raster(self) -> bool:
        return isinstance(self.transform, RasterTransform)

    @cached_property
    def is_uniform(self) -> NDArray[np.bool_]:
        """(exposures,) True for all-on, all-off and uniform grey masks."""
        return (self.indices[:, 0] == 0) & (not self.is_raster)

    @cached_property
    def groups(self) -> Indices:
        """(exposures,) group indices, numbered by first exposure.

        A group is one pattern's distinct masks, such as a pair or four phases. A repeat of a mask starts another
        group, except that the uniform masks are one group.
        """
        exposures = np.arange(len(self.indices))
        keys = np.rint([*self.amplitudes.T * 1e4, self.indices[:, 0]])
        order = np.lexsort(keys)
        is_first = np.append(True, np.diff(keys[:, order]).any(axis=0))
        occurrences = np.empty_like(exposures)
        occurrences[order] = exposures - np.maximum.accumulate(exposures * is_first)
        labels = self.indices[:, 0] + self.transform.size * occurrences * ~self.is_uniform
        _, starts, groups = np.unique(labels, return_index=True, return_inverse=True)
        return starts.argsort().argsort()[groups]

    @cached_property
    def group_indices(self) -> Indices:
        """(groups, 2) pattern indices."""
        return self.indices[np.unique(self.groups, return_index=True)[1]]

    @cached_property
    def prior_variances(self) -> Array:
        """(size,) variance of each pattern's coefficient in photographs."""
        return self.transform.compute_variances(StationaryGaussianPrior.power_law(self.transform.shape).spectrum)

    @cached_property
    def edge_densities(self) -> Array:
        """(groups,) sign changes per pixel of a Walsh pattern; 0 for other patterns."""
        if not isinstance(self.transform, WalshTransform):
            return np.zeros(len(self.group_indices))
        sequencies = np.column_stack(np.divmod(self.group_indices[:, 0], self.transform.grid[1]))
        return np.mean(sequencies / self.transform.grid, axis=1)


def find_design(run: Run) -> ScanDesign | None:
    """Return None unless the run's masks are all of one pattern bank, or are all Walsh or all Fourier masks."""
    parts = [chunk.masks for chunk in run.chunks if isinstance(chunk.masks, IndexedMasks)]
    if len(parts) == len(run.chunks) and len({part.bank.key for part in parts}) == 1:
        return _describe_bank_masks(IndexedMasks(parts[0].bank, np.concatenate([part.indices for part in parts])))
    shape = run.camera.shape
    return _recognize_masks(run, WalshTransform(shape)) or _recognize_masks(run, FourierTransform(shape))


def _describe_bank_masks(masks: IndexedMasks) -> ScanDesign | None:
    bank = masks.bank
    amplitudes = np.zeros((len(masks), 2))
    if isinstance(bank, RasterBank):
        amplitudes[:, 0] = len(bank) ** -0.5
        return ScanDesign(bank.transform, 0, np.column_stack([masks.indices] * 2), amplitudes)
    if isinstance(bank, WalshBank):
        pedestal = 0 if bank.signed else 0.5
        amplitudes[:, 0] = (1 - masks.indices % 2 * 2) * (1 - pedestal)
        return ScanDesign(bank.transform, pedestal, np.column_stack([masks.indices // 2] * 2), amplitudes)
    if not isinstance(bank, FourierBank):
        return None
    indices, phasors = bank.decode_indices(masks.indices)
    conjugates = bank.transform.conjugates[indices]
    pedestal = {"raised": 0.5, "rectified": 1 / np.pi, "signed": 0}[bank.waveform]
    depths = (1 if bank.waveform == "signed" else 0.5) / np.abs(bank.transform.phasors[indices])
    amplitudes = np.column_stack([phasors.real, phasors.imag * np.sign(indices - conjugates)]) * depths[:, None]
    amplitudes[indices == 0, 0] = bank.apply_waveform(phasors.real[indices == 0]) - pedestal
    pattern_indices = np.sort(np.column_stack([indices, conjugates]))
    return ScanDesign(bank.transform, pedestal, pattern_indices, amplitudes, bank.waveform == "rectified")


def _iterate_mask_blocks(run: Run) -> Iterator[Array]:
    for (masks, _), _ in run.iterate_dense_batches():
        yield from np.array_split(masks, min(-(-masks.size // _BLOCK_PIXELS), len(masks)))


def _recognize_masks(run: Run, transform: WalshTransform | FourierTransform) -> ScanDesign | None:
    is_fourier = isinstance(transform, FourierTransform)
    conjugates = transform.conjugates if isinstance(transform, FourierTransform) else np.arange(transform.size)
    pixel_count = run.camera.pixel_count
    batches = []
    for masks in _iterate_mask_blocks(run):
        # On a side that is not a power of two, a Walsh pattern's mean is not 0.
        centres = masks.mean(axis=(1, 2)) if is_fourier else (masks.max(axis=(1, 2)) + masks.min(axis=(1, 2))) / 2
        deviations = (masks - centres[:, None, None]).astype(np.float32)
        energies = np.einsum("ijk,ijk->i", deviations, deviations, dtype=float) / pixel_count
        products = transform.transform(deviations)
        peaks = np.abs(products).argmax(axis=1) * (energies > 1e-12)
        indices = np.sort(np.column_stack([peaks, conjugates[peaks]]))
        amplitudes = np.take_along_axis(products, indices, 1).astype(float) / pixel_count
        amplitudes[indices[:, 0] == indices[:, 1], 1] = 0
        if np.any(np.sum(amplitudes**2, axis=1) < (1 - _MAX_UNEXPLAINED_ENERGY) * energies - 1e-12):
            return None
        amplitudes[amplitudes**2 < _TOLERANCE**2 * energies[:, None]] = 0
        batches.append((centres, indices, amplitudes))
    centres, indices, amplitudes = (np.concatenate(column) for column in zip(*batches, strict=True))
    is_uniform = indices[:, 0] == 0
    if is_uniform.all() or np.ptp(centres[~is_uniform]) > _TOLERANCE:
        return None
    pedestal = float(centres[~is_uniform].mean())
    if run.camera.signed:
        if abs(pedestal) > _TOLERANCE:
            return None
        pedestal = 0
    amplitudes[is_uniform, 0] = centres[is_uniform] - pedestal
    return ScanDesign(transform, pedestal, indices, amplitudes)
