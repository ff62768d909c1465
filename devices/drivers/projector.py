"""A projector or screen on a video output, through pygame-ce."""

import os
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from ..camera import Costs, Description
from ..components import Mask
from ..config import ConfigModel, validate_config
from ..errors import DeviceError
from ..extras import import_optional
from ..typing import Array, Shape
from .panel_mapping import PanelMapping
from .window_thread import start_window_thread

_SDL_SETTINGS = {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_VIDEO_MINIMIZE_ON_FOCUS_LOSS": "0",  # stay visible while another window has the focus
    "SDL_WINDOWS_DPI_AWARENESS": "permonitorv2",  # prevents Windows from rescaling the mask
    "SDL_NO_SIGNAL_HANDLERS": "1",  # keeps the default SIGTERM handler
}


class Projector(Mask):
    class Options(ConfigModel):
        screen: NonNegativeInt | None = None  # index as listed by `laser ports`; the last by default
        settle: NonNegativeFloat = 0.25  # seconds from drawing a mask until its light is stable
        cell: PositiveInt | None = None  # screen pixels per side of a mask pixel; the maximum by default

    def __init__(self, shape: Shape, **options: Any) -> None:
        config = validate_config(options, self.Options, "projector")
        self._pygame = _import_pygame()
        self._settling_time = config.settle
        self._is_open = False
        self._thread = start_window_thread(self._pump_events)
        try:
            self._thread.call(lambda: self._open_window(shape, config))
            self.wait(4 * config.settle)  # for the window manager's opening animation
        except BaseException:
            self.close()
            raise

    def _open_window(self, shape: Shape, config: Options) -> None:
        screen_shapes = list_screen_shapes()
        display = self._pygame.display
        if not screen_shapes:
            raise DeviceError("no screen found: check that the projector is connected and DISPLAY is set")
        if display.get_surface() is not None:
            raise DeviceError("a projector is open already: close it first")
        screen = len(screen_shapes) - 1 if config.screen is None else config.screen
        if screen >= len(screen_shapes):
            raise DeviceError(f"there is no screen {screen}: `laser ports` lists {len(screen_shapes)}, numbered from 0")
        self._mapping = PanelMapping(shape, screen_shapes[screen], config.cell)
        height, width = screen_shapes[screen]
        try:
            display.init()
            self._surface = display.set_mode((width, height), self._pygame.FULLSCREEN, display=screen)
        except self._pygame.error as error:
            display.quit()
            raise DeviceError(f"can't open screen {screen}: {error}") from error
        self._is_open = True
        self._has_quit_event = False
        self._pygame.mouse.set_visible(False)
        display.set_allow_screensaver(False)
        settings = {"screen_rows": height, "screen_columns": width, "cell": self._mapping.cell, "settle": config.settle}
        self.description = Description("projector", self._mapping.shape, costs=Costs(config.settle), settings=settings)
        self._draw_mask(np.zeros(shape))

    def show(self, mask: Array) -> None:
        self._thread.call(lambda: self._draw_mask(mask))
        self.wait(self._settling_time)
        self._thread.call(self._validate_window)

    def wait(self, seconds: float) -> None:
        self._thread.sleep(seconds)

    def _pump_events(self) -> None:
        if self._is_open:
            self._has_quit_event |= any(event.type == self._pygame.QUIT for event in self._pygame.event.get())

    def _validate_window(self) -> None:
        self._pump_events()
        if self._has_quit_event:
            raise DeviceError("the projector's window was closed")
        if not self._pygame.display.get_active() or self._surface.get_size()[::-1] != self._mapping.panel_shape:
            raise DeviceError("the projector's window was hidden or resized: check the projector's cable")

    def _draw_mask(self, mask: Array) -> None:
        frame = self._pygame.image.frombuffer(
            self._mapping.render_greyscale(mask), self._mapping.panel_shape[::-1], "P"
        )
        frame.set_palette([(level,) * 3 for level in range(256)])
        self._surface.blit(frame, (0, 0))
        self._pygame.display.flip()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._thread.call(self._pygame.display.quit)
        self._thread.close()


def list_screen_shapes() -> list[Shape]:
    """Return (rows, columns) for each screen."""
    pygame = _import_pygame()
    display = pygame.display
    was_open = display.get_init()
    try:
        display.init()
        # Without a display server, SDL falls back to an invisible screen.
        is_invisible = display.get_driver() in ("offscreen", "dummy")
        return [] if is_invisible else [(height, width) for width, height in display.get_desktop_sizes()]
    except pygame.error:
        return []
    finally:
        if not was_open:
            display.quit()


def _import_pygame() -> ModuleType:
    for name, value in _SDL_SETTINGS.items():
        os.environ.setdefault(name, value)
    return import_optional("pygame", "projector")
