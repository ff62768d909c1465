"""Masks and intensities, with the covariances of the nuisance terms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array, Shape

from ...numerics.resampling import resample_stack
from ..drift import LAMP_DRIFT_STD, compute_drift_covariance

# Initial scales, which the empirical Bayes weights multiply.
_AMBIENT_DRIFT_STD = 1e-3  # relative to the largest illumination
_MODEL_ERROR_STD = 1e-5  # relative to the illumination


class Observations(NamedTuple):
    masks: Array  # (rows, columns, count), float32
    intensity: Array  # (count, channels)
    noise_variances: Array  # (count, channels)
    illumination: Array  # (count,) detected lamp light, averaged over channels; 0 for signed projections
    times: NDArray[np.int64]  # (count,) exposure indices

    @classmethod
    def concatenate(cls, parts: list[Observations]) -> Observations:
        if len(parts) == 1:
            return parts[0]
        masks, *other_fields = zip(*parts, strict=True)
        return cls(np.concatenate(masks, axis=2), *map(np.concatenate, other_fields))

    @property
    def shape(self) -> Shape:
        return self.masks.shape[:2]

    @property
    def reading_count(self) -> int:
        return len(self.times)

    @property
    def is_signed(self) -> bool:
        return not self.illumination.any()

    @property
    def channel_weights(self) -> Array:
        """(channels,) maximal-ratio weights, of sum 1, for the single image that guides mask selection."""
        powers = np.mean(self.intensity**2, axis=0)
        weights = np.sqrt(powers) / (self.noise_variances.mean(axis=0) + 1e-6 * powers.mean() + 1e-30) + 1e-100
        return weights / weights.sum()

    def resample_masks(self, shape: Shape) -> Observations:
        return self._replace(masks=resample_stack(self.masks, shape))

    def split_readings(self, index: int) -> tuple[Observations, Observations]:
        """Return the readings before `index`, and the rest."""
        first, rest = (
            Observations(np.ascontiguousarray(self.masks[:, :, rows]), *(part[rows] for part in self[1:]))
            for rows in (slice(index), slice(index, None))
        )
        return first, rest

    def average_repeats(self) -> Observations:
        """Replace consecutive readings of one mask by their mean."""
        sums = self.masks.sum(axis=(0, 1))
        is_new = np.append(True, (sums[1:] != sums[:-1]) | (sums[1:] == 0))
        for index in np.flatnonzero(~is_new):
            is_new[index] = not np.array_equal(self.masks[:, :, index], self.masks[:, :, index - 1])
        if is_new.all():
            return self
        starts = np.flatnonzero(is_new)
        counts = np.diff(starts, append=len(is_new))
        intensity, variances, illumination, times = ((np.add.reduceat(part, starts).T / counts).T for part in self[1:])
        masks = np.ascontiguousarray(self.masks[:, :, starts])
        return Observations(masks, intensity, variances / counts[:, None], illumination, times.astype(np.int64))

    def compute_drift_covariances(self) -> dict[str, Array]:
        """Return the (count, count) covariances of multiplicative lamp drift and additive ambient drift."""
        drift = compute_drift_covariance(self.times)
        lamp_std = LAMP_DRIFT_STD * self.illumination
        ambient_std = _AMBIENT_DRIFT_STD * np.abs(self.illumination).max()
        return {"lamp": drift * np.outer(lamp_std, lamp_std), "ambient": np.multiply(drift, ambient_std**2, out=drift)}

    def compute_model_error_variances(self) -> Array:
        """Return (count,) variances of errors proportional to the illumination: flicker, lag or a wrong response."""
        return _MODEL_ERROR_STD**2 * (self.illumination**2 + np.mean(self.illumination**2))
