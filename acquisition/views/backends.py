"""Backends of the live view: an HTTP server on loopback, or a notebook cell."""

import math
import os
import secrets
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Protocol

from .page import TEMPLATES

_IDLE_TIMEOUT = 2.0  # seconds without a request, after which the page counts as closed
_BROWSER_STARTUP_TIME = 5.0  # seconds allowed before the first request


class Backend(Protocol):
    """Displays HTML frames. None are rendered while `watched` is False."""

    @property
    def watched(self) -> bool: ...

    def show(self, frame: str) -> None: ...

    def close(self) -> None: ...


class NotebookBackend:
    watched = True

    def __init__(self) -> None:
        from IPython.display import display

        self._display_handle = display({"text/html": ""}, raw=True, display_id=True)

    def show(self, frame: str) -> None:
        self._display_handle.update({"text/html": frame}, raw=True)

    def close(self) -> None:
        """The last frame stays in the cell."""


class BrowserBackend:
    """Serves the page at `url`, whose secret path keeps out other users and web sites, and opens it on a desktop."""

    def __init__(self, poll_interval: float = 0.2) -> None:
        template = TEMPLATES.get_template("live.html")
        self._page = template.render(title="Live view", standalone=True, poll_milliseconds=round(1000 * poll_interval))
        self._frame = ""
        self._last_request_time = -math.inf
        self._frame_sent = threading.Event()
        self._secret_path = f"/{secrets.token_urlsafe(12)}/"
        self._server = ThreadingTCPServer(("127.0.0.1", 0), self._make_handler_class())
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}{self._secret_path}"
        print(f"Live view: {self.url}", file=sys.stderr, flush=True)
        # Without a desktop, a text browser would take over the terminal.
        if sys.platform in ("win32", "darwin") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
            threading.Thread(target=webbrowser.open, args=(self.url,), daemon=True).start()
            self._last_request_time = time.monotonic() + _BROWSER_STARTUP_TIME

    @property
    def watched(self) -> bool:
        return time.monotonic() < self._last_request_time + _IDLE_TIMEOUT

    def show(self, frame: str) -> None:
        self._frame = frame
        self._frame_sent = threading.Event()

    def close(self) -> None:
        """Let the page fetch the last frame, then stop serving."""
        if self._frame and self.watched:
            self._frame_sent.wait(self._last_request_time + _IDLE_TIMEOUT - time.monotonic())
        self._server.shutdown()
        self._server.server_close()

    def _make_handler_class(self) -> type[BaseHTTPRequestHandler]:
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if self.path == backend._secret_path:
                    self._send_html(backend._page)
                elif self.path == f"{backend._secret_path}frame":
                    backend._last_request_time = time.monotonic()
                    frame_sent = backend._frame_sent  # read before the frame, which `show` may replace meanwhile
                    self._send_html(backend._frame)
                    frame_sent.set()
                else:
                    self.send_error(404)

            def _send_html(self, html: str) -> None:
                self.send_response(200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(html.encode())

            def handle(self) -> None:
                with suppress(ConnectionError):  # the user closed the page
                    super().handle()

            def log_message(self, format: str, *args: object) -> None:
                """Disable request logging, which would disrupt the progress bar."""

        return Handler
