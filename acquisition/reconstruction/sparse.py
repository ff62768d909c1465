"""Reconstruction in a dictionary of whole-image atoms: the LASSO, and projection on the atoms' span."""

from dataclasses import dataclass, replace

import numpy as np

from devices.typing import Array

from ..measurement import Batch, Picture
from ..numerics.spams_library import import_spams
from .interface import Reconstructor

_FOLD_COUNT = 5


def solve_lasso(matrix: Array, readings: Array, penalty: float) -> Array:
    """Return (count, atoms) codes that minimise ½‖matrix @ code − y‖² + penalty‖code‖₁ for each row y of `readings`."""
    spams = import_spams()
    targets = np.asfortranarray(readings.T, float)
    return spams.lasso(targets, D=np.asfortranarray(matrix, float), lambda1=penalty, numThreads=1).T.toarray()


def list_penalties(matrix: Array, readings: Array) -> Array:
    """Return a decreasing grid of penalties, from the median of those at which a row's code becomes zero."""
    return np.median(np.abs(readings @ matrix).max(axis=1)) * np.geomspace(1, 1e-4, 17)


def solve_cross_validated_lasso(matrix: Array, readings: Array) -> Array:
    """Return `solve_lasso` at the penalty of least cross-validation error. `matrix` is (masks, atoms)."""
    fold_indices = np.arange(len(matrix)) % _FOLD_COUNT
    folds = [fold_indices == index for index in range(_FOLD_COUNT)] if len(matrix) >= _FOLD_COUNT else []

    def compute_validation_error(penalty: float) -> float:
        error = 0.0
        for is_validation in folds:
            is_training = ~is_validation
            codes = solve_lasso(matrix[is_training], readings[:, is_training], penalty * np.mean(is_training))
            error += np.sum((codes @ matrix[is_validation].T - readings[:, is_validation]) ** 2)
        return error

    return solve_lasso(matrix, readings, min(list_penalties(matrix, readings)[::-1], key=compute_validation_error))


@dataclass(frozen=True, eq=False)
class SpanReconstructor:
    """Projects another reconstructor's image on the span of orthonormal (atoms, pixels) `atoms`."""

    reconstructor: Reconstructor
    atoms: Array

    def tell(self, batch: Batch, intensity: Array) -> None:
        self.reconstructor.tell(batch, intensity)

    def picture(self) -> Picture:
        picture = self.reconstructor.picture()
        coefficients = self.atoms @ picture.image.reshape(self.atoms.shape[1], -1)
        return replace(picture, image=(self.atoms.T @ coefficients).reshape(picture.image.shape), error_map=None)
