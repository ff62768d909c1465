"""A model's training images as a video's initial state."""

import numpy as np

from devices.typing import Array

from ...banks.pyramid import PyramidBank
from ...model import Model
from .estimator import InitialState

_MAX_EXAMPLE_COUNT = 200
_VARIANCE_FLOOR = 1e-3  # of an orthonormal detail, relative to the squared brightness; for what no example shows


def make_initial_state(model: Model | None, bank: PyramidBank, flat_field: Array | None) -> InitialState | None:
    """The mean and the variances of the model's examples, or None if it has none."""
    if model is None or model.prior is None or model.prior.exemplars is None:
        return None
    pyramid = bank.pyramid
    exemplars = model.prior.exemplars.resample_basis(bank.shape)
    illumination = bank.valid_pixels * (1 if flat_field is None else flat_field)
    codes = exemplars.codes[:: 1 + len(exemplars.codes) // _MAX_EXAMPLE_COUNT]
    sums = np.zeros((2, 4, pyramid.cell_count), np.float32)
    for code in codes:
        coefficients = pyramid.analyse_image(pyramid.pad_image((exemplars.basis @ code * illumination)[bank.box]))
        sums += [coefficients, coefficients**2]
    mean, mean_square = sums / len(codes)
    squared_brightness = np.mean(mean[0, pyramid.top] ** 2)
    if not squared_brightness:
        return None
    variances = np.maximum(mean_square - mean**2, 0)[1:] / squared_brightness + _VARIANCE_FLOOR / pyramid.areas
    return InitialState(pyramid.synthesise_image(mean) / np.sqrt(squared_brightness), variances)
