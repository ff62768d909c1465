"""Time and peak memory of the raster commands as rasters grow.

python benchmarks/raster_scale.py 1000 10000 [--bands 1] [--reference]
"""

import os
import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
import rasterio

from acquisition import samples


def write_raster(path, side, bands, noise):
    """Dead leaves, repeated, with fresh noise in every row."""
    rng = np.random.default_rng(0)
    tile = np.tensordot(rng.dirichlet([1] * 3, bands), samples.generated("leaves", 3, (100, 100), 0), 1)
    strip = np.tile(500 + 2000 * tile, side // 100)
    grid = {"crs": "EPSG:32651", "transform": rasterio.Affine(30, 0, 200_000, 0, -30, 3_600_000)}
    with rasterio.open(
        path, "w", driver="GTiff", height=side, width=side, count=bands, dtype="uint16", **grid
    ) as target:
        for top in range(0, side, 100):
            target.write(rng.normal(strip, noise).clip(0).astype(np.uint16), window=((top, top + 100), (0, side)))


def measure_command(*arguments):
    process = subprocess.Popen(
        ["laser", *arguments, "--overwrite"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1024:.0f} MB"


@click.command(help=__doc__)
@click.argument("sides", nargs=-1, type=int)
@click.option("--bands", default=1)
@click.option("--reference", is_flag=True)
def main(sides, bands, reference):
    for side in sides:
        with tempfile.TemporaryDirectory() as name, rasterio.Env(GDAL_CACHEMAX=16 << 20):
            noisy_path, reference_path, output_path = (
                Path(name, f"{stem}.tif") for stem in ("noisy", "earlier", "out")
            )
            write_raster(noisy_path, side, bands, 100)
            if reference:
                write_raster(reference_path, side, bands, 20)
            denoise_cost = measure_command(
                "denoise", noisy_path, "-o", output_path, *["--reference", reference_path] * reference
            )
            print(
                f"{side}² × {bands}: denoise {denoise_cost}; "
                f"learn-dictionary {measure_command('learn-dictionary', noisy_path, '-o', output_path)}"
            )


if __name__ == "__main__":
    main()
