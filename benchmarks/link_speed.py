"""What batching saves on a slow link, and how much faster than real time the simulator runs."""

import time
from collections.abc import Iterator

import numpy as np

from acquisition import Model, acquire, calibrate
from devices.camera import Readings
from devices.mask_bank import Masks
from firmware_sim import Faults, Rig, SimulatedCamera, simulate
from firmware_sim.bench import SimulatedBench

SHAPE = (64, 64)
EXPOSURES = 1000
SLOW_LINK = Rig(baud=1_000_000, latency=0.016, memory=8_000_000)  # an exposure takes 1 ms


class UnbatchedCamera(SimulatedCamera):
    def _expose(self, masks: Masks) -> Iterator[Readings]:
        for index in range(len(masks)):
            yield from super()._expose(masks[index : index + 1])


def time_queue_walk(camera_type: type[SimulatedCamera]) -> float:
    """Bench time of a walk down a binary tree, whose masks an earlier walk has left on the board."""
    rng = np.random.default_rng(0)
    count = EXPOSURES // 2
    atoms = np.linalg.qr(rng.normal(size=(np.prod(SHAPE), count))).Q.T
    model = Model.from_atoms(atoms, (np.arange(count) - 1) // 2, SHAPE)
    camera = camera_type(SimulatedBench(np.ones(SHAPE), SLOW_LINK, Faults(), seed=0))
    calibration = calibrate(camera)
    camera.place(rng.random(SHAPE))
    for _ in range(2):
        result = acquire(camera, model, strategy="queue", threshold=0, exposures=EXPOSURES, calibration=calibration)
    assert result.exposures == EXPOSURES
    return result.bench_time


def measure_simulation_speed(shape: tuple[int, int], channels: int, exposures: int) -> tuple[float, float]:
    """Bench time over CPU time on a 1 kHz bench: for grey masks as they are uploaded, and once they are stored."""
    rng = np.random.default_rng(0)
    masks = rng.random((100, *shape))
    camera = simulate(rng.random((*shape, channels)))
    speeds = []
    for batches in (1, exposures // len(masks)):
        cpu_start = time.process_time()
        bench_start = camera.clock()
        for _ in range(batches):
            camera.measure(masks)
        speeds.append((camera.clock() - bench_start) / (time.process_time() - cpu_start))
    return speeds[0], speeds[1]


def main() -> None:
    batched, unbatched = time_queue_walk(SimulatedCamera), time_queue_walk(UnbatchedCamera)
    print(
        f"queue walk: {batched:.2f} s in batches, "
        f"{unbatched:.2f} s at a request an exposure: {unbatched / batched:.1f}x"
    )
    print("times faster than real time    uploading   stored")
    for side, channels, exposures in [(64, 1, 10_000), (64, 1, 100_000), (64, 10, 10_000), (256, 1, 2000)]:
        uploading, stored = measure_simulation_speed((side, side), channels, exposures)
        print(f"{f'{side}x{side}x{channels}':>10}, {exposures:7,} exposures {uploading:11.1f} {stored:8.1f}")


if __name__ == "__main__":
    main()
