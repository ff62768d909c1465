"""An Arduino whose sketch prints readings continuously, one per line, with `Serial.println`."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from ..components import Detector
from ..config import validate_config
from ..errors import DeviceError
from ..serial_port import SerialPort
from ..typing import Array
from .text import TextOptions, parse_numbers, strip_numbers

_SEND_BUFFER_SIZE = 64  # bytes that the board may buffer
_ADAPTER_DELAY = 0.02  # seconds for which a USB adapter may buffer them
_MAX_LINE_BYTES = 2**16
_MIN_FORMAT_COUNT = 3  # occurrences in one reading, from which a line's format is not that of a boot banner
_MAX_REJECTED_LINES = 10  # consecutive, after which the timeout is no longer restarted


class Arduino(Detector):
    class Options(TextOptions):
        port: str
        baud: PositiveInt = 9600
        lines: PositiveInt = 5  # averaged into one reading
        full_scale: PositiveFloat = 1023  # analogRead's largest value on an Uno

    def __init__(self, port: str, **options: Any) -> None:
        self._config = config = validate_config({"port": port, **options}, self.Options, "arduino")
        self.name = "Arduino"
        self.settings = {"lines": config.lines}
        self.channels = config.channels
        self.monitor = config.monitor
        self.full_scale = config.full_scale
        self._buffer_delay = _SEND_BUFFER_SIZE * 10 / config.baud + _ADAPTER_DELAY
        self.read_duration = self._buffer_delay + (config.lines + 2) * config.channels * 50 / config.baud
        self._known_formats: set[str] = set()
        self._port = SerialPort(port, config.baud)
        try:
            self.read()  # opening the port resets the board: wait for the boot and skip its banner
        except BaseException:
            self.close()
            raise

    def read(self) -> Array:
        try:
            self._discard_stale_input()
            samples = np.array(list(self._read_samples()))
        except OSError as error:
            raise DeviceError(f"can't read the Arduino on {self._port.name}: check the cable ({error})") from error
        # Text has no checksum, so reject outliers by median absolute deviation: they are corrupted lines.
        median = np.median(samples, axis=0)
        deviation = np.abs(samples - median)
        inliers = np.ma.array(
            samples, mask=deviation > 10 * np.median(deviation, axis=0) + 0.003 * self._config.full_scale
        )
        # One clipped sample biases the mean, so the reading is reported as saturated.
        peak = np.abs(inliers).max(axis=0).data
        return np.where(peak >= self._config.full_scale, peak, inliers.mean(axis=0).data)

    def _discard_stale_input(self) -> None:
        """Discard all output printed before this call, including bytes buffered in the board or adapter."""
        port = self._port
        deadline = port.clock() + self._buffer_delay
        while True:
            now = port.clock()
            has_backlog = len(port.read(0)) > 1024
            if (now > deadline and not has_backlog) or now > deadline + self._config.timeout:
                return

    def _read_samples(self) -> Iterator[list[float]]:
        port = self._port
        config = self._config
        deadline = port.clock() + config.timeout
        pending = previous_line = b""
        format_counts: Counter[str] = Counter()
        recent_formats: deque[str] = deque(maxlen=3)
        candidate: list[float] = []
        sample_count = extension_count = 0
        while port.clock() < deadline:
            *lines, pending = (pending + port.read(0))[-_MAX_LINE_BYTES:].replace(b"\r", b"\n").split(b"\n")
            for line in filter(None, lines):
                # Skip the first line: it may be truncated, or measured under the previous mask.
                is_first, previous_line = not previous_line, line
                if is_first:
                    continue
                text = line.decode("latin-1")
                recent_formats.append(line_format := strip_numbers(text))
                format_counts[line_format] += 1
                if format_counts[line_format] == _MIN_FORMAT_COUNT:
                    self._known_formats.add(line_format)
                # A reset cuts a line short and prints a banner, which may hold numbers. So a line counts only if it
                # and both its neighbours have formats that the sketch repeats.
                if candidate and self._known_formats.issuperset(recent_formats):
                    yield candidate
                    sample_count += 1
                    extension_count = 0
                    if sample_count == config.lines:
                        return
                values = parse_numbers(text)
                candidate = values if len(values) == config.channels and line.isascii() else []
                if candidate and extension_count < _MAX_REJECTED_LINES:
                    extension_count += 1
                    deadline = port.clock() + config.timeout
        received = (previous_line or pending)[:60]
        if not received:
            raise DeviceError(f"no data from {port.name} in {config.timeout:g} s: check that the sketch is running")
        raise DeviceError(
            f"{port.name} sent {received!r}, but no further line of {config.channels} number(s) "
            f"in {config.timeout:g} s: check `baud` (now {config.baud}), `channels`, and that the sketch ends its lines"
        )

    def close(self) -> None:
        self._port.close()
