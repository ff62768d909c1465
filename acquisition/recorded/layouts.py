"""Orderings and pairings of readings, and checks that no other one fits the readings far better."""

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices
from devices.typing import Array, Shape

from ..numerics.walsh import WalshTransform, map_sequency_to_natural
from ..priors.stationary import StationaryGaussianPrior
from ..scans.diagnosis import MIN_DIAGNOSED_COUNT, compute_spectral_decay

_ORDERING_ADVICE = {
    "hadamard": "the rows of Sylvester's matrix: use the patterns hadamard",
    "walsh": "kron(W, W) with W in sequency order: use the patterns walsh",
    "sequency": "the whole matrix sorted by sequency: use the patterns sequency",
    "radial": "an order from coarse to fine, such as zigzag or cake-cutting: give each one's index as an index column",
}
_MIN_DECAY_GAIN = 0.15
_MIN_DECAY_GAIN_Z_SCORE = 5
_MIN_DENSITY = 0.05  # the median magnitude over the 90th percentile; about 0.2 in photographs
_COMPARED_ROW_COUNT = 16
_MIN_COMPLETE_FRACTION = 0.9
_MAX_ROUGHNESS_RATIO = 0.8
_MAX_PAIR_SUM_SCATTER = 0.3  # relative to that of the differences


