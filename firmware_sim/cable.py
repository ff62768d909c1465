"""One direction of a serial link."""

from collections.abc import Callable

import numpy as np
import simpy

from .rig import Faults, Rig


class Cable:
    """Delivers bytes in order at the baud rate, with random bit flips, drops, duplicates and delays."""

    def __init__(
        self,
        env: simpy.Environment,
        rig: Rig,
        faults: Faults,
        seed: np.random.SeedSequence,
        deliver: Callable[[bytes], None],
    ) -> None:
        self._env = env
        self._rig = rig
        self._faults = faults
        self._deliver = deliver
        self._rng = np.random.default_rng(seed)
        self._fault_probabilities = np.array([[faults.flipped], [faults.lost], [faults.repeated], [faults.late]])
        self._has_faults = self._fault_probabilities.any()
        self._packet_size = max(64, rig.baud // 10_000)  # bytes per delivery: about one millisecond of data
        self._departure_time = self._arrival_time = 0.0  # of the most recent byte

    def send(self, data: bytes) -> None:
        if not self._has_faults:
            self._transmit_bytes(data)
            return
        flipped, lost, repeated, late = self._rng.random((4, len(data))) < self._fault_probabilities
        values = np.frombuffer(data, np.uint8).copy()
        values[flipped] ^= 1 << self._rng.integers(8, size=flipped.sum(), dtype=np.uint8)
        copy_counts = (1 + repeated) * ~lost
        delay_indices = late.nonzero()[0]
        for index, (segment, counts) in enumerate(
            zip(np.split(values, delay_indices), np.split(copy_counts, delay_indices), strict=True)
        ):
            self._transmit_bytes(segment.repeat(counts).tobytes(), self._faults.delay if index else 0.0)

    def _transmit_bytes(self, data: bytes, delay: float = 0.0) -> None:
        for start in range(0, len(data), self._packet_size):
            self._transmit_packet(data[start : start + self._packet_size], delay)

    def _transmit_packet(self, data: bytes, delay: float) -> None:
        self._departure_time = max(self._departure_time, self._env.now) + len(data) * 10 / self._rig.baud
        # The 1 ns offset keeps arrivals ordered despite rounding.
        self._arrival_time = max(self._arrival_time + 1e-9, self._departure_time + self._rig.latency / 2 + delay)
        self._env.timeout(self._arrival_time - self._env.now).callbacks.append(lambda _: self._deliver(data))
