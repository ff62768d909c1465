# mypy: disable-error-code="attr-defined, union-attr"
"""The Raspberry Pi Pico's `Board`, and the loop that connects USB serial to the firmware."""

import os
import select
import sys
import time
from binascii import hexlify

import micropython
from machine import ADC, Pin, unique_id

from . import pins
from .board import TICK_PERIOD, Board
from .commands import Firmware
from .st7789 import LEVELS, Display

_MEMORY_BYTES = 100_000
_ADC_STEP = 3.3 / 4095  # volts per ADC count
_BURST_LENGTH = 16  # conversions per channel between two polls


class Pico(Board):
    def __init__(self) -> None:
        self.memory = memoryview(bytearray(_MEMORY_BYTES))
        self._inputs = [ADC(Pin(pin)) for pin in [pins.photodiode] + ([pins.monitor] if pins.monitor else [])]
        self._display = Display()
        self._trigger_out = Pin(pins.trigger_out, Pin.OUT, value=0)
        self.integrating = False
        self.pulses = 0  # must exist already: a hard interrupt handler cannot allocate
        Pin(pins.trigger_in, Pin.IN, Pin.PULL_DOWN).irq(self._count_pulse, Pin.IRQ_RISING, hard=True)
        self.description = {
            "name": "Pico " + hexlify(unique_id()).decode(),
            "rows": pins.rows,
            "columns": pins.columns,
            "levels": LEVELS,
            "memory": _MEMORY_BYTES,
            "channels": len(self._inputs),
            "monitor": 1 if pins.monitor else None,
            "full_scale": pins.saturation,
            "integration": pins.integration_time,
            "settling": pins.settling_time + self._display.max_draw_seconds,
            "upload": 0,
            "latency": 0.005,  # an estimate, as is the time per byte
            "byte": 60e-6,
        }

    def _count_pulse(self, _: Pin) -> None:
        self.pulses += 1

    def ticks(self) -> int:
        return time.ticks_us() & (TICK_PERIOD - 1)

    def show(self, packed: memoryview) -> int:
        self._display.show(packed)
        return int(pins.settling_time * 1e6)

    def blank(self) -> None:
        self._stop_integration()
        self._display.blank()

    def integrate(self, microseconds: int) -> None:
        self._sums = [0] * len(self._inputs)
        self._peaks = [0] * len(self._inputs)
        self._sample_count = 0
        self.integrating = True
        self._trigger_out(1)
        self.sample_burst()

    def sample_burst(self) -> None:
        for channel in range(len(self._inputs)):
            read_adc = self._inputs[channel].read_u16
            total = 0
            peak = self._peaks[channel]
            for _ in range(_BURST_LENGTH):
                value = read_adc() >> 4
                total += value
                if value > peak:
                    peak = value
            self._sums[channel] += total
            self._peaks[channel] = peak
        self._sample_count += _BURST_LENGTH

    def read(self) -> list[float]:
        """Return the mean voltage per channel, or a saturated value if any conversion clipped."""
        self._stop_integration()
        clip_level = min(pins.saturation / _ADC_STEP, 4095)
        return [
            self._sums[channel] / self._sample_count * _ADC_STEP if peak < clip_level else 1.001 * pins.saturation
            for channel, peak in enumerate(self._peaks)
        ]

    def _stop_integration(self) -> None:
        self.integrating = False
        self._trigger_out(0)


def run() -> None:
    """Serve the host until it sends EXIT, which returns to the MicroPython REPL."""
    micropython.kbd_intr(-1)
    try:
        board = Pico()
        try:
            _serve_host(board)
        finally:
            board.blank()
    finally:
        micropython.kbd_intr(3)


def _serve_host(board: Pico) -> None:
    firmware = Firmware(board, sys.stdout.buffer.write, int.from_bytes(os.urandom(4), "little"))
    poller = select.poll()
    poller.register(sys.stdin, select.POLLIN)
    ready = poller.poll
    receive = sys.stdin.buffer.readinto
    byte, chunk = bytearray(1), bytearray(256)  # reading more than a byte could block
    while firmware.running:
        delay_us = firmware.poll()
        if board.integrating:
            board.sample_burst()
        if ready(0 if board.integrating else delay_us // 1000):
            size = 0
            while size < len(chunk) and ready(0):
                if not receive(byte):
                    return
                chunk[size] = byte[0]
                size += 1
            firmware.feed(bytes(chunk[:size]))
