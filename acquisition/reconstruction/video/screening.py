"""Compare a frame's readings with their prediction: the lamp's gain, outliers, and the scene's brightness."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices

from ...numerics.haar_pyramid import Floats
from .sensing import Observations, Sensing

_MIN_BRIGHTNESS = 1e-9
_MIN_LIT_MEAN = 0.3  # relative to the scene's brightness; a darker top cell says little about a cut
_MIN_SIGNAL_TO_NOISE = 3
_MAX_BRIGHTNESS_RATIO = 5  # between two frames; a larger step is a cut
_MIN_CUT_CHANGE = 0.08  # of a top cell's mean, relative to the scene's brightness
_MIN_CUT_CELL_COUNT = 4


class Screening(NamedTuple):
    """The arrays have one entry for each mask of the frame that is not a reference."""

    is_accepted: NDArray[np.bool_]
    outliers: Indices  # masks of the bank, which the next frame measures again
    lamp_gain: float  # relative to the last frame
    brightness: float  # the rms of the top cells' means, and at least their noise level
    has_signal: bool
    is_cut: bool  # the prediction is of another scene
    excess_squares: Floats  # squared prediction errors less their noise, per pixel; 0 where not accepted
    expected_squares: Floats  # their forecast


def screen_observations(
    sensing: Sensing, observations: Observations, prediction: Floats, variances: Floats, brightness: float
) -> Screening:
    """`prediction` and its `variances` are (4, cell_count), relative to the last frame's `brightness`."""
    indices, values, noise_variances = observations
    predictions = sensing.predict_values(indices, prediction)
    value_variances = sensing.predict_variances(indices, variances)
    is_top = indices < sensing.bank.top_count
    noise_level = float(np.sqrt(np.median(noise_variances[is_top]) / (is_top.sum() if sensing.is_multiplexed else 1)))
    min_brightness = max(_MIN_SIGNAL_TO_NOISE * noise_level, _MIN_BRIGHTNESS)
    is_valid = np.isfinite(values)
    scale = _fit_scale(values[is_top & is_valid], predictions[is_top & is_valid], default=brightness)
    unit = scale if scale > min_brightness else max(brightness, min_brightness)
    relative = Observations(indices, values / unit, noise_variances / unit**2).select_rows(is_valid)
    relative_predictions = predictions[is_valid] * (scale / unit)
    is_outlier = sensing.find_outliers(relative, relative_predictions, value_variances[is_valid])
    is_accepted = is_valid.copy()
    is_accepted[is_valid] = ~is_outlier | _find_confirmed(relative, relative_predictions, is_outlier)

    top_means = sensing.compute_top_means(indices, np.where(is_accepted, values, scale * predictions))
    predicted_means = prediction[0, sensing.bank.pyramid.top]
    scale = _fit_scale(top_means, predicted_means, default=scale)
    rms = float(np.sqrt(np.mean(top_means**2)))
    new_brightness = max(rms, min_brightness)
    changed_count = np.sum(np.abs(top_means - scale * predicted_means) > _MIN_CUT_CHANGE * rms + 2 * min_brightness)
    lit_count = np.sum((predicted_means > _MIN_LIT_MEAN) | (top_means > _MIN_LIT_MEAN * rms))
    is_cut = changed_count >= max(lit_count / 2, len(top_means) / 4, _MIN_CUT_CELL_COUNT)
    weights = sensing.get_weights(indices)
    excess_squares = (values - scale * predictions) ** 2 - noise_variances
    return Screening(
        is_accepted=is_accepted,
        outliers=np.unique(indices[is_valid & ~is_accepted]),
        lamp_gain=float(np.clip(scale / brightness, 1 / _MAX_BRIGHTNESS_RATIO, _MAX_BRIGHTNESS_RATIO)),
        brightness=new_brightness,
        has_signal=rms > min_brightness,
        is_cut=bool(is_cut) or not 1 / _MAX_BRIGHTNESS_RATIO < new_brightness / brightness < _MAX_BRIGHTNESS_RATIO,
        excess_squares=np.where(is_accepted, excess_squares * weights, 0),
        expected_squares=is_accepted * value_variances * weights * brightness**2,
    )


def _fit_scale(values: Floats, predictions: Floats, default: float) -> float:
    """The factor from `predictions` to `values` of least absolute error, which ignores a minority that changed."""
    is_used = predictions != 0
    if not is_used.any():
        return default
    ratios = values[is_used] / predictions[is_used]
    order = np.argsort(ratios)
    weights = np.cumsum(np.abs(predictions[is_used])[order])
    return float(ratios[order[np.searchsorted(weights, weights[-1] / 2)]])


def _find_confirmed(
    observations: Observations, predictions: Floats, is_outlier: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """True for an outlier that another reading of the same mask agrees with."""
    indices = observations.indices[is_outlier]
    errors = (observations.values - predictions)[is_outlier]
    is_agreement = (indices[:, None] == indices) & (np.abs(errors[:, None] - errors) < np.abs(errors) / 2)
    is_confirmed = np.zeros(len(is_outlier), bool)
    is_confirmed[is_outlier] = is_agreement.sum(axis=0) > 1
    return is_confirmed
