"""Time to equal quality against a trained Hadamard scan, on three simulated rigs.

    python benchmarks/bench_time.py [SCENES] [--rigs projector dmd pico] [--count 6] [--quick]

SCENES is a directory of images, or an .npz with the arrays `train` and `test`. Without it, scenes are generated.
A run's time is the simulated bench's, plus the CPU time of all but the simulator. Calibrating, learning and
setting a strategy up for a model are left out on both sides. Run it with one BLAS thread.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

from acquisition import acquire, calibrate, learn, samples
from acquisition.io.images import read_images
from acquisition.strategies.baselines import trained
from devices.typing import Array
from firmware_sim import RIGS, Rig, simulate

OptionsFactory = Callable[[], dict[str, Any]]  # arguments for one call of `acquire`; building them is not timed
BANK_STATES = "first run", "later run"  # a later run finds the masks of the one before on the device


def load_scenes(source: Path | None, side: int, count: int) -> tuple[Array, Array]:
    """Training images and test scenes, each (count, rows, columns)."""
    if source is None:
        images = samples.generated("parts", 600 + count, (side, side))
    elif source.suffix == ".npz":
        with np.load(source) as arrays:
            return read_images(arrays["train"]), read_images(arrays["test"][:count])
    else:
        images = read_images(source, (side, side))
    return images[:-count], images[-count:]


def time_run(make_options: OptionsFactory, camera: Any, scene: Array, exposures: int) -> tuple[float, float, float]:
    """PSNR, total seconds, and host CPU seconds."""
    simulator_seconds = 0.0

    def time_simulator_step(step: Callable[..., None], *args: Any, **options: Any) -> None:
        nonlocal simulator_seconds
        start = time.process_time()
        step(camera.bench, *args, **options)
        simulator_seconds += time.process_time() - start

    for name in ("send", "advance_time"):
        setattr(camera.bench, name, partial(time_simulator_step, getattr(type(camera.bench), name)))
    camera.place(scene)
    acquire_options = make_options()
    start = time.process_time()
    result = acquire(camera, exposures=exposures, **acquire_options)
    host_seconds = time.process_time() - start - simulator_seconds
    return (
        -10 * np.log10(np.mean((result.image.clip(0, 1) - scene) ** 2)),
        result.bench_time + host_seconds,
        host_seconds,
    )


def measure_mean(make_options: OptionsFactory, rig: Rig, scenes: Array, exposures: int, state_count: int) -> Array:
    """(state_count, 3): the means of `time_run`. Each camera starts with an empty mask bank."""
    runs = []
    for index, scene in enumerate(scenes):
        with simulate(scene, rig, seed=index) as camera:
            runs.append(
                [time_run(make_options, camera, scenes[index - state], exposures) for state in range(state_count)]
            )
    return np.mean(runs, axis=0)


def compare_on_rig(name: str, model: Any, make_scan: Any, scenes: Array) -> None:
    rig = RIGS[name]
    pixels = scenes[0].size
    state_count = 1 if name == "projector" else 2
    with simulate(np.ones_like(scenes[0]), rig) as camera:
        calibration = calibrate(camera)
        bench = calibration.make_bench(camera.description)

        def make_baseline_options() -> dict[str, Any]:
            scan = make_scan(bench)
            return {"calibration": calibration, "strategy": lambda _: scan}

        make_default_options = partial(dict[str, Any], model=model, calibration=calibration)
        make_least_time_options = partial(make_default_options, least_time=True)
        camera.place(scenes[0])
        print(f"{name}: {acquire(camera, exposures=64, **make_least_time_options()).notes[0]}")

    budgets = [pixels // divisor for divisor in (64, 16, 4)]
    measurements = {
        ("least time", n): measure_mean(make_least_time_options, rig, scenes, n, state_count) for n in budgets
    }
    if name != "projector":  # where the two are the same
        measurements["default", budgets[1]] = measure_mean(make_default_options, rig, scenes, budgets[1], state_count)
    best_psnr = max(means[:, 0].max() for means in measurements.values())
    curve = []
    exposures = budgets[0] // 4
    while not curve or (curve[-1][:, 0].min() < best_psnr and exposures <= 4 * pixels):
        curve.append(measure_mean(make_baseline_options, rig, scenes, exposures, state_count))
        exposures *= 2
    for state in range(state_count):
        psnrs, seconds, _ = np.array(curve)[:, state].T
        ratios = []
        for (label, budget), means in measurements.items():
            psnr, total_seconds, host_seconds = means[state]
            baseline_seconds = np.exp(np.interp(psnr, np.maximum.accumulate(psnrs), np.log(seconds), left=np.nan))
            ratios.append(baseline_seconds / total_seconds)
            print(
                f"  {BANK_STATES[state]}, {label:10} {budget:5} masks {psnr:5.2f} dB "
                f"{total_seconds:8.3f} s (host {host_seconds:.3f})"
                f"  Hadamard {'>' if psnr > psnrs.max() else ' '}{baseline_seconds:8.3f} s  {ratios[-1]:5.2f}x"
            )
        print(f"  {BANK_STATES[state]}, least time: geometric mean {gmean(ratios[: len(budgets)]):.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="?", type=Path)
    parser.add_argument("--rigs", nargs="+", choices=RIGS, default=list(RIGS))
    parser.add_argument("--count", type=int, default=6, help="scenes to sense")
    parser.add_argument("--side", type=int, default=64, help="of generated scenes, and those from a directory")
    parser.add_argument("--quick", action="store_true", help="learn without fine-tuning")
    args = parser.parse_args()
    train, scenes = load_scenes(args.scenes, args.side, args.count)
    model, make_scan = learn(train, quick=args.quick), trained("hadamard", train)
    for name in args.rigs:
        compare_on_rig(name, model, make_scan, scenes)


if __name__ == "__main__":
    main()
