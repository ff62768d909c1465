"""Reconstruct stored runs: unchanged, from fewer exposures, or with another model."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from devices.camera import Readings

from .calibration import Calibration
from .controller.calibrated_strategy import CalibratedStrategy, make_blank_picture
from .io.atomic import PathLike
from .measurement import Batch, Bench
from .model import Model
from .reconstruction.coefficients import recover_atoms
from .runs.result import Result
from .runs.run import Run
from .runs.run_file import RunFile
from .runs.settings import CUSTOM, RunSettings
from .runs.setup import get_fingerprint, validate_model
from .runs.strategy_factory import get_strategy_options, make_strategy_factory
from .scans import reconstruct_recording
from .strategies.composed import ComposedStrategy, NullSelector
from .strategies.default import build_adaptive, build_span
from .strategies.differential import needs_dithering
from .strategies.interface import StrategyFactory
from .strategies.registry import is_tree_only
from .strategies.tree_walk import build_tree_walk


def load_run(path: PathLike) -> Result:
    """Open a run file. A run that was killed has no stored picture, so one is reconstructed from its readings."""
    run, result = _read_run(path)
    if result is not None:
        return result
    try:
        restored_run, make_strategy = _restore_strategy(run, None)
        strategy = CalibratedStrategy(restored_run, make_strategy)
        picture = strategy.replay_batches(_iterate_batches(restored_run)).picture()
    except ValueError as error:  # past the generic model's size limit; the readings must still load
        picture = make_blank_picture(run.camera, str(error))
    note = "The run did not end, so this picture was made without its model. Resume it, or reconstruct it."
    return Result.from_picture(run, replace(picture, notes=(*picture.notes, note)), "unfinished", run.last_time)


def reconstruct(source: Result | PathLike, model: Model | None = None, *, exposures: int | None = None) -> Result:
    """Reconstruct the picture from a run's stored masks and readings, or from the first `exposures` of them.

    With the run's own model, the reconstructor is that of its strategy. Any other model, the generic one included,
    selects the reconstructor that `settings["reconstructor"]` then names: "gaussian" for a prior, "dictionary" for a
    patch dictionary, or "span" for a tree. `settings["strategy"]` does not change.
    """
    run, result = (source.run, source) if isinstance(source, Result) else _read_run(source)
    count = run.exposures if exposures is None else exposures
    ending = "unfinished" if result is None else result.ending
    return next(_replay_prefixes(*_apply_model(run, model), model, [count], ending))


def replay(result: Result, model: Model | None, counts: Iterable[int]) -> Iterator[Result]:
    """Yield the run after each of the increasing exposure `counts`, in one pass. A tree walk needs no `model`."""
    return _replay_prefixes(*_restore_strategy(result.run, model), model, counts, result.ending)


def _read_run(path: PathLike) -> tuple[Run, Result | None]:
    with closing(RunFile(path)) as file:
        return file.read()


def _replay_prefixes(
    run: Run, make_strategy: StrategyFactory, model: Model | None, counts: Iterable[int], ending: str
) -> Iterator[Result]:
    strategy = None if run.settings.imported else CalibratedStrategy(run, make_strategy)
    start = 0
    for count in counts:
        if count < start:
            raise ValueError(f"exposures must be {start} or more, not {count}")
        prefix = run.truncate_exposures(count)
        if strategy is None:
            picture = reconstruct_recording(prefix, model, make_strategy)
        else:
            picture = strategy.replay_batches(_iterate_batches(prefix, start)).picture()
        yield Result.from_picture(prefix, picture, ending, prefix.last_time)
        start = count


def _iterate_batches(run: Run, start: int = 0) -> Iterator[tuple[Batch, Readings]]:
    """A strategy's own reconstructor takes the indices of a bank; any other takes dense masks."""
    return run.iterate_batches(start) if run.settings.reconstructor is None else run.iterate_dense_batches(start)


def _apply_model(run: Run, model: Model | None) -> tuple[Run, StrategyFactory]:
    """Return the run with settings that record `model`, and the factory of a strategy that reconstructs with it."""
    validate_model(run.camera, model)
    run = replace(run, settings=_select_reconstructor(run.settings, model))
    if run.settings.reconstructor is None:
        return run, make_strategy_factory(run, model)
    build_strategy = build_span if run.settings.reconstructor == "span" else build_adaptive
    options = replace(get_strategy_options(run), exposures=run.settings.exposures or run.exposures)

    def make_strategy(bench: Bench) -> ComposedStrategy:
        return replace(build_strategy(bench, model, options), selector=NullSelector())

    return run, make_strategy


def _select_reconstructor(settings: RunSettings, model: Model | None) -> RunSettings:
    fingerprint = get_fingerprint(model)
    if settings.strategy != CUSTOM:
        if fingerprint == settings.model:
            return settings
        if settings.strategy == "adaptive" and not is_tree_only(model):  # it can continue with any such model
            return replace(settings, model=fingerprint, strategy_model=fingerprint, reconstructor=None)
        if fingerprint == settings.strategy_model and settings.reconstructor is not None:
            return replace(settings, model=fingerprint, reconstructor=None)
    if model is not None and model.dictionary is not None:
        return replace(settings, model=fingerprint, reconstructor="dictionary")
    return replace(settings, model=fingerprint, reconstructor="span" if is_tree_only(model) else "gaussian")


def _restore_strategy(run: Run, model: Model | None) -> tuple[Run, StrategyFactory]:
    """Like `_apply_model`, but without a model, recover a tree walk's atoms from its undithered masks."""
    parents = run.parents
    calibration = run.calibration or Calibration.make_ideal(run.camera)
    has_altered_masks = needs_dithering(calibration.make_bench(run.camera).camera) or run.valid_pixels is not None
    if model is not None or parents is None or run.settings.reconstructor is not None or has_altered_masks:
        return _apply_model(run, model)
    options = get_strategy_options(run)
    illumination = 1 if options.flat_field is None else options.flat_field
    batches = (
        Batch(calibration.compute_transmission(masks) * illumination, tags)
        for (masks, tags), _ in run.iterate_dense_batches()
    )
    atoms = recover_atoms(batches, len(parents), run.camera)
    return run, lambda bench: build_tree_walk(bench, atoms, parents, options.threshold, flat_field=options.flat_field)
