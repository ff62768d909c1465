"""The live view: an observer that displays a run in progress, in a browser or a notebook cell."""

import sys
import time
from collections import deque
from typing import Self

import numpy as np

from devices.camera import Readings
from devices.typing import Array

from ..calibration.calibration import Unit
from ..controller.loop import Step
from ..measurement import Picture
from ..metrics import compute_rms
from ..runs.result import Result
from .backends import Backend, BrowserBackend, NotebookBackend
from .frame import render_frame

_FRAME_INTERVAL = 0.25  # seconds between frames
_MAX_RECONSTRUCTION_FRACTION = 0.04  # of the run's wall time
_MAX_PLOTTED_READINGS = 400


class LiveView:
    """Use it in a `with` block, as one of `acquire`'s observers. `acquire(live=True)` does that.

    Reconstruction is expensive, so it is throttled, and skipped while the backend has no viewer.
    """

    def __init__(self, backend: Backend | None = None, unit: Unit = "white") -> None:
        self._unit = unit
        self.backend = backend or (NotebookBackend() if "ipykernel" in sys.modules else BrowserBackend())
        self._recent_readings: deque[Readings] = deque(maxlen=_MAX_PLOTTED_READINGS)
        self._last_step: Step | None = None
        self._picture: Picture | None = None
        self._picture_exposures = 0
        self._error_history: dict[int, float] = {}  # exposure count -> expected RMSE
        self._next_frame_time = self._next_picture_time = time.monotonic() + _FRAME_INTERVAL
        self._has_result = False

    def __call__(self, step: Step) -> None:
        self._last_step = step
        self._recent_readings.append(step.readings)
        now = time.monotonic()
        if now < self._next_frame_time or not self.backend.watched:
            return
        if now >= self._next_picture_time:
            self._update_picture(step.picture(), step.exposures)
            self._next_picture_time = now + (time.monotonic() - now) / _MAX_RECONSTRUCTION_FRACTION
        self._next_frame_time = time.monotonic() + _FRAME_INTERVAL
        self._show_frame("Running")

    def show_result(self, result: Result) -> None:
        self._update_picture(Picture(result.image, result.error_map, notes=result.notes), result.exposures)
        self._has_result = True
        self._show_frame(result.ending.capitalize())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not self._has_result:
            self._show_frame("Ended" if error is None else f"Stopped: {error}")
        self.backend.close()

    def _update_picture(self, picture: Picture, exposures: int) -> None:
        if self._picture is None or not np.array_equal(picture.image, self._picture.image):
            self._picture_exposures = exposures  # not updated within a batch, where the picture is unchanged
            if picture.error_map is not None:
                self._error_history[exposures] = compute_rms(picture.error_map)
        self._picture = picture

    def _show_frame(self, status: str) -> None:
        if self._last_step is not None:
            html = render_frame(
                status,
                self._last_step,
                self._get_latest_readings(),
                self._picture,
                self._picture_exposures,
                self._error_history,
                self._unit,
            )
            self.backend.show(html)

    def _get_latest_readings(self) -> Array:
        """(count,) latest readings, averaged over channels, with NaN where invalid."""
        parts: list[Array] = []
        remaining_count = _MAX_PLOTTED_READINGS
        for values, _, valid in reversed(self._recent_readings):
            parts.append(np.where(valid[-remaining_count:, None], values[-remaining_count:], np.nan).mean(axis=1))
            if (remaining_count := remaining_count - len(valid)) <= 0:
                break
        return np.concatenate(parts[::-1])
