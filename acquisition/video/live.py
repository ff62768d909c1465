"""The live view of a video, in a browser or a notebook cell."""

import sys
import time

from ..calibration.calibration import Unit
from ..numerics.display import compute_display_range, convert_to_grey_or_rgb
from ..views.backends import Backend, BrowserBackend, NotebookBackend
from ..views.display import format_error
from ..views.frame import encode_png_base64
from ..views.page import TEMPLATES
from .frame import Frame

_REFRESH_INTERVAL = 0.05  # seconds
_WHITE_LEVEL_SMOOTHING = 0.2  # the weight of one displayed frame, which keeps the display from flickering


class VideoView:
    def __init__(self, backend: Backend | None = None, unit: Unit = "white") -> None:
        self._unit = unit
        self._backend = backend or (
            NotebookBackend() if "ipykernel" in sys.modules else BrowserBackend(_REFRESH_INTERVAL)
        )
        self._next_refresh_time = 0.0
        self._white_level: float | None = None

    def show_frame(self, frame: Frame, ending: str | None = None) -> None:
        """While the video runs, a frame is skipped if the last one was too recent, or if the backend has no viewer."""
        now = time.monotonic()
        is_skipped = frame.index > 0 and (now < self._next_refresh_time or not self._backend.watched)
        if frame.index < 0 or (ending is None and is_skipped):
            return
        self._next_refresh_time = now + _REFRESH_INTERVAL
        image = convert_to_grey_or_rgb(frame.image)
        white_level = compute_display_range(image)[1]
        self._white_level = white_level + (1 - _WHITE_LEVEL_SMOOTHING) * (
            (self._white_level or white_level) - white_level
        )
        facts = {
            "Video": (ending or "running").capitalize(),
            "Frame": f"{frame.index:,}",
            "Time": f"{frame.time:,.2f} s",
            "Expected error": format_error(frame.expected_error, self._unit),
        }
        images = {f"Picture, 0 (black) to {self._white_level:.2g}": encode_png_base64(image, (0, self._white_level))}
        template = TEMPLATES.get_template("frame.html")
        self._backend.show(template.render(facts=facts, images=images, charts={}, notes=frame.notes))

    def close(self) -> None:
        self._backend.close()
