"""One round of inference: condition on the readings, run the network, and condition again.

Arrays are (count, rows, columns) in Mallat layout. `xp` is NumPy when acquiring and PyTorch when training.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from ...numerics.spline_wavelets import HAAR
from ...numerics.wavelet_pyramid import MIN_LEVEL_COUNT, Tensor, WaveletPyramid

OUTPUT_COUNT = 9  # for each of three bands: the correction, the prior's log std, and the posterior's
FEATURE_COUNT = 26
BROAD_VARIANCE = 1e8  # of coefficients that the network does not cover
_JACOBI_STEPS = 2
_TYPICAL_CONTRAST = 0.03  # of a wavelet, relative to the image's rms

Network = Callable[[list[Tensor]], list[Tensor]]  # (count, rows, columns, channels) for each level, the finest first


class CoefficientReadings(NamedTuple):
    values: Tensor  # the scene's inner product with each coefficient's profile
    variances: Tensor  # of the noise in `values / gain`; finite and positive everywhere
    is_measured: Tensor  # 0 or 1
    includes_cell_sums: bool = False  # as twice the reading of a Haar spot does


class CoefficientPrior(NamedTuple):
    means: Tensor
    variances: Tensor


class Posterior(NamedTuple):
    coefficients: Tensor
    residuals: Tensor  # of the measured coefficients
    approximations: list[Tensor]  # by level, from 0


class Estimate(NamedTuple):
    prior: CoefficientPrior
    coefficients: Tensor
    residuals: Tensor
    errors: Tensor  # expected squared error of each coefficient


def condition_prior(pyramid: WaveletPyramid, prior: CoefficientPrior, readings: CoefficientReadings) -> Posterior:
    """Apply each coefficient's Kalman gain, from coarse to fine, so that each cell sum is known before it is needed."""
    kalman_gains = readings.is_measured * prior.variances / (prior.variances + readings.variances)
    targets = readings.values / pyramid.gain
    root = pyramid.levels[-1].corner
    approximations = [prior.means[root] + kalman_gains[root] * (targets[root] - prior.means[root])]
    for level in reversed(pyramid.levels):
        block = means = prior.means[level.block]
        values = readings.values[level.block]
        if readings.includes_cell_sums:
            values = values - level.read_cell_sums(approximations[0])
        measured = values / level.gain
        for step in range(1 if level.is_diagonal else _JACOBI_STEPS + 1):
            if step:
                measured = block + (values - level.read_profiles(block)) / level.gain
            block = means + kalman_gains[level.block] * (measured - means)
            block[level.corner] = approximations[0]
        targets[level.block] = measured * level.is_detail + targets[level.block] * (1 - level.is_detail)
        approximations.insert(0, level.synthesize(block))
    innovations = readings.is_measured * (targets - prior.means)
    return Posterior(prior.means + kalman_gains * innovations, (1 - kalman_gains) * innovations, approximations)


def refine_estimate(
    xp: ModuleType, network: Network, pyramid: WaveletPyramid, prior: CoefficientPrior, readings: CoefficientReadings
) -> Estimate:
    """Return the estimate after one pass of the network. It is equivariant to the scene's brightness."""
    posterior = condition_prior(pyramid, prior, readings)
    image = posterior.approximations[0]
    unit = xp.sqrt((image**2).mean(axis=(1, 2), keepdims=True) + 1e-20)
    scales = unit * _compute_unit_coefficients(xp, pyramid)
    outputs = network(_compute_features(xp, pyramid, posterior, readings, scales, unit))
    corrections, log_stds, log_errors = _arrange_outputs(xp, pyramid, outputs, image)
    is_covered = pyramid.level_numbers <= MIN_LEVEL_COUNT
    stds = _TYPICAL_CONTRAST * scales * xp.exp(xp.clip(log_stds, -9, 5))
    means = posterior.coefficients + corrections * stds
    prior = CoefficientPrior(means, xp.where(is_covered, stds**2, BROAD_VARIANCE * unit**2))
    measured_errors = xp.exp(2 * xp.clip(log_errors, -6, 9)) / (1 / readings.variances + 1 / prior.variances)
    errors = xp.where(readings.is_measured > 0, measured_errors, prior.variances)
    coefficients, residuals, _ = condition_prior(pyramid, prior, readings)
    return Estimate(prior, coefficients, residuals, errors)


