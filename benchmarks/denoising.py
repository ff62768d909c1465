"""`denoise` beside SPAMS online learning with OMP, band by band, on a clean raster with noise added.

python benchmarks/denoising.py RASTER [--reference RASTER] [--noise 10]
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
import rasterio
import spams
from threadpoolctl import threadpool_limits

from acquisition.numerics.patches import blend_patches, extract_patches
from acquisition.rasters import denoise


def denoise_with_spams(band, noise):
    """8×8 patches, 256 atoms, 100 batches of 512, and a stop at 1.05σ, which beat 1.0, 1.1 and 1.15."""
    patches = extract_patches(np.where(np.isnan(band), np.nanmean(band), band).astype(float), 8)
    rows = patches.reshape(-1, 64)
    means = rows.mean(axis=1, keepdims=True)
    columns = (rows - means).T
    training_columns = columns[:, columns.any(axis=0)][:, ::4]
    training_columns = np.asfortranarray(training_columns / np.linalg.norm(training_columns, axis=0))
    atoms = spams.trainDL(training_columns, K=256, lambda1=0.15, iter=100, batchsize=512, numThreads=1, verbose=False)
    codes = spams.omp(columns, atoms, eps=64 * (1.05 * noise) ** 2, numThreads=1)
    return blend_patches((codes.T @ atoms.T + means).reshape(patches.shape))


@click.command(help=__doc__)
@click.argument("raster")
@click.option("--reference")
@click.option("--noise", default=10.0)
@click.option("--seed", default=0)
def main(raster, reference, noise, seed):
    with rasterio.open(raster) as source:
        clean = source.read(masked=True, out_dtype="float32").filled(np.nan)
        profile = source.meta | {"driver": "GTiff", "dtype": "float32", "nodata": np.nan}
    noisy = clean + noise * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)

    def print_score(name, function):
        start = time.process_time()
        error = np.nanmean((function() - clean) ** 2)
        print(f"{name:34} {10 * np.log10(255**2 / error):.2f} dB  {time.process_time() - start:5.1f} s")

    def denoise_raster(**options):
        denoise(directory / "noisy.tif", directory / "clean.tif", overwrite=True, **options)
        with rasterio.open(directory / "clean.tif") as result:
            return result.read()

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with rasterio.open(directory / "noisy.tif", "w", **profile) as target:
            target.write(noisy)
        print_score("noisy", lambda: noisy)
        print_score("SPAMS and OMP, noise given", lambda: np.array([denoise_with_spams(band, noise) for band in noisy]))
        print_score("no reference, noise estimated", denoise_raster)
        if reference:
            print_score("reference, noise estimated", lambda: denoise_raster(reference=reference))
            print_score("reference, noise given", lambda: denoise_raster(reference=reference, noise=noise))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
