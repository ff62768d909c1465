"""The firmware's `Board`, backed by simulated optics."""

import mmap

import simpy

from devices.firmware.board import TICK_PERIOD, Board
from devices.packing import get_max_packed_size

from .optics import FULL_SCALE, Optics
from .rig import Rig


class SimulatedBoard(Board):
    def __init__(self, env: simpy.Environment, rig: Rig, optics: Optics) -> None:
        if rig.memory < (required_size := get_max_packed_size(optics.rows, optics.columns, rig.levels)):
            raise ValueError(f"memory must hold one mask, which takes up to {required_size} bytes, not {rig.memory}")
        self._env = env
        self._rig = rig
        self._optics = optics
        self.memory = memoryview(mmap.mmap(-1, rig.memory))  # pages are allocated on first write
        self.exposure_count = 0  # total count, including those before a reset
        self.reset_state(0.0)
        self.description = {
            "name": "simulated board",
            "rows": optics.rows,
            "columns": optics.columns,
            "levels": int(rig.levels),
            "memory": int(rig.memory),
            "channels": optics.channels,
            "monitor": optics.channels - 1 if rig.monitor else None,
            "full_scale": FULL_SCALE,
            "integration": float(rig.integration_time),
            "settling": float(rig.settling_time),
            "upload": float(rig.upload_time),
            "latency": float(rig.latency),
            "byte": 10 / int(rig.baud),
        }

    def reset_state(self, clock_wrap: float) -> None:
        self._clock_origin = self._env.now + clock_wrap
        self._uploaded: set[int] = set()  # hashes of the masks uploaded to the display

    def ticks(self) -> int:
        return round((self._env.now - self._clock_origin) * 1e6) % TICK_PERIOD

    def show(self, packed: memoryview) -> int:
        mask = bytes(packed)
        seconds = self._rig.settling_time
        self._optics.show(mask, self._env.now)
        if self._rig.upload_time and hash(mask) not in self._uploaded:
            self._uploaded.add(hash(mask))
            seconds += self._rig.upload_time
        return round(seconds * 1e6)

    def blank(self) -> None:
        self._optics.show(None, self._env.now)

    def integrate(self, microseconds: int) -> None:
        self._integration_time = microseconds / 1e6
        self._optics.advance_detector(self._env.now)

    def read(self) -> list[float]:
        self.exposure_count += 1
        return self._optics.read(self._integration_time, self._env.now)