def score_masks(errors: Tensor, noise_variances: Tensor) -> Tensor:
    """Return the fall in each coefficient's squared error that one more exposure of its mask would give."""
    return errors * (errors / (errors + noise_variances))


def _compute_unit_coefficients(xp: ModuleType, pyramid: WaveletPyramid) -> Tensor:
    """Return each wavelet's coefficient at unit contrast. It is smaller in a Haar cell that the field's edge cuts."""
    whole_cell_values = xp.exp2(pyramid.level_numbers)
    if pyramid.order != HAAR:
        return whole_cell_values
    return pyramid.gain / (pyramid.gain / whole_cell_values).max()


def _compute_features(
    xp: ModuleType,
    pyramid: WaveletPyramid,
    posterior: Posterior,
    readings: CoefficientReadings,
    scales: Tensor,
    unit: Tensor,
) -> list[Tensor]:
    contrasts, is_measured = posterior.coefficients / scales, readings.is_measured
    by_coefficient = xp.stack(
        [
            xp.clip(5 * contrasts, -6, 6),
            0.3 * xp.asinh(100 * contrasts),
            0.15 * xp.log(contrasts**2 + 1e-6) + 1.3,
            is_measured,
            is_measured * (0.15 * xp.log(readings.variances / scales**2 + 1e-8) + 1.5),
            0.3 * xp.asinh(100 * posterior.residuals / scales),
        ],
        axis=3,
    )
    coverage = 0.4 * xp.log(is_measured.mean(axis=(1, 2), keepdims=True) + 1e-4) + 1.3
    features = []
    for level, approximation in zip(pyramid.levels[:MIN_LEVEL_COUNT], posterior.approximations[1:], strict=False):
        brightness = approximation / level.white * (pyramid.levels[0].white[0, 0] / 2 / unit)
        ones, row_steps, column_steps = xp.ones_like(brightness), xp.zeros_like(brightness), xp.zeros_like(brightness)
        row_steps[:, :-1] = brightness[:, 1:] - brightness[:, :-1]
        column_steps[:, :, :-1] = brightness[:, :, 1:] - brightness[:, :, :-1]
        maps = [ones, ones * (pyramid.order == HAAR), ones * coverage, xp.asinh(2 * brightness) - 1.3]
        maps += [0.4 * xp.asinh(30 * row_steps), 0.4 * xp.asinh(30 * column_steps), xp.clip(3 * row_steps, -6, 6)]
        maps += [xp.clip(3 * column_steps, -6, 6)]
        stack = xp.zeros((*ones.shape, FEATURE_COUNT), dtype=ones.dtype, device=ones.device)
        stack[..., 18:] = xp.stack(maps, axis=3)
        for index, (rows, columns) in enumerate(level.bands):
            band = by_coefficient[:, rows, columns]
            stack[:, : band.shape[1], : band.shape[2], 6 * index : 6 * index + 6] = band
        features.append(stack)
    return features


def _arrange_outputs(xp: ModuleType, pyramid: WaveletPyramid, outputs: list[Tensor], image: Tensor) -> list[Tensor]:
    """Return the network's three outputs for each coefficient, as three arrays in Mallat layout."""
    layout = xp.zeros((*image.shape, 3), dtype=image.dtype, device=image.device)
    for level, output in zip(pyramid.levels, outputs, strict=False):
        for index, (rows, columns) in enumerate(level.bands):
            row_count, column_count = rows.stop - rows.start, columns.stop - columns.start
            layout[:, rows, columns] = output[:, :row_count, :column_count, 3 * index : 3 * index + 3]
    return [layout[..., index] for index in range(3)]
