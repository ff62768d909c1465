"""A firmware board as a detector only."""

import secrets
import struct
from collections.abc import Callable

import numpy as np

from ..components import Detector
from ..errors import DeviceError
from ..firmware import wire
from ..serial_port import SerialPort
from ..typing import Array
from .link import Port, Request
from .session import MAX_TRANSACTION_SECONDS, Session


class BoardDetector(Detector):
    """The board's ADC, for a host-driven mask. If `triggered`, each of the mask's pulses starts a reading."""

    def __init__(self, port: str | Port, triggered: bool = False) -> None:
        self._session = Session(SerialPort(port) if isinstance(port, str) else port, secrets.randbits(32))
        board_info = self._session.board_info
        self.name = board_info.name
        self.full_scale = board_info.full_scale
        self.channels = board_info.channels
        self.monitor = board_info.monitor
        self.max_triggered_count = max(1, 2 * wire.MAX_REQUEST_BODY // self._session.reading_size) if triggered else 0
        self.integration_time = board_info.integration

    def read(self) -> Array:
        replies: list[bytes] = []
        self._session.run_transaction(lambda: [self._build_read_request(1, triggered=False)], replies.append)
        return self._session.parse_readings(replies[0]).values[0]

    def read_triggered(self, count: int, start: Callable[[], None]) -> Array:
        replies: list[bytes] = []

        def build_requests() -> list[Request]:
            if replies:
                raise DeviceError(f"{self.name} was reset while the masks were playing")
            return [Request(wire.COUNT), self._build_read_request(count, triggered=True)]

        def handle_reply(reply: bytes) -> None:
            replies.append(reply)
            if len(replies) == 1:
                start()

        self._session.run_transaction(build_requests, handle_reply)
        values, times, _ = self._session.parse_readings(replies[1])
        # A spurious pulse shifts the readings by one mask, and is detectable only after the last real pulse.
        self._session.port.sleep(1.5 * float(np.diff(times).max(initial=self.integration_time)))
        self._session.run_transaction(lambda: [Request(wire.COUNT)], replies.append)
        if (pulse_count := int.from_bytes(replies[2], "little")) != count:
            raise DeviceError(
                f"{self.name} counted {pulse_count} trigger pulses for {count} masks: check the trigger line"
            )
        return values

    def _build_read_request(self, count: int, triggered: bool) -> Request:
        session = self._session
        duration = (
            session.integration_time
            + session.reading_size * session.board_info.byte
            + triggered * wire.TRIGGER_TIMEOUT_US / 1e6
        )
        body = struct.pack("<III", session.integration_us, count, triggered)
        return Request(wire.READ, body, min(count * duration, duration + MAX_TRANSACTION_SECONDS))

    @property
    def integration_time(self) -> float:
        return self._session.integration_time

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        self._session.set_integration_time(seconds)
        self.read_duration = self._session.board_info.latency + self._session.integration_time
        self.settings = {"integration_time": self._session.integration_time}

    def close(self) -> None:
        self._session.close()
