"""A `least_time` run on a bench with slow uploads."""

import numpy as np

from acquisition import samples
from devices import Costs

from .fake_bench import FakeBench

SCENE = samples.generated("leaves", 1, (32, 32), seed=3)[0]
SLOW_UPLOAD = Costs(exposure=1e-4, byte=1e-3)


def measure_psnr(result, scene=SCENE):
    return -10 * np.log10(np.mean((result.image - scene) ** 2))


def acquire_least_time(scene=SCENE, model=None, *, costs=SLOW_UPLOAD, faults=(), bench_fields=(), **options):
    """A calibrated run on a low-noise bench. `bench_fields` take effect after the calibration."""
    bench = FakeBench(scene, costs=costs, offset=5, gain=1, read_noise=0.02)
    bench.faults = dict(faults)
    vars(bench).update(bench_fields)
    return bench.acquire(model, least_time=True, **options)
