"""A fixed scan: signed atoms in an order that does not depend on the readings."""

from collections.abc import Callable

import numpy as np

from devices.typing import Array, Shape

from ...measurement import Batch, Bench
from ...numerics.transforms import PatternTransform
from ...numerics.walsh import Indices
from ...reconstruction.coefficients import AtomSource, CoefficientReconstructor, Coefficients
from ..composed import ComposedStrategy
from ..differential import DifferentialEncoder


class ScanSelector:
    """Without a budget, shows each atom of `order` once. A larger budget repeats the order."""

    def __init__(self, bench: Bench, get_atoms: AtomSource, order: Indices) -> None:
        self._encoder = DifferentialEncoder(bench.camera)
        self._get_atoms = get_atoms
        self._order = order

    def ask(self, max_exposures: int | None) -> Batch | None:
        start = self._encoder.completed_atom_count
        count = self._encoder.get_max_atom_count(max_exposures)
        if max_exposures is None:
            count = min(count, len(self._order) - start)
        if count <= 0:
            return None
        indices = self._order[(start + np.arange(count)) % len(self._order)]
        return self._encoder.encode_atoms(indices, self._get_atoms(indices))

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._encoder.count_exposures(batch)


def build_scan(
    bench: Bench, get_atoms: AtomSource, order: Indices, estimate_image: Callable[[Coefficients], Array]
) -> ComposedStrategy:
    """`get_atoms` gives unit-norm atoms, and `order` is a permutation of their indices."""
    reconstructor = CoefficientReconstructor(bench, get_atoms, len(order), estimate_image)
    return ComposedStrategy(ScanSelector(bench, get_atoms, order), reconstructor)


def build_pattern_scan(
    bench: Bench, transform: PatternTransform, order: Indices, invert: Callable[[Coefficients], Array]
) -> ComposedStrategy:
    """`invert` takes inner products with the transform's patterns, whose squared norm is the pixel count."""
    pixel_count = bench.camera.pixel_count

    def get_atoms(indices: Indices) -> Array:
        return transform.make_patterns(indices).reshape(len(indices), -1) / pixel_count**0.5

    def estimate_image(coefficients: Coefficients) -> Array:
        indices, values, variances = coefficients
        return invert(Coefficients(indices, values * pixel_count**0.5, variances * pixel_count))

    return build_scan(bench, get_atoms, order, estimate_image)


def validate_training_shape(bench: Bench, shape: Shape) -> None:
    if tuple(shape) != tuple(bench.camera.shape):
        raise ValueError(f"the training images have the shape {tuple(shape)}, but the camera has {bench.camera.shape}")
