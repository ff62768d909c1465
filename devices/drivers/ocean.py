"""An Ocean spectrometer, through seabreeze. Each channel is a band of adjacent pixels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from ..components import Detector
from ..config import ConfigModel, validate_config
from ..errors import DeviceError
from ..extras import import_optional
from ..typing import Array

_FREE_RUNNING = 0  # the trigger mode; in the others, a read can block indefinitely
_TRANSFER_SECONDS = 0.002  # per spectrum; an estimate
_LINEAR_RANGE = 0.99  # of `max_intensity`; a saturated pixel may read slightly less than that


class Ocean(Detector):
    class Options(ConfigModel):
        serial: str | None = None  # the first spectrometer by default
        integration_time: PositiveFloat = 0.01  # seconds
        wavelength_range: tuple[float, float] = (0.0, 1e6)  # in nm, of the pixels that are used
        bands: PositiveInt = 32  # channels into which those pixels are averaged, at most one for each
        # A free-running spectrometer may hold one finished spectrum, and have begun the next, when the mask changes.
        discard: NonNegativeInt = 2

    def __init__(self, **options: Any) -> None:
        self._config = config = validate_config(options, self.Options, "ocean")
        self._library = import_optional("seabreeze.spectrometers", "ocean")
        self.name = "Ocean spectrometer"
        with self._translate_errors(" (`seabreeze_os_setup` installs its USB driver)"):
            self._spectrometer = spectrometer = self._library.Spectrometer.from_serial_number(config.serial)
        with self._translate_errors(), ExitStack() as cleanup:
            cleanup.callback(self.close)
            self.name = f"Ocean {spectrometer.model} {spectrometer.serial_number}"
            self.full_scale = _LINEAR_RANGE * spectrometer.max_intensity
            self._select_bands(spectrometer.wavelengths())
            spectrometer.trigger_mode(_FREE_RUNNING)
            self.integration_time = config.integration_time
            cleanup.pop_all()

    def _select_bands(self, wavelengths: Array) -> None:
        low, high = self._config.wavelength_range
        self._pixels = np.flatnonzero((low <= wavelengths) & (wavelengths <= high))
        if not len(self._pixels):
            raise ValueError(
                f"wavelength_range is {low:g} to {high:g} nm, "
                f"and {self.name} covers {wavelengths.min():.0f} to {wavelengths.max():.0f} nm"
            )
        self.channels = min(self._config.bands, len(self._pixels))
        self._band_edges = np.arange(self.channels + 1) * len(self._pixels) // self.channels
        self.wavelengths = tuple(self._average_bands(wavelengths[self._pixels]).tolist())

    def _average_bands(self, values: Array) -> Array:
        return np.add.reduceat(values, self._band_edges[:-1]) / np.diff(self._band_edges)

    def read(self) -> Array:
        with self._translate_errors():
            if buffer := self._spectrometer.f.data_buffer:  # some models queue thousands of spectra
                buffer.clear()
            for _ in range(self._config.discard + 1):
                counts = self._spectrometer.intensities()[self._pixels]
        # One clipped pixel biases its band's mean, so the band is reported as saturated.
        peaks = np.maximum.reduceat(counts, self._band_edges[:-1])
        return np.where(peaks >= self.full_scale, peaks, self._average_bands(counts))

    @property
    def integration_time(self) -> float:
        return self._integration_time

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        with self._translate_errors():
            low, high = (limit / 1e6 for limit in self._spectrometer.integration_time_micros_limits)
            if not low <= seconds <= high:
                raise ValueError(f"integration_time must be from {low:g} to {high:g} s on {self.name}, not {seconds}")
            self._spectrometer.integration_time_micros(round(seconds * 1e6))
        self._integration_time = seconds
        self.read_duration = (self._config.discard + 1) * (seconds + _TRANSFER_SECONDS)
        pixel_range = f"{self._pixels[0]}-{self._pixels[-1]}"
        self.settings = {"integration_time": seconds, "pixels": pixel_range}

    def close(self) -> None:
        with suppress(DeviceError), self._translate_errors():
            self._spectrometer.close()

    @contextmanager
    def _translate_errors(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except (self._library.SeaBreezeError, OSError) as error:
            raise DeviceError(f"{self.name}: {error}{advice}") from error