def map_to_sequency(ordering: str, indices: Indices, shape: Shape) -> Indices:
    """Return the `WalshTransform` indices of patterns that are numbered in `ordering`."""
    if ordering == "walsh":
        return indices
    if ordering == "radial":
        return WalshTransform(shape).order_by_sequency()[indices]
    if ordering == "sequency":
        indices = map_sequency_to_natural(shape[0] * shape[1])[indices]
    rows, columns = (np.argsort(map_sequency_to_natural(side)) for side in shape)
    return rows[indices // shape[1]] * shape[1] + columns[indices % shape[1]]


def map_to_pixels(ordering: str, indices: Indices, shape: Shape) -> Indices:
    """Return the flat pixel indices of a raster scan. In a serpentine one, every other row runs backwards."""
    rows, columns = np.divmod(indices, shape[1])
    return np.where((rows % 2 > 0) & (ordering == "serpentine"), (rows + 1) * shape[1] - 1 - columns, indices)


def validate_raster_direction(ordering: str, indices: Indices, signal: Array, shape: Shape) -> None:
    """Raise ValueError if adjacent rows agree far better with every other row reversed."""
    roughness = {}
    for name in ("raster", "serpentine"):
        image = np.full(shape, np.nan)
        image.flat[map_to_pixels(name, indices, shape)] = signal
        steps = np.abs(np.diff(image, axis=0))
        if np.count_nonzero(np.isfinite(steps)) < MIN_DIAGNOSED_COUNT:
            return
        roughness[name] = np.nanmean(steps)
    # A pixel checkerboard also becomes smoother, but differs as much within its rows as between them.
    is_anisotropic = np.nanmedian(np.abs(np.diff(signal))) < _MAX_ROUGHNESS_RATIO * roughness[ordering]
    best = min(roughness, key=roughness.__getitem__)
    if is_anisotropic and roughness[best] < _MAX_ROUGHNESS_RATIO * roughness[ordering]:
        raise ValueError(f"every other row of the {ordering} scan is evidently reversed: use the patterns {best}")


def are_differences(signal: Array) -> bool:
    """Whether (exposures,) readings scatter about 0, as coefficients do, and not about half of the light."""
    signal = signal[np.isfinite(signal)]
    return bool(max(np.sum(signal > 0), np.sum(signal < 0)) < 0.9 * len(signal))


def diagnose_ordering(
    ordering: str, indices: Indices, signal: Array, is_negative: NDArray[np.bool_], shape: Shape
) -> tuple[str, ...]:
    """Compare the (exposures,) readings in each ordering, by their decay with frequency and by their picture.

    Raise ValueError if another ordering is far better by both measures. Return a note if only its picture is.
    """
    is_finite = np.isfinite(signal)
    if (count := np.count_nonzero(is_finite)) < MIN_DIAGNOSED_COUNT:
        return ()
    indices, deviations = indices[is_finite], signal[is_finite] - np.median(signal[is_finite])
    magnitudes = np.abs(deviations)
    if np.median(magnitudes) < _MIN_DENSITY * np.quantile(magnitudes, 0.9):
        return ()  # an exactly symmetric or periodic target, whose few coefficients may fit any ordering
    transform = WalshTransform(shape)
    variances = transform.compute_variances(StationaryGaussianPrior.power_law(shape).spectrum)
    sequencies = {name: map_to_sequency(name, indices, shape) for name in _ORDERING_ADVICE}
    decays = {name: compute_spectral_decay(magnitudes, variances[sequencies[name]]) for name in sequencies}
    best, is_smoother = max(decays, key=decays.__getitem__), False
    if len(np.unique(indices)) > _MIN_COMPLETE_FRACTION * transform.size:  # else coarse patterns are always smoother
        weights = np.where(is_negative[is_finite], -deviations, deviations)
        images = transform.adjoint(np.array([np.bincount(row, weights, transform.size) for row in sequencies.values()]))
        roughness = dict(zip(sequencies, map(_measure_roughness, images), strict=True))
        best = min(roughness, key=roughness.__getitem__)
        if not (is_smoother := roughness[best] < _MAX_ROUGHNESS_RATIO * roughness[ordering]):
            return ()
    gain, min_decay = decays[best] - decays[ordering], _MIN_DECAY_GAIN_Z_SCORE / count**0.5
    if gain > max(_MIN_DECAY_GAIN, min_decay):
        raise ValueError(f"the readings don't fit the order of {ordering} patterns. They fit {_ORDERING_ADVICE[best]}")
    if is_smoother and gain > 0 and decays[best] > min_decay:
        return (f"The order of the patterns is doubtful. The readings better fit {_ORDERING_ADVICE[best]}.",)
    return ()


def _measure_roughness(image: Array) -> float:
    """The ℓ½ quasi-norm of the gradient, which favours flat areas with sharp edges."""
    return float(sum(np.sqrt(np.abs(np.diff(image, axis=axis))).sum() for axis in (0, 1)) ** 2)


def validate_pairing(signal: Array, pairs: bool) -> None:
    """Raise ValueError if (exposures,) readings are complementary in another way than `pairs` says."""
    half_count = len(signal) // 2
    if half_count < MIN_DIAGNOSED_COUNT:
        return
    if _are_complementary(signal[:-1:2], signal[1::2]):
        if not pairs:
            raise ValueError("consecutive readings have a constant sum, as complementary masks do: set pairs (--pairs)")
    elif _are_complementary(signal[:half_count], signal[half_count : 2 * half_count]):
        raise ValueError(
            "the second half of the readings complements the first: "
            "give the halves as two columns with pairs (--pairs), or add a polarity column"
        )
    elif pairs and are_differences(signal):
        raise ValueError("the readings have both signs, and no constant pair sum, so they are differences: omit pairs")


def validate_channel_pairing(values: Array) -> None:
    """Raise ValueError if (exposures, 2) readings are complementary, as their largest deviations show on any bench."""
    if values.shape[1] != 2 or len(values := values[np.isfinite(values).all(axis=1)]) < MIN_DIAGNOSED_COUNT:
        return
    deviations = values - np.median(values, axis=0)
    largest = np.argsort(np.abs(deviations).min(axis=1))[-_COMPARED_ROW_COUNT:]
    is_opposite = np.sign(deviations[largest]).prod(axis=1) < 0
    # Under the uniform mask, whose deviations are the largest, even two complementary colours rise together.
    if is_opposite[-1] and is_opposite.sum() >= _COMPARED_ROW_COUNT - 1:
        raise ValueError("one column of readings falls where the other rises, as in a pair: set pairs (--pairs)")


def _are_complementary(first: Array, second: Array) -> bool:
    is_finite = np.isfinite(first + second)
    if not is_finite.any():
        return False
    sums, differences = (first + second)[is_finite], (first - second)[is_finite]
    sum_scatter, difference_scatter = (np.quantile(np.abs(x - np.median(x)), 0.9) for x in (sums, differences))
    return bool(sum_scatter < _MAX_PAIR_SUM_SCATTER * difference_scatter)
