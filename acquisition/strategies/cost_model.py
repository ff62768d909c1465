"""Chooses the default strategy's selector: by the field's size, and under `least_time` by the camera's costs."""

import math
from typing import Literal, NamedTuple

import numpy as np

from devices.camera import Costs, Description
from devices.packing import MAX_LEVELS, get_max_packed_size, packed_size

from ..model import Model
from ..numerics.walsh import WalshTransform

type SelectorName = Literal["gaussian", "wavelet", "wavelet-bank", "scan"]

MAX_GAUSSIAN_PIXELS = 72 * 72
MAX_GAUSSIAN_EXPOSURES = 2600
_MAX_BINNED_EXPOSURES = 324  # on a larger field, which the Gaussian posterior bins into cells

# Typical values rather than measurements of this host, so that a camera gives the same run on every host.
_HOST_SECONDS_PER_EXPOSURE = {"gaussian": 1e-3, "wavelet": 2e-4, "wavelet-bank": 1e-5, "scan": 0.0}
_SECONDS_PER_MASK_PIXEL = 2e-8  # to render and send a mask
BANK_ROUND_SECONDS = 4e-3
_SPOT_BYTES = 40  # packed
_SPARE_SLOTS = 64  # for reference and validation masks
_RUNS_PER_UPLOAD = 1000  # over which a device is expected to keep its masks
_DESCRIPTIONS = {"wavelet-bank": "adaptive masks from a fixed bank", "scan": "a fixed Hadamard scan"}


class Duration(NamedTuple):
    first_run: float  # seconds
    later_runs: float  # when the device holds what it can


def choose_selector(camera: Description, model: Model | None, exposures: int | None, least_time: bool) -> SelectorName:
    has_exemplars = model is not None and model.prior is not None and model.prior.exemplars is not None
    budget = exposures or camera.pixel_count // 4 + 1
    is_small = camera.pixel_count <= MAX_GAUSSIAN_PIXELS and min(budget, camera.pixel_count) <= MAX_GAUSSIAN_EXPOSURES
    adaptive: SelectorName = (
        "gaussian" if is_small or (has_exemplars and budget <= _MAX_BINNED_EXPOSURES) else "wavelet"
    )
    if not least_time or camera.costs == Costs():
        return adaptive
    # Exposures for the same quality. The bank's network makes no use of exemplars.
    ratios: dict[SelectorName, float] = {adaptive: 1, "wavelet-bank": 2.5 if has_exemplars else 1.3, "scan": 2}

    def estimate_mean_time(name: SelectorName) -> float:
        first_run, later_runs = estimate_duration(camera, name, round(ratios[name] * budget))
        return later_runs + (first_run - later_runs) / _RUNS_PER_UPLOAD

    return min(ratios, key=estimate_mean_time)


def choose_bank_size(camera: Description, exposures: int) -> int:
    """Return the size of the wavelet bank: what the device holds, unless that leaves too little to choose from."""
    whole_count = 2 * camera.pixel_count + 64
    capacity = camera.stored_masks - _SPARE_SLOTS
    return min(capacity, whole_count) if capacity > 1.5 * exposures + 16 else whole_count


def estimate_duration(camera: Description, selector: SelectorName, exposures: int) -> Duration:
    """Return the time of a run, bench and host together."""
    costs = camera.costs
    mask_bytes = dense_bytes = get_max_packed_size(*camera.shape, min(camera.levels or MAX_LEVELS, MAX_LEVELS))
    seconds = exposures * (costs.exposure + _HOST_SECONDS_PER_EXPOSURE[selector])
    render_time = _SECONDS_PER_MASK_PIXEL * camera.pixel_count
    if selector == "wavelet-bank":
        seconds += 3 * (costs.batch + BANK_ROUND_SECONDS)
        upload_time = costs.upload + costs.byte * min(_SPOT_BYTES, mask_bytes) + render_time
        bank_size = min(choose_bank_size(camera, exposures), camera.pixel_count + 1)
        if camera.can_preload(bank_size):
            return Duration(seconds + bank_size * upload_time, seconds)
        return Duration(seconds + exposures * upload_time, seconds + exposures * upload_time)
    seconds += exposures * render_time + costs.batch * (1 if selector == "scan" else 2 * math.log2(exposures + 1))
    if selector == "scan" and costs.byte:  # such a device stores masks in packed form
        walsh = WalshTransform(camera.shape)
        mask_bytes = packed_size(walsh.make_patterns(np.array([walsh.size - 1]))[0].clip(0), camera.levels)
    upload_seconds = exposures * (costs.upload + costs.byte * mask_bytes)
    is_kept = selector == "scan" and exposures * mask_bytes <= camera.stored_masks * dense_bytes
    return Duration(seconds + upload_seconds, seconds + upload_seconds * (not is_kept))


def describe_choice(camera: Description, selector: SelectorName, exposures: int | None) -> str:
    """Return the note that states what `least_time` chose."""
    reason = "the camera declares no costs"
    if camera.costs != Costs():
        seconds = estimate_duration(camera, selector, exposures or camera.pixel_count // 4 + 1).first_run
        reason = f"by the camera's costs, a first run takes about {seconds:.2g} s, uploads included"
    return f"For the least time, the run used {_DESCRIPTIONS.get(selector, 'adaptive masks')}: {reason}."
