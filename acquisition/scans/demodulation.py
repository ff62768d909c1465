"""Pattern coefficients from the readings of a scan.

Reading i is level + Σⱼ amplitudes[i, j] × coefficient j, where level = offset + pedestal × total light. Each group of
masks is fitted by least squares. A balanced group, such as a complementary pair or three phases, has a level of its
own, so whatever its readings have in common cancels. Any other group takes the level that is tracked over the scan.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from devices.mask_bank import Indices
from devices.typing import Array

from ..reconstruction.coefficients import Coefficients
from .design import ScanDesign
from .levels import MIN_WINDOW, fit_level

# On a group's level and its two coefficients. What the masks leave undetermined then has a variance near 1 / ridge.
_RIDGES = np.array([1e-7, 1e-13, 1e-13])
_MAX_VARIANCES = 1e-3 / _RIDGES


class Demodulator:
    """Fits (exposures, channels) `values`, of which only the `valid` rows are used."""

    def __init__(self, design: ScanDesign, values: Array, valid: NDArray[np.bool_]) -> None:
        self.design = design
        self.valid = valid
        self._values = values if valid.all() else np.where(valid[:, None], values, 0)
        groups = design.groups
        regressors = np.column_stack([np.full(len(valid), design.pedestal > 0), design.amplitudes]) * valid[:, None]
        outer_products = (regressors[:, :, None] * regressors[:, None]).reshape(-1, 9)
        covariances = np.linalg.inv((self._sum_groups(1) @ outer_products).reshape(-1, 3, 3) + np.diag(_RIDGES))
        is_determined = np.diagonal(covariances, axis1=1, axis2=2) < _MAX_VARIANCES
        self._weights = np.matvec(covariances[groups], regressors)  # (exposures, 3) of a reading in each parameter
        self._noise_gains = self._sum_groups(1) @ self._weights**2  # (groups, 3) variances per unit reading variance
        self._estimate_keys = np.nonzero(is_determined[:, 1:])  # the group and the term of each estimate
        self.is_balanced = is_determined[:, 0]  # (groups,)
        self.reading_counts = self._sum_groups(1) @ valid  # (groups,)
        self.is_patterned = self._sum_groups(1) @ design.is_uniform == 0  # (groups,)
        self.is_differential = bool(self.is_balanced.sum() > np.count_nonzero(self.reading_counts) / 2)
        self._track_levels()

    @property
    def has_uniform_reading(self) -> bool:
        return not self.is_patterned[self._estimate_keys[0]].all()

    @cached_property
    def offset(self) -> Array:
        """(channels,) the reading without light, on the line through the scan's level; 0 if it is not identifiable."""
        if not self.has_uniform_reading or not self.design.pedestal:
            return np.zeros(self._values.shape[1])
        groups = self._estimate_keys[0]
        row = np.argmin(self.is_patterned[groups])
        return self.levels[groups[row]] - self.design.pedestal * self._raw_estimates[row]

    @cached_property
    def relative_light(self) -> Array:
        """(groups,) the tracked light, relative to that at the start of the scan under a mask without edges."""
        start = self._start_level.mean() - self.offset.mean()
        return (self.levels.mean(axis=1) - self.offset.mean()) / start if start else np.ones(len(self.levels))

    @cached_property
    def estimates(self) -> tuple[Indices, Coefficients]:
        """Each group's coefficients, which may repeat a pattern, and the (count,) indices of their groups.

        Their variances are (count, 1), per unit variance of a reading.
        """
        groups, terms = self._estimate_keys
        light = np.maximum(self.relative_light[groups, None], 1e-3)
        variances = self._noise_gains[groups, terms + 1, None] / light**2
        return groups, Coefficients(self.design.group_indices[groups, terms], self._raw_estimates / light, variances)

    @cached_property
    def coefficients(self) -> Coefficients:
        """The weighted mean of each pattern's `estimates`, by index. The level gives pattern 0 if no mask does."""
        indices, values, variances = self.estimates[1]
        if self.design.pedestal and not self.has_uniform_reading and len(indices):
            indices = np.append(0, indices)
            values = np.vstack([self._start_level / self.design.pedestal, values])
            variances = np.vstack([variances.min(), variances])
        distinct_indices, rows = np.unique(indices, return_inverse=True)
        shape = len(distinct_indices), len(rows)
        summation = csr_array((1 / variances[:, 0], (rows, np.arange(len(rows)))), shape)
        precisions = summation.sum(axis=1)[:, None]
        return Coefficients(distinct_indices, summation @ values / precisions, 1 / precisions)

    @property
    def level_residuals(self) -> Array:
        """(groups, channels) each group's own level less the tracked one; NaN if it is not balanced."""
        return np.where(self.is_balanced[:, None], self._sum_deviations(self._sum_groups(self._weights[:, 0])), np.nan)

    @property
    def level_stds(self) -> Array:
        """(groups,) standard deviations of `level_residuals`, per unit standard deviation of a reading."""
        return np.sqrt(self._noise_gains[:, 0])

    @cached_property
    def _raw_estimates(self) -> Array:
        groups, terms = self._estimate_keys
        operator = vstack([self._sum_groups(weights) for weights in self._weights.T[1:]], "csr")
        return self._sum_deviations(operator[terms * len(self.levels) + groups])

    def _track_levels(self) -> None:
        """Set the (groups, channels) `levels`: the channels' mean is tracked, and each channel is regressed on it."""
        design = self.design
        if self.is_differential:
            sample_weights = self._weights[:, 0] / (self._sum_groups(1) @ self._weights[:, 0]).clip(0.5)[design.groups]
            is_sample, stds, window = self.is_balanced, np.ones(len(self.is_balanced)), MIN_WINDOW
        else:  # a reading is its own sample, and its coefficient is noise to the level
            sample_weights = self.valid / self.reading_counts.clip(1)[design.groups]
            is_sample = self.reading_counts > 0
            variances = design.prior_variances[design.group_indices[:, 0]]
            stds = np.sqrt(variances + np.median(variances))
            window = max(MIN_WINDOW, 4 * design.transform.shape[1] + 1)  # a row of coefficients can share a sign
        samples = self._sum_groups(sample_weights) @ self._values
        is_sample = is_sample & self.is_patterned & (design.pedestal > 0)
        level = fit_level(np.where(is_sample, samples.mean(axis=1), np.nan), stds, design.edge_densities, window)
        self.edge_slope = level.slope  # of the channels' mean level, per unit of `design.edge_densities`
        changes = level.trend - level.trend[0] + level.slope * design.edge_densities
        regressors = np.column_stack([np.ones(len(changes)), changes / (np.abs(changes).max() or 1)])
        weighted = regressors.T * level.weights
        parameters = np.linalg.pinv(weighted @ regressors) @ (weighted @ samples)
        self._start_level = parameters[0]
        self.levels = regressors @ parameters

    def _sum_deviations(self, weights: csr_array) -> Array:
        """Return (count, channels) sums of the readings less their levels, for (count, exposures) `weights`."""
        sums = weights @ self._values
        sums -= weights @ self._sum_groups(1).T @ self.levels
        return sums

    def _sum_groups(self, weights: Array | float) -> csr_array:
        """Return the (groups, exposures) matrix that sums each group's rows with these (exposures,) weights."""
        groups = self.design.groups
        return csr_array((weights * np.ones(len(groups)), (groups, np.arange(len(groups)))))
