"""The DLPC900's commands, over USB HID."""

import struct
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from ...errors import DeviceError
from ...extras import import_optional

MAX_PAYLOAD_BYTES = 506  # a command has at most 512 bytes, with its header
_USB_ID = 0x0451, 0xC900
_REPORT_BYTES = 64
_READ_WITH_REPLY = 0xC0  # bits of the flag byte
_ERROR_FLAG = 0x20
_REPLY_TIMEOUT = 10.0  # seconds; the controller answers only after it has decompressed an image


class Command(IntEnum):
    ERROR_CODE = 0x0100
    ERROR_DESCRIPTION = 0x0101
    VERSION = 0x0205
    DMD_TYPE = 0x0206
    DISPLAY_MODE = 0x1A1B
    TRIGGER_OUT_2 = 0x1A1E
    START_STOP = 0x1A24
    IMAGE_START = 0x1A2A
    IMAGE_DATA = 0x1A2B
    TABLE_SIZE = 0x1A31
    TABLE_ORDER = 0x1A32
    TABLE_ENTRY = 0x1A34


class HidLink:
    def __init__(self, index: int) -> None:
        hid = import_optional("hid", "dlpc900")
        # Interface 0 takes commands. Some systems report -1 for it.
        paths = sorted(entry["path"] for entry in hid.enumerate(*_USB_ID) if entry["interface_number"] <= 0)
        if index >= len(paths):
            raise DeviceError(f"there is no DLPC900 with index {index}: found {len(paths)} on USB")
        self._device = hid.device()
        self._sequence_number = 0
        self._unsent_reports: deque[bytes] = deque()  # after Ctrl-C, the controller still awaits these
        with _translate_errors("close TI's GUI; on Linux, add a udev rule for 0451:c900"):
            self._device.open_path(paths[index])

    def execute_command(self, command: Command, payload: bytes) -> None:
        self.send_command(command, payload)
        self.check_error(command)

    def check_error(self, command: Command) -> None:
        """Raise DeviceError if the last command failed."""
        if code := self.send_query(Command.ERROR_CODE)[0]:
            description = self.send_query(Command.ERROR_DESCRIPTION).partition(b"\0")[0].decode("latin-1")
            raise DeviceError(f"DLPC900: {command.name} failed with error {code}: {description}")

    def send_command(self, command: Command, payload: bytes, flags: int = 0) -> None:
        self._sequence_number = (self._sequence_number + 1) % 256
        data = struct.pack("<BBHH", flags, self._sequence_number, len(payload) + 2, command) + payload
        self._unsent_reports += [data[start : start + _REPORT_BYTES] for start in range(0, len(data), _REPORT_BYTES)]
        with _translate_errors():
            while self._unsent_reports:
                if self._device.write(b"\0" + self._unsent_reports.popleft().ljust(_REPORT_BYTES, b"\0")) < 0:
                    raise OSError("write error")

    def send_query(self, command: Command) -> bytes:
        """Return the data in the first report of the reply. Replies to earlier queries are skipped."""
        self.send_command(command, b"", _READ_WITH_REPLY)
        deadline = time.perf_counter() + _REPLY_TIMEOUT
        with _translate_errors():
            while time.perf_counter() < deadline:
                report = bytes(self._device.read(_REPORT_BYTES, 100))
                if (
                    len(report) > 4
                    and report[0] & ~_ERROR_FLAG == _READ_WITH_REPLY
                    and report[1] == self._sequence_number
                ):
                    if report[0] & _ERROR_FLAG:
                        raise DeviceError(f"DLPC900: the query {command.name} failed")
                    return report[4:]
        raise DeviceError(f"DLPC900: no reply in {_REPLY_TIMEOUT:g} s: switch the controller off and on")

    def close(self) -> None:
        self._device.close()


@contextmanager
def _translate_errors(advice: str = "check the USB cable") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # hidapi raises ValueError on a closed device
        raise DeviceError(f"DLPC900: {error}: {advice}") from error
