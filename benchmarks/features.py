"""CPU time and peak memory of each feature, from Python and from the command line, at two sizes.

python benchmarks/features.py [GROUP ...]

Each figure is a whole process, with its start-up and its simulated camera. The larger size is about ten times the work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    python: str
    command: str


class Group(NamedTuple):
    """Features that run in order in one directory. In their code, {n} is the count of a (side, count) size."""

    sizes: list[tuple[int, int]]
    features: list[Feature]
    preparation: str = "pass"  # not timed


def make_acquisition(name: str, keywords: str = "", options: str = "", camera: str = "open_camera") -> Feature:
    return Feature(
        name,
        f"acquire({camera}(), record='py.run', {keywords})",
        f"acquire --port feature_inputs:{camera} -o cli.run {options}",
    )


def make_import(name: str, call: str, arguments: str) -> Feature:
    return Feature(name, f"from acquisition.recorded import *; {call}.save('py.run')", f"import {arguments} -o cli.run")


BUDGET = "exposures={n}", "--exposures {n}"
REPORT = Feature(
    "  report",
    "from acquisition import views; views.report(load_run('py.run'), 'py.html')",
    "report cli.run -o cli.html",
)
EXPORT = Feature("  export", "load_run('py.run').save('py.hdr')", "export cli.run cli.hdr")
RECONSTRUCT = Feature("  reconstruct", "reconstruct('py.run').save('py.npy')", "reconstruct cli.run -o cli.npy")
RESUME = make_acquisition("  resume, for 10 more", "exposures={n} + 10, resume=True", "--exposures {more} --resume")
GROUPS = {
    "still": Group([(64, 256), (64, 2560)], [make_acquisition("still", *BUDGET), REPORT, RECONSTRUCT, RESUME]),
    "large": Group([(128, 800), (400, 8000)], [make_acquisition("large", *BUDGET), REPORT, RECONSTRUCT, RESUME]),
    "least-time": Group(
        [(64, 1000), (200, 10000)],
        [make_acquisition("least_time", "exposures={n}, least_time=True", "--exposures {n} --least-time")],
    ),
    "cube": Group(
        [(64, 100), (64, 1000)],
        [make_acquisition("cube", "exposures=256", "--exposures 256", "open_spectral_camera"), REPORT, EXPORT],
    ),
    "video": Group(
        [(64, 30), (64, 300)],
        [
            Feature(
                "video",
                "all(acquire_video(open_camera(), exposures_per_frame=150, frame_count={n}, record='py.run'))",
                "video --port feature_inputs:open_camera --exposures-per-frame 150 --frame-count {n} -o cli.run",
            ),
            Feature("  export", "load_video('py.run').save('py.gif')", "export cli.run cli.gif"),
        ],
    ),
    "calibrate": Group(
        [(64, 1), (200, 1)],
        [
            Feature(
                "calibrate",
                "calibrate(open_white_camera()).save('py.cal')",
                "calibrate --port feature_inputs:open_white_camera -o cli.cal",
            ),
            Feature("check", "check(open_white_camera())", "check --port feature_inputs:open_white_camera"),
        ],
    ),
    "learn": Group(
        [(64, 300), (64, 3000)],
        [Feature("learn --quick", "learn('training', quick=True).save('py.model')", "learn training --quick -o m")],
        "write_training_images({n})",
    ),
    "import-table": Group(
        [(64, 1024), (256, 10240)],
        [
            make_import(
                "import a table",
                "import_scan('scan.csv', 'walsh', shape=(SIDE, SIDE), pairs=True, index_column='index')",
                "scan.csv --patterns walsh --shape {side}x{side} --pairs --index-column index",
            ),
            REPORT,
        ],
        "write_scan_table({n})",
    ),
    "import-spectra": Group(
        [(64, 200), (64, 2000)],
        [
            make_import(
                "import spectra",
                "import_scan('spectra.npy', 'walsh', shape=(SIDE, SIDE), pairs=True)",
                "spectra.npy --patterns walsh --shape {side}x{side} --pairs",
            ),
        ],
        "write_spectral_scan({n})",
    ),
    "import-masks": Group(
        [(64, 400), (64, 4000)],
        [
            make_import(
                "import masks", "import_recording('masks.npy', 'readings.npy')", "readings.npy --masks masks.npy"
            )
        ],
        "write_random_masks({n})",
    ),
    "scenario": Group(
        [(32, 4), (32, 40)],
        [
            Feature(
                "scenario",
                "import scenarios; scenarios.run('scenario.toml', 'py', processes=1)",
                "run scenario.toml -o cli --processes 1",
            )
        ],
        "write_scenario({n})",
    ),
    "denoise": Group(
        [(300, 1), (1000, 1)],
        [
            Feature(
                "denoise",
                "from acquisition import rasters; rasters.denoise('noisy.tif', 'py.tif')",
                "denoise noisy.tif -o cli.tif",
            )
        ],
        "write_noisy_raster({n})",
    ),
}


def measure_process(arguments: list[str], directory: str, side: int, count: int) -> tuple[float, int]:
    """Return CPU seconds and peak MB. A child's peak starts at its parent's size, so this script imports little."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"SIDE": str(side), "CHANNELS": str(count), "PYTHONPATH": paths}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(arguments, cwd=directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{log.read()[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def measure_group(group: Group, side: int, count: int) -> None:
    def format_python(code: str) -> list[str]:
        return [
            sys.executable,
            "-c",
            f"from acquisition import *\nfrom feature_inputs import *\n{code.format(n=count)}",
        ]

    with tempfile.TemporaryDirectory() as directory:
        measure_process(format_python(group.preparation), directory, side, count)
        for name, code, command in group.features:
            programs = format_python(code), ["laser", *command.format(n=count, more=count + 10, side=side).split()]
            python, cli = (measure_process(program, directory, side, count) for program in programs)
            print(
                f"{name:22}{side:4}² {count:6}  Python {python[0]:5.1f} s {python[1]:5} MB  "
                f"command {cli[0]:5.1f} s {cli[1]:5} MB  {cli[0] / python[0]:.2f}×",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    for name in parser.parse_args().groups or GROUPS:
        for size in GROUPS[name].sizes:
            measure_group(GROUPS[name], *size)


if __name__ == "__main__":
    main()
