"""What the selector and the estimator need to know about a mask bank.

A mask's *value* is a linear function of the pyramid's coefficients, in the scene's unit. Its *light* is what the
detector receives, in white pixels, and becomes a value once the reference masks' light is subtracted.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices

from ...banks.pyramid import PyramidBank
from ...numerics.haar_pyramid import Floats

type NoiseFunction = Callable[[Floats], Floats]  # light -> its variance


class Observations(NamedTuple):
    """(count,) arrays, with one entry for each mask."""

    indices: Indices
    values: Floats
    noise_variances: Floats

    def select_rows(self, is_selected: NDArray[np.bool_]) -> Observations:
        return Observations(*(array[is_selected] for array in self))


class Forecast(NamedTuple):
    """Variances of the (3, cell_count) details in the next frame."""

    errors: Floats  # of their prediction
    changes: Floats  # of the scene's change from this frame to the next


class Sensing(Protocol):
    """Coefficients and their variances are (4, cell_count) arrays."""

    is_multiplexed: bool

    @property
    def bank(self) -> PyramidBank: ...

    def get_reference_indices(self, exposure_count: int) -> Indices:
        """The reference masks of one frame, in order."""

    def subtract_references(self, indices: Indices, light: Floats, variances: Floats) -> Observations:
        """Convert a frame's light, which is NaN where invalid, and drop the reference masks."""

    def compute_top_means(self, indices: Indices, values: Floats) -> Floats:
        """(pyramid.top_count,) from values that include every top mask's."""

    def predict_values(self, indices: Indices, coefficients: Floats) -> Floats: ...

    def predict_variances(self, indices: Indices, variances: Floats) -> Floats:
        """The variances of the values, for independent coefficients."""

    def get_weights(self, indices: Indices) -> Floats:
        """Factors from a value's variance to a variance per pixel."""

    def select_details(self, count: int, variances: Floats, weights: Floats, noise: NoiseFunction) -> Indices:
        """At most `count` masks that most reduce the squared error. `variances` and `weights` are (3, cell_count)."""

    def find_outliers(self, observations: Observations, predictions: Floats, variances: Floats) -> NDArray[np.bool_]:
        """True for each value that the other values contradict. All are relative to the scene's brightness."""

    def condition_prior(self, residuals: Observations, variances: Floats) -> tuple[Floats, Floats]:
        """The posterior means and variances of independent, zero-mean coefficients."""
