"""Each imported reading less its expected value, for the report. Values are the means of the channels."""

import numpy as np

from devices.typing import Array

from ..measurement import ReadingResiduals
from .demodulation import Demodulator
from .unstructured import Projections


def compute_scan_residuals(screened: Demodulator, values: Array) -> ReadingResiduals:
    """`screened` has fitted the (exposures, channels) `values` without their outliers.

    A balanced group's readings share the residual of its level. Any other reading is compared with a uniform scene.
    """
    design, signal = screened.design, values.mean(axis=1)
    is_measured = np.isfinite(signal)
    unscreened = Demodulator(design, signal[:, None], is_measured)
    levels = unscreened.level_residuals[:, 0] + unscreened.levels[:, 0]
    residuals = np.where(screened.valid & unscreened.is_balanced[design.groups], levels[design.groups], signal)
    residuals -= screened.levels.mean(axis=1)[design.groups]
    # A rejected reading would shift the level of the rest of its group.
    is_rejected = is_measured & ~screened.valid
    has_rejected_partner = np.isin(design.groups, design.groups[is_rejected]) & ~is_rejected
    residuals[has_rejected_partner | design.is_uniform] = np.nan
    return ReadingResiduals(residuals, is_rejected)


def compute_projection_residuals(screened: Projections, values: Array) -> ReadingResiduals:
    """Compare with a uniform scene. `screened` has the (exposures, channels) `values` corrected, or NaN if rejected."""
    areas = np.concatenate([masks.sum(axis=(1, 2)) for masks, _ in screened.iterate_batches()])
    corrected, signal = screened.values.mean(axis=1), values.mean(axis=1)
    is_used = np.isfinite(corrected)
    brightness = corrected[is_used].sum() / (areas[is_used].sum() or np.inf)
    return ReadingResiduals(np.where(is_used, corrected, signal) - brightness * areas, np.isfinite(signal) & ~is_used)
