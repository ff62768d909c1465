"""Checks that a scan's coefficients can be those of a scene, and notes on what was assumed or corrected."""

import numpy as np

from devices.typing import Array

from .demodulation import Demodulator
from .estimation import invert_coefficients
from .levels import describe_light_change

MIN_DIAGNOSED_COUNT = 60  # coefficients
ORDER_ADVICE = "check that the readings are in the order of the masks, and the pairing, index column and shape"
OFFSET_NOTE = "The detector's offset is not identifiable from these masks, and was set to 0."

_MIN_DECAY_Z_SCORE = 2.5
_MIN_NOTED_NONLINEARITY = 0.05  # of the range from all-off to all-on
_MIN_NOTED_EDGE_LOSS = 0.05


def compute_spectral_decay(magnitudes: Array, prior_variances: Array) -> float:
    """Return the rank correlation of (count,) coefficient magnitudes with their variances in photographs.

    It is positive for nearly any scene, and 0 ± 1 / √count for readings in the wrong order.
    """
    ranks = [np.searchsorted(np.sort(array), array) for array in (magnitudes, prior_variances)]
    return float(np.corrcoef(ranks[0], ranks[1])[0, 1]) if np.ptp(ranks, axis=1).all() else 0.0


def has_plausible_total(demodulator: Demodulator) -> bool:
    """Whether pattern 0 was measured, and is as large as the others, as it is for light that can't be negative."""
    indices, values, _ = demodulator.coefficients
    magnitudes = np.abs(values.mean(axis=1))
    return bool(indices[0] == 0 and magnitudes[0] > magnitudes.max() / 2)


def diagnose_layout(demodulator: Demodulator) -> tuple[str, ...]:
    """Return notes on a doubtful layout. Raise ValueError for one that can't be right."""
    design = demodulator.design
    indices, values, _ = demodulator.coefficients
    if design.is_raster:
        return (OFFSET_NOTE,)
    notes = [OFFSET_NOTE] if design.pedestal and not demodulator.has_uniform_reading else []
    magnitudes = np.abs(values[indices > 0].mean(axis=1))
    count = len(magnitudes)
    decay = compute_spectral_decay(magnitudes, design.prior_variances[indices[indices > 0]]) if count else 0
    is_flat = count >= MIN_DIAGNOSED_COUNT and decay * count**0.5 < _MIN_DECAY_Z_SCORE
    if indices[0] == 0 and not has_plausible_total(demodulator):
        cause = "the uniform pattern's reading is smaller than another's, which needs negative light"
        if is_flat:
            raise ValueError(
                f"the readings can't be those of these masks: {cause}, and they show no scene: {ORDER_ADVICE}"
            )
        notes.append(f"The picture's mean is unreliable: {cause}. Unless the detector is AC-coupled, {ORDER_ADVICE}.")
    elif is_flat and _resembles_noise(demodulator):
        notes.append(f"The picture looks like noise. Unless the light was too dim, {ORDER_ADVICE}.")
    if indices[0] != 0:
        notes.append("The uniform pattern was not measured, so the picture's darkest part was set to 0.")
    return tuple(notes)


def describe_bench(demodulator: Demodulator) -> tuple[str, ...]:
    """Return notes on changing light, losses at mask edges, and a nonlinear response."""
    design = demodulator.design
    if not design.pedestal:
        return ()
    total = demodulator.coefficients.values[0].mean() or np.inf
    edge_slope = demodulator.edge_slope / (design.pedestal * total)
    light = demodulator.relative_light - edge_slope * design.edge_densities
    notes = list(describe_light_change(light[demodulator.reading_counts > 0]))
    if abs(edge_slope) > _MIN_NOTED_EDGE_LOSS:
        notes.append(f"The finest masks passed {1 + edge_slope:.0%} of the coarsest's light. This was corrected.")
    curvature = -demodulator.level_residuals[~demodulator.is_patterned].mean(axis=1) / total
    if len(curvature) and abs(curvature[0]) > _MIN_NOTED_NONLINEARITY:
        notes.append(
            f"The bench is not linear: {design.pedestal:.0%} of the light reads {design.pedestal + curvature[0]:.0%} "
            "of the way from all-off to all-on. The picture's contrast against its mean is approximate."
        )
    return tuple(notes)


def _resembles_noise(demodulator: Demodulator) -> bool:
    """Whether the picture is none of those with a flat spectrum: a blank field, points, or an exact grating."""
    coefficients = demodulator.coefficients
    values = coefficients.values.mean(axis=1, keepdims=True)
    image = invert_coefficients(demodulator.design.transform, coefficients._replace(values=values))
    pixel_powers = (image - image.mean()) ** 2
    pattern_powers = np.sort(values[coefficients.indices > 0, 0] ** 2)
    return bool(
        image.std() > 0.02 * abs(image.mean())
        and np.mean(pixel_powers**2) < 6 * pixel_powers.mean() ** 2  # the kurtosis of noise is 3
        and pattern_powers[: -len(pattern_powers) // 50].sum() > 0.03 * pattern_powers.sum()
    )
