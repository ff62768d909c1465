"""A small U-Net over the cells of a pyramid. Its levels share their weights, so it takes any shape and level count.

Each function takes `xp`: NumPy for a video, PyTorch for training.
"""

from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from ...io.npz import load_arrays
from ...numerics.haar_pyramid import QUADRANT_SIGNS, Floats, HaarPyramid, compute_slopes, merge_quadrants
from ...priors.storage import split_groups

type Weights = dict[str, Floats]

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
WEIGHTS_KIND = "video network"
HIDDEN_LAYERS = ("up_neighbours", "up_children", "down_cell", "down_neighbours", "down_parent", "head")
MIN_VARIANCE = 1e-8  # relative to the squared brightness
_VARIANCE_UNIT = 1e-4


@cache
def load_networks() -> dict[str, Weights]:
    """The "forecast" and "blend" networks, which `acquisition.learning.video_network.training` makes."""
    groups = split_groups(load_arrays(WEIGHTS_PATH, WEIGHTS_KIND, 1))
    return {name: groups[name] for name in ("forecast", "blend")}


def _blur_grids(grids: Floats) -> Floats:
    """The 3x3 mean of (width, rows, columns) grids, with their border repeated. In-place sums avoid padded copies."""
    rows = grids / 9
    sums = rows + 0
    sums[:, 1:] += rows[:, :-1]
    sums[:, :-1] += rows[:, 1:]
    sums[:, 0] += rows[:, 0]
    sums[:, -1] += rows[:, -1]
    means = sums + 0
    means[..., 1:] += sums[..., :-1]
    means[..., :-1] += sums[..., 1:]
    means[..., 0] += sums[..., 0]
    means[..., -1] += sums[..., -1]
    return means


def _apply_relu(values: Floats) -> Floats:
    return values.clip(0, np.inf)  # with both bounds, NumPy is three times as fast


def run_network(weights: Weights, features: Floats, pyramid: HaarPyramid, xp: ModuleType = np) -> Floats:
    """(feature_count, cell_count) to (output_count, cell_count). One feature is constant, in place of biases."""

    def apply_layer(name: str, grids: Floats) -> Floats:
        return (weights[name] @ grids.reshape(len(grids), -1)).reshape(-1, *grids.shape[1:])

    encodings: list[Floats] = []
    for level, grid_shape in zip(pyramid.levels, pyramid.grid_shapes, strict=True):
        hidden = _apply_relu(weights["input"] @ features[:, level]).reshape(-1, *grid_shape)
        hidden = hidden + apply_layer("up_neighbours", _blur_grids(hidden))
        if encodings:
            children = encodings[-1][:, ::2] + encodings[-1][:, 1::2]
            children = children[:, :, ::2] + children[:, :, 1::2]
            hidden = hidden + apply_layer("up_children", children / 4)
        encodings.append(_apply_relu(hidden))
    outputs, parents = [], None
    for encoding in encodings[::-1]:
        hidden = apply_layer("down_cell", encoding) + apply_layer("down_neighbours", _blur_grids(encoding))
        width, rows, columns = hidden.shape
        if parents is not None:
            parents = apply_layer("down_parent", parents)
            parents = xp.stack([parents, parents], axis=-1).reshape(width, rows // 2, 1, columns)
            hidden = (hidden.reshape(width, rows // 2, 2, columns) + parents).reshape(width, rows, columns)
        parents = _apply_relu(hidden)
        outputs.append(weights["output"] @ _apply_relu(weights["head"] @ parents.reshape(width, -1)))
    return xp.concat(outputs[::-1], axis=1) + weights["skip"] @ features


def forecast_variances(
    weights: Weights, inputs: dict[str, Floats], pyramid: HaarPyramid, xp: ModuleType = np
) -> tuple[Floats, Floats]:
    """The variances, each (3, cell_count), of the next frame's prediction error and of the scene's change."""
    factors = xp.exp((2 * run_network(weights, inputs["features"], pyramid, xp)).clip(-15, 12))
    added_variances = _VARIANCE_UNIT * factors[3:] + MIN_VARIANCE
    return inputs["variances"] * factors[:3].clip(0, 4) + added_variances[:3], added_variances[3:]


def blend_candidates(
    weights: Weights, inputs: dict[str, Floats], pyramid: HaarPyramid, xp: ModuleType = np
) -> tuple[Floats, ...]:
    """Return four (3, cell_count) arrays: the details of a frame's prior, their variances, each candidate image's share
    in them, and the details after an approximate update with the frame's readings.

    What the candidates' shares leave unexplained in the cell means is interpolated, from the top level down.
    """
    outputs = run_network(weights, inputs["features"], pyramid, xp)
    odds = xp.exp((2 * outputs[:3]).clip(-15, 15))
    shares = odds / (1 + odds.sum(axis=0))
    slope_gains = 1 + outputs[3:9].reshape(2, 3, -1)
    factors = xp.exp((2 * outputs[9:]).clip(-15, 12))
    variances = inputs["last_variances"] * factors[:3].clip(0, 4) + inputs["forecast_variances"] * factors[3:]
    variances = variances + MIN_VARIANCE
    slopes = (inputs["candidate_slopes"] * shares).sum(axis=2)
    blend = (inputs["candidate_details"] * shares[:, None]).sum(axis=0) - (slope_gains * slopes).sum(axis=0)
    posterior_variances = 1 / (1 / variances + inputs["precisions"])
    means, priors, posteriors = inputs["top_means"].reshape(pyramid.grid_shapes[-1]), [], []
    for level, grid_shape in zip(pyramid.levels[::-1], pyramid.grid_shapes[::-1], strict=True):
        prior = blend[:, level] + (slope_gains[:, :, level] * compute_slopes(means, xp)).sum(axis=0)
        gradient = inputs["information"][:, level] - inputs["precisions"][:, level] * prior
        posterior = prior + posterior_variances[:, level] * gradient
        means = merge_quadrants(xp.asarray(QUADRANT_SIGNS) @ xp.concat([means.reshape(1, -1), posterior]), grid_shape)
        priors.append(prior)
        posteriors.append(posterior)
    return xp.concat(priors[::-1], axis=1), variances, shares, xp.concat(posteriors[::-1], axis=1)
