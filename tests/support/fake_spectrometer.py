"""A fake Ocean spectrometer, below seabreeze's real `Spectrometer` class."""

from collections import deque
from types import SimpleNamespace

import numpy as np

WAVELENGTHS = np.linspace(400, 799, 400)


class FakeSpectrometer:
    """Free-running: it holds one finished spectrum and has begun the next, so each read is two spectra old."""

    model = "FLAME"
    serial_number = "S1"

    def __init__(self, get_intensity):
        self.get_intensity = get_intensity
        self.is_open = False
        self.is_connected = True
        self.lamp = 1 + WAVELENGTHS / 400  # counts per microsecond
        self.f = SimpleNamespace(spectrometer=self, nonlinearity_coefficients=None, data_buffer=None)
        self._trigger_mode = 3  # left by another program
        self._spectra = deque([np.zeros(len(WAVELENGTHS))] * 2)

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def get_electric_dark_pixel_indices(self):
        return []

    def get_wavelengths(self):
        return WAVELENGTHS

    def get_maximum_intensity(self):
        return 65535.0

    def get_integration_time_micros_limits(self):
        return 1000, 65_000_000

    def set_integration_time_micros(self, microseconds):
        self._microseconds = microseconds

    def set_trigger_mode(self, mode):
        self._trigger_mode = mode

    def get_intensities(self):
        assert self._trigger_mode == 0, "the read would wait for a trigger"
        if not self.is_connected:
            raise OSError("No such device")
        self._spectra.append(np.minimum(1000 + self.lamp * self._microseconds * self.get_intensity(), 65535))
        return self._spectra.popleft()
