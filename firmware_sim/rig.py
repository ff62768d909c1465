"""Parameters of a simulated bench and of its faults. Times are in seconds."""

from dataclasses import dataclass, field, fields
from math import inf
from numbers import Integral, Real
from typing import Any

from devices.board.session import MAX_INTEGRATION_TIME, MIN_INTEGRATION_TIME
from devices.packing import MAX_LEVELS


def _make_field(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _validate_ranges(parameters: Rig | Faults) -> None:
    for parameter in fields(parameters):
        if "range" in parameter.metadata:
            value = getattr(parameters, parameter.name)
            low, high = parameter.metadata["range"]
            expected_type, type_name = (Integral, "whole number") if parameter.type is int else (Real, "number")
            if not isinstance(value, expected_type) or not low <= float(value) <= high:
                raise ValueError(f"{parameter.name} is a {type_name} from {low:g} to {high:g}, not {value!r}")


def _freeze_indices(parameters: Rig | Faults, names: tuple[str, ...], noun: str, first: int) -> None:
    for name in names:
        value = getattr(parameters, name)
        if not isinstance(value, tuple | list) or not all(
            isinstance(item, Integral) and int(item) >= first for item in value
        ):
            raise ValueError(f"{name} is a list of {noun}, counted from {first}, not {value!r}")
        object.__setattr__(parameters, name, tuple(value))


@dataclass(frozen=True, kw_only=True)
class Rig:
    """Bench parameters. The defaults describe a bright bench that takes 1,000 exposures per second."""

    # The link and the board
    baud: int = _make_field(12_000_000, 9600, 10**11)  # ten bits per byte
    latency: float = _make_field(0.001, 0, 0.5)  # round-trip time
    memory: int = _make_field(8_000_000, 64, 2**31)  # bytes for packed masks
    upload_time: float = _make_field(0.0, 0, 60)  # to load a received mask into the display
    settling_time: float = _make_field(0.0002, 0, 60)
    integration_time: float = _make_field(0.0008, MIN_INTEGRATION_TIME, MAX_INTEGRATION_TIME)

    # The mask
    levels: int = _make_field(256, 2, MAX_LEVELS)
    gamma: float = _make_field(1.0, 0.1, 10)
    contrast: float = _make_field(2000.0, 1, inf)  # ratio of open to closed transmittance
    grey_noise: float = _make_field(0.0, 0, 1)  # relative rms of a mid-grey's transmittance, per exposure

    # The light
    photons: float = _make_field(1e4, 1e-6, 1e12)  # detected from one white pixel in `integration_time`
    vignetting: float = _make_field(0.0, 0, 0.99)  # fractional falloff from the centre to the corners
    aperture: float = _make_field(0.0, 0, 1000)  # diameter of the lit disc over the shorter side; 0 for none
    drift: float = _make_field(0.002, 0, 0.2)  # relative rms of the slow lamp drift
    drift_time: float = _make_field(1.0, 1e-6, 1e6)  # time constant of the drift
    drift_by_clock: bool = False  # if False, drift advances per exposure, independent of link timing
    flicker: float = _make_field(0.0, 0, 0.2)  # relative rms of the lamp's white noise, per exposure
    ripple: float = _make_field(0.0, 0, 0.5)  # relative amplitude of a sinusoid
    ripple_frequency: float = _make_field(100.0, 0, 1e9)
    pink_noise: float = _make_field(0.0, 0, 0.1)  # relative rms of 1/f noise
    dropouts: float = _make_field(0.0, 0, 1)  # fraction of the exposures that are dark
    burst_length: int = _make_field(1, 1, 10**6)  # consecutive dark exposures per dropout
    spikes: float = _make_field(0.0, 0, 1)  # fraction of the readings that are too high by 1 to 20 % of white

    # Changes while a sample is in place. The white target has none
    bleaching: float = _make_field(0.0, 0, 0.999)  # fraction of the light that is lost in 1,000 exposures
    lamp_step: float = _make_field(0.0, -1, 10)  # relative
    ambient_step: float = _make_field(0.0, 0, 10)  # as a fraction of the white target's signal
    step_at: int = _make_field(100, 0, 2**31)  # exposures of the sample before both steps

    # The detector
    lag: float = _make_field(0.0, 0, 60)  # first-order time constant
    response_exponent: float = _make_field(1.0, 0.05, 3)
    dead_time_loss: float = _make_field(0.0, 0, 0.9)  # fraction of the counts lost on the white target
    coupling_time: float = _make_field(0.0, 0, 1e6)  # time constant of an AC coupling; 0 for DC
    reading_delay: int = _make_field(0, 0, 1000)  # whole exposures
    shot_noise: bool = True
    read_noise: float = _make_field(30.0, 0, 1e12)  # rms, in photons
    white_level: float = _make_field(0.7, 1e-6, 1000)  # white target's signal, as a fraction of full scale
    dark_offset: float = _make_field(0.05, 0, 1)  # fraction of full scale
    adc_bits: int = _make_field(24, 2, 24)
    monitor: bool = False  # appends a channel that measures only the lamp
    balanced: bool = False  # appends, before any monitor, a channel for the light that the mask rejects
    dead_channels: tuple[int, ...] = ()  # receive no light
    hot_channels: tuple[int, ...] = ()  # read full scale

    def __post_init__(self) -> None:
        _validate_ranges(self)
        _freeze_indices(self, ("dead_channels", "hot_channels"), "channels", 0)


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Faults to inject. The defaults inject none."""

    # Probabilities per byte, in each direction
    flipped: float = _make_field(0.0, 0, 1)
    lost: float = _make_field(0.0, 0, 1)
    repeated: float = _make_field(0.0, 0, 1)
    late: float = _make_field(0.0, 0, 1)  # a late byte also delays those after it
    delay: float = _make_field(0.3, 0, 3600)  # of a late byte

    # Each fault is injected right after the listed exposures, counted from 1
    stall_at: tuple[int, ...] = ()
    reset_at: tuple[int, ...] = ()
    unplug_at: tuple[int, ...] = ()  # the board stays powered, unless it is also reset
    outage: float = _make_field(1.0, 0, inf)  # duration of a stall or a disconnection

    boot_time: float = _make_field(0.0, 0, 3600)  # input is ignored for this long after each boot
    boot_noise: int = _make_field(0, 0, 10**6)  # random bytes sent at each boot
    clock_wrap: float = _make_field(2**30 / 1e6, 0, 2**30 / 1e6)  # time from boot to the first clock wraparound

    def __post_init__(self) -> None:
        _validate_ranges(self)
        _freeze_indices(self, ("stall_at", "reset_at", "unplug_at"), "exposures", 1)


DEFAULT_RIG = Rig()
NO_FAULTS = Faults()

RIGS = {
    "projector": Rig(
        baud=10**9,
        latency=0.002,
        settling_time=0.1,
        integration_time=1 / 60,
        gamma=2.2,
        contrast=100,
        lag=0.04,
        drift_time=100,
    ),
    "dmd": Rig(
        baud=400_000_000,
        memory=2**28,
        upload_time=0.002,
        settling_time=10e-6,
        integration_time=35e-6,
        levels=145,
        contrast=1000,
    ),
    "pico": Rig(
        baud=115_200,
        latency=0.004,
        memory=100_000,
        settling_time=0.001,
        integration_time=0.004,
        levels=64,
        contrast=500,
        adc_bits=16,
        drift_time=10,
    ),
}
