"""Checks that `acquire`'s arguments agree with a stored run, and prepares that run to continue."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from devices.camera import Description
from devices.metadata import normalize_metadata
from devices.typing import Array

from ..calibration import Calibration
from ..io.atomic import PathLike
from ..model import Model
from .roi import decode_roi, parse_roi
from .run import Run
from .settings import CUSTOM, RunSettings
from .setup import get_fingerprint, get_usable_fingerprint, parse_budget, select_wavelengths


def resume_run(
    run: Run,
    camera: Description,
    model: Model | None,
    calibration: Calibration | None,
    reference: Array | None,
    *,
    exposures: int | None = None,
    roi: ArrayLike | PathLike | None = None,
    wavelengths: ArrayLike | None = None,
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Return the stored run, ready to continue. Only `exposures` may differ; `options` are those of `create_run`."""
    settings = _extend_metadata(run, camera, wavelengths, normalize_metadata(metadata))
    budget = parse_budget(exposures) or settings.exposures
    stored_camera = asdict(run.camera)
    for key, value in asdict(camera).items():
        if key not in ("costs", "stored_masks", "wavelengths", "metadata") and value != stored_camera[key]:
            raise ValueError(
                f"can't resume with another camera: its {key} is {value}, and the run's {stored_camera[key]}"
            )
    _validate_resumed_model(settings, model)
    if calibration is not None and (run.calibration is None or calibration.to_bytes() != run.calibration.to_bytes()):
        raise ValueError("can't resume with another calibration: omit calibration to use the stored one")
    if reference is not None and (run.reference is None or not np.array_equal(reference, run.reference)):
        raise ValueError("can't resume with another reference picture: omit reference to use the stored one")
    if roi is not None and not np.array_equal(
        parse_roi(roi, camera.shape), decode_roi(settings.roi or ":,:", camera.shape)
    ):
        raise ValueError("can't resume with another roi: omit roi to use the stored one")
    for key, value in options.items():
        if value is not None and value != getattr(settings, key):
            raise ValueError(f"can't resume with {key} {value}: the run has {getattr(settings, key)}")
    if settings.strategy == CUSTOM and options.get("strategy") is None:
        raise ValueError("the run had a custom strategy: give it again as strategy to resume")
    if budget is not None and budget < (min_budget := max(run.exposures, settings.references + 1)):
        raise ValueError(f"can't resume with a budget of {budget}: exposures must be at least {min_budget}")
    if settings.reconstructor is not None:  # a resumed run returns to its strategy's reconstructor
        settings = replace(settings, reconstructor=None, model=settings.strategy_model)
    resumed_at = (*settings.resumed_at, run.exposures)
    settings = replace(settings, exposures=budget, resumed_at=resumed_at)
    return replace(run, settings=settings)


def _extend_metadata(
    run: Run, camera: Description, wavelengths: ArrayLike | None, metadata: dict[str, Any]
) -> RunSettings:
    """Return the settings with the values that the run lacks. Another value suggests another sample, and is refused."""
    settings = run.settings
    for key, value in metadata.items():
        if value != (stored_value := settings.metadata.get(key, value)):
            raise ValueError(f"can't resume with metadata[{key!r}] = {value!r}: the run has {stored_value!r}")
    selected = select_wavelengths(camera, wavelengths)
    has_changed = wavelengths is not None or run.camera.wavelengths not in (None, camera.wavelengths)
    if has_changed and selected and settings.wavelengths not in (None, selected):
        raise ValueError("can't resume with other wavelengths than the run's")
    return replace(
        settings,
        wavelengths=settings.wavelengths or selected,
        metadata={**camera.metadata, **settings.metadata, **metadata},
    )


def _validate_resumed_model(settings: RunSettings, model: Model | None) -> None:
    fingerprint = get_fingerprint(model)
    is_strategy_model = settings.strategy_model in (fingerprint, get_usable_fingerprint(settings.strategy, model))
    is_unused_model = settings.strategy_model is None and fingerprint == settings.model
    if not (is_strategy_model or is_unused_model):
        names = settings.strategy_model or "none", fingerprint or "none"
        raise ValueError("can't resume with another model: the run's model is {}, and this is {}".format(*names))
