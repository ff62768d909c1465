"""`acquire_video`: validate the arguments, run the video loop, and store its ending however it ends."""

import math
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from devices import Camera

from ..banks.pyramid import MAX_PIXELS
from ..calibration import Calibration
from ..io.atomic import PathLike, validate_output_path
from ..model import Model
from ..runs.export import SUFFIXES as EXPORT_SUFFIXES
from ..runs.result import AcquisitionInterrupted
from ..runs.settings import CUSTOM
from ..runs.setup import create_run
from .export import VIDEO_WRITERS
from .frame import Frame
from .video_file import VideoFile

MIN_EXPOSURES_PER_FRAME = 32
MAX_EXPOSURES_PER_FRAME = 2**15
MAX_CHANNELS = 16  # each has its own filter


def acquire_video(
    camera: Camera,
    model: Model | None = None,
    *,
    exposures_per_frame: int,
    frame_count: int | None = None,
    calibration: Calibration | None = None,
    record: PathLike | None = None,
    roi: ArrayLike | PathLike | None = None,
    interval: float | None = None,
    metadata: Mapping[str, Any] | None = None,
    progress: bool = False,
    live: bool = False,
) -> Generator[Frame]:
    """Return a generator of frames. The camera pauses between them for as long as the caller's loop body takes.

    Ctrl-C finishes the file, then raises `AcquisitionInterrupted`, whose `result` is the last frame.

    model: its training images give the first frames a prior, if they are similar and aligned.
    exposures_per_frame: reference masks included.
    frame_count: without it, the video runs until the caller stops iterating.
    calibration: without one, the first frame starts with a few reference masks, and images are in relative units.
    record: a new file for `load_video`, written as readings and frames arrive.
    roi: the pixels to image, as in `acquire`.
    interval: for a time-lapse, the seconds from the start of one frame to the start of the next.
    progress, live: a progress bar while the mask bank is uploaded, and a view in the browser or notebook.
    """
    _validate_numbers(exposures_per_frame, frame_count, interval)
    if not isinstance(model, Model | None) or not isinstance(calibration, Calibration | None):
        raise ValueError("model and calibration must be objects: read files with load_model and load_calibration")
    description = camera.description
    if description.pixel_count * len(description.scene_channels) > MAX_PIXELS:
        raise ValueError(f"a video frame has at most {MAX_PIXELS:,} pixels times channels: bin the pixels or channels")
    if (channel_count := len(description.scene_channels)) > MAX_CHANNELS:
        raise ValueError(f"a video has at most {MAX_CHANNELS} channels, not {channel_count:,}: bin them into bands")
    if record is not None:
        _validate_record_path(record)
    options: dict[str, Any] = {"exposures": exposures_per_frame, "roi": roi, "metadata": metadata}
    run = create_run(description, model, calibration, None, strategy=CUSTOM, **options)
    run = replace(run, settings=replace(run.settings, strategy="video", references=0))

    def generate_frames() -> Generator[Frame]:
        from .loop import VideoController  # deferred, since SciPy is slow to import

        with ExitStack() as stack:
            file = None if record is None else stack.enter_context(closing(VideoFile.create_file(record, run)))
            if file is not None:
                file.create_frame_table()
            view = None
            if live:
                from .live import VideoView

                view = stack.enter_context(closing(VideoView(unit=run.unit)))
            controller = VideoController(camera, run, file)
            frames = stack.enter_context(closing(controller.iterate_frames(model, frame_count, interval, progress)))

            def finalize_video(ending: str) -> None:
                controller.finish_pending_frame()
                if file is not None:
                    file.write_ending(ending, controller.bench_time)
                if view is not None:
                    view.show_frame(controller.last_frame, ending)

            try:
                for frame in frames:
                    if view is not None:
                        view.show_frame(frame)
                    yield frame
            except GeneratorExit:
                finalize_video("complete" if controller.last_frame.index + 1 == frame_count else "stopped")
                raise
            except KeyboardInterrupt:
                finalize_video("interrupted")
                raise AcquisitionInterrupted(controller.last_frame) from None
            except Exception as error:
                with suppress(Exception):  # don't mask the original error
                    finalize_video(f"failed: {error}")
                raise
            finalize_video("complete")

    return generate_frames()


def _validate_numbers(exposures_per_frame: Any, frame_count: Any, interval: Any) -> None:
    low, high = MIN_EXPOSURES_PER_FRAME, MAX_EXPOSURES_PER_FRAME
    if not (isinstance(exposures_per_frame, Integral) and low <= int(exposures_per_frame) <= high):
        raise ValueError(
            f"exposures_per_frame must be a whole number from {low} to {high:,}, not {exposures_per_frame!r}"
        )
    if frame_count is not None and not (isinstance(frame_count, Integral) and int(frame_count) >= 1):
        raise ValueError(f"frame_count must be a whole number, 1 or more, not {frame_count!r}")
    if interval is not None and not (isinstance(interval, Real) and 0 <= float(interval) < math.inf):
        raise ValueError(f"interval must be a number of seconds, 0 or more, not {interval!r}")


def _validate_record_path(path: PathLike) -> None:
    if Path(path).suffix.lower() in {*EXPORT_SUFFIXES, *VIDEO_WRITERS} - {".run"}:
        raise ValueError(f"{path} would be a run file: name it .run, and export the video from that")
    if validate_output_path(path, overwrite=True).exists():
        raise FileExistsError(f"{path} exists, and a run is never overwritten: choose another name")
