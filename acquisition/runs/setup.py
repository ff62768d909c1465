"""Validates `acquire`'s arguments, and turns them into a new run."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from numbers import Integral, Real
from platform import python_version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from devices.camera import Description
from devices.metadata import normalize_metadata, normalize_wavelengths
from devices.typing import Array

from ..calibration import Calibration
from ..io.atomic import PathLike
from ..model import Model
from ..strategies.cost_model import choose_selector
from ..strategies.registry import STRATEGIES, is_tree_only, validate_options
from .roi import combine_valid_pixels, encode_roi, parse_roi
from .run import Run
from .settings import CUSTOM, RunSettings

MAX_EXPOSURES = 2**21
MAX_PICTURE_VALUES = 2**28  # pixels × channels
_MIN_REFERENCE_COUNT = 4
_MAX_REFERENCE_COUNT = 16


def create_run(
    camera: Description,
    model: Model | None,
    calibration: Calibration | None,
    reference: Array | None,
    *,
    strategy: str | None = None,
    exposures: int | None = None,
    threshold: float | None = None,
    quality: float | None = None,
    least_time: bool | None = None,
    roi: ArrayLike | PathLike | None = None,
    wavelengths: ArrayLike | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Run:
    """Return a run with no exposures. An argument of None gets its default."""
    name = strategy or ("queue" if is_tree_only(model) else "adaptive")
    if camera.pixel_count * camera.channels > MAX_PICTURE_VALUES:
        raise ValueError(
            f"{camera.pixel_count:,} pixels of {camera.channels:,} channels exceed the limit of "
            f"{MAX_PICTURE_VALUES:,} values in a picture: bin the channels"
        )
    validate_model(camera, model, name)
    options = {"threshold": threshold, "quality": quality, "least_time": least_time, "reference": reference}
    validate_options(name, [option for option, value in options.items() if value is not None])
    _validate_reference(reference, camera)
    if calibration is None and camera.signed:
        calibration = Calibration.make_ideal(camera)
    if calibration is not None:
        calibration.validate_camera(camera)

    region = None if roi is None else parse_roi(roi, camera.shape)
    valid_pixels = combine_valid_pixels(region, calibration.flat if calibration else None)

    spec = STRATEGIES.get(name)
    budget = parse_budget(exposures)
    if budget is None and quality is None and spec is not None and spec.needs_budget:
        pixel_count = camera.pixel_count if valid_pixels is None else int(valid_pixels.sum())
        budget = max(pixel_count // 4, _MAX_REFERENCE_COUNT)
    fingerprint = get_usable_fingerprint(name, model)
    settings = RunSettings(
        strategy=name,
        exposures=budget,
        threshold=_parse_nonnegative("threshold", threshold),
        quality=_parse_nonnegative("quality", quality),
        least_time=bool(least_time),
        selector=choose_selector(camera, model, budget, bool(least_time)) if spec and spec.needs_budget else None,
        model=fingerprint,
        strategy_model=fingerprint,
        references=0 if calibration is not None and calibration.target != "dark" else _count_references(budget, camera),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_get_versions(),
        roi=None if region is None else encode_roi(region),
        wavelengths=select_wavelengths(camera, wavelengths),
        metadata={**camera.metadata, **normalize_metadata(metadata)},
    )
    parents = model.parents if model is not None and spec is not None and spec.walks_tree else None
    return Run(camera, calibration, settings, reference, parents)


def get_fingerprint(model: Model | None) -> str | None:
    return None if model is None else model.fingerprint


def validate_model(camera: Description, model: Model | None, strategy: str = "adaptive") -> None:
    """Raise ValueError if the model lacks a tree that the strategy requires, or has another shape than the camera."""
    if strategy in STRATEGIES and STRATEGIES[strategy].requires_tree and (model is None or model.tree is None):
        raise ValueError(f'the strategy {strategy} needs a model with a tree: learn one with the method "laser"')
    if model is not None and model.dictionary is None and tuple(model.shape) != camera.shape:
        sides = *model.shape, *camera.shape
        raise ValueError("the model's shape is {}x{}, and the camera's {}x{}: learn it at that shape".format(*sides))


def select_wavelengths(camera: Description, wavelengths: ArrayLike | None) -> list[float] | None:
    selected = normalize_wavelengths(wavelengths, len(camera.scene_channels)) or camera.wavelengths
    return None if selected is None else list(selected)


def get_usable_fingerprint(strategy: str, model: Model | None) -> str | None:
    return get_fingerprint(model) if strategy == CUSTOM or STRATEGIES[strategy].can_use(model) else None


def _count_references(budget: int | None, camera: Description) -> int:
    count = _MAX_REFERENCE_COUNT
    if budget is not None:
        count = min(max(budget // 128 * 2, _MIN_REFERENCE_COUNT), count)
    if camera.levels != 2:
        count += 1 if count == _MIN_REFERENCE_COUNT else 2  # mid-grey masks
    if budget is not None and budget <= count:
        raise ValueError(f"without a calibration {count} exposures go to references: {budget} is too few")
    return count


def parse_budget(exposures: Any) -> int | None:
    if exposures is not None and not (isinstance(exposures, Integral) and 1 <= int(exposures) <= MAX_EXPOSURES):
        raise ValueError(f"exposures must be a whole number from 1 to {MAX_EXPOSURES:,}, not {exposures!r}")
    return None if exposures is None else int(exposures)


def _parse_nonnegative(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a number, 0 or more, not {value!r}")
    return None if value is None else float(value)


def _validate_reference(reference: Array | None, camera: Description) -> None:
    if reference is None:
        return
    shapes = camera.shape, (*camera.shape, len(camera.scene_channels))
    if reference.shape not in shapes:
        raise ValueError(f"the reference picture must have the shape {shapes[0]} or {shapes[1]}, not {reference.shape}")
    if not np.isfinite(reference).all():
        raise ValueError("the reference picture has values that are not finite")


@cache
def _get_versions() -> dict[str, str]:
    return {"laser-acquisition": version("laser-acquisition"), "numpy": np.__version__, "python": python_version()}
