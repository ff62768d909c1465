"""The recurrent estimate of one image, refined at a working resolution that follows the measurements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from devices.typing import Array

from ...numerics.convolution import convolve_stack
from ...numerics.unet import run_unet
from ...numerics.wavelet_pyramid import MIN_LEVEL_COUNT, WaveletPyramid
from .inference import CoefficientPrior, CoefficientReadings, Estimate, condition_prior, refine_estimate

_UNKNOWN_VARIANCE = 1e15
_MIN_WORKING_LEVEL_COUNT = 6  # about 64x64, the smallest shape in training
_MAX_RESIDUAL = {False: 4.0, True: 9.0}  # noise stds, without and with the errors of cell sums
_SIGNIFICANT_FRACTION = 0.04  # of the measured coefficients, from which a level calls for a finer one


@dataclass(frozen=True, eq=False)
class Tracker:
    """Arrays are (1, rows, columns) in Mallat layout, and 0 beyond the working resolution."""

    pyramid: WaveletPyramid
    weights: Mapping[str, Array]
    prior: CoefficientPrior
    coefficients: Array
    errors: Array  # expected squared error of each coefficient
    dropped_level_count: int  # how many of the finest levels the working resolution leaves out

    @classmethod
    def create(cls, pyramid: WaveletPyramid, weights: Mapping[str, Array]) -> Self:
        zeros = np.zeros((1, *pyramid.gain.shape), np.float32)
        prior = CoefficientPrior(zeros, zeros + _UNKNOWN_VARIANCE)
        return cls(pyramid, weights, prior, zeros, zeros, max(len(pyramid.levels) - _MIN_WORKING_LEVEL_COUNT, 0))

    def follow_readings(self, readings: CoefficientReadings) -> Self:
        """Refine once, at a resolution that has one level beyond those that are being measured."""
        counts = np.bincount(self.pyramid.level_numbers[readings.is_measured[0] > 0].astype(int), minlength=1).cumsum()
        finest_level = int(np.argmax(counts >= _SIGNIFICANT_FRACTION * counts[-1]))
        dropped_level_count = min(max(finest_level - 2, 0), self.dropped_level_count)
        dropped_level_count = min(dropped_level_count, int(np.argmax(counts > 0)) - 1)
        if counts[-1] > self.pyramid.gain.size / 4 ** (dropped_level_count + 1):  # noise makes the run repeat masks
            dropped_level_count = max(dropped_level_count - 1, 0)
        return self.refine_once(readings, dropped_level_count)

    def reach_full_resolution(self, readings: CoefficientReadings) -> Self:
        tracker = self
        while tracker.dropped_level_count:
            tracker = tracker.refine_once(readings, tracker.dropped_level_count - 1)
        return tracker

    def refine_once(self, readings: CoefficientReadings, dropped_level_count: int) -> Self:
        pyramid = self.pyramid.drop_levels(dropped_level_count)
        block = pyramid.levels[0].block
        values, variances, is_measured, includes_cell_sums = readings
        cropped = CoefficientReadings(values[block], variances[block], is_measured[block], includes_cell_sums)
        prior = CoefficientPrior(self.prior.means[block], self.prior.variances[block])
        network = partial(run_unet, np, convolve_stack, self.weights)
        estimate = refine_estimate(np, network, pyramid, prior, cropped)
        estimate = _widen_prior(pyramid, estimate, cropped)
        # Above the network's levels, an unmeasured coefficient keeps the error from a coarser working resolution.
        is_kept = (pyramid.level_numbers > MIN_LEVEL_COUNT) & (is_measured[block] == 0) & (self.errors[block] > 0)

        def paste_block(whole: Array, part: Array) -> Array:
            whole = whole.copy()
            whole[block] = part
            return whole

        return replace(
            self,
            prior=CoefficientPrior(*map(paste_block, self.prior, estimate.prior, strict=False)),
            coefficients=paste_block(self.coefficients, estimate.coefficients),
            errors=paste_block(self.errors, np.where(is_kept, self.errors[block], estimate.errors)),
            dropped_level_count=dropped_level_count,
        )


def _widen_prior(pyramid: WaveletPyramid, estimate: Estimate, readings: CoefficientReadings) -> Estimate:
    """Widen the prior where the network has taken a reading for noise that noise can't explain."""
    excess = estimate.residuals**2 - _MAX_RESIDUAL[readings.includes_cell_sums] ** 2 * readings.variances
    if excess.max() <= 0:
        return estimate
    prior = CoefficientPrior(estimate.prior.means, np.maximum(estimate.prior.variances, excess))
    return estimate._replace(prior=prior, coefficients=condition_prior(pyramid, prior, readings).coefficients)
