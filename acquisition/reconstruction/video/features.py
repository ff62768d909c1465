"""The networks' inputs. Their order and scaling belong to the trained weights."""

from typing import NamedTuple

import numpy as np

from ...numerics.haar_pyramid import Floats, HaarPyramid
from .background import Background
from .sensing import Forecast


class Update(NamedTuple):
    """The Kalman update of a prediction with one frame's readings."""

    prediction: Floats  # (4, cell_count)
    forecast: Forecast  # of that prediction
    correction: Floats  # (4, cell_count)
    variances: Floats  # (3, cell_count) of the corrected details
    gains: Floats  # (3, cell_count) from 0 for a detail that was not measured to 1 for one that was measured exactly


def compute_power(details: Floats) -> Floats:
    """(..., channels, cell_count) to (..., cell_count)."""
    return np.sum(details * details, axis=-2)


def make_constant_features(pyramid: HaarPyramid, is_multiplexed: bool) -> Floats:
    is_border = (pyramid.corners == 0) | (pyramid.corners + pyramid.sides >= np.array(pyramid.image_shape)[:, None])
    levels = pyramid.cell_levels
    rows = [1, np.minimum(levels, 4) / 2 - 0.5, levels == 0, is_border.any(axis=0), is_multiplexed]
    return np.array(np.broadcast_arrays(*rows), np.float32)


def make_forecast_features(
    pyramid: HaarPyramid, update: Update, novelty: Floats, rate: Floats, background: Background, noise_variance: float
) -> Floats:
    """The features that need no motion estimate, without the constant ones."""
    estimate = update.prediction + update.correction
    squares = update.correction**2
    scores = np.sqrt(squares[1:] / ((update.gains + 1e-4) * update.forecast.errors))
    variances = [
        update.forecast.errors,
        update.variances,
        squares,
        estimate[1:] ** 2,
        pyramid.compute_slopes(estimate[0]).reshape(6, -1) ** 2,
        update.forecast.changes.sum(axis=0),
        compute_power(rate),
        np.full(pyramid.cell_count, np.median(squares[0, pyramid.top])),
        np.full(pyramid.cell_count, noise_variance, np.float32),
    ]
    brightness = np.clip(estimate[0], 0, 3) - 1
    levels = [2 * novelty - 1, update.gains, np.minimum(scores, 8) / 2, brightness, background.visibility]
    return np.vstack([*levels, _encode_variances(variances)])


def make_candidate_features(
    pyramid: HaarPyramid, update: Update, candidates: Floats, flow: Floats, variances: Floats, background: Background
) -> Floats:
    """How well the (3, 4, cell_count) `candidates`, and a blank image, explain the readings.

    `variances` are those of the last frame's details.
    """
    correction = update.correction[1:]
    offsets = update.prediction[1:] - np.concatenate([candidates[:, 1:], np.zeros_like(candidates[:1, 1:])])
    residuals = correction + update.gains * offsets
    log_likelihood_ratios = np.sum((correction + residuals) * offsets / update.forecast.errors, axis=1)
    centres = pyramid.corners + pyramid.sides // 2
    cell_flow = flow[:, centres[0], centres[1]]
    squares = [
        variances,
        variances.sum(axis=0)[pyramid.find_cells(centres - cell_flow)],
        background.variances.sum(axis=0),
        compute_power(residuals),
        (update.prediction[0] + update.correction[0] - candidates[:, 0]) ** 2,
        compute_power(candidates[:, 1:]),
        compute_power(candidates[1:] - candidates[0]),
    ]
    return np.vstack(
        [np.arcsinh(log_likelihood_ratios) / 2, np.log1p(np.hypot(*cell_flow)), _encode_variances(squares)]
    )


def _encode_variances(variances: list[Floats]) -> Floats:
    return np.log(np.vstack(variances) + 1e-7) / 4 + 2
