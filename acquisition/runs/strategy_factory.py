"""Builds the strategy that a run's settings name."""

import numpy as np

from ..calibration import Calibration
from ..model import Model
from ..reconstruction.single_exposure_hadamard import is_scan_tag
from ..strategies.composed import AnnotatedStrategy
from ..strategies.cost_model import SelectorName
from ..strategies.interface import StrategyFactory
from ..strategies.options import StrategyOptions
from ..strategies.registry import STRATEGIES
from .run import Run
from .settings import CUSTOM

_MAX_UNCHECKED_VALUES = 64 * 64  # up to this picture size, a second build of the strategy costs more than it saves


def make_strategy_factory(run: Run, model: Model | None, custom: StrategyFactory | None = None) -> StrategyFactory:
    """Return the factory of the run's strategy, or `custom`. If that does not use `model`, its pictures say so."""
    if custom is not None:
        return custom if model is None else _note_unused_model(custom, "a custom strategy is not passed the model")
    spec = STRATEGIES[run.settings.strategy]
    options = get_strategy_options(run)
    if model is None or (spec.can_use(model) and model.fingerprint == run.settings.strategy_model):
        return lambda bench: spec.build(bench, model, options)
    cause = "the run began without it"
    if not spec.can_use(model):
        cause = f"the strategy {run.settings.strategy} can't use {model!r}, but reconstruct can"
    return _note_unused_model(lambda bench: spec.build(bench, None, options), cause)


def validate_strategy_limits(run: Run, make_strategy: StrategyFactory) -> None:
    """Build the strategy of an uncalibrated run once, since it would only refuse the camera after the references."""
    is_large = run.camera.pixel_count * run.camera.channels > _MAX_UNCHECKED_VALUES
    if is_large and run.calibration is None and run.settings.strategy != CUSTOM:
        make_strategy(Calibration.make_ideal(run.camera).make_bench(run.camera))


def get_strategy_options(run: Run) -> StrategyOptions:
    settings = run.settings
    flat_field = None if run.calibration is None else run.calibration.flat
    if flat_field is not None:
        flat_field = np.where(flat_field, flat_field, 1)  # `Bench.valid_pixels` marks the unlit pixels
    reference = run.reference
    if reference is not None and flat_field is not None:
        reference = (reference.T * flat_field.T).T  # strategies estimate the scene times the illumination
    return StrategyOptions(
        exposures=settings.exposures,
        threshold=settings.threshold,
        quality=settings.quality,
        selector=_get_selector(run),
        first_tag=next((tag for chunk in run.chunks if (tag := int(chunk.tags.max())) >= 0), 0),
        least_time=settings.least_time,
        reference=reference,
        flat_field=flat_field,
    )


def _note_unused_model(make_strategy: StrategyFactory, cause: str) -> StrategyFactory:
    return lambda bench: AnnotatedStrategy(make_strategy(bench), f"The model was not used: {cause}.")


def _get_selector(run: Run) -> SelectorName:
    """Return the default strategy's selector. Format 1 does not store it, so there it is inferred from the tags."""
    is_scan = run.settings.least_time and any(is_scan_tag(chunk.tags).any() for chunk in run.chunks)
    return run.settings.selector or ("scan" if is_scan else "gaussian")
