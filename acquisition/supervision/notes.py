"""The notes that name a bench's faults, what was done about them, and their remedies."""

import numpy as np

from .assessment import MIN_CORRECTED_DRIFT, Assessment

_MIN_NOTED_STEP = 2e-3  # of the brightness
_MAX_NOTED_STEPS = 3


def describe_faults(assessment: Assessment) -> list[str]:
    return [*_describe_outliers(assessment), *_describe_steps(assessment), *_describe_light(assessment)]


def _describe_outliers(assessment: Assessment) -> list[str]:
    verdicts, is_overflow = assessment.verdicts, assessment.series.is_overflow
    is_replaced = verdicts.replacements != np.arange(len(is_overflow))
    is_spike = verdicts.is_rejected & ~verdicts.is_dropout & ~is_overflow
    kinds = [
        (verdicts.is_dropout, "dropouts, dark under an open mask", "the lamp, the shutter and the mask's trigger"),
        (is_spike, "outliers", "the detector's cables and shielding, and for stray flashes"),
        (is_overflow, "overflow values", "the instrument's range"),
    ]
    return [
        f"{is_kind.sum():,} of {len(is_kind):,} readings were rejected as {name}, and {is_replaced[is_kind].sum():,} "
        f"of them were measured again. Check {remedy}."
        for is_kind, name, remedy in kinds
        if is_kind.any()
    ]


def _describe_steps(assessment: Assessment) -> list[str]:
    light = assessment.light
    changes = []
    for step in light.steps:
        sizes = {"the lamp": step.gain, "the ambient light": step.offset / light.brightness}
        source = max(sizes, key=lambda name: abs(sizes[name]))
        if abs(sizes[source]) > _MIN_NOTED_STEP:
            changes.append(f"{source} by {sizes[source]:+.1%} at exposure {step.position + 1:,}")
    if not changes:
        return []
    listed = ", ".join(changes[:_MAX_NOTED_STEPS]) + (", and more" if len(changes) > _MAX_NOTED_STEPS else "")
    return [
        f"The light changed suddenly: {listed}. The readings were corrected to the light at the start. "
        "Stabilise the lamp, and shield the detector from the room's light."
    ]


def _describe_light(assessment: Assessment) -> list[str]:
    light, count = assessment.light, len(assessment.series)
    notes = []
    lamp_drift, ambient_drift = light.get_drift_sizes(count)
    if lamp_drift > MIN_CORRECTED_DRIFT:
        notes.append(
            f"The signal drifted by up to {lamp_drift:.0%}, and the readings were corrected to the brightness at the "
            "start. Let the lamp warm up, or dim it if the sample bleaches."
        )
    if ambient_drift > MIN_CORRECTED_DRIFT:
        notes.append(
            f"The ambient light drifted by up to {ambient_drift:.0%} of the signal, and the readings were corrected. "
            "Shield the detector from the room's light."
        )
    if light.tones:
        tone = light.tones[0]
        size = abs(tone.amplitude) / (1 if tone.is_lamp else light.brightness)
        period = f"{2 * np.pi / tone.frequency:.3g} {'seconds' if tone.uses_clock else 'exposures'}"
        notes.append(
            f"The {'lamp' if tone.is_lamp else 'ambient light'} ripples by {size:.2%} with a period of {period}, and "
            "the readings were corrected. Use a DC supply, or integrate over whole cycles of the mains."
        )
    return notes
