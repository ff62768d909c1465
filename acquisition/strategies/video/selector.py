"""Selects and orders the masks of each frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices

from ...banks.pyramid import shuffle_range
from ...numerics.haar_pyramid import Floats
from ...reconstruction.video.estimator import VideoEstimator, add_mean_variances
from ...reconstruction.video.sensing import Sensing

_EXPOSURES_PER_VALIDATION_MASK = 40
_EXPOSURES_PER_REPEATED_MASK = 20  # at least
_STILL_BONUS = 3.0  # a still detail's reading also serves later frames
_STILL_RATIO = 10.0  # a detail counts as still if its change has this much less variance than its error


class Selection(NamedTuple):
    indices: Indices  # (exposures,) in the order of play
    is_validation: NDArray[np.bool_]  # for each mask that is not a reference


class VideoSelector:
    """A frame has references, the top masks, the last frame's outliers twice, validation masks, and then details.

    Validation masks are a uniform sample of the bank. They check the error estimate, and find what no forecast expects.
    """

    def __init__(self, sensing: Sensing) -> None:
        self._sensing = sensing
        bank = sensing.bank
        self._validation_order = bank.top_count + shuffle_range(bank.dark_index - bank.top_count)
        self._validation_count = 0

    def select_masks(self, exposure_count: int, estimators: Sequence[VideoEstimator], outliers: Indices) -> Selection:
        """`estimators` has one for each channel."""
        sensing = self._sensing
        references = sensing.get_reference_indices(exposure_count)
        mask_count = exposure_count - len(references)
        count = max(exposure_count // _EXPOSURES_PER_VALIDATION_MASK, 1)
        validation = self._validation_order.take(self._validation_count + np.arange(count), mode="wrap")
        self._validation_count = (self._validation_count + count) % len(self._validation_order)
        repeats = np.repeat(outliers[: max(exposure_count // _EXPOSURES_PER_REPEATED_MASK, 1)], 2)
        required = np.concatenate([validation, np.arange(sensing.bank.top_count), repeats])

        brightest = max(estimators, key=lambda estimator: estimator.brightness)
        errors, changes = sum(
            np.array(estimator.forecast) * (estimator.brightness / brightest.brightness) ** 2
            for estimator in estimators
        )  # type: ignore[misc]
        weights = brightest.is_valid_cell * (1 + _STILL_BONUS * errors / (errors + _STILL_RATIO * changes))
        details = sensing.select_details(mask_count - len(required), errors, weights, brightest.compute_relative_noise)
        indices = np.resize(np.concatenate([required, details]), mask_count)  # repeats them if the bank is exhausted

        order = self._order_masks(indices, changes)
        is_reference = np.zeros(exposure_count, bool)
        is_reference[np.linspace(0, exposure_count - 1, len(references)).round().astype(int)] = True
        batch = np.empty(exposure_count, np.int64)
        batch[is_reference] = references
        batch[~is_reference] = indices[order]
        return Selection(batch, order < len(validation))

    def _order_masks(self, indices: Indices, changes: Floats) -> Indices:
        """The faster a mask's value changes, the nearer it is to the middle of the frame."""
        speeds = self._sensing.predict_variances(indices, add_mean_variances(changes))
        ranking = np.argsort(-speeds * self._sensing.get_weights(indices), kind="stable")
        return np.concatenate([ranking[::2][::-1], ranking[1::2]])
