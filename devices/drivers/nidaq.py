"""Analog inputs of a National Instruments card, through nidaqmx. A DMD's trigger output can clock them."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from ..camera import validate_monitor
from ..components import Detector
from ..config import ConfigModel, validate_config
from ..errors import DeviceError
from ..extras import import_optional
from ..typing import Array

_TIMEBASE_RATE = 20e6  # Hz, of the terminal 20MHzTimebase
_MAX_PULSES = 4096  # per sequence
_MAX_BUFFERED_SAMPLES = 2**21  # per channel
_BURST_START = 0.1  # a burst lies between these fractions of its frame
_BURST_END = 0.9
_PERIOD_TOLERANCE = 0.05  # of the time between pulses; below 1 - _BURST_END, so that a burst stays in its frame
_START_SECONDS = 0.002  # to start and stop a task; an estimate
_TIMEOUT_CODE = -200284


class Nidaq(Detector):
    """With `trigger`, a counter timestamps each pulse, so that a lost and an extra pulse cannot cancel out."""

    class Options(ConfigModel):
        inputs: str = Field(pattern=r"^/?[^/]+/.")  # physical channels, such as "Dev1/ai0" or "Dev1/ai0:1"
        trigger: str | None = Field(None, min_length=1)  # the terminal of the mask's trigger line, such as "PFI0"
        counter: str = "ctr0"  # timestamps the trigger pulses
        samples: int = Field(1, ge=1, le=_MAX_BUFFERED_SAMPLES // 2)  # averaged into one reading
        rate: PositiveFloat = 100e3  # of those samples, in Hz
        full_scale: PositiveFloat = 10.0  # the input range is ± this many volts
        wiring: Literal["default", "diff", "rse", "nrse"] = "default"
        monitor: NonNegativeInt | None = None  # zero-based index of the channel that measures the lamp
        timeout: PositiveFloat = 2.0  # seconds by which the last sample may be late

        @property
        def triggered(self) -> bool:
            return self.trigger is not None

    def __init__(self, inputs: str, **options: Any) -> None:
        self._config = config = validate_config({"inputs": inputs, **options}, self.Options, "nidaq")
        self._daq = daq = import_optional("nidaqmx", "nidaq")
        readers = import_optional("nidaqmx.stream_readers", "nidaq")
        self._device = inputs.lstrip("/").partition("/")[0]
        self.name = f"NI-DAQ {inputs}"
        self.monitor = config.monitor
        self.full_scale: float = 0.999 * config.full_scale  # the largest code is just below the range
        self.read_duration = _START_SECONDS + config.samples / config.rate
        self.settings = {"samples": config.samples, "rate": config.rate, "wiring": config.wiring}
        with self._translate_errors(), ExitStack() as cleanup:
            self._analog = cleanup.enter_context(daq.Task())
            self._analog.ai_channels.add_ai_voltage_chan(
                inputs,
                terminal_config=daq.constants.TerminalConfiguration[config.wiring.upper()],
                min_val=-config.full_scale,
                max_val=config.full_scale,
            )
            self.channels = self._analog.number_of_channels
            validate_monitor(self.monitor, self.channels)
            self._analog_reader = readers.AnalogMultiChannelReader(self._analog.in_stream)
            if config.trigger:
                self._trigger = self._qualify_terminal(config.trigger)
                self.max_triggered_count = min(_MAX_PULSES, _MAX_BUFFERED_SAMPLES // config.samples)
                self._counter = cleanup.enter_context(daq.Task())
                channel = self._counter.ci_channels.add_ci_count_edges_chan(self._qualify_terminal(config.counter)[1:])
                channel.ci_count_edges_term = self._qualify_terminal("20MHzTimebase")
                self._counter_reader = readers.CounterReader(self._counter.in_stream)
            else:  # a finite task takes at least 2 samples
                self._analog.timing.cfg_samp_clk_timing(config.rate, samps_per_chan=max(config.samples, 2))
                self._analog.control(daq.constants.TaskMode.TASK_COMMIT)
            self._cleanup = cleanup.pop_all()

    def _qualify_terminal(self, name: str) -> str:
        return "/" + name.lstrip("/") if "/" in name else f"/{self._device}/{name}"

    def set_trigger_period(self, seconds: float) -> None:
        self._period = seconds
        constants = self._daq.constants
        continuous = {"sample_mode": constants.AcquisitionType.CONTINUOUS, "samps_per_chan": 2 * _MAX_PULSES}
        with self._translate_errors():
            if self._config.samples == 1:
                # The falling edge is in mid-frame. At twice the rate, all channels are converted before the next frame.
                edge = constants.Edge.FALLING
                self._analog.timing.cfg_samp_clk_timing(2 / seconds, self._trigger, edge, **continuous)
            else:
                edge = constants.Edge.RISING
                self._configure_burst()
            self._counter.timing.cfg_samp_clk_timing(2 / seconds, self._trigger, edge, **continuous)
            for task in (self._counter, self._analog):
                task.control(constants.TaskMode.TASK_COMMIT)  # makes each start quick

    def _configure_burst(self) -> None:
        """Let each rising edge start `samples` samples, as late in the frame as possible."""
        config = self._config
        self._analog.timing.cfg_samp_clk_timing(config.rate, samps_per_chan=config.samples)
        duration = config.samples / self._analog.timing.samp_clk_rate  # the card rounds the rate
        if duration > (limit := (_BURST_END - _BURST_START) * self._period):
            raise ValueError(
                f"nidaq: {config.samples} samples take {duration:.3g} s, and a frame allows {limit:.3g} s: "
                "lower `samples`, or raise `rate` or the mask's `frame_time`"
            )
        trigger = self._analog.triggers.start_trigger
        trigger.cfg_dig_edge_start_trig(self._trigger)
        trigger.retriggerable = True
        trigger.delay_units = self._daq.constants.DigitalWidthUnits.SECONDS
        trigger.delay = _BURST_END * self._period - duration
        self._analog.in_stream.input_buf_size = 2 * self.max_triggered_count * config.samples

    def read(self) -> Array:
        if self.max_triggered_count:
            raise DeviceError(f"{self.name} has a `trigger`, so it reads only when the mask plays")
        with self._translate_errors(), self._run_task(self._analog):
            return self._read_samples(1, self.read_duration)[0]

    def read_triggered(self, count: int, start: Callable[[], None]) -> Array:
        with self._translate_errors(), self._run_task(self._counter), self._run_task(self._analog):
            start()
            end_time = time.perf_counter() + count * self._period
            try:
                values = self._read_samples(count, count * self._period)
            except self._daq.DaqError as error:
                if error.error_code == _TIMEOUT_CODE:
                    self._validate_pulses(self._read_timestamps(0), count)
                raise
            # After an extra pulse, the samples are complete before the last real pulse.
            time.sleep(max(0.0, end_time - time.perf_counter()) + 1.5 * self._period)
            self._validate_pulses(self._read_timestamps(count), count)
        return values

    def _read_samples(self, count: int, duration: float) -> Array:
        """Return (count, channels) means. One clipped sample biases a mean, so that reading is saturated."""
        samples = np.empty((self.channels, count * self._config.samples))
        self._analog_reader.read_many_sample(samples, samples.shape[1], duration + self._config.timeout)
        bursts = samples.reshape(self.channels, count, -1)
        peaks = np.abs(bursts).max(axis=2)
        return np.where(peaks >= self.full_scale, peaks, bursts.mean(axis=2)).T

    def _read_timestamps(self, min_count: int) -> NDArray[np.uint32]:
        """Wait for `min_count` timestamps, and return them with any further ones, in timebase ticks."""

        def read_ticks(count: int) -> NDArray[np.uint32]:
            ticks = np.empty(count, np.uint32)
            if count:
                self._counter_reader.read_many_sample_uint32(ticks, count, self._config.timeout)
            return ticks

        return np.concatenate([read_ticks(min_count), read_ticks(self._counter.in_stream.avail_samp_per_chan)])

    def _validate_pulses(self, timestamps: NDArray[np.uint32], count: int) -> None:
        advice = f"check the trigger line to {self._trigger}"
        if len(timestamps) != count:
            raise DeviceError(f"{self.name} counted {len(timestamps)} trigger pulses for {count} masks: {advice}")
        intervals = np.diff(timestamps) / _TIMEBASE_RATE  # unsigned, so correct across a wrap
        if len(irregular := np.flatnonzero(np.abs(intervals / self._period - 1) > _PERIOD_TOLERANCE)):
            raise DeviceError(
                f"{self.name} got trigger pulse {irregular[0] + 2} of {count} after {intervals[irregular[0]]:.3g} s, "
                f"not {self._period:.3g} s: {advice}"
            )

    def close(self) -> None:
        with suppress(DeviceError), self._translate_errors():
            self._cleanup.close()

    @contextmanager
    def _run_task(self, task: Any) -> Iterator[None]:
        """Starting a task empties its buffer, so no earlier sample is read."""
        try:
            task.start()
            yield
        finally:
            task.stop()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._daq.errors.Error as error:
            raise DeviceError(f"{self.name}: {' '.join(str(error).split())}") from error
