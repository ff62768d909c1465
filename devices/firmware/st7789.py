"""Displays masks on a 240x240 ST7789 panel, with 64 grey levels."""

import struct
import time

from machine import SPI, Pin

from . import masks, pins

SIDE = 240
LEVELS = 64
_SPI_RATE = 24_000_000  # bit/s: half of the rp2 port's 48 MHz peripheral clock, which is the maximum
_CELL_SECONDS = 10e-6  # to unpack and expand one mask pixel; an estimate
_SLEEP_OUT = 0x11
_INVERT = 0x21
_DISPLAY_ON = 0x29
_SET_COLUMNS = 0x2A
_SET_ROWS = 0x2B
_WRITE_PIXELS = 0x2C
_SET_FORMAT = 0x3A
_RGB666 = b"\x66"  # red, green and blue, each in a byte's top six bits


class Display:
    def __init__(self) -> None:
        if not 0 < min(pins.rows, pins.columns) <= max(pins.rows, pins.columns) <= SIDE:
            raise ValueError(f"rows and columns must be from 1 to {SIDE}, not {pins.rows} and {pins.columns}")
        self._scale = SIDE // max(pins.rows, pins.columns)
        self._top = (SIDE - self._scale * pins.rows) // 2
        self._left = (SIDE - self._scale * pins.columns) // 2
        # The worst case blanks the previous mask and draws the next, each at 24 bits per panel pixel.
        self.max_draw_seconds = pins.rows * pins.columns * (2 * 24 * self._scale**2 / _SPI_RATE + _CELL_SECONDS)
        self._level_bytes = [bytes([level << 2]) * 3 * self._scale for level in range(LEVELS)]
        # Modules without a chip select work only in SPI mode 3.
        clock = Pin(pins.spi_clock)
        data = Pin(pins.spi_data)
        self._spi = SPI(pins.spi, _SPI_RATE, polarity=1, phase=1, sck=clock, mosi=data, miso=None)
        self._is_data = Pin(pins.data_command, Pin.OUT)
        self._deselect = Pin(pins.chip_select, Pin.OUT, value=1)
        reset = Pin(pins.reset, Pin.OUT, value=0)
        time.sleep(0.01)
        reset(1)
        time.sleep(0.15)
        self._send_command(_SLEEP_OUT)
        time.sleep(0.01)
        self._send_command(_SET_FORMAT, _RGB666)
        self._send_command(_INVERT)  # these panels need inversion for 0 to be black
        self._drawn_box: tuple[int, int, int, int] | None = (0, 0, SIDE, SIDE)  # top, left, bottom, right
        self.blank()
        self._send_command(_DISPLAY_ON)
        Pin(pins.backlight, Pin.OUT, value=1)

    def show(self, packed: memoryview) -> None:
        """Draw only the mask's bounding box, which is fast for a local mask."""
        top, left, width, rows = masks.unpack_mask(packed)
        top = self._top + top * self._scale
        left = self._left + left * self._scale
        box = top, left, top + len(rows) * self._scale, left + width * self._scale
        if box != self._drawn_box:
            self.blank()
        if rows:
            self._drawn_box = box
            self._set_window(*box)
            level_bytes = self._level_bytes
            for row in rows:
                self._write_lines(b"".join([level_bytes[level] for level in row]), self._scale)

    def blank(self) -> None:
        if self._drawn_box:
            top, left, bottom, right = self._drawn_box
            self._set_window(top, left, bottom, right)
            self._write_lines(bytes(3 * (right - left)), bottom - top)
            self._drawn_box = None

    def _set_window(self, top: int, left: int, bottom: int, right: int) -> None:
        self._send_command(_SET_COLUMNS, struct.pack(">HH", left, right - 1))
        self._send_command(_SET_ROWS, struct.pack(">HH", top, bottom - 1))
        self._send_command(_WRITE_PIXELS)

    def _write_lines(self, line: bytes, count: int) -> None:
        for _ in range(count):
            self._spi.write(line)

    def _send_command(self, command: int, data: bytes = b"") -> None:
        self._deselect(1)
        self._is_data(0)
        self._deselect(0)
        self._spi.write(bytes([command]))
        self._is_data(1)
        self._spi.write(data)
