"""The paper's compressed sensing baseline: random projections, and the LASSO in the learned dictionary."""

import numpy as np

from devices.typing import Array

from ...measurement import Bench
from ...model import Model
from ...numerics.spams_library import import_spams
from ...numerics.walsh import Indices
from ...reconstruction.coefficients import Coefficients
from ...reconstruction.sparse import solve_cross_validated_lasso
from ..composed import ComposedStrategy
from ..differential import needs_dithering
from ..options import StrategyOptions
from .scan import build_scan

_CHUNK_SIZE = 256  # random vectors in memory at once


def build_lasso(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    assert model is not None
    assert model.tree is not None
    import_spams()  # fail before the first exposure
    dictionary = model.tree.atoms
    pixel_count = bench.camera.pixel_count

    def make_random_vectors(indices: Indices) -> Array:
        vectors = np.array([np.random.default_rng([index, 1]).standard_normal(pixel_count) for index in indices])
        if needs_dithering(bench.camera):
            vectors = np.sign(vectors)  # few levels can't show Gaussian vectors; Rademacher vectors are equivalent
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def estimate_image(coefficients: Coefficients) -> Array:
        chunks = np.array_split(coefficients.indices, len(coefficients.indices) // _CHUNK_SIZE + 1)
        matrix = np.vstack([make_random_vectors(chunk) @ dictionary.T for chunk in chunks])
        codes = solve_cross_validated_lasso(matrix * pixel_count**0.5, coefficients.values.T * pixel_count**0.5)
        return dictionary.T @ codes.T

    return build_scan(bench, make_random_vectors, np.arange(pixel_count), estimate_image)
