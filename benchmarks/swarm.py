"""The online learner with its swarm step on and off, at equal CPU time.

python benchmarks/swarm.py RASTER REFERENCE

It learns from the top three quarters of RASTER, with noise added, and is evaluated on the rest: by the objective on
clean patches, and by denoising with OMP.
"""

import time

import click
import numpy as np
import rasterio
from threadpoolctl import threadpool_limits

from acquisition.learning.online_dictionary import compute_objective, create_dictionary, learn_batch
from acquisition.numerics.sparse_coding import sparse_denoise
from acquisition.rasters.dictionary import draw_patches


def read_raster(path):
    with rasterio.open(path) as source:
        return np.moveaxis(source.read(out_dtype="float32"), 0, 2)


def iterate_checkpoints(image, reference, checkpoint_times, rng):
    dictionary = create_dictionary()
    cpu_seconds = 0
    for seconds in checkpoint_times:
        while cpu_seconds < seconds:
            rows, reference_patches = draw_patches(image, reference, rng)
            start = time.process_time()
            dictionary = learn_batch(dictionary, rows, reference_patches, rng)
            cpu_seconds += time.process_time() - start
        yield dictionary


@click.command(help=__doc__)
@click.argument("raster")
@click.argument("reference")
@click.option("--noise", default=10.0)
@click.option("--seeds", default=5)
def main(raster, reference, noise, seeds):
    clean, reference, checkpoint_times = read_raster(raster), read_raster(reference), (0.5, 4)
    split = len(clean) * 3 // 4
    rng = np.random.default_rng(0)
    held_out = np.vstack([draw_patches(clean[split:], None, rng)[0] for _ in range(4)])
    scores = np.zeros((seeds, 2, len(checkpoint_times), 3))
    for seed in range(seeds):
        noisy = clean + np.random.default_rng(seed).normal(0, noise, clean.shape)
        for swarm, guide in enumerate((None, reference[:split])):
            for index, dictionary in enumerate(
                iterate_checkpoints(noisy[:split], guide, checkpoint_times, np.random.default_rng(seed))
            ):
                bands = [sparse_denoise(band, dictionary.atoms, noise) for band in np.moveaxis(noisy[split:], 2, 0)]
                psnr = 10 * np.log10(255**2 / np.mean((np.dstack(bands) - clean[split:]) ** 2))
                scores[seed, swarm, index] = dictionary.batch_count, compute_objective(held_out, dictionary.atoms), psnr
    for index, seconds in enumerate(checkpoint_times):
        off, on = scores[:, 0, index], scores[:, 1, index]
        for name, values in (("off", off), ("on", on), ("on - off", on - off)):
            mean, error = values.mean(axis=0), values.std(axis=0, ddof=1) / seeds**0.5
            print(
                f"{seconds:3} s  {name:9}{mean[0]:5.0f} batches  objective {mean[1]:.5f} ± {error[1]:.5f}"
                f"  denoising {mean[2]:.3f} ± {error[2]:.3f} dB"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
