"""A nearest-neighbour prior on whole scenes: the training images in their principal components."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from devices.typing import Array, Shape

from ..numerics.resampling import flatten_stack, resample_stack
from .storage import StoredPart

_MAX_SEARCH_RANK = 128  # components that the neighbour search compares
_MAX_PROJECTED_MASKS = 48  # up to this count, distances are taken in the span of the masks


@dataclass(frozen=True, eq=False)
class Exemplars(StoredPart):
    basis: Array  # (rows, columns, components), orthonormal, by decreasing variance
    codes: Array  # (exemplars, components)
    neighbor_count: Array  # () the neighbour of rank i has a weight proportional to 1 / (i + neighbor_count)
    residual_fraction: Array  # () in [0, 0.5]: the relative amplitude of a new scene that its neighbours miss

    STORED_KEYS: ClassVar = {
        "basis": "basis",
        "codes": "codes",
        "neighbor_count": "reach",
        "residual_fraction": "novelty",
    }

    def __post_init__(self) -> None:
        if self.basis.ndim != 3 or self.codes.shape[1:] != self.basis.shape[2:]:
            raise ValueError(f"exemplar codes of shape {self.codes.shape} do not match the basis {self.basis.shape}")

    def resample_basis(self, shape: Shape) -> Exemplars:
        """Return a cached copy whose basis images have `shape`."""
        if shape not in self._resampled_cache:
            self._resampled_cache[shape] = replace(self, basis=resample_stack(self.basis, shape))
        return self._resampled_cache[shape]

    def compute_outlier_score(self, image: Array) -> float:
        """Return sin² of the angle from `image` to the mean exemplar, over its 95th percentile among exemplars."""
        mean, percentile = self._angle_statistics
        image = image.ravel().astype(float)
        return float((1 - (image @ mean) ** 2 / (image @ image * (mean @ mean) + 1e-100)) / percentile)

    def compute_local_moments(self, code: Array, mask_codes: Array) -> Array:
        """Return the (rank, rank) weighted second moments of the exemplars nearest to the (rank,) `code`.

        `mask_codes` is (masks, rank). The moments are shrunk towards the diagonal moments of all exemplars.
        """
        mask_count, rank = mask_codes.shape
        if mask_count <= _MAX_PROJECTED_MASKS:
            search_rank = min(4 * mask_count + 16, _MAX_SEARCH_RANK)
            projection = np.linalg.svd(mask_codes[:, :search_rank], full_matrices=False)[2].astype(np.float32)
            codes: Array = projection @ self._search_codes[: projection.shape[1]]
            code = projection @ code[: projection.shape[1]]
        else:
            codes = self._search_codes[: min(mask_count, rank)]
            code = code[: len(codes)]
        distances = np.einsum("ij,ij->j", codes, codes) - 2 * code @ codes
        count = min(len(distances), 500 + 5 * int(self.neighbor_count))
        nearest = np.argpartition(distances, count - 1)[:count]
        neighbors: Array = self.codes[nearest[np.argsort(distances[nearest])], :rank]
        weights = 1 / (np.arange(count) + self.neighbor_count)
        shrinkage = 1.5 * float(self.residual_fraction) ** 2
        neighbors = neighbors * np.sqrt((1 - shrinkage) * weights / weights.sum(), dtype=np.float32)[:, None]
        return (neighbors.T @ neighbors).astype(float) + np.diag(shrinkage * self._mean_squares[:rank])

    @cached_property
    def _resampled_cache(self) -> dict[Shape, Exemplars]:
        return {}

    @cached_property
    def _mean_squares(self) -> Array:
        return np.mean(self.codes**2, axis=0)

    @cached_property
    def _search_codes(self) -> Array:
        return np.ascontiguousarray(self.codes[:, :_MAX_SEARCH_RANK].T)

    @cached_property
    def _angle_statistics(self) -> tuple[Array, float]:
        images = self.codes[:: 1 + len(self.codes) // 300] @ flatten_stack(self.basis).T
        mean = images.mean(axis=0, dtype=float)
        squared_sines = 1 - (images @ mean) ** 2 / (np.vecdot(images, images) * (mean @ mean) + 1e-30)
        return mean, float(np.quantile(squared_sines, 0.95)) + 1e-3
