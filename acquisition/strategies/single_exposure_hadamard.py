"""The masks of a Hadamard scan with one exposure per pattern. They are the same in every run, and compress well."""

import numpy as np

from devices.typing import Array

from ..measurement import Batch, Bench, get_max_batch_size
from ..numerics.walsh import Indices
from ..reconstruction.single_exposure_hadamard import TAG_OFFSET, SingleExposureReconstructor, is_scan_tag

_BLOCK_SIZE = 16  # patterns; the first of each block is followed by its complement
_FIRST_ROUND_PATTERNS = 3 * _BLOCK_SIZE  # measured before the model is evaluated
_FIRST_ROUND_EXPOSURES = 3 * (_BLOCK_SIZE + 1)


class SingleExposureSelector:
    """Without a budget, scans once. Each repeat inverts the masks."""

    def __init__(self, bench: Bench, reconstructor: SingleExposureReconstructor) -> None:
        self._max_batch_size = get_max_batch_size(bench.camera.pixel_count)
        self._reconstructor = reconstructor
        self._estimator = reconstructor.estimator
        self._exposure_count = 0

    def ask(self, max_exposures: int | None) -> Batch | None:
        order = self._compute_order()
        if max_exposures is None:
            max_exposures = len(order) + -(-len(order) // _BLOCK_SIZE) - self._exposure_count
        count = min(max_exposures, self._max_batch_size)
        if self._estimator.fallback is not None and self._exposure_count < _FIRST_ROUND_EXPOSURES:
            count = min(count, _FIRST_ROUND_EXPOSURES - self._exposure_count)
        if count <= 0:
            return None

        block_indices, offsets = np.divmod(self._exposure_count + np.arange(count), _BLOCK_SIZE + 1)
        pass_indices, ranks = np.divmod(block_indices * _BLOCK_SIZE + np.maximum(offsets - 1, 0), len(order))
        is_complement = (offsets == 1) ^ (pass_indices % 2 == 1)
        masks = (self._estimator.walsh.make_patterns(order[ranks]) > 0) ^ is_complement[:, None, None]
        return Batch(masks.astype(float), TAG_OFFSET + 2 * order[ranks] + is_complement)

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._exposure_count += int(np.count_nonzero(is_scan_tag(batch.tags)))

    def _compute_order(self) -> Indices:
        """Return the model's pattern order, continued by the generic one if the first round's evidence favours it."""
        order = self._estimator.order
        if self._estimator.fallback is None or self._exposure_count < _FIRST_ROUND_EXPOSURES:
            return order
        if (coefficients := self._reconstructor.compute_coefficients(_FIRST_ROUND_EXPOSURES)) is None:
            return order
        measured_indices = order[:_FIRST_ROUND_PATTERNS]
        selected_order = self._estimator.select_by_evidence(coefficients).order
        return np.concatenate([measured_indices, selected_order[~np.isin(selected_order, measured_indices)]])
