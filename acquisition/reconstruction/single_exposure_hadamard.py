"""The reconstructor of a Hadamard scan that shows most patterns without their complements.

A pattern's coefficient is twice its reading, less the sum of that reading and its complement's. Except for drift, that
sum is the same for every pattern, so it is interpolated from the few complementary pairs.
"""

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from ..measurement import Batch, Bench, Picture
from ..model import Model
from ..numerics.walsh import Indices
from .coefficients import Coefficients, fill_closed_pixels
from .drift import smooth_drift
from .scan_estimator import get_scan_estimator

TAG_OFFSET = 1 << 32  # a tag is this, plus twice the pattern index, plus 1 for a complement


def is_scan_tag(tags: Indices) -> NDArray[np.bool_]:
    return tags // TAG_OFFSET == 1


class SingleExposureReconstructor:
    def __init__(self, bench: Bench, model: Model | None) -> None:
        exemplars = model.prior.exemplars if model and model.prior else None
        self.estimator = get_scan_estimator(bench.camera.shape, exemplars)
        self._bench = bench
        self._tags = np.empty(0, np.int64)  # less TAG_OFFSET
        self._intensity = np.empty((0, bench.camera.channels))

    def tell(self, batch: Batch, intensity: Array) -> None:
        is_scan = is_scan_tag(batch.tags)
        self._tags = np.append(self._tags, batch.tags[is_scan] - TAG_OFFSET)
        self._intensity = np.vstack([self._intensity, intensity[is_scan]])

    def picture(self) -> Picture:
        camera = self._bench.camera
        if (coefficients := self.compute_coefficients()) is None:
            blank = np.zeros((*camera.shape, camera.channels))
            return Picture(blank, blank + 0.5, notes=("The picture is blank: no pair of readings was usable.",))
        if (valid_pixels := self._bench.valid_pixels) is not None:
            regions = np.array([valid_pixels, ~valid_pixels], float)
            sums = self.estimator.walsh.transform(regions)[:, coefficients.indices]
            coefficients = coefficients._replace(values=fill_closed_pixels(coefficients.values, *sums))
        estimator = self.estimator.select_by_evidence(coefficients)
        image = estimator.estimate_image(coefficients)
        error_map = np.ones_like(image) * estimator.estimate_rmse(coefficients)
        note = "The model did not explain the readings, so the picture was made with the generic one."
        notes = () if estimator is self.estimator else (note,)
        return Picture(image if camera.signed else np.maximum(image, 0), error_map, notes=notes)

    def compute_coefficients(self, exposure_count: int | None = None) -> Coefficients | None:
        """Return the Walsh coefficients from the first `exposure_count` exposures; None without a usable pair."""
        times = np.flatnonzero(np.isfinite(self._intensity[:exposure_count]).all(axis=1))
        tags = self._tags[times]
        intensity = self._intensity[times]
        pair_starts = np.flatnonzero((tags[1:] ^ tags[:-1] == 1) & (np.diff(times) == 1))
        if not len(pair_starts):
            return None

        variances = self._bench.noise.compute_variance(intensity)
        pair_sums = intensity[pair_starts] + intensity[pair_starts + 1]
        pair_variance = np.mean(variances[pair_starts] + variances[pair_starts + 1], axis=0)
        levels, level_variances = (
            np.column_stack([np.interp(times, times[pair_starts] + 0.5, channel) for channel in series.T])
            for series in smooth_drift(pair_sums, pair_variance)
        )
        for rows in (pair_starts, pair_starts + 1):
            levels[rows] = pair_sums
            level_variances[rows] = 0

        values = (2 * intensity - levels) * (1 - 2 * (tags % 2))[:, None]
        precisions = 1 / (4 * variances + level_variances)
        indices, inverse = np.unique(tags // 2, return_inverse=True)
        weighted_sums, precision_sums = np.zeros((2, len(indices), intensity.shape[1]))
        np.add.at(weighted_sums, inverse, values * precisions)
        np.add.at(precision_sums, inverse, precisions)
        coefficients = Coefficients(indices, weighted_sums / precision_sums, 1 / precision_sums)
        if indices[0] == 0:
            return coefficients
        # The all-on mask was unusable. A pair's sum also measures pattern 0, biased by the all-off level.
        first_row = Coefficients(np.array([0]), levels[:1], pair_variance[None])
        return Coefficients(*map(np.concatenate, zip(first_row, coefficients, strict=True)))
