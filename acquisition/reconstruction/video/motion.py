"""Optical flow from the last frame to the coefficients that the present frame has measured."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from ...numerics.haar_pyramid import Floats, HaarPyramid

_SEARCH_RADIUS = 6  # pixels; the outermost shifts serve only as neighbours in the refinement
_SEARCH_WIDTH = 2 * _SEARCH_RADIUS + 1
_SHIFTS = np.indices((_SEARCH_WIDTH, _SEARCH_WIDTH)).reshape(2, -1) - _SEARCH_RADIUS
_ZERO_SHIFT = _SEARCH_WIDTH**2 // 2
_SHIFT_PENALTIES = np.where(np.abs(_SHIFTS).max(axis=0) < _SEARCH_RADIUS, 0.1 * np.hypot(*_SHIFTS), np.inf)
_MAX_MATCHED_DETAILS = 600
_POOLING_WIDTH = 1.3  # in steps of the flow grid
_COST_DECAY = 0.5  # per frame
_MAX_PENALTY = 0.3  # of a shift, from one detail that matches better without it
_MODEL_ERROR = 0.1  # of a shifted detail, as an orthonormal coefficient relative to the scene's brightness


def warp_image(image: Floats, flow: Floats, order: int = 1) -> Floats:
    """Move `image` by the (2, rows, columns) `flow`, with spline interpolation of `order`."""
    return map_coordinates(image, np.indices(image.shape, np.float32) - flow, order=order, mode="nearest")


class MotionEstimator:
    """Block matching on a coarse grid, then one least-squares step for the fraction of a pixel.

    A detail that matches without motion has little weight, so an object's flow extends over the background near it.
    """

    def __init__(self, pyramid: HaarPyramid) -> None:
        self._pyramid = pyramid
        self._spacing = max(8, pyramid.top_side // 2)
        rows, columns = (-(-size // self._spacing) for size in pyramid.shape)
        self._grid_shape = rows, columns
        self._costs = np.zeros((rows * columns, _SEARCH_WIDTH**2), np.float32)
        self._upsamplers = [
            np.array(
                [np.interp((np.arange(size) + 0.5) / self._spacing - 0.5, range(count), row) for row in np.eye(count)],
                np.float32,
            )
            for size, count in zip(pyramid.shape, self._grid_shape, strict=True)
        ]

    def estimate_flow(self, image: Floats, details: Floats, noise_variances: Floats, relevance: Floats) -> Floats:
        """The (2, rows, columns) flow from `image` to the `details` of most `relevance`, all (3, cell_count)."""
        count = min(_MAX_MATCHED_DETAILS, int(np.count_nonzero(relevance)))
        matched = np.argpartition(-relevance.ravel(), max(count - 1, 0))[:count]
        channels, cells = np.divmod(matched, self._pyramid.cell_count)
        errors = details.flat[matched].astype(np.float32) - self._predict_shifted_details(image, channels, cells)
        model_variances = (_MODEL_ERROR / self._pyramid.sides[cells]) ** 2
        tolerances = (2 * noise_variances.flat[matched] + model_variances).astype(np.float32)
        squares = errors**2 + tolerances
        weights = self._compute_pooling_weights(cells)
        costs = np.minimum(np.log(squares / squares[_ZERO_SHIFT]), _MAX_PENALTY)
        self._costs = _COST_DECAY * self._costs + weights @ costs.T
        best_shifts = np.argmin(self._costs + _SHIFT_PENALTIES, axis=1)

        shifts, groups = np.unique(best_shifts, return_inverse=True)
        rows, columns = ((errors[shifts - step] - errors[shifts + step]) / 2 for step in (_SEARCH_WIDTH, 1))
        votes = np.minimum(squares[_ZERO_SHIFT] / squares[shifts], 1) / (squares[shifts] + 0.1 * (rows**2 + columns**2))
        products = [rows * rows, rows * columns, columns * rows, columns * columns]
        terms = np.stack([*products, rows * errors[shifts], columns * errors[shifts]], axis=1) * votes[:, None]
        sums = np.empty((len(groups), 6))
        for group, group_terms in enumerate(terms):
            sums[groups == group] = weights[groups == group] @ group_terms.T
        steps = np.linalg.solve(sums[:, :4].reshape(-1, 2, 2) + np.eye(2), sums[:, 4:, None])[..., 0]
        flow = (_SHIFTS[:, best_shifts] + np.clip(1.2 * steps.T, -1, 1)).astype(np.float32)
        return self._upsamplers[0].T @ flow.reshape(2, *self._grid_shape) @ self._upsamplers[1]

    def _predict_shifted_details(self, image: Floats, channels: NDArray[np.intp], cells: NDArray[np.intp]) -> Floats:
        """(shifts, count): these details of `image` after each shift, from its undecimated Haar transform."""
        pyramid = self._pyramid
        image = np.pad(image, _SEARCH_RADIUS, mode="edge")
        table = np.zeros((pyramid.level_count, 3, *image.shape), np.float32)
        for level in range(pyramid.level_count):
            step = 2**level
            left, right = image[:, :-step], image[:, step:]
            sums, differences = (left + right) / 4, (left - right) / 4
            image = sums[:-step] + sums[step:]
            details = table[level, :, : image.shape[0], : image.shape[1]]
            details[0] = differences[:-step] + differences[step:]
            details[1] = sums[:-step] - sums[step:]
            details[2] = differences[:-step] - differences[step:]
        rows, columns = pyramid.corners[:, cells] + _SEARCH_RADIUS
        positions = np.ravel_multi_index((pyramid.cell_levels[cells], channels, rows, columns), table.shape)
        return table.take(positions - (_SHIFTS[0] * table.shape[-1] + _SHIFTS[1])[:, None])

    def _compute_pooling_weights(self, cells: NDArray[np.intp]) -> Floats:
        """(grid points, count). The kernel has heavy tails, so that a point far from any detail still gets a flow."""
        sides = self._pyramid.sides[cells] / self._spacing
        centres = self._pyramid.corners[:, cells] / self._spacing + sides / 2 - 0.5
        spreads = 4 * _POOLING_WIDTH**2 + sides**2 / 2
        rows, columns = (
            (1 + (np.arange(size)[:, None] - centre) ** 2 / spreads).astype(np.float32) ** -2.5
            for size, centre in zip(self._grid_shape, centres, strict=True)
        )
        return (rows[:, None] * columns).reshape(len(self._costs), len(cells))
