"""The session shared by the board drivers: board info, decoding of readings, and recovery from resets."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

import numpy as np

from ..camera import Readings
from ..errors import DeviceError
from ..firmware import wire
from ..nesting import parse_json
from ..packing import get_max_packed_size
from .link import BoardReset, Link, Port, Request
from .mask_memory import MaskMemory

MAX_TRANSACTION_SECONDS = 0.8  # declared work per transaction, after which readings are yielded
_MAX_RESETS = 4  # per transaction
MIN_INTEGRATION_TIME = 1e-6
MAX_INTEGRATION_TIME = 60.0


@dataclass(frozen=True)
class BoardInfo:
    """The board's capabilities, from its handshake. The field names are JSON keys on the wire."""

    name: str
    rows: int
    columns: int
    levels: int
    memory: int  # bytes for masks
    channels: int
    monitor: int | None
    full_scale: float
    integration: float  # seconds, as are the following fields
    settling: float
    upload: float
    latency: float
    byte: float


class Session:
    """Owns the port and serialises transactions. After an interrupted transaction, it opens a new session."""

    def __init__(self, port: Port, token: int) -> None:
        self.port = port
        self._link = Link(port, token)
        self._lock = Lock()
        self._synchronized = True
        self._closed = False
        try:
            self.board_info = self._request_board_info()
        except BaseException:
            port.close()
            raise
        info = self.board_info
        self.memory = MaskMemory(info.memory, get_max_packed_size(info.rows, info.columns, info.levels))
        self._link.latency = self.board_info.latency
        self._link.byte_time = self.board_info.byte
        self._reading_dtype = np.dtype([("time", "<u4"), ("values", "<f4", (self.board_info.channels,))])
        self.reading_size = self._reading_dtype.itemsize
        self.set_integration_time(self.board_info.integration)

    def set_integration_time(self, seconds: float) -> None:
        if not MIN_INTEGRATION_TIME <= seconds <= MAX_INTEGRATION_TIME:
            raise ValueError(f"the integration time must be from 1 µs to {MAX_INTEGRATION_TIME:g} s, not {seconds} s")
        self.integration_us = round(seconds * 1e6)
        self.integration_time = self.integration_us / 1e6

    def run_transaction(
        self, build_requests: Callable[[], Sequence[Request]], handle_reply: Callable[[bytes], object] = len
    ) -> None:
        """Execute `build_requests()` and pass each reply to `handle_reply`. After a board reset, rebuild and retry."""
        with self._lock:
            if self._closed:
                raise DeviceError(f"{self.board_info.name} is closed")
            for _ in range(_MAX_RESETS):
                if not self._synchronized:
                    self._restart_session()
                self._synchronized = False
                with suppress(BoardReset):
                    for reply in self._link.exchange_requests(build_requests()):
                        handle_reply(reply)
                    self._synchronized = True
                    return
            raise DeviceError(
                f"the board on {self.port.name} was reset {_MAX_RESETS} times in one transaction: check its power"
            )

    def has_bank(self, key: str) -> bool:
        return self._synchronized and key in self.memory.bank_keys

    def parse_readings(self, reply: bytes) -> Readings:
        records = np.frombuffer(reply, self._reading_dtype, offset=8)
        start_time = self._link.boot_time + struct.unpack_from("<Q", reply)[0] / 1e6
        return Readings(
            records["values"].astype(float), start_time + records["time"] / 1e6, np.ones(len(records), bool)
        )

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._link.close_session()
                self.port.close()

    def _restart_session(self) -> None:
        self.memory.clear()
        if (current_info := self._request_board_info()) != self.board_info:
            raise DeviceError(
                f"the board on {self.port.name} has changed: it was {self.board_info}, and is now {current_info}"
            )

    def _request_board_info(self) -> BoardInfo:
        description = self._link.open_session()
        try:
            return BoardInfo(**parse_json(description))
        except (TypeError, ValueError) as error:
            raise DeviceError(f"the board on {self.port.name} sent an invalid description: {error}") from error

    def start_keepalive(self) -> None:
        """Keep the mask displayed for as long as this process has the port open."""
        self.port.write_periodically(wire.frame(0, 0, wire.KEEPALIVE))
