"""The learned prior of the Gaussian reconstructor, and the generic one that ships with the package."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from devices.typing import Array

from ..io.npz import Arrays
from .exemplars import Exemplars
from .patch_gmm import PatchGmm
from .refiner import Refiner
from .shipped import load_shipped_weights
from .storage import flatten_groups, split_groups, validate_weights

NORMALIZED_RMS = 0.5  # priors describe images of this RMS, which makes them invariant to brightness


@dataclass(frozen=True, eq=False)
class Prior:
    scales: tuple[PatchGmm, ...]  # one per pyramid level, finest first; the last also serves all coarser levels
    exemplars: Exemplars | None = None  # present if the training images are aligned and similar
    refiner: Refiner | None = None  # present if it outperforms the generic refiner
    wavelet_weights: Arrays | None = None  # of the accurate wavelet network, if they outperform the shipped ones

    def __post_init__(self) -> None:
        if self.wavelet_weights is not None:
            shapes = {name: weight.shape for name, weight in load_shipped_weights("accurate").items()}
            validate_weights(self.wavelet_weights, shapes)

    def to_arrays(self) -> Arrays:
        parts = {f"scale{level}": gmm for level, gmm in enumerate(self.scales)}
        optional_parts = {"examples": self.exemplars, "refiner": self.refiner}
        groups = {key: part.to_arrays() for key, part in (parts | optional_parts).items() if part}
        groups["wavelet"] = {key: array.astype(np.float16) for key, array in (self.wavelet_weights or {}).items()}
        return flatten_groups(groups)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        groups = split_groups({key: array.astype(np.float32) for key, array in arrays.items() if "." in key})
        exemplars = Exemplars.from_arrays(groups.pop("examples")) if "examples" in groups else None
        refiner = Refiner.from_arrays(groups.pop("refiner")) if "refiner" in groups else None
        wavelet_weights = groups.pop("wavelet", None)
        scales = tuple(PatchGmm.from_arrays(groups[f"scale{level}"]) for level in range(max(len(groups), 1)))
        return cls(scales, exemplars, refiner, wavelet_weights)


def normalize_rms(images: Array) -> Array:
    """Scale each of (count, rows, columns) `images` to `NORMALIZED_RMS`, in float32."""
    rms = np.sqrt(np.einsum("nij,nij->n", images, images) / images[0].size)
    return (images * (NORMALIZED_RMS / (rms + 1e-30))[:, None, None]).astype(np.float32)


@cache
def load_generic_prior() -> Prior:
    """Return the prior for arbitrary scenes."""
    mixture = PatchGmm.from_arrays(load_shipped_weights("mixture"))
    return Prior((mixture,), refiner=Refiner(load_shipped_weights("refiner")))
