"""Baseline strategies: those of the LASeR paper, and the fixed scans of other single-pixel software."""

from functools import partial

import numpy as np

from devices.typing import Array

from ...reconstruction.wiener import fit_wiener_prior
from ..interface import StrategyFactory
from .hadamard import HADAMARD_VARIANTS, build_hadamard_scan
from .pca import build_component_scan, compute_principal_components


def trained(name: str, images: Array) -> StrategyFactory:
    """Fit a baseline to (count, rows, columns) images, and return it for `acquire(strategy=...)`.

    Without training or a model, these baselines assume the power-law spectrum of natural images.
    """
    if name != "pca" and name not in HADAMARD_VARIANTS:
        raise ValueError(f"the baselines that learn from images are {', '.join(HADAMARD_VARIANTS)}, pca, not {name!r}")
    if np.ndim(images) != 3 or len(images) < 2:
        raise ValueError(f"training takes two or more images, as (count, rows, columns), not {np.shape(images)}")
    images = np.asarray(images)
    if name == "pca":
        return partial(build_component_scan, components=compute_principal_components(images))
    return partial(build_hadamard_scan, variant=HADAMARD_VARIANTS[name], prior=fit_wiener_prior(images))
