"""Commands and replies of a SCPI instrument, over a PyVISA resource."""

import time
from contextlib import suppress
from typing import Any

from ..errors import DeviceError

_MAX_STALE_REPLIES = 100
_PAUSE_CANDIDATES = (0.0, 0.1, 0.3, 1.0)  # seconds
_MIN_PROBE_TIMEOUT = 0.5
_RETRY_DELAY = 0.3


class ScpiLink:
    """Matches replies to queries. SCPI has no request ids, but the reply to *IDN? has a unique format.

    A missing reply raises TimeoutError. `pause` is the minimum number of seconds between commands; None detects it.
    """

    def __init__(self, visa: Any, resource: Any, timeout: float, pause: float | None) -> None:
        self._visa = visa
        self._resource = resource
        self._timeout = timeout
        self._pause = pause or 0.0
        self._last_transfer_time = 0.0
        self._is_serial = isinstance(resource, visa.resources.SerialInstrument)
        resource.timeout = timeout * 1000
        resource.encoding = "latin-1"
        resource.read_termination = resource.write_termination = "\n"  # a truncated reply then times out
        self.identity = self._open_dialog()
        if pause is None and self._is_serial:  # the other interfaces have flow control
            self._detect_pause()
        self._synchronized = True

    def _open_dialog(self) -> str:
        """Return the identity. A serial instrument that ignores LF gets a second attempt, with CR LF."""
        try:
            self.send_command("")  # terminates a partial command left by a killed host
            return self._query_identity()
        except TimeoutError:
            if not self._is_serial:
                raise
        self._resource.write_termination = "\r\n"
        self.send_command("")
        time.sleep(_RETRY_DELAY)
        return self._query_identity()

    def _detect_pause(self) -> None:
        """Select the shortest pause at which no command is dropped, after a reply or after a command without one."""
        timeout = self._timeout
        self._set_timeout(min(timeout, _MIN_PROBE_TIMEOUT + 2 * self._identity_seconds))
        for pause in _PAUSE_CANDIDATES:
            self._pause = pause
            with suppress(TimeoutError):
                for _ in range(3):
                    self._query_identity()
                self.send_command("*CLS")
                self._query_identity()
                break
        else:
            raise TimeoutError
        self._set_timeout(timeout)

    def _set_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._resource.timeout = seconds * 1000

    def send_command(self, command: str) -> None:
        time.sleep(max(0.0, self._last_transfer_time + self._pause - time.perf_counter()))
        self._resource.write(command)
        self._last_transfer_time = time.perf_counter()

    def send_query(self, query: str) -> str:
        """Send `query` and return its reply. After a failure, resynchronise first, to skip any late reply."""
        if not self._synchronized:
            self._query_identity()
        self._synchronized = False
        self.send_command(query)
        reply = self._read_reply(expect_identity=False)
        self._synchronized = True
        return reply

    def reject_reply(self) -> None:
        """Resynchronise before the next query: the rest of an invalid reply may still arrive."""
        self._synchronized = False

    def _query_identity(self) -> str:
        self.send_command("*IDN?")
        start_time = time.perf_counter()
        identity = self._read_reply(expect_identity=True)
        self._identity_seconds = time.perf_counter() - start_time
        return identity

    def _read_reply(self, expect_identity: bool) -> str:
        for _ in range(_MAX_STALE_REPLIES):
            try:
                reply = (self._read_serial_line() if self._is_serial else self._resource.read()).strip()
            except self._visa.VisaIOError as error:
                if error.error_code == self._visa.constants.StatusCode.error_timeout:
                    raise TimeoutError from error
                raise
            self._last_transfer_time = time.perf_counter()
            if (reply.count(",") >= 3 and reply.lstrip('"')[:1].isalpha()) == expect_identity and reply:
                return reply
        raise DeviceError(
            f"{self._resource.resource_name} keeps sending lines such as {reply[:60]!r}: "
            "check that it is a SCPI instrument"
        )

    def _read_serial_line(self) -> str:
        """Return the next line that is not empty. It ends with CR or LF, where VISA accepts only one of them."""
        deadline = time.perf_counter() + self._timeout
        line = b""
        while time.perf_counter() < deadline:
            byte = self._resource.read_bytes(1)
            if byte not in b"\r\n":
                line += byte
            elif line:
                return line.decode("latin-1")
        raise TimeoutError
