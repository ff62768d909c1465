"""What a run costs outside its strategy, at a usual size and at ten times the exposures, pixels or channels.

    python benchmarks/run_scaling.py

The strategy here only asks for random 8x8 spots, 64 masks a batch, and the camera takes no time.
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from acquisition import Calibration, acquire, load_run
from acquisition.measurement import Batch, Picture
from devices import CallbackCamera

# side, exposures, channels
SIZES = [(64, 1024, 1), (64, 10_240, 1), (202, 1024, 1), (64, 1024, 10), (64, 1024, 100), (256, 16_384, 1)]


class RandomSpots:
    def __init__(self, bench):
        self.camera = bench.camera
        self.rng = np.random.default_rng(0)

    def ask(self, max_exposures):
        masks = np.zeros((min(max_exposures, 64), *self.camera.shape))
        for mask, (row, column) in zip(masks, self.rng.integers(len(masks[0]) - 8, size=(64, 2)), strict=False):
            mask[row : row + 8, column : column + 8] = self.rng.random((8, 8))
        return Batch(masks, np.zeros(len(masks), int))

    def tell(self, batch, intensity):
        pass

    def picture(self):
        return Picture(self.rng.random((*self.camera.shape, self.camera.channels)))


def run_steps(directory, side, exposures, channels):
    """Do each step, and yield its name."""
    reading = 1.0 if channels == 1 else np.ones(channels)
    camera = CallbackCamera(lambda mask: reading, (side, side), channels=channels)
    calibration = Calibration.make_ideal(camera.description)
    acquire(camera, strategy=RandomSpots, exposures=exposures, calibration=calibration, record=directory / "a.run")
    yield "acquire"
    result = load_run(directory / "a.run")
    yield "load"
    for suffix in "npy", "png", "tif", "csv":
        result.save(directory / f"a.{suffix}")
    yield "4 exports"
    result.save(directory / "a.h5")
    yield "h5"


def main():
    with tempfile.TemporaryDirectory() as directory:
        list(run_steps(Path(directory), *SIZES[0]))  # warm up the imports
    for size in SIZES:
        with tempfile.TemporaryDirectory() as timing_directory, tempfile.TemporaryDirectory() as tracing_directory:
            line, start = "{0}x{0}, {1} exposures, {2} channels:".format(*size), time.process_time()
            for name in run_steps(Path(timing_directory), *size):
                line += f" {name} {1e3 * (time.process_time() - start):.0f} ms,"
                start = time.process_time()
            tracemalloc.start()
            list(run_steps(Path(tracing_directory), *size))
            peak, file_size = tracemalloc.get_traced_memory()[1], (Path(timing_directory) / "a.run").stat().st_size
            tracemalloc.stop()
        print(f"{line} peak {peak / 1e6:.0f} MB, file {file_size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
