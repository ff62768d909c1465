"""A fake ST7789 and photodiode, for MicroPython and the emulator. The scene is a gradient in row and column."""

import struct

SIDE = 240


class FakePanel:
    def __init__(self, white_intensity):
        self.white_intensity = white_intensity  # spans the ADC's range, above its offset
        self._rows = [bytearray(b"\xfc" * SIDE) for _ in range(SIDE)]  # display memory is not cleared at power-on
        self._row_intensities = [None] * SIDE
        self._registers = {}
        self._command = None
        self._data = bytearray()

    def write(self, is_data, data):
        if is_data:
            self._data.extend(data)
        else:
            self._apply_command()
            self._command = data[0]
            self._data = bytearray()

    def _apply_command(self):
        self._registers[self._command] = self._data
        if self._command == 0x2C and self._data:
            left, right = struct.unpack(">HH", self._registers[0x2A])
            top, bottom = struct.unpack(">HH", self._registers[0x2B])
            width = right + 1 - left
            assert len(self._data) == 3 * width * (bottom + 1 - top)
            for row in range(top, bottom + 1):
                start = 3 * width * (row - top)
                self._rows[row][left : right + 1] = bytes([self._data[start + 3 * column] for column in range(width)])
                self._row_intensities[row] = None
            self._data = bytearray()

    def read_adc_counts(self):
        """Return the reading of a 12-bit ADC."""
        self._apply_command()
        assert self._registers[0x3A] == b"\x66" and 0x11 in self._registers and 0x29 in self._registers
        for row in range(SIDE):
            if self._row_intensities[row] is None:
                pixels = self._rows[row]
                self._row_intensities[row] = (
                    sum([pixels[column] * (2 * row + column) for column in range(SIDE)]) / 252 / 720
                )
        return min(4095, 100 + round(4000 * sum(self._row_intensities) / self.white_intensity))
