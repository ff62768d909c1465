"""Mask matrices as linear operators, and the conjugate gradient solver that works on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from devices.typing import Array

from ..numerics.transforms import PatternTransform
from ..numerics.walsh import Indices

_TOLERANCE = 1e-4  # of the preconditioned residual, relative
_MAX_ITERATIONS = 300


class MaskOperator(Protocol):
    def measure_images(self, images: Array) -> Array:
        """Return the (count, masks) inner products of (count, rows, columns) images with the masks."""

    def apply_adjoint(self, weights: Array) -> Array:
        """Return the (count, rows, columns) sums of the masks for (count, masks) weights."""


@dataclass(frozen=True, eq=False)
class DenseOperator:
    masks: Array  # (masks, rows, columns)

    def measure_images(self, images: Array) -> Array:
        return images.reshape(len(images), -1) @ self.masks.reshape(len(self.masks), -1).T

    def apply_adjoint(self, weights: Array) -> Array:
        return np.tensordot(weights, self.masks, 1)


@dataclass(frozen=True, eq=False)
class PatternOperator:
    transform: PatternTransform
    indices: Indices  # (masks,) distinct pattern indices

    def measure_images(self, images: Array) -> Array:
        return self.transform.transform(images)[:, self.indices]

    def apply_adjoint(self, weights: Array) -> Array:
        padded_weights = np.zeros((len(weights), self.transform.size))
        padded_weights[:, self.indices] = weights
        return self.transform.adjoint(padded_weights)


def solve_conjugate_gradient(apply_matrix: Callable[[Array], Array], targets: Array, diagonal: Array) -> Array:
    """Solve `apply_matrix(x) = targets` for (count, masks) arrays as one system, with `diagonal` as preconditioner."""
    scale = diagonal**-0.5
    matrix = LinearOperator(
        (targets.size, targets.size),
        lambda vector: (apply_matrix(vector.reshape(targets.shape) * scale) * scale).ravel(),
        dtype=float,
    )
    solution, _ = cg(matrix, (targets * scale).ravel(), rtol=_TOLERANCE, maxiter=_MAX_ITERATIONS)
    return solution.reshape(targets.shape) * scale
