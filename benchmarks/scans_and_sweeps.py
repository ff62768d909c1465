"""CPU time and peak memory of fixed scans, imports and sweeps, at a usual size and at ten times the work or more.

python benchmarks/scans_and_sweeps.py
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import scenarios
from acquisition import acquire, samples
from acquisition.numerics.walsh import WalshTransform
from acquisition.recorded import import_recording
from firmware_sim import IdealSensor


def print_cost(name: str, function: Callable[[], object]) -> None:
    tracemalloc.start()
    start = time.process_time()
    function()
    print(
        f"{name:52} {time.process_time() - start:6.2f} s {tracemalloc.get_traced_memory()[1] / 1e6:6.0f} MB", flush=True
    )
    tracemalloc.stop()


def benchmark_scan(strategy: str, side: int, exposures: int) -> None:
    sensor = IdealSensor(samples.photographs(1, (side, side))[0], 0.01)
    print_cost(
        f"{strategy}, {side}x{side}, {exposures} exposures",
        lambda: acquire(sensor, strategy=strategy, exposures=exposures),
    )


def benchmark_import(side: int, channels: int) -> None:
    walsh = WalshTransform((side, side))
    cube = np.moveaxis(samples.photographs(1, (side, side)) * np.linspace(1, 2, channels)[:, None, None], 0, -1)
    masks = np.concatenate([walsh.make_patterns(np.arange(walsh.size)) * sign > 0 for sign in (1, -1)])
    readings = np.tensordot(masks, cube, 2)
    print_cost(f"import of a Hadamard scan, {side}x{side}x{channels}", lambda: import_recording(masks, readings))
    if channels > 1000:
        signed = masks[: walsh.size].reshape(walsh.size, -1) * 2.0 - 1
        print_cost("  its picture alone, by the fast transform", lambda: walsh.adjoint(readings[: walsh.size].T))
        print_cost("  by the dense matrix, as SPAS does", lambda: signed @ readings[: walsh.size])


def benchmark_sweep(point_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "sweep.toml")
        file.write_text(
            'exposures = [64, 256]\nstrategies = "hadamard"\nbench.rig = "ideal"\n'
            f"sweep.seed = {list(range(point_count))}"
        )
        print_cost(
            f"sweep of {8 * point_count} trials, with its report", lambda: scenarios.run(file, directory, processes=1)
        )


if __name__ == "__main__":
    for strategy in ("hadamard", "pca", "wavelet", "raster"):
        for side, exposures in ((64, 256), (64, 2560), (256, 256)):
            benchmark_scan(strategy, side, exposures)
    for side, channels in ((32, 1), (64, 1), (64, 200), (64, 2048)):
        benchmark_import(side, channels)
    for point_count in (10, 100):
        benchmark_sweep(point_count)
