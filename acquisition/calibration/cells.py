"""Measurement of the light in many disjoint cells of the field, multiplexed in groups."""

from functools import cache, partial
from itertools import count
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from .calibration import Calibration
from .repeats import measure_similar_masks
from .sampler import MaskSpec, Sampler

_GROUP_SIZES = np.array([2039, 503, 127, 31, 7])


def plan_groups(sampler: Sampler, calibration: Calibration, cell_count: int, cell_light: float) -> tuple[int, float]:
    """The group size of nearly least error, and a cell's standard error after one pass.

    Large groups suppress the detector's noise, and small ones the lamp's flicker.
    """
    sizes = np.minimum(_GROUP_SIZES, cell_count)
    variances = 4 * sampler.compute_variance(sizes * cell_light / 2, calibration) / (sizes + 1)
    best = np.argmax(variances <= 1.3 * variances.min())
    return int(sizes[best]), float(np.sqrt(variances[best]))


def measure_cells(
    sampler: Sampler, calibration: Calibration, labels: NDArray[np.intp], cell_light: float, pass_count: int
) -> tuple[Array, Array]:
    """The (cells,) light in white pixels, and its standard errors.

    labels: (rows, columns) each pixel's cell, or -1 for a pixel that stays closed.
    cell_light: the light that a cell is expected to have.
    """
    cell_count = int(labels.max()) + 1
    group_count = -(-cell_count // plan_groups(sampler, calibration, cell_count, cell_light)[0])
    rng = np.random.default_rng(cell_count)
    positions, groups = np.divmod(rng.permutation(cell_count), group_count)
    # Random signs give every mask about half of the light, so that drift and nonlinearity affect all alike.
    hadamard = _make_paley_matrix(int(positions.max()) + 1)
    patterns = hadamard * rng.choice(np.array([-1, 1], np.int8), hadamard.shape[1])

    def render_mask(row: NDArray[np.int8], pixels: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.bool_]:
        mask = np.zeros(labels.shape, bool)
        mask.reshape(-1)[pixels] = row[columns] > 0
        return mask

    open_pixels = np.flatnonzero(labels >= 0)
    pixel_cells = labels.flat[open_pixels]
    masks: list[MaskSpec] = []
    for group in range(group_count):
        is_member = groups[pixel_cells] == group
        pixels, columns = open_pixels[is_member], positions[pixel_cells[is_member]]
        masks += [partial(render_mask, row, pixels, columns) for row in patterns]
    level = cell_light * cell_count / group_count / 2
    values, errors = measure_similar_masks(sampler, masks, calibration, pass_count, level)
    light = (values @ calibration.channel_weights).reshape(group_count, -1) @ patterns * (2 / len(patterns))
    group_errors = np.linalg.norm(errors.reshape(group_count, -1), axis=1) * (2 / len(patterns))
    return light[groups, positions], group_errors[groups]


@cache
def _make_paley_matrix(min_columns: int) -> NDArray[np.int8]:
    """(p + 1, p) orthogonal columns of ±1 that each sum to 0, for the next prime p that is 3 modulo 4."""
    candidates = (number for number in count(min_columns) if number % 4 == 3)
    prime = next(number for number in candidates if all(number % factor for factor in range(2, isqrt(number) + 1)))
    signs = np.full(prime, -1, np.int8)
    signs[np.arange(1, prime) ** 2 % prime] = 1
    return np.vstack([[np.roll(signs, shift) for shift in range(prime)], np.ones(prime, np.int8)])
