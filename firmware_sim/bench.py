"""The real firmware on a simulated board and cable, in SimPy virtual time."""

from collections.abc import Callable
from math import inf

import numpy as np
import simpy
from numpy.typing import ArrayLike

from devices.firmware.commands import Firmware

from .board import SimulatedBoard
from .cable import Cable
from .optics import Optics
from .rig import Faults, Rig


class SimulatedBench:
    """The device side of the port: `send` bytes, call `advance_time`, and collect replies from `received`."""

    _firmware: Firmware | None  # None while the board boots
    _input_buffer: bytes  # bytes received while the board was stalled

    def __init__(self, scene: ArrayLike, rig: Rig, faults: Faults, seed: int) -> None:
        optics_seed, uplink_seed, downlink_seed, boot_seed = np.random.SeedSequence(seed).spawn(4)
        self.env = simpy.Environment()
        self._faults = faults
        self._rng = np.random.default_rng(boot_seed)
        self.optics = Optics(scene, rig, optics_seed)
        self.board = SimulatedBoard(self.env, rig, self.optics)
        self.received = bytearray()
        self.unplug_count = 0
        self._uplink = Cable(self.env, rig, faults, uplink_seed, self._deliver_to_board)
        self._downlink = Cable(self.env, rig, faults, downlink_seed, self._deliver_to_host)
        self._fault_schedule = sorted({*faults.stall_at, *faults.reset_at, *faults.unplug_at}, reverse=True)
        self._reconnect_time = self._stall_end_time = 0.0
        self._timer: simpy.Event | None = None
        self._timer_deadline = inf
        self._reset_board()

    @property
    def is_connected(self) -> bool:
        return self.env.now >= self._reconnect_time

    def send(self, data: bytes) -> None:
        self._uplink.send(data)

    def drain_received(self) -> bytes:
        data = bytes(self.received)
        self.received.clear()
        return data

    def advance_time(self, until: float, stop_condition: object = False) -> None:
        """Run the simulation to the time `until`, or until the mutable `stop_condition` becomes truthy."""
        env = self.env
        while not stop_condition and env.peek() <= until:
            env.step()
        if not stop_condition and until > env.now:
            env.run(until)

    def _deliver_to_host(self, data: bytes) -> None:
        if self.is_connected:
            self.received += data

    def _deliver_to_board(self, data: bytes) -> None:
        if self._firmware and self.is_connected:
            self._input_buffer += data
            self._poll_firmware()

    def _poll_firmware(self) -> None:
        if self._firmware is None or self.env.now < self._stall_end_time:
            return
        if self._input_buffer:
            self._firmware.feed(self._input_buffer)
            self._input_buffer = b""
        delay = self._firmware.poll() / 1e6
        if self.env.now + delay < self._timer_deadline:
            self._schedule_timer(delay, self._on_timer)
        if self._fault_schedule and self.board.exposure_count >= self._fault_schedule[-1]:
            self._inject_fault(self._fault_schedule.pop())

    def _schedule_timer(self, delay: float, callback: Callable[[simpy.Event], None]) -> None:
        if self._timer and self._timer.callbacks:
            self._timer.callbacks.clear()
        self._timer = self.env.timeout(delay)
        self._timer_deadline = self.env.now + delay
        self._timer.callbacks.append(callback)

    def _on_timer(self, _: simpy.Event) -> None:
        self._timer = None
        self._timer_deadline = inf
        self._stall_end_time = 0.0
        self._poll_firmware()

    def _inject_fault(self, exposure_count: int) -> None:
        faults = self._faults
        if exposure_count in faults.unplug_at:
            self.unplug_count += 1
            self._reconnect_time = self.env.now + faults.outage
            self.received.clear()
        if exposure_count in faults.reset_at:
            self._reset_board()
        elif exposure_count in faults.stall_at:
            self._stall_end_time = self.env.now + faults.outage
            self._schedule_timer(faults.outage, self._on_timer)

    def _reset_board(self) -> None:
        self._firmware = None
        self._input_buffer = b""
        self.board.blank()
        self._downlink.send(self._rng.bytes(self._faults.boot_noise))
        self._schedule_timer(self._faults.boot_time, self._boot_firmware)

    def _boot_firmware(self, timer: simpy.Event) -> None:
        self.board.reset_state(self._faults.clock_wrap)
        self._firmware = Firmware(self.board, self._downlink.send, int(self._rng.integers(2**32)))
        self._on_timer(timer)
