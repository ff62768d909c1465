"""The link's `Port` protocol, on a serial port or pyserial URL."""

import errno
import re
import socket
import time
from contextlib import suppress
from threading import Event, Lock, Thread

import serial

from .errors import DeviceError

BAUD = 115_200  # USB boards, such as the Pico, ignore it
_READ_TIMEOUT = 0.02  # seconds; fixed, because changing the timeout reconfigures the port
_WRITE_TIMEOUT = 2.0
_KEEPALIVE_INTERVAL = 0.5
_WINDOWS_ERRNOS = {
    2: errno.ENOENT,
    3: errno.ENOENT,
    5: errno.EBUSY,
    32: errno.EBUSY,
}  # 5 is "access denied"


class SerialPort:
    def __init__(self, name: str, baud: int = BAUD) -> None:
        self.name = name
        self._baud = baud
        self._write_lock = Lock()
        self._closed = Event()
        self._keepalive_thread: Thread | None = None
        try:
            self._open_serial()
        except (OSError, ValueError) as error:
            raise DeviceError(f"can't open {name}: {_describe_open_error(error)}") from error

    def _open_serial(self) -> None:
        # pyserial's RFC 2217 client does not support a write timeout.
        timeout = None if self.name.lower().startswith("rfc2217:") else _WRITE_TIMEOUT
        self._serial = serial.serial_for_url(
            self.name, self._baud, timeout=_READ_TIMEOUT, write_timeout=timeout, exclusive=True
        )
        self._socket = self._serial._socket if self.name.lower().startswith("socket:") else None
        if self._socket:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(AttributeError, NotImplementedError, ValueError):  # saves 16 ms, on Linux with an FTDI adapter
            self._serial.set_low_latency_mode(True)

    def reopen(self) -> None:
        with self._write_lock:
            self._serial.close()
            time.sleep(0.1)
            self._open_serial()

    def write(self, data: bytes) -> None:
        with self._write_lock, suppress(serial.SerialTimeoutException):  # the link retransmits the frame
            self._serial.write(data)

    def read(self, timeout: float) -> bytes:
        if not self._serial.is_open:
            raise OSError("the port is closed")
        first_byte = self._serial.read(1)
        if not first_byte or not (available_count := self._serial.in_waiting):
            return first_byte
        # On a socket, `in_waiting` is only ever 0 or 1.
        return first_byte + (self._socket.recv(65536) if self._socket else self._serial.read(available_count))

    def write_periodically(self, data: bytes) -> None:
        def write_until_closed() -> None:
            while not self._closed.wait(_KEEPALIVE_INTERVAL):
                with suppress(OSError):
                    self.write(data)

        if not self._keepalive_thread:
            self._keepalive_thread = Thread(target=write_until_closed, daemon=True)
            self._keepalive_thread.start()

    def clock(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._closed.set()
        with self._write_lock, suppress(OSError):
            self._serial.close()


def _describe_open_error(error: Exception) -> str:
    # On Windows, pyserial sets no errno: its message ends with the repr of an OSError, and so with the Windows code.
    match = re.search(r", None, (\d+)\)$", str(error))
    code = _WINDOWS_ERRNOS.get(int(match[1]), 0) if match else getattr(error, "errno", 0)
    return {
        errno.ENOENT: "there is no such port; `laser ports` lists them",
        errno.EAGAIN: "another program has it open",
        errno.EBUSY: "another program has it open",
        errno.EACCES: "permission denied; on Linux, join the group that owns it, usually dialout",
    }.get(code, str(error))
