"""The real board driver on a simulated port, in virtual time."""

from numpy.typing import ArrayLike

from devices.board import BoardCamera

from .bench import SimulatedBench
from .rig import DEFAULT_RIG, NO_FAULTS, Faults, Rig


class SimulatedPort:
    name = "the simulated port"

    def __init__(self, bench: SimulatedBench) -> None:
        self._bench = bench
        self._unplug_count = bench.unplug_count
        self._keepalive_frame = b""

    def write(self, data: bytes) -> None:
        self._require_connection()
        self._bench.send(data)

    def read(self, timeout: float) -> bytes:
        self._bench.advance_time(self.clock() + timeout, stop_condition=self._bench.received)
        self._require_connection()
        return self._bench.drain_received()

    def reopen(self) -> None:
        self.sleep(0.1)
        if not self._bench.is_connected:
            raise OSError("no such port")
        self._unplug_count = self._bench.unplug_count

    def write_periodically(self, data: bytes) -> None:
        self._keepalive_frame = data

    def clock(self) -> float:
        return self._bench.env.now

    def sleep(self, seconds: float) -> None:
        deadline = self.clock() + seconds
        while self._keepalive_frame and self.clock() + 0.5 < deadline:
            self._bench.send(self._keepalive_frame)
            self._bench.advance_time(self.clock() + 0.5)
        self._bench.advance_time(deadline)

    def close(self) -> None:
        self._keepalive_frame = b""

    def _require_connection(self) -> None:
        if self._unplug_count != self._bench.unplug_count:  # as with a real port, the old handle stays invalid
            raise OSError("unplugged")


class SimulatedCamera(BoardCamera):
    """Its clock is the bench's virtual time, which only the link and the board advance."""

    def __init__(self, bench: SimulatedBench) -> None:
        self.bench = bench
        super().__init__(SimulatedPort(bench), token=round(bench.env.now * 1e6))

    def place(self, scene: ArrayLike) -> None:
        """Replace the scene with one of the same shape, for example the white target with the sample."""
        self.bench.optics.set_scene(scene, self.bench.env.now)


def simulate(scene: ArrayLike, rig: Rig = DEFAULT_RIG, *, seed: int = 0, faults: Faults = NO_FAULTS) -> SimulatedCamera:
    """Return a simulated camera. `scene` is a `MovingScene`, or (rows, columns[, channels]) values in [0, 1]."""
    return SimulatedCamera(SimulatedBench(scene, rig, faults, seed))
