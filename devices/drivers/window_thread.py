"""Runs a window's calls on one thread, which also handles its events while idle, as SDL requires."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..errors import DeviceError

_PUMP_INTERVAL = 0.05  # seconds


class WindowThread:
    """A dedicated thread, which calls `pump_events` at regular intervals until `close`."""

    def __init__(self, pump_events: Callable[[], None]) -> None:
        self._executor = ThreadPoolExecutor(1, "window")
        self._closed = threading.Event()

        def pump_until_closed() -> None:
            with suppress(RuntimeError):  # the executor has shut down
                while not self._closed.wait(_PUMP_INTERVAL):
                    self.call(pump_events)

        threading.Thread(target=pump_until_closed, daemon=True).start()

    def call[Result](self, function: Callable[[], Result]) -> Result:
        return self._executor.submit(function).result()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._closed.set()
        self._executor.shutdown()


class MainThread:
    """The same interface on the main thread, to which macOS restricts windows. Events are handled in `sleep` only."""

    def __init__(self, pump_events: Callable[[], None]) -> None:
        self._pump_events = pump_events

    def call[Result](self, function: Callable[[], Result]) -> Result:
        if threading.current_thread() is not threading.main_thread():
            raise DeviceError("on macOS, a projector works only from the main thread")
        return function()

    def sleep(self, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while (remaining := deadline - time.perf_counter()) > 0:
            self.call(self._pump_events)
            time.sleep(min(remaining, _PUMP_INTERVAL))

    def close(self) -> None:
        pass


def start_window_thread(pump_events: Callable[[], None]) -> WindowThread | MainThread:
    return MainThread(pump_events) if sys.platform == "darwin" else WindowThread(pump_events)
