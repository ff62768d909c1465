"""`acquire`: set up a run, execute the controller loop, and store the outcome however it ends."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from tqdm import tqdm

from devices import Camera
from devices.camera import Description
from devices.errors import suggest_choice
from devices.typing import Array

from .calibration import Calibration
from .controller.calibrated_strategy import CalibratedStrategy
from .controller.loop import Controller, Observer
from .io.atomic import PathLike
from .io.images import read_picture
from .model import Model
from .replaying import load_run
from .runs.export import SUFFIXES as EXPORT_SUFFIXES
from .runs.result import AcquisitionInterrupted, Result
from .runs.resuming import resume_run
from .runs.run_file import RunFile
from .runs.settings import CUSTOM
from .runs.setup import create_run
from .runs.strategy_factory import make_strategy_factory, validate_strategy_limits
from .strategies.interface import StrategyFactory
from .strategies.registry import STRATEGIES


def acquire(
    camera: Camera,
    model: Model | None = None,
    *,
    exposures: int | None = None,
    calibration: Calibration | None = None,
    record: PathLike | None = None,
    resume: bool = False,
    strategy: str | StrategyFactory | None = None,
    threshold: float | None = None,
    quality: float | None = None,
    reference: Result | ArrayLike | PathLike | None = None,
    least_time: bool = False,
    roi: ArrayLike | PathLike | None = None,
    wavelengths: ArrayLike | None = None,
    metadata: Mapping[str, Any] | None = None,
    progress: bool = False,
    live: bool = False,
    observers: Sequence[Observer] = (),
) -> Result:
    """Acquire a picture. Ctrl-C finishes the run file, then raises `AcquisitionInterrupted` with the picture so far.

    model: defaults to the generic model.
    exposures: the budget, reference masks included. The adaptive strategy's default is a quarter of the pixels.
    calibration: without one, the run starts with a few reference masks, and the picture is in relative units.
    record: a new run file, written as readings arrive. With `resume`, the existing file to continue.
    strategy: a name, or a callable that makes a `Strategy` from a `Bench`. A model that has only a tree is walked
        with "queue"; otherwise the default is "adaptive".
    threshold: the magnitude from which a walk's coefficient is significant. The default is three times its noise.
    quality: stop when the expected PSNR reaches this many dB.
    reference: an earlier picture of the scene, so that exposures go to what has changed.
    least_time: minimize bench time instead of the number of exposures.
    roi: the pixels to image: a (rows, columns) boolean array, "TOP:BOTTOM,LEFT:RIGHT", or an image file.
    wavelengths, metadata: each channel's wavelength in nm, and JSON values to store. They override the camera's.
    progress, live, observers: a progress bar, a view in the browser or notebook, and callbacks for each `Step`.
    """
    _validate_arguments(model, calibration, record, resume, strategy)
    setup = camera.description, model, calibration, _load_reference_image(reference, camera.description)
    options: dict[str, Any] = {
        "exposures": exposures,
        "threshold": threshold,
        "quality": quality,
        "strategy": CUSTOM if callable(strategy) else strategy,
        "least_time": least_time or None,
        "roi": roi,
        "wavelengths": wavelengths,
        "metadata": metadata,
    }
    with ExitStack() as stack:
        run_file = None
        if resume and record is not None:
            run_file = stack.enter_context(closing(RunFile(record)))
            stored_run, stored_result = run_file.read()
            run = resume_run(stored_run, *setup, **options)
            keys = "exposures", "wavelengths", "metadata"
            is_unchanged = all(getattr(run.settings, key) == getattr(stored_run.settings, key) for key in keys)
            if stored_result and stored_result.ending == "complete" and is_unchanged:
                return stored_result
        else:
            run = create_run(*setup, **options)
        make_strategy = make_strategy_factory(run, model, strategy if callable(strategy) else None)
        validate_strategy_limits(run, make_strategy)

        def restore_strategy() -> CalibratedStrategy:
            return CalibratedStrategy(run, make_strategy).replay_batches(run.iterate_batches())

        active_strategy = restore_strategy()
        if run.exposures != run.settings.exposures:
            active_strategy.verify_scene(camera)
        observers = list(observers)
        if live:
            from .views.live import LiveView

            live_view = stack.enter_context(LiveView(unit=run.unit))
            observers.append(live_view)
        if run_file is not None:
            run_file.resume_run(run)
        elif record is not None:
            run_file = stack.enter_context(closing(RunFile.create_file(record, run)))
        if progress:
            bar = stack.enter_context(tqdm(total=run.settings.exposures, initial=run.exposures, unit=" exposures"))
            observers.append(lambda step: bar.update(step.exposures - bar.n))
        controller = Controller(camera, active_strategy, run, run_file, observers, progress)

        def finalize_run(ending: str) -> Result:
            bench_time = controller.bench_time
            # After an exception the strategy may be partly updated, or lack the last batch.
            final_strategy = active_strategy if ending == "complete" else restore_strategy()
            result = Result.from_picture(run, final_strategy.picture(), ending, bench_time)
            if run_file is not None:
                run_file.write_outcome(result)
            if live:
                live_view.show_result(result)
            return result

        try:
            controller.run_loop()
            return finalize_run("complete")
        except KeyboardInterrupt:
            raise AcquisitionInterrupted(finalize_run("interrupted")) from None
        except Exception as error:
            if run_file is not None:
                with suppress(Exception):  # don't mask the original error
                    finalize_run(f"failed: {error}")
            raise


def _validate_arguments(
    model: object, calibration: object, record: PathLike | None, resume: bool, strategy: Any
) -> None:
    if resume and record is None:
        raise ValueError("resume=True needs the run's file: pass record")
    if record is not None and Path(record).suffix.lower() in set(EXPORT_SUFFIXES) - {".run"}:
        raise ValueError(f"{record} would be a run, not a picture: name it .run, and export the picture from that")
    if not isinstance(model, Model | None) or not isinstance(calibration, Calibration | None):
        raise ValueError("model and calibration must be objects: read files with load_model and load_calibration")
    if not (strategy is None or callable(strategy) or strategy in list(STRATEGIES)):
        raise ValueError(f"there is no strategy {strategy!r}: {suggest_choice(strategy, list(STRATEGIES))}")


def _load_reference_image(reference: Result | ArrayLike | PathLike | None, camera: Description) -> Array | None:
    if reference is None:
        return None
    if isinstance(reference, Result):
        return reference.image
    if isinstance(reference, str | os.PathLike) and Path(reference).suffix.lower() == ".run":
        return load_run(reference).image
    return read_picture(reference, camera.shape, len(camera.scene_channels))
