"""The paper's PCA baseline: measure the training mean and the principal components, and fit by least squares."""

from functools import partial

import numpy as np
from scipy.fft import idct

from devices.typing import Array

from ...measurement import Bench
from ...model import Model
from ...numerics.pca import compute_exact_pca
from ...numerics.walsh import Indices
from ...priors.stationary import StationaryGaussianPrior
from ...reconstruction.least_squares import invert_dct
from ..composed import ComposedStrategy
from ..options import StrategyOptions
from .scan import build_scan, validate_training_shape


def compute_principal_components(images: Array) -> Array:
    """Return (rank, rows, columns): the mean of (count, rows, columns) images, then their principal axes.

    They are orthonormalised in that order, which keeps each leading span and minimises the noise gain.
    """
    samples = np.asarray(images, float).reshape(len(images), -1)
    mean = samples.mean(axis=0)
    axes = compute_exact_pca(samples - mean).axes
    return np.linalg.qr(np.vstack([mean, axes]).T)[0].T.reshape(-1, *images.shape[1:])


def build_pca(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    """Scan the principal components of the model's exemplars. Those of a stationary prior are the DCT basis."""
    shape = bench.camera.shape
    if model is None or model.prior is None:
        return _build_dct_scan(bench, StationaryGaussianPrior.power_law(shape).spectrum)
    if (exemplars := model.prior.exemplars) is None:
        return _build_dct_scan(bench, StationaryGaussianPrior.from_prior(model.prior, shape).spectrum)
    # The exemplars' basis is orthonormal, so PCA of their codes is PCA of the images.
    components = np.tensordot(compute_principal_components(exemplars.codes), exemplars.basis, (1, 2))
    return build_component_scan(bench, components)


def build_component_scan(bench: Bench, components: Array) -> ComposedStrategy:
    """Scan orthonormal (rank, rows, columns) components in order."""
    validate_training_shape(bench, components.shape[1:])
    atoms = components.reshape(len(components), -1)
    return build_scan(
        bench,
        lambda indices: atoms[indices],
        np.arange(len(atoms)),
        lambda coefficients: atoms[coefficients.indices].T @ coefficients.values,
    )


def _build_dct_scan(bench: Bench, spectrum: Array) -> ComposedStrategy:
    """Scan the DCT basis by decreasing (rows, columns) `spectrum`."""
    shape = bench.camera.shape
    row_basis, column_basis = (idct(np.eye(side), norm="ortho") for side in shape)

    def get_atoms(indices: Indices) -> Array:
        row_indices, column_indices = np.divmod(indices, shape[1])
        return (row_basis[row_indices, :, None] * column_basis[column_indices, None, :]).reshape(len(indices), -1)

    return build_scan(bench, get_atoms, np.argsort(-spectrum, axis=None, kind="stable"), partial(invert_dct, shape))
