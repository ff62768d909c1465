"""A camera as a Bluesky detector. Bluesky's protocols are structural, so this module does not import it."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any
from uuid import uuid4

from devices.camera import Camera

from .acquiring import acquire
from .io.atomic import PathLike
from .runs.result import Result


class _Status:
    """Bluesky's `Status` protocol, on a future."""

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    @property
    def done(self) -> bool:
        return self._future.done()

    @property
    def success(self) -> bool:
        return self.done and self.exception() is None

    def exception(self, timeout: float | None = 0.0) -> BaseException | None:
        return self._future.exception(timeout)

    def add_callback(self, callback: Callable[[_Status], None]) -> None:
        self._future.add_done_callback(lambda _: callback(self))


class BlueskyDetector:
    """Acquires one picture for each trigger, on a worker thread. `options` are passed to `acquire`.

    Events hold NAME_image, NAME_exposures and NAME_notes. With `record_directory`, each picture also gets a new run
    file there, whose path is NAME_run. The caller still owns `camera`, and closes it.
    """

    parent = None

    def __init__(
        self, camera: Camera, *, name: str = "camera", record_directory: PathLike | None = None, **options: Any
    ) -> None:
        if options.keys() & {"record", "resume"}:
            raise ValueError("each picture needs its own run file: pass record_directory, not record or resume")
        self.name = name
        self.result: Result | None = None  # of the last trigger
        self._camera = camera
        self._record_directory = None if record_directory is None else Path(record_directory).resolve()
        self._options = options
        self._executor = ThreadPoolExecutor(1, "bluesky")
        self._cancelled = Event()
        self._readings: dict[str, dict[str, Any]] = {}

    def trigger(self) -> _Status:
        self._cancelled.set()  # a plan that resumes after a pause triggers again
        self._cancelled = Event()
        return _Status(self._executor.submit(self._acquire_picture, self._cancelled))

    def _acquire_picture(self, cancelled: Event) -> None:
        def raise_if_cancelled(step: object) -> None:
            if cancelled.is_set():
                raise CancelledError("Bluesky stopped the acquisition")

        self._readings = {}
        self.result = None
        record = None
        if self._record_directory:
            self._record_directory.mkdir(parents=True, exist_ok=True)
            record = self._record_directory / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:8]}.run"
        observers = [*self._options.get("observers", ()), raise_if_cancelled]
        options: dict[str, Any] = self._options | {"record": record, "observers": observers}
        try:
            self.result = result = acquire(self._camera, **options)
        except CancelledError:
            return  # a failed status would abort a plan that was only paused
        values = {"image": result.image, "exposures": result.exposures, "notes": " ".join(result.notes)}
        values |= {"run": str(record)} if record else {}
        now = time.time()
        self._readings = {f"{self.name}_{key}": {"value": value, "timestamp": now} for key, value in values.items()}

    def read(self) -> dict[str, dict[str, Any]]:
        if not self._readings:
            raise RuntimeError(f"{self.name} has no picture: trigger it, and wait for the status, before reading")
        return self._readings

    def describe(self) -> dict[str, dict[str, Any]]:
        camera = self._camera.description
        channel_count = len(camera.scene_channels)
        default_shape = camera.shape if channel_count == 1 else (*camera.shape, channel_count)
        fields = {
            "image": ("array", self.result.image.shape if self.result else default_shape),
            "exposures": ("integer", ()),
            "notes": ("string", ()),
        } | ({"run": ("string", ())} if self._record_directory else {})
        return {
            f"{self.name}_{key}": {"source": camera.name, "dtype": dtype, "shape": list(shape)}
            for key, (dtype, shape) in fields.items()
        }

    def stage(self) -> list[object]:
        return [self]

    def pause(self) -> None:
        """Stop the acquisition after its current batch, and wait until the camera is idle."""
        self._cancelled.set()
        self._executor.submit(int).result()

    def resume(self) -> None:
        """Nothing to do: the plan triggers again."""

    def unstage(self) -> list[object]:
        self.pause()
        return [self]
