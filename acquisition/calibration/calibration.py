"""The `Calibration` type: mask encoding, and conversion of readings to intensity."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devices.camera import Description, Readings
from devices.typing import Array

from ..io.atomic import PathLike
from ..io.npz import Arrays, load_arrays, pack_arrays, save_arrays, unpack_arrays
from ..measurement import Bench, Noise
from .balance import Balance
from .channels import ChannelFlags, mask_channels
from .corrections import Coupling, DetectorCurve, Lag, Response
from .monitor import Monitor
from .noise import MIN_VARIANCE
from .storage import VERSION, decode_fields, encode_fields
from .summary import format_calibration

type Target = Literal["white", "sample", "dark"]
type Unit = Literal["white", "sample", "detector", "relative"]

UNIT_DESCRIPTIONS: dict[Unit, str] = {
    "white": "the white target is 1",
    "sample": "the calibration sample's mean is 0.5",
    "detector": "detector's unit",
    "relative": "relative units",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """A bench's corrections. Per-channel arrays exclude the monitor channel.

    The unit of intensity is the white pixel: the signal of one open pixel on the white target.
    """

    camera: Description
    offset: Array  # (channels,) the all-off reading
    gain: Array  # (channels,) reading per white pixel; 0 for a dead or saturated channel
    noise: Noise  # of the picture's channels, after every correction
    response: Response | None = None  # None if linear
    flat: Array | None = None  # (rows, columns) illumination of mean 1 where lit, else 0; None if uniform
    lag: Lag | None = None
    monitor: Monitor | None = None
    never_repeats: bool = False  # noise makes all readings distinct, so one equal to its predecessor is stale
    absolute: bool = True  # False if the unit of intensity came from the scene itself
    notes: tuple[str, ...] = ()
    curve: DetectorCurve | None = None  # None if the detector is linear
    coupling: Coupling | None = None
    delay: int = 0  # whole exposures from a mask to its reading
    balance: Balance | None = None
    has_noisy_greys: bool = False  # runs then use binary masks
    target: Target = "white"  # with "dark" the gain is unknown, and each run measures it on the scene

    @classmethod
    def make_ideal(cls, camera: Description) -> Self:
        """Zero offset and unit gain, with the noise standard deviation in `camera.settings["noise"]`, if any."""
        zeros = np.zeros(len(camera.scene_channels))
        noise_std = float(camera.settings.get("noise", 0))
        return cls(camera, zeros, zeros + 1, Noise(zeros + noise_std**2 + MIN_VARIANCE, zeros))

    def validate_camera(self, camera: Description) -> None:
        """Raise ValueError if `camera` or its settings differ from those at calibration."""
        expected, actual = _get_camera_identity(self.camera), _get_camera_identity(camera)
        changes = [
            f"{key} was {expected.get(key)}, is {actual.get(key)}"
            for key in expected | actual
            if expected.get(key) != actual.get(key)
        ]
        if changes:
            raise ValueError(f"the calibration is for another camera ({'; '.join(changes)}): calibrate again")

    def make_bench(self, camera: Description, valid_pixels: NDArray[np.bool_] | None = None) -> Bench:
        levels = 2 if self.has_noisy_greys else camera.levels
        description = replace(camera, levels=levels, channels=self.channel_count, monitor=None, wavelengths=None)
        valid_channels = None if self.valid_channels.all() else self.valid_channels
        return Bench(description, self.noise, self.absolute, valid_pixels, valid_channels)

    def encode_masks(self, masks: Array) -> Array:
        """The device commands whose transmission is nearest to `masks`, of the same shape."""
        if self.has_noisy_greys:
            return np.rint(masks)
        return self.camera.quantize_masks(masks) if self.response is None else self.response.encode_masks(masks)

    def compute_transmission(self, commands: Array) -> Array:
        """The transmission, from 0 to 1, of each pixel of `commands`."""
        return commands if self.response is None else self.response.compute_transmission(commands)

    @property
    def picture_channels(self) -> list[int]:
        """Indices of the channels in the picture: all but a balanced detector's complement."""
        return list(range(len(self.gain))) if self.balance is None else [1 - int(self.balance.complement)]

    @property
    def channel_count(self) -> int:
        return len(self.noise.floor)

    @property
    def valid_channels(self) -> ChannelFlags:
        """(picture channels,) False for a dead or saturated channel, whose intensity is 0."""
        return self.gain[self.picture_channels] != 0

    @property
    def target_intensity(self) -> float:
        """The all-on intensity of the target, in white pixels."""
        if self.flat is not None:
            return float(self.flat.sum())
        return self.camera.pixel_count * (0.5 if self.target == "sample" else 1.0)

    @property
    def unit(self) -> Unit:
        """The unit of the pictures that are taken with this calibration."""
        if not self.absolute:
            return "relative"
        return "detector" if self.target == "dark" else self.target

    @property
    def full_field_gain(self) -> float:
        """The reading that a uniform picture of 1 adds under the all-on mask, in the brightest channel."""
        return float(np.abs(self.gain[self.picture_channels]).max()) * self.camera.pixel_count

    @property
    def white_level(self) -> Array:
        """(channels,) the all-on reading of the target."""
        return self.offset + self.gain * self.target_intensity

    @cached_property
    def history_length(self) -> int:
        """The number of previous readings that `compute_intensity` needs."""
        return int(self.never_repeats) if self.lag is None else self.lag.history_length

    @property
    def warmup_count(self) -> int:
        """Readings that lag correction discards at the start or after an invalid reading, at a constant period."""
        return 0 if self.lag is None else self.lag.warmup_count

    @property
    def settling_count(self) -> int:
        """Exposures after a step until the lag is negligible."""
        return 0 if self.lag is None else self.lag.settling_count

    @cached_property
    def channel_weights(self) -> Array:
        """(channels,) inverse-variance weights at half intensity, which sum to 1; 0 for a channel without signal."""
        weights = self.valid_channels / self.noise.compute_variance(np.array(self.camera.pixel_count / 2))
        return weights / weights.sum()

    @property
    def relative_noise(self) -> float:
        """The standard deviation of the weighted channel mean under an all-on mask, divided by that mean."""
        return float(np.sqrt(self.compute_combined_variance(self.camera.pixel_count))) / self.camera.pixel_count

    def compute_combined_variance(self, intensity: ArrayLike) -> Array:
        """The variance of the weighted channel mean at each `intensity`, of the same shape."""
        light = np.maximum(intensity, 0)
        weights = self.channel_weights**2
        return self.noise.floor @ weights + (self.noise.shot @ weights + self.noise.flicker * light) * light

    def separate_arms(self) -> Self:
        """A calibration that keeps both channels of a balanced detector, with an upper bound of their noise."""
        if self.balance is None:
            return self
        variance = self.noise.compute_variance(np.array(self.camera.pixel_count)).repeat(2)
        return replace(self, balance=None, noise=Noise(variance, np.zeros(2)))

    def exclude_channels(self, flags: ChannelFlags) -> Self:
        return replace(self, gain=np.where(flags, 0.0, self.gain))

    def mask_dead_channels(self, readings: Readings) -> Readings:
        """Zero the channels that are left out, so that they do not make a reading invalid."""
        return readings if self._has_only_live_channels else mask_channels(self.camera, readings, self.gain == 0)

    def scale_gain(self, ratio: Array) -> Self:
        """Change the unit of intensity by the (channels,) `ratio`."""
        noise_ratio = ratio[self.picture_channels]
        noise = replace(self.noise, floor=self.noise.floor / noise_ratio**2, shot=self.noise.shot / np.abs(noise_ratio))
        curve = self.curve and DetectorCurve(*(table / ratio[:, None] for table in self.curve))
        balance = self.balance and self.balance._replace(
            dark_level=self.balance.dark_level / ratio[int(self.balance.complement)]
        )
        return replace(self, gain=self.gain * ratio, noise=noise, curve=curve, balance=balance)

    def compute_intensity(self, readings: Readings, previous: Readings | None = None) -> Array:
        """(exposures, channels) in white pixels, NaN where invalid. `previous` immediately precedes `readings`.

        This is the stateless part of `ReadingConverter`, which adds AC coupling, delay and balanced detection.
        """
        exposure_count = len(readings.valid)
        readings, previous = self.mask_dead_channels(readings), previous and self.mask_dead_channels(previous)
        if self.lag is not None and previous is not None:
            readings = Readings.concatenate([previous.get_last(self.history_length), readings])
            previous = None
        values, times, valid = readings
        if self.never_repeats:
            valid = valid & ~readings.find_repeats(previous)
        if np.count_nonzero(valid) < len(valid):
            values = np.where(valid[:, None], values, np.nan)
        signal: Array = (values if self.camera.monitor is None else values[:, self.camera.scene_channels]) - self.offset
        if self.monitor is not None:
            signal = self.monitor.correct_flicker(signal, values[:, self.camera.monitor])
        if self.lag is not None:
            signal = self.lag.invert_filter(signal, times)[len(times) - exposure_count :]
        intensity = signal * self._inverse_gain
        if self.curve is None:
            return intensity
        pixel_count = self.camera.pixel_count
        return self.curve.linearize_signal(intensity / pixel_count) * pixel_count * (self.gain != 0)

    @cached_property
    def _inverse_gain(self) -> Array:
        return np.divide(1.0, self.gain, out=np.zeros(len(self.gain)), where=self.gain != 0)

    @cached_property
    def _has_only_live_channels(self) -> bool:
        return bool(self.gain.all())

    def __str__(self) -> str:
        return format_calibration(self)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        save_arrays(path, "calibration", VERSION, encode_fields(vars(self)), overwrite)

    def to_bytes(self) -> bytes:
        return pack_arrays("calibration", VERSION, encode_fields(vars(self)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Calibration:
        return _decode_calibration(unpack_arrays(data, "calibration", VERSION), "the stored calibration")


def load_calibration(path: PathLike) -> Calibration:
    return _decode_calibration(load_arrays(path, "calibration", VERSION), path)


def _get_camera_identity(camera: Description) -> dict[str, object]:
    keys = ("name", "shape", "levels", "channels", "monitor")
    return {key: getattr(camera, key) for key in keys} | dict(camera.settings)


def _decode_calibration(arrays: Arrays, source_name: object) -> Calibration:
    try:
        return Calibration(**decode_fields(arrays))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{source_name} is not a complete calibration: an array is missing or invalid") from error
