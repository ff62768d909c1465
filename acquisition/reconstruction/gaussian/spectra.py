"""The estimate of a spectral cube: decorrelated components with one spatial covariance, and small inclusions.

An inclusion is a few cells of a material whose spectrum is too rare to form a component, or to shape that covariance.
It is the outer product of a local profile and a spectrum, found by matching pursuit on the components' residuals.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array

from ...numerics.resampling import blur_stack, flatten_stack
from .observations import Observations

_POWERS = np.geomspace(1e-6, 1e7, 105)  # candidates for a component, relative to the channel-weighted intensity
_MAX_INCLUSIONS = 8
_MIN_READINGS = 48
_SEARCH_WIDTH = 1.0  # cells; the standard deviation of the spot that the search matches
_PROFILE_WIDTH = 2.0  # cells; that of the taper on a profile's prior
_PROFILE_RADIUS = 3
_MIN_SCORE = 35.0  # above the median χ², plus `_MIN_DEVIATIONS` of its standard deviations
_MIN_DEVIATIONS = 6
_MIN_COMPONENT_SHARE = 0.3  # of a component's degrees of freedom; less is its own ordinary detail
_ALTERNATION_COUNT = 4


class Inclusion(NamedTuple):
    window: tuple[slice, slice]
    profile: Array  # over `window`, with a peak magnitude of 1
    profile_variances: Array  # over `window`
    spectrum: Array  # (channels,)


class SpectralEstimate:
    """Component k is C M `duals[:, k]`, with `powers[k]` times the posterior's variance and spectrum `mixing[k]`.

    `factor` is the Cholesky factor of the channel-weighted intensity's covariance, which includes `noise_variances`.
    """

    def __init__(self, observations: Observations, factor: Array, noise_variances: Array) -> None:
        channel_variances = observations.noise_variances.mean(axis=0)
        noise_scales = np.sqrt(channel_variances / (noise_variances.mean() + 1e-100) + 1e-6)
        intensity = observations.intensity / noise_scales
        spectra = np.linalg.svd(lapack.dtrtrs(factor, intensity, lower=True)[0], full_matrices=False)[2]
        self.mixing = spectra * noise_scales

        # In the basis `transform`, the readings of every component are independent.
        covariance = factor @ factor.T
        noise_stds = np.sqrt(noise_variances + 1e-11 * covariance.diagonal())
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(noise_stds, noise_stds))
        self._transform = transform = eigenvectors / noise_stds[:, None]
        self._signal_variances = np.maximum(eigenvalues - 1, 0)
        self._coefficients = transform.T @ (intensity @ spectra.T)  # (readings, components)
        self._fit_powers()
        self.inclusions: list[Inclusion] = []
        if observations.reading_count >= _MIN_READINGS:
            self._subtract_inclusions(observations.masks, transform)
        self.duals = transform @ (self._coefficients * self._precisions * self.powers)

    def compute_noise_errors(self, map_duals: Callable[[Array], Array]) -> Array:
        """Return the (components,) mean squared errors that lower SNR adds to `powers` times the posterior's."""
        gains = np.mean(map_duals(self._transform) ** 2, axis=(0, 1), dtype=float) / (self._signal_variances + 1)
        return np.maximum(self.powers * (1 - self.powers), 0) * (gains @ self._precisions)

    def _fit_powers(self) -> None:
        """Maximise each component's evidence."""
        variances = _POWERS[:, None] * self._signal_variances + 1
        costs = np.log(variances).sum(axis=1)[:, None] + (1 / variances) @ self._coefficients**2
        best = np.argmin(costs, axis=0)
        self.powers, self._precisions = _POWERS[best], 1 / variances[best].T

    def _subtract_inclusions(self, masks: Array, transform: Array) -> None:
        scale = np.abs(transform).max()  # keeps float32 in range
        spot_codes = flatten_stack(blur_stack(masks, _SEARCH_WIDTH)) @ (transform / scale).astype(np.float32)
        spot_precisions = spot_codes**2 @ self._precisions.astype(np.float32)
        spot_precisions += 1e-6 * spot_precisions.mean(axis=0) + np.float32(1e-30)
        is_measured = masks.any(axis=2).ravel()
        for _ in range(_MAX_INCLUSIONS if is_measured.any() else 0):
            qualities = spot_codes @ (self._coefficients * self._precisions).astype(np.float32)
            scores = qualities**2 / spot_precisions
            is_ordinary = scores < _MIN_COMPONENT_SHARE * np.sum(1 - self._precisions, axis=0)
            scores = np.sum(np.where(is_ordinary, 1, scores), axis=1) * is_measured
            index, null_score = int(scores.argmax()), max(np.median(scores[is_measured]), len(self.powers))
            if scores[index] < null_score + _MIN_SCORE + _MIN_DEVIATIONS * np.sqrt(2 * null_score):
                break
            amplitudes = qualities[index] / spot_precisions[index].astype(float) / scale
            self.inclusions.append(
                self._subtract_inclusion(masks, transform, divmod(index, masks.shape[1]), amplitudes)
            )
        if self.inclusions:
            self._fit_powers()

    def _subtract_inclusion(
        self, masks: Array, transform: Array, centre: tuple[int, int], amplitudes: Array
    ) -> Inclusion:
        """Alternate between the profile and the (components,) `amplitudes`, by weighted least squares."""
        rows, columns = (slice(max(index - _PROFILE_RADIUS, 0), index + _PROFILE_RADIUS + 1) for index in centre)
        squared_distances = np.sum((np.indices(masks.shape[:2]).T - centre) ** 2, axis=2).T[rows, columns]
        taper = np.exp(-squared_distances.ravel() / (2 * _PROFILE_WIDTH**2))
        codes = flatten_stack(masks[rows, columns]) @ transform  # (cells, readings)
        weighted_coefficients = self._coefficients * self._precisions
        amplitudes = amplitudes / (2 * np.pi * _SEARCH_WIDTH**2)  # from the spot's sum to its peak
        for _ in range(_ALTERNATION_COUNT):
            precision = (codes * (self._precisions @ amplitudes**2)) @ codes.T
            covariance = np.linalg.inv(precision + np.diag(1 / taper))
            profile = covariance @ codes @ (weighted_coefficients @ amplitudes)
            peak = np.abs(profile).max() + 1e-100
            response = profile @ codes / peak
            amplitude_precisions = response**2 @ self._precisions + 1e-100
            amplitudes = response @ weighted_coefficients / amplitude_precisions
        amplitudes *= max(1 - len(amplitudes) / (amplitudes**2 @ amplitude_precisions), 0)  # James-Stein shrinkage
        self._coefficients -= np.outer(response, amplitudes)
        profile, variances = (part.reshape(squared_distances.shape) for part in (profile, covariance.diagonal()))
        return Inclusion((rows, columns), profile / peak, variances / peak**2, amplitudes @ self.mixing)
