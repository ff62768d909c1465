"""What an earlier picture saves, on 64×64 tiles of two aligned rasters, on the default simulated bench.

    python benchmarks/revisit.py EARLIER LATER [--tiles 9]

Bands are averaged. "Little change" is the later tile itself with noise, and one 12×12 square from another tile.
"""

import argparse
from pathlib import Path

import numpy as np
import rasterio

from acquisition import acquire, calibrate
from acquisition.metrics import compute_exposure_saving
from devices.typing import Array
from firmware_sim import simulate

SIDE = 64
BUDGETS = (64, 256, 1024)
BASELINE_BUDGETS = (64, 128, 256, 512, 1024, 2048)  # without a reference


def read_tiles(path: Path, count: int) -> Array:
    with rasterio.open(path) as raster:
        grey = raster.read().mean(axis=0)
    all_tiles = np.lib.stride_tricks.sliding_window_view(grey / grey.max(), (SIDE, SIDE))[::SIDE, ::SIDE]
    all_tiles = all_tiles.reshape(-1, SIDE, SIDE)
    return all_tiles[np.linspace(0, len(all_tiles) - 1, count).astype(int)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("later", type=Path)
    parser.add_argument("--tiles", type=int, default=9)
    args = parser.parse_args()
    earlier, scenes = read_tiles(args.earlier, args.tiles), read_tiles(args.later, args.tiles)
    similar_references = np.random.default_rng(0).normal(scenes, 0.005)
    similar_references[:, 20:32, 30:42] = np.roll(scenes, 1, axis=0)[:, 20:32, 30:42]
    camera = simulate(np.ones((SIDE, SIDE)))
    calibration = calibrate(camera)

    def measure_psnr(exposures: int, references: Array | list[None]) -> float:
        errors = []
        for scene, reference in zip(scenes, references, strict=True):
            camera.place(scene)
            result = acquire(camera, exposures=exposures, calibration=calibration, reference=reference)
            errors.append(np.mean((result.image - scene) ** 2))
        return float(np.mean(-10 * np.log10(errors)))

    baseline_psnrs = {exposures: measure_psnr(exposures, [None] * len(scenes)) for exposures in BASELINE_BUDGETS}
    print(
        "no reference   ",
        "  ".join(f"{exposures}: {mean_psnr:.2f} dB" for exposures, mean_psnr in baseline_psnrs.items()),
    )
    cases = {
        "the other date": earlier,
        "little change": similar_references,
        "another tile": np.roll(earlier, 1, axis=0),
    }
    for name, references in cases.items():
        for exposures in BUDGETS:
            mean_psnr = measure_psnr(exposures, references)
            saving, bound = compute_exposure_saving(
                mean_psnr, exposures, list(baseline_psnrs.values()), BASELINE_BUDGETS
            )
            prefix = {-1: "under ", 0: "", 1: "over "}[bound]
            gain = mean_psnr - baseline_psnrs[exposures]
            print(f"{name:15} {exposures:5}  {mean_psnr:.2f} dB  {gain:+.2f}  {prefix}{saving:.1f}x")


if __name__ == "__main__":
    main()
