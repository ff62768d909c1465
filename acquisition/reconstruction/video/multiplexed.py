"""Sensing with multiplexed masks, which open half of the field. They suit a detector whose own noise dominates."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from devices.mask_bank import Indices

from ...banks.pyramid import MultiplexedBank
from ...numerics.haar_pyramid import Floats
from .references import interpolate_references
from .sensing import NoiseFunction, Observations

_EXPOSURES_PER_REFERENCE = 32
_MAX_BAND_ROWS = 1024  # in one frame; conditioning takes time cubic in this count
_RELATIVE_PRECISIONS = np.geomspace(0.5, 1e5, 10, dtype=np.float32)  # to the inverse variance of one value
_OUTLIER_SCORE = 8  # standard deviations


@cache
def _get_hadamard(size: int) -> Floats:
    return np.asarray(hadamard(size), float)


def _transform_hadamard(values: Floats, size: int) -> Floats:
    """The Sylvester matrix of `size` times `values`, which are extended with zeros."""
    row_count = 1 << size.bit_length() // 2
    padded = np.zeros(size)
    padded[: len(values)] = values
    return (_get_hadamard(row_count) @ padded.reshape(row_count, -1) @ _get_hadamard(size // row_count)).ravel()


class MultiplexedSensing:
    """A mask's value is the sum of its band's coefficients, with the signs of its Hadamard row."""

    is_multiplexed = True

    def __init__(self, bank: MultiplexedBank) -> None:
        self.bank = bank
        self._areas = np.array([bank.pyramid.areas[band.cells.start] for band in bank.bands], float)
        self._starts = np.array([band.start for band in bank.bands])
        self._sizes = np.array([band.size for band in bank.bands])
        self._all_on_index = np.argmin(bank.rows)  # row 0 of the top band
        self._selected_counts = np.zeros(len(bank.bands), int)

    def get_reference_indices(self, exposure_count: int) -> Indices:
        indices = np.full(max(3, exposure_count // _EXPOSURES_PER_REFERENCE) + 3, self.bank.dark_index + 1)
        indices[[1, len(indices) // 2, -2]] = self.bank.dark_index
        return indices

    def subtract_references(self, indices: Indices, light: Floats, variances: Floats) -> Observations:
        is_pattern = indices < self.bank.dark_index
        is_valid = np.isfinite(light)
        dark, half = (
            np.median(light[is_member]) if is_member.any() else default
            for is_member, default in [
                (is_valid & (indices == self.bank.dark_index), 0),
                (is_valid & is_pattern, np.nan),
            ]
        )
        total, total_variances = interpolate_references(
            indices > self.bank.dark_index, light, variances, 2 * half - dark
        )
        light = np.where(indices == self._all_on_index, total, light)[is_pattern]  # the references are more robust
        indices = indices[is_pattern]
        factors = self.bank.polarities[indices] / self._areas[self.bank.band_indices[indices]]
        values = (2 * light - total[is_pattern] - dark) * factors
        return Observations(indices, values, (4 * variances + total_variances)[is_pattern] * factors**2)

    def compute_top_means(self, indices: Indices, values: Floats) -> Floats:
        size = self.bank.top_count
        rows = self.bank.rows[indices[indices < size]]
        spectrum = np.bincount(rows, values[indices < size]) / np.bincount(rows)
        return _transform_hadamard(spectrum, size)[: self.bank.pyramid.top_count] / size

    def predict_values(self, indices: Indices, coefficients: Floats) -> Floats:
        spectra = [_transform_hadamard(coefficients[band.channel, band.cells], band.size) for band in self.bank.bands]
        return np.concatenate(spectra)[self._starts[self.bank.band_indices[indices]] + self.bank.rows[indices]]

    def predict_variances(self, indices: Indices, variances: Floats) -> Floats:
        sums = np.array([variances[band.channel, band.cells].sum() for band in self.bank.bands])
        return sums[self.bank.band_indices[indices]]

    def get_weights(self, indices: Indices) -> Floats:
        return (self._areas / self._sizes)[self.bank.band_indices[indices]]

    def select_details(self, count: int, variances: Floats, weights: Floats, noise: NoiseFunction) -> Indices:
        """Divide `count` among the bands, so that one more mask would gain the same in each. Rows take turns."""
        pattern_variance = 4 * noise(np.array(np.prod(self.bank.pyramid.shape) / 2))
        gains = [np.zeros(0)]  # the top band is always measured
        for band, area in zip(self.bank.bands[1:], self._areas[1:], strict=True):
            prior = variances[band.channel - 1, band.cells]
            noise_variance = float(pattern_variance / area**2)
            # Random rows add the same precision to every coefficient: tabulate their count and gain against it.
            precisions = _RELATIVE_PRECISIONS / (prior.sum() + noise_variance)
            posterior = prior / (1 + prior * precisions[:, None])
            value_variances = posterior.sum(axis=1) + noise_variance
            row_gains = area * (posterior**2 @ weights[band.channel - 1, band.cells]) / value_variances
            row_counts = np.arange(1, min(count, band.size, _MAX_BAND_ROWS) + 1)
            gains.append(np.interp(np.log(row_counts), np.log(precisions * value_variances), np.log(row_gains + 1e-30)))
        band_indices = np.repeat(np.arange(len(gains)), [len(band_gains) for band_gains in gains])
        counts = np.bincount(band_indices[np.argsort(-np.concatenate(gains))[:count]], minlength=len(gains))
        selections = [
            band.start + (first_row + np.arange(row_count)) % band.size
            for band, first_row, row_count in zip(self.bank.bands, self._selected_counts, counts, strict=True)
        ]
        self._selected_counts += counts
        return np.concatenate(selections)

    def find_outliers(self, observations: Observations, predictions: Floats, variances: Floats) -> NDArray[np.bool_]:
        """A change in the scene shows in most rows of a band, and an outlier in one."""
        scores = np.abs(observations.values - predictions) / np.sqrt(variances + observations.noise_variances)
        band_indices = self.bank.band_indices[observations.indices]
        is_outlier = (scores > _OUTLIER_SCORE) & (observations.indices != self._all_on_index)
        for band_index in np.unique(band_indices[is_outlier]):
            is_member = band_indices == band_index
            spread = 1.5 * np.median(scores[is_member] if is_member.sum() >= 5 else scores)
            is_outlier[is_member] &= scores[is_member] > _OUTLIER_SCORE * spread
        return is_outlier

    def condition_prior(self, residuals: Observations, variances: Floats) -> tuple[Floats, Floats]:
        """The product of Hadamard rows i and j is row i XOR j, so one transform gives a band's whole Gram matrix."""
        indices, repeats = np.unique(residuals.indices, return_inverse=True)
        noise_variances = 1 / np.bincount(repeats, 1 / residuals.noise_variances)
        values = noise_variances * np.bincount(repeats, residuals.values / residuals.noise_variances)
        means = np.zeros(variances.shape)
        posterior = variances.astype(float)
        band_indices = self.bank.band_indices[indices]
        for band_index in np.unique(band_indices):
            band = self.bank.bands[band_index]
            is_member = band_indices == band_index
            rows = self.bank.rows[indices[is_member]]
            prior = posterior[band.channel, band.cells]
            products = rows[:, None] ^ rows
            gram = _transform_hadamard(prior, band.size)[products]
            gram.flat[:: len(rows) + 1] += noise_variances[is_member] + 1e-9 * gram[0, 0]
            factor = dpotrf(gram.T, overwrite_a=True)[0]
            solution = np.bincount(rows, dpotrs(factor, values[is_member])[0])
            upper_inverse = dpotri(factor, overwrite_c=True)[0]
            inverse_sums = 2 * np.bincount(products.ravel(), upper_inverse.ravel(order="F"))
            inverse_sums[0] -= np.trace(upper_inverse)
            means[band.channel, band.cells] = prior * _transform_hadamard(solution, band.size)[: len(prior)]
            prior *= np.maximum(1 - prior * _transform_hadamard(inverse_sums, band.size)[: len(prior)], 1e-9)
        self.bank.pyramid.synthesise_image(means)
        return means, posterior
