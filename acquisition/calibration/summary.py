"""A calibration as text."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .calibration import Calibration


def format_calibration(calibration: Calibration) -> str:
    index = int(np.argmax(calibration.channel_weights))
    channel = calibration.picture_channels[index]
    off_std, on_std = np.sqrt(
        calibration.noise.compute_variance(np.array([[0.0], [calibration.camera.pixel_count]]))[:, index]
    )
    rows = {
        "camera": f"{calibration.camera.name}, {calibration.camera.shape[0]}x{calibration.camera.shape[1]}",
        "black": f"{calibration.offset[channel]:.5g}",
        "noise": f"{off_std:.2g} in the dark",
    }
    if calibration.target != "dark":
        rows[calibration.target] = f"{calibration.white_level[channel]:.5g}"
        rows["noise"] = f"{off_std:.2g} white pixels with the mask closed, {on_std:.2g} with it open"
        rows |= describe_corrections(calibration)
    return "\n".join([*(f"{label:9} {text}" for label, text in rows.items()), *calibration.notes])


def describe_corrections(calibration: Calibration) -> dict[str, str]:
    """A phrase for each part of the bench, for the printed calibration and for `check`."""
    response, flat, lag, curve = calibration.response, calibration.flat, calibration.lag, calibration.curve
    rows = {
        "response": f"mid-grey passes {response.mid_grey_transmission:.1%} of the light" if response else "linear",
        "detector": f"half of the light reads as {curve.mid_signal:.1%}" if curve else "linear",
        "light": "uniform" if calibration.target == "white" else "not measured",
        "lag": f"{lag.carryover:.1%} of a reading comes from earlier masks" if lag else "none",
    }
    if calibration.has_noisy_greys:
        rows["response"] = "grey masks are noisy, so runs use binary ones"
    if flat is not None:
        lit = flat[flat > 0]
        rows["light"] = f"from {lit.min() / lit.mean():.2f} to {lit.max() / lit.mean():.2f} of its mean"
    if calibration.noise.flicker:
        rows["flicker"] = f"{np.sqrt(calibration.noise.flicker):.2%} of the light, from one reading to the next"
    if calibration.delay:
        rows["delay"] = f"a reading arrives {calibration.delay} exposure(s) after its mask"
    if calibration.coupling:
        rows["coupling"] = (
            f"the detector is AC-coupled, with a time constant of {1 / calibration.coupling.rate:.3g} exposures"
        )
    if calibration.balance:
        rows["balance"] = f"channel {calibration.balance.complement:.0f} sees the light that the mask rejects"
    return rows
