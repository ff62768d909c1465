"""A fake NI card, below nidaqmx's real task, timing, trigger and reader classes."""

from collections import defaultdict
from itertools import count
from types import SimpleNamespace

import numpy as np
from nidaqmx.constants import AcquisitionType, Edge
from nidaqmx.errors import DaqError, DaqReadError

_RETRIGGERABLE, _START_DELAY, _COUNTED_TERMINAL = 0x190F, 0x1856, 0x18C7  # DAQmx attribute ids
_CHANNEL_COUNT, _SAMPLE_RATE, _AVAILABLE_SAMPLES = 0x2181, 0x1344, 0x1223


class FakeDaq:
    """Stands in for nidaqmx's interpreter. `panel` drives PFI0, and `measure(pixels)` gives each channel's volts.

    `edit_pulses` maps a sequence's pulse times, in frames, to those that reach the card.
    """

    def __init__(self, panel, measure, frame_time=0.005):
        self.panel = panel
        self.measure = measure
        self.frame_time = frame_time
        self.edit_pulses = lambda times: times
        self.tasks = {}
        self.is_connected = True
        self._handles = count(1)

    def create_task(self, name):
        handle = next(self._handles)
        self.tasks[handle] = SimpleNamespace(attributes=defaultdict(int), clock="", trigger="", is_running=False)
        return handle, True

    def clear_task(self, handle):
        del self.tasks[handle]

    def create_ai_voltage_chan(self, handle, inputs, name, wiring, low, high, units, scale):
        if not inputs.startswith("Dev1/ai"):
            raise DaqError("Device identifier is invalid.", -200220)
        self.tasks[handle].inputs = inputs
        self.tasks[handle].attributes[_CHANNEL_COUNT] = 1 + (":" in inputs)
        self.tasks[handle].range = low, high

    def create_ci_count_edges_chan(self, handle, counter, name, edge, initial_count, direction):
        assert counter == "Dev1/ctr0"
        self.tasks[handle].inputs = counter
        self.tasks[handle].attributes[_CHANNEL_COUNT] = 1

    def cfg_samp_clk_timing(self, handle, rate, source, edge, mode, sample_count):
        assert sample_count >= 2
        task = self.tasks[handle]
        task.clock, task.edge, task.mode, task.sample_count = source, Edge(edge), AcquisitionType(mode), sample_count
        task.attributes[_SAMPLE_RATE] = rate

    def cfg_dig_edge_start_trig(self, handle, source, edge):
        self.tasks[handle].trigger = source
        self.tasks[handle].edge = Edge(edge)

    def task_control(self, handle, action):
        pass

    def start_task(self, handle):
        if not self.is_connected:
            raise DaqError("Device has been removed.", -201003)
        task = self.tasks[handle]
        assert not task.is_running
        assert not (task.clock or task.trigger) or not self.panel.is_looping, "a looping display sends pulses"
        task.is_running = True
        task.first_pulse = self.panel.pulse_count if task.clock or task.trigger else None
        task.read_count = 0

    def stop_task(self, handle):
        self.tasks[handle].is_running = False

    def read_analog_f64(self, handle, sample_count, timeout, fill_mode, output):
        task = self.tasks[handle]
        if task.first_pulse is None:
            frames = [self.panel.read_pixels()] * task.sample_count
        else:
            times = self._get_pulse_times(task)
            if task.trigger:
                offsets = task.attributes[_START_DELAY] + np.arange(task.sample_count) / task.attributes[_SAMPLE_RATE]
                times = np.add.outer(times if task.attributes[_RETRIGGERABLE] else times[:1], offsets / self.frame_time)
            played = self.panel.get_played_frames(task.first_pulse)
            # The mirrors move during the first twentieth of a frame.
            frames = [played[min(int(time), len(played) - 1)] * (time % 1 > 0.05) for time in times.ravel()]
        volts = np.clip([np.atleast_1d(self.measure(frame)) for frame in frames], *task.range)
        output[:] = self._take_samples(task, volts, sample_count).T
        return output, sample_count

    def read_counter_u32_ex(self, handle, sample_count, timeout, fill_mode, output):
        task = self.tasks[handle]
        assert task.attributes[_COUNTED_TERMINAL] == "/Dev1/20MHzTimebase"
        ticks = np.rint(self._get_pulse_times(task) * self.frame_time * 20e6).astype(np.int64)
        output[:] = self._take_samples(task, (ticks - 150_000) % 2**32, sample_count)  # the counter wraps
        return output, sample_count

    def _get_pulse_times(self, task):
        """Return the times of the task's active edges, in frames."""
        times = np.arange(self.panel.pulse_count - task.first_pulse, dtype=float)
        is_wired = "/Dev1/PFI0" in (task.clock, task.trigger)
        return np.sort(self.edit_pulses(times) if is_wired else []) + 0.5 * (task.edge == Edge.FALLING)

    def _take_samples(self, task, samples, sample_count):
        assert task.is_running
        if len(samples) < task.read_count + sample_count:
            raise DaqReadError("Some or all of the samples requested have not yet been acquired.", -200284, 0)
        task.read_count += sample_count
        return samples[task.read_count - sample_count : task.read_count]

    def get_read_attribute_uint32(self, handle, attribute):
        if attribute != _AVAILABLE_SAMPLES:
            return self.tasks[handle].attributes[_CHANNEL_COUNT]
        return len(self._get_pulse_times(self.tasks[handle])) - self.tasks[handle].read_count

    def get_task_attribute_uint32(self, handle, attribute):
        return self.tasks[handle].attributes[attribute]

    get_timing_attribute_double = get_task_attribute_uint32

    def get_task_attribute_string(self, handle, attribute):
        return ""  # the name

    def internal_get_last_created_chan(self):
        raise NotImplementedError

    def set_trig_attribute_bool(self, handle, attribute, value):
        self.tasks[handle].attributes[attribute] = value

    set_trig_attribute_int32 = set_trig_attribute_double = set_buffer_attribute_uint32 = set_trig_attribute_bool

    def set_chan_attribute_string(self, handle, channel, attribute, value):
        self.tasks[handle].attributes[attribute] = value
