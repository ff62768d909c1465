"""The exposures that a trained Hadamard scan needs for the default strategy's mean PSNR, over that strategy's budget.

    python benchmarks/exposure_savings.py DIRECTORY [--scene-count 5] [--light dim] [--quick]

DIRECTORY holds .npz files with (count, rows, columns) arrays `train` and `test`. Both methods learn from `train`, and
sense `test` on the same calibrated, simulated bench. The scan is differential, in order of variance, with a Wiener
estimate. Budgets are 1/64, 1/16 and 1/4 of the pixel count, and means of savings are geometric.
"""

from functools import cache
from pathlib import Path

import click
import numpy as np
from scipy.stats import gmean

from acquisition import acquire, calibrate, learn
from acquisition.io.images import read_images
from acquisition.metrics import compute_exposure_saving, compute_psnr
from acquisition.strategies.baselines import trained
from firmware_sim import Rig, simulate

RIGS = {"bright": Rig(photons=1e4, read_noise=20, drift=0.005), "dim": Rig(photons=1e2, read_noise=20, drift=0.005)}
BUDGET_DIVISORS = 64, 16, 4
MAX_SCAN_EXPOSURES_PER_PIXEL = 32


def read_scene_set(path, scene_count):
    try:
        with np.load(path) as arrays:
            training, scenes = read_images(arrays["train"]), read_images(arrays["test"][:scene_count])
    except (KeyError, OSError, ValueError) as error:
        raise click.ClickException(f"{path} is not a scene set: {error}") from error
    if training.shape[1:] != scenes.shape[1:] or scenes[0].size < 256:
        raise click.ClickException(f"the images in {path} must have one shape, of 256 pixels or more")
    return training, scenes


def measure_savings(model, scan, scenes, rig, seed):
    """Yield the budget, the mean PSNR, the saving and its bound flag (see `compute_exposure_saving`)."""
    pixel_count = scenes[0].size
    camera = simulate(np.ones(scenes.shape[1:]), rig, seed=seed)
    calibration = calibrate(camera)

    def measure_psnr(exposures, **options):
        psnrs = []
        for scene in scenes:
            camera.place(scene)
            result = acquire(camera, exposures=exposures, calibration=calibration, **options)
            psnrs.append(compute_psnr(result.image, scene))
        return np.mean(psnrs)

    measure_scan_psnr = cache(lambda exposures: measure_psnr(exposures, strategy=scan))
    for divisor in BUDGET_DIVISORS:
        budget = max(pixel_count // divisor, 8)
        psnr = measure_psnr(budget, model=model)
        # The scan's budget doubles until its PSNR brackets ours.
        scan_budgets = [budget]
        while measure_scan_psnr(scan_budgets[-1]) < psnr:
            if scan_budgets[-1] >= MAX_SCAN_EXPOSURES_PER_PIXEL * pixel_count:
                break
            scan_budgets.append(2 * scan_budgets[-1])
        yield (
            budget,
            psnr,
            *compute_exposure_saving(psnr, budget, list(map(measure_scan_psnr, scan_budgets)), scan_budgets),
        )


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--scene-count", type=click.IntRange(min=1), help="Sense only the first scenes of each set.")
@click.option("--light", "lights", type=click.Choice(RIGS), multiple=True, default=tuple(RIGS))
@click.option("--quick", is_flag=True, help="Learn without fine-tuning.")
@click.option("--seed", default=0)
def main(directory, scene_count, lights, quick, seed):
    scene_sets = {path.stem: read_scene_set(path, scene_count) for path in sorted(directory.glob("*.npz"))}
    if not scene_sets:
        raise click.ClickException(f"there are no .npz files in {directory}")
    savings = {light: {name: [] for name in scene_sets} for light in lights}
    for name, (training, scenes) in scene_sets.items():
        model, scan = learn(training, quick=quick, seed=seed), trained("hadamard", training)
        for light in savings:
            for budget, psnr, saving, bound in measure_savings(model, scan, scenes, RIGS[light], seed):
                savings[light][name].append(saving)
                prefix = {-1: "under ", 0: "", 1: "over "}[bound]
                click.echo(f"{name:12} {light:6} {budget:6} exposures  {psnr:5.2f} dB  saving {prefix}{saving:.2f}x")
    for light, savings_by_set in savings.items():
        means = {name: gmean(values) for name, values in savings_by_set.items()}
        details = ", ".join(f"{name} {mean:.2f}x" for name, mean in means.items())
        click.echo(f"{light}: mean saving {gmean(list(means.values())):.2f}x ({details})")


if __name__ == "__main__":
    main()
