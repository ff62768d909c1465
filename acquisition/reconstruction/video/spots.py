"""Sensing with spot masks. They suit shot noise, since a reading has only its own spot's noise."""

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices

from ...banks.pyramid import SpotBank
from ...numerics.haar_pyramid import Floats
from .belief_propagation import propagate_beliefs
from .references import interpolate_references
from .sensing import NoiseFunction, Observations

_EXPOSURES_PER_DARK_REFERENCE = 120
_MAX_MEAN_VARIANCE = 0.2  # relative to a selected detail's; a cell whose mean is less certain is measured whole too
_OUTLIER_SCORE = 6  # standard deviations
_MIN_OUTLIER_ERROR = 0.1  # relative to the scene's brightness
_MIN_SUPPORT = 0.35  # a real change shows in neighbouring spots by this fraction
_MIN_SUPPORTER_COUNT = 3


class SpotSensing:
    """A mask's value is the scene's mean over it: a cell's mean, plus one detail if the mask is half of the cell."""

    is_multiplexed = False

    def __init__(self, bank: SpotBank) -> None:
        self.bank = bank
        self._pyramid = bank.pyramid
        self._areas = bank.pyramid.areas[bank.cells] / np.where(bank.channels, 2, 1)

    def get_reference_indices(self, exposure_count: int) -> Indices:
        return np.full(max(3, exposure_count // _EXPOSURES_PER_DARK_REFERENCE), self.bank.dark_index)

    def subtract_references(self, indices: Indices, light: Floats, variances: Floats) -> Observations:
        is_spot = indices != self.bank.dark_index
        dark, dark_variances = interpolate_references(~is_spot, light, variances, default=0)
        areas = self._areas[indices[is_spot]]
        values = (light - dark)[is_spot] / areas
        return Observations(indices[is_spot], values, (variances + dark_variances)[is_spot] / areas**2)

    def compute_top_means(self, indices: Indices, values: Floats) -> Floats:
        is_top = indices < self.bank.top_count
        return np.bincount(indices[is_top], values[is_top]) / np.bincount(indices[is_top])

    def predict_values(self, indices: Indices, coefficients: Floats) -> Floats:
        channels, cells = self.bank.channels[indices], self.bank.cells[indices]
        return coefficients[0, cells] + (channels > 0) * coefficients[channels, cells]

    def predict_variances(self, indices: Indices, variances: Floats) -> Floats:
        variances = variances.copy()
        self._pyramid.synthesise_variance(variances)
        return self.predict_values(indices, variances)

    def get_weights(self, indices: Indices) -> Floats:
        return self._areas[indices]

    def select_details(self, count: int, variances: Floats, weights: Floats, noise: NoiseFunction) -> Indices:
        areas = self._pyramid.areas
        noise_variances = noise(areas / 2) / (areas / 2) ** 2
        gains = (weights * areas * variances**2 / (variances + noise_variances)).ravel()
        ranking = np.argpartition(-gains, min(count, len(gains) - 1))[: min(count, np.count_nonzero(gains))]
        ranking = ranking[np.argsort(-gains[ranking])]
        detail_count = len(ranking) * 3 // 4
        for _ in range(3):  # a fixed-point iteration for the count that leaves room for its whole cells
            cells = self._find_uncertain_cells(ranking[:detail_count], variances)[: count // 2]
            detail_count = min(count * detail_count // max(detail_count + len(cells), 1), len(ranking))
        return self.bank.top_count + np.concatenate([ranking[: count - len(cells)], variances.size + cells])

    def find_outliers(self, observations: Observations, predictions: Floats, variances: Floats) -> NDArray[np.bool_]:
        indices, values, noise_variances = observations
        errors = np.abs(values - predictions)
        scores = errors / np.sqrt(variances + noise_variances)
        noise_stds = np.sqrt(noise_variances)
        is_black = (values < 4 * noise_stds) & (predictions > 12 * noise_stds)
        scores[is_black] += _OUTLIER_SCORE
        suspects = np.flatnonzero((scores > _OUTLIER_SCORE) & (errors > _MIN_OUTLIER_ERROR))
        suspects = suspects[np.argsort(-scores[suspects])[: 16 + len(indices) // 16], None]

        sides = self._pyramid.sides[self.bank.cells[indices]]
        centres = self._pyramid.corners[:, self.bank.cells[indices]] + sides // 2
        distances = np.abs(centres[:, suspects] - centres[:, None]).max(axis=0)
        is_near = (distances <= sides[suspects] + sides // 2) & (indices[suspects] != indices)
        is_changed = errors * sides > _MIN_SUPPORT * (errors * sides)[suspects]
        is_also_black = (values < 4 * noise_stds) & (2 * sides >= sides[suspects])
        supporter_counts = np.sum(is_near & np.where(is_black[suspects], is_also_black, is_changed), axis=1)
        is_outlier = np.zeros(len(indices), bool)
        is_outlier[suspects[:, 0]] = supporter_counts < _MIN_SUPPORTER_COUNT
        return is_outlier

    def condition_prior(self, residuals: Observations, variances: Floats) -> tuple[Floats, Floats]:
        positions = self.bank.positions[residuals.indices]
        precisions, information = (
            np.bincount(positions, numerators / residuals.noise_variances, variances.size).reshape(4, -1)
            for numerators in (1, residuals.values)
        )
        return propagate_beliefs(self._pyramid, precisions, information, variances)

    def _find_uncertain_cells(self, details: Indices, variances: Floats) -> Indices:
        """The cells whose mean would be confused with their `details`, coarsest first.

        The estimator keeps no covariances between frames, so repeating the half alone would never resolve that.
        """
        is_selected = np.zeros(variances.shape, bool)
        is_selected.flat[details] = True
        tolerances = _MAX_MEAN_VARIANCE * np.where(is_selected, variances, np.inf).min(axis=0)
        remaining_variances = np.sum(variances * ~is_selected, axis=0)
        mean_variances = np.zeros(self._pyramid.top_count)
        cells = []
        for level, grid_shape in zip(self._pyramid.levels[::-1], self._pyramid.grid_shapes[::-1], strict=True):
            is_uncertain = mean_variances > tolerances[level]
            cells.append(level.start + np.flatnonzero(is_uncertain))
            quadrant_variances = (mean_variances * ~is_uncertain + remaining_variances[level]).reshape(grid_shape)
            mean_variances = quadrant_variances.repeat(2, axis=0).repeat(2, axis=1).ravel()
        return np.concatenate(cells)
