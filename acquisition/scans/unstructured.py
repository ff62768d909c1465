"""The readings of arbitrary masks, such as random or speckle masks, corrected as far as their statistics allow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn

from devices.mask_bank import Indices
from devices.typing import Array, Shape

from ..measurement import get_max_batch_size
from ..priors.stationary import StationaryGaussianPrior
from ..runs.run import MaskSequence, Run
from .levels import MIN_RELATIVE_LIGHT, MIN_WINDOW, describe_light_change, find_outliers, fit_level

_MIN_OPEN_FRACTION = 0.05  # a narrower mask can fall on one bright or dark detail
_MAX_SPREAD = 2  # factor from the median, in a comparable mask's mean and in the std of its reading


@dataclass(frozen=True, eq=False)
class Projections:
    shape: Shape
    get_masks: Callable[[Indices], Array]  # (count,) rows -> (count, rows, columns)
    values: Array  # (count, channels)
    signed: bool

    def iterate_batches(self) -> Iterator[tuple[Array, Array]]:
        """Yield masks and their values."""
        batch_size = get_max_batch_size(self.shape[0] * self.shape[1])
        for start in range(0, len(self.values), batch_size):
            rows = np.arange(start, min(start + batch_size, len(self.values)))
            yield self.get_masks(rows), self.values[rows]

    def select_rows(self, rows: Indices) -> Projections:
        return Projections(self.shape, lambda subset: self.get_masks(rows[subset]), self.values[rows], self.signed)


def load_projections(run: Run, values: Array) -> Projections:
    """Return the run's masks with these (exposures, channels) values."""
    masks = MaskSequence(run)
    return Projections(run.camera.shape, lambda rows: np.array([masks[row] for row in rows]), values, run.camera.signed)


def correct_light(projections: Projections) -> tuple[Projections, tuple[str, ...]]:
    """Return the values in the light of the start, with NaN for outliers, and notes.

    Wide masks with similar statistics give nearly equal readings, so those track the light and expose a dropout.
    """
    values = projections.values
    if projections.signed:
        return projections, ()
    means, stds = _describe_masks(projections)
    is_comparable = _is_typical(means) & _is_typical(stds) & (means > _MIN_OPEN_FRACTION)
    signal = np.where(is_comparable, values.mean(axis=1), np.nan)
    if np.count_nonzero(np.isfinite(signal)) < max(len(signal) / 2, MIN_WINDOW / 2):
        return projections, ()
    level = fit_level(signal, np.ones(len(signal)), means - np.median(means))
    usual_level = np.median(level.trend)
    is_outlier = find_outliers(signal - level.trend - level.slope * (means - np.median(means)))
    is_outlier &= np.abs(signal - level.trend) > 0.1 * abs(usual_level)
    if abs(usual_level) <= 3 * np.nanmedian(np.abs(signal - level.trend)):  # AC-coupled: there is no level to divide by
        return replace(projections, values=np.where(is_outlier[:, None], np.nan, values)), ()
    light = level.trend / usual_level
    is_lit = light > MIN_RELATIVE_LIGHT
    light /= light[is_lit][0]
    values = values / np.where(is_lit & ~is_outlier, light, np.nan)[:, None]
    return replace(projections, values=values), describe_light_change(light[is_lit])


def subtract_pairs(projections: Projections) -> Projections | None:
    """Return the differences of consecutive complementary masks, or None if the masks are not all such pairs."""
    if projections.signed:
        return None
    pair_count = len(projections.values) // 2
    even_rows = 2 * np.arange(pair_count)

    def combine_masks(sign: int) -> Callable[[Indices], Array]:
        def get_masks(pairs: Indices) -> Array:
            masks = projections.get_masks(np.add.outer(2 * pairs, [0, 1]).ravel())
            return masks[::2] + sign * masks[1::2]

        return get_masks

    differences = projections.values[even_rows] - projections.values[even_rows + 1]
    sums = Projections(projections.shape, combine_masks(1), differences, signed=False)
    if not pair_count or not all(np.allclose(masks, 1, atol=0.01) for masks, _ in sums.iterate_batches()):
        return None
    return Projections(projections.shape, combine_masks(-1), differences, signed=True)


def drop_missing(projections: Projections) -> Projections:
    return projections.select_rows(np.flatnonzero(np.isfinite(projections.values).all(axis=1)))


def _describe_masks(projections: Projections) -> tuple[Array, Array]:
    """Return each mask's (count,) mean, and the standard deviation of its reading over photographs."""
    spectrum = StationaryGaussianPrior.power_law(projections.shape).spectrum.ravel()
    batches = []
    for masks, _ in projections.iterate_batches():
        powers = dctn(masks.astype(np.float32), axes=(1, 2), norm="ortho").reshape(len(masks), -1) ** 2
        batches.append([masks.mean(axis=(1, 2)), np.sqrt(powers[:, 1:] @ spectrum[1:])])
    means, stds = np.concatenate(batches, axis=1)
    return means, stds


def _is_typical(values: Array) -> NDArray[np.bool_]:
    median = np.median(values)
    return (values >= median / _MAX_SPREAD) & (values <= median * _MAX_SPREAD)
