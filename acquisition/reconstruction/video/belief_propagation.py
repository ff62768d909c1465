"""The exact Gaussian posterior of a pyramid's coefficients given spot readings, in time linear in the cells."""

import numpy as np

from ...numerics.haar_pyramid import QUADRANT_SIGNS, Floats, HaarPyramid, merge_quadrants, split_quadrants

_DETAIL_SIGNS = QUADRANT_SIGNS[:, 1:].astype(float)
# The weights of a cell's four coefficients in the means of: the cell, its three halves and its four quadrants.
_WEIGHTS = np.vstack([np.eye(4) + np.outer([0, 1, 1, 1], [1, 0, 0, 0]), QUADRANT_SIGNS])
_WEIGHT_PRODUCTS = np.einsum("oi,oj->oij", _WEIGHTS, _WEIGHTS).reshape(8, 16)
_MAX_PRECISION_RATIO = 1e10  # of a reading to the prior, beyond which a cell's matrix is numerically singular


def propagate_beliefs(
    pyramid: HaarPyramid, precisions: Floats, information: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Return the posterior means and variances of zero-mean coefficients with the prior `variances`.

    `precisions`, and `information` (precision times value), describe the readings of each cell and of its three
    halves. All arrays are (4, cell_count). Going up the tree, each cell's details are marginalised, which leaves a
    message about its mean. Going down, they are restored from the mean's posterior.
    """
    messages = np.zeros((2, *pyramid.shape))
    conditionals = []
    for level, grid_shape in zip(pyramid.levels, pyramid.grid_shapes, strict=True):
        level_precisions = np.vstack([precisions[:, level], split_quadrants(messages[0])])
        observed = np.flatnonzero(level_precisions.any(axis=0))
        cells = level.start + observed
        matrices = (level_precisions[:, observed].T @ _WEIGHT_PRODUCTS).reshape(-1, 4, 4)
        vectors = np.vstack([information[:, cells], split_quadrants(messages[1])[:, observed]]).T @ _WEIGHTS
        prior_precisions = 1 / variances[1:, cells] + matrices[:, 0, 0] / _MAX_PRECISION_RATIO
        covariances = np.linalg.inv(matrices[:, 1:, 1:] + np.eye(3) * prior_precisions.T[:, None])
        slopes = -np.matvec(covariances, matrices[:, 0, 1:])
        conditionals.append((observed, covariances, slopes, np.matvec(covariances, vectors[:, 1:])))
        messages = np.zeros((2, *grid_shape))
        messages[0].flat[observed] = np.maximum(matrices[:, 0, 0] + np.vecdot(slopes, matrices[:, 0, 1:]), 0)
        messages[1].flat[observed] = vectors[:, 0] + np.vecdot(slopes, vectors[:, 1:])

    means = np.zeros(variances.shape)
    posterior = variances.astype(float)
    mean_variances = 1 / (1 / posterior[0, pyramid.top] + messages[0].ravel())
    cell_means = mean_variances * messages[1].ravel()
    for level, grid_shape in zip(pyramid.levels[::-1], pyramid.grid_shapes[::-1], strict=True):
        observed, covariances, slopes, intercepts = conditionals.pop()
        cells = level.start + observed
        observed_variances = mean_variances[observed, None]
        means[0, level] = cell_means
        means[1:, cells] = (intercepts + slopes * cell_means[observed, None]).T
        posterior[0, level] = mean_variances
        posterior[1:, cells] = (covariances.diagonal(axis1=1, axis2=2) + slopes**2 * observed_variances).T
        if conditionals:
            quadrant_variances = np.tile(posterior[:, level].sum(axis=0), (4, 1))
            detail_variances = np.vecdot(_DETAIL_SIGNS @ covariances, _DETAIL_SIGNS)
            quadrant_variances[:, observed] = (
                detail_variances + (1 + slopes @ _DETAIL_SIGNS.T) ** 2 * observed_variances
            ).T
            cell_means = merge_quadrants(QUADRANT_SIGNS @ means[:, level], grid_shape).ravel()
            mean_variances = merge_quadrants(quadrant_variances, grid_shape).ravel()
    return means, posterior
