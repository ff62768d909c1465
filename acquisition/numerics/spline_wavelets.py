"""Orthonormal spline wavelets along one axis of any length, and compact profiles that approximate them.

Level 0 is the pixels. Each further level has half as many B-splines, rounded up. Order 1 gives the Haar wavelets, and
order 3 the quadratic Battle-Lemarié wavelets.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import polar

from devices.typing import Array

HAAR, QUADRATIC = 1, 3
_HALF_WIDTH = 2  # B-splines of the finer level on each side of a quadratic profile's central pair


class AxisLevel(NamedTuple):
    """One level. Each matrix has a row for each low-pass position, then one for each high-pass position."""

    transform: Array  # (size, size) orthogonal: the finer level's approximation -> this level's coefficients
    profiles: Array  # (size, pixels) compact approximations of the basis functions, of peak magnitude 1
    basis: Array  # (size, pixels) the orthonormal basis functions

    @property
    def size(self) -> int:
        return len(self.transform)

    @property
    def low_count(self) -> int:
        return (self.size + 1) // 2


@lru_cache(8)
def make_axis_levels(length: int, order: int, level_count: int) -> tuple[AxisLevel, ...]:
    """Return levels 1 to `level_count`. A level with one input passes it through."""
    splines = approximation = np.eye(length)
    levels = []
    for _ in range(level_count):
        size = len(splines)
        coarse_splines = _make_refinement(size, order) @ splines
        low = polar(coarse_splines @ approximation.T)[0]
        differences = np.eye(size)[: size - 1 : 2] - np.eye(size)[1::2]
        high = polar(differences - differences @ low.T @ low)[0] if size > 1 else differences
        transform = np.vstack([low, high])
        basis = transform @ approximation
        positions = np.r_[: len(low), : len(high)]
        profiles = np.sign(basis.round(9)) if order == HAAR else _fit_profiles(basis, splines, positions)
        matrices = transform, profiles / np.abs(profiles).max(axis=1, keepdims=True), basis
        levels.append(AxisLevel(*(matrix.astype(np.float32) for matrix in matrices)))
        splines, approximation = coarse_splines, basis[: len(low)]
    return tuple(levels)


def _make_refinement(size: int, order: int) -> Array:
    """Return the (coarse, fine) two-scale matrix. Its columns sum to 1, so each level's B-splines do too."""
    fine = np.arange(size)
    parents = np.eye((size + 1) // 2)
    if order == HAAR:
        return parents[:, fine // 2]
    neighbours = np.clip(fine // 2 + 2 * (fine % 2) - 1, 0, len(parents) - 1)
    return 0.75 * parents[:, fine // 2] + 0.25 * parents[:, neighbours]


def _fit_profiles(basis: Array, splines: Array, positions: np.ndarray) -> Array:
    """Fit each basis function by least squares with the B-splines around its position."""
    profiles = np.empty_like(basis)
    for row, position in enumerate(positions):
        nearby = splines[max(2 * position - _HALF_WIDTH, 0) : 2 * position + 2 + _HALF_WIDTH]
        profiles[row] = np.linalg.solve(nearby @ nearby.T, nearby @ basis[row]) @ nearby
    return profiles
