"""A fake of the Pico's `machine` module, for MicroPython's Unix port."""

from panel import FakePanel

_pin_levels = {}
_panel = FakePanel(white_intensity=20_000)
_cached_counts = []


class Pin:
    IN, OUT, PULL_DOWN, IRQ_RISING = range(4)

    def __init__(self, pin_id, mode=None, pull=None, value=0):
        self.pin_id = pin_id
        self(value)

    def __call__(self, value):
        _pin_levels[self.pin_id] = value

    def irq(self, handler, trigger, hard):
        pass


class SPI:
    def __init__(self, bus, baudrate, polarity, phase, sck, mosi, miso):
        assert (bus, sck.pin_id, mosi.pin_id) == (1, 10, 11)
        assert baudrate <= 24_000_000  # half of the peripheral clock

    def write(self, data):
        if not _pin_levels[9]:
            _panel.write(_pin_levels[8], data)
            _cached_counts.clear()


class ADC:
    def __init__(self, pin):
        self._is_monitor = pin.pin_id == 27

    def read_u16(self):
        assert _pin_levels[15], "the trigger output is high during a reading"
        if not _cached_counts:
            _cached_counts.append(_panel.read_adc_counts())
        return (2000 if self._is_monitor else _cached_counts[0]) << 4


def unique_id():
    return b"\x01\x02"
