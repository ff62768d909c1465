"""CPU time for each recorded exposure, beside QCoDeS's for each point, on devices that take no time.

    pip install qcodes
    python benchmarks/controller_speed.py

Both sides create an SQLite file, fill it with as many readings and close it. The walks visit all 511 atoms of a
tree, and also store each 8-bit mask. The figures are the minimum over interleaved repeats, so they omit the one-time
cost of a model: its fingerprint, and the computing of its masks.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from qcodes.dataset import Measurement, connect, new_experiment
from qcodes.parameters import Parameter

from acquisition import Model, acquire, calibrate
from devices import CallbackCamera

ATOMS = 511
EXPOSURES = 2 * ATOMS


def make_walk_benchmark(side: int, strategy: str) -> Callable[[Path], float]:
    rng = np.random.default_rng(0)
    atoms = np.linalg.qr(rng.normal(size=(side * side, ATOMS)))[0].T
    model = Model.from_atoms(atoms, (np.arange(ATOMS) - 1) // 2, (side, side))
    calibration = calibrate(CallbackCamera(lambda mask: mask.sum() + rng.normal(), (side, side)))
    readings = itertools.count()
    camera = CallbackCamera(lambda mask: float(next(readings)), (side, side))

    def time_walk(path: Path) -> float:
        start = time.process_time()
        result = acquire(camera, model, strategy=strategy, threshold=0, calibration=calibration, record=path)
        seconds = time.process_time() - start
        assert result.exposures == EXPOSURES
        return seconds

    return time_walk


def time_qcodes_sweep(path: Path, flush: bool) -> float:
    """Making the database is not counted against QCoDeS, as one holds many runs."""
    mask = Parameter("mask", set_cmd=None, get_cmd=None)
    readings = itertools.count()
    detector = Parameter("detector", get_cmd=lambda: float(next(readings)))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        database = connect(path)
        measurement = Measurement(new_experiment("speed", "none", conn=database))
        measurement.register_parameter(mask).register_parameter(detector, setpoints=[mask])
        start = time.process_time()
        with measurement.run() as saver:
            for index in range(EXPOSURES):
                mask(index)
                saver.add_result((mask, index), (detector, detector()))
                if flush:
                    saver.flush_data_to_database()
        database.close()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    for strategy, baseline_mode, flush in ("stack", "flushing each point", True), ("queue", "buffered", False):
        jobs = {"qcodes": partial(time_qcodes_sweep, flush=flush)} | {
            f"{side}x{side}": make_walk_benchmark(side, strategy) for side in (32, 64)
        }
        best = dict.fromkeys(jobs, np.inf)
        for _, name in itertools.product(range(repeats), jobs):
            with tempfile.TemporaryDirectory() as directory:
                best[name] = min(best[name], 1e6 * jobs[name](Path(directory) / "data") / EXPOSURES)
        baseline_microseconds = best.pop("qcodes")
        for shape, microseconds in best.items():
            print(
                f"{strategy} walk, {shape}: {microseconds:5.1f} µs; "
                f"QCoDeS, {baseline_mode}: {baseline_microseconds:5.1f} µs; "
                f"{baseline_microseconds / microseconds:.1f}x less"
            )


if __name__ == "__main__":
    main()
