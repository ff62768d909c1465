"""The bench, scenes and model that the tests of the adaptive strategy share."""

from functools import cache

import numpy as np

from acquisition import learn, samples

from .fake_bench import FakeBench

SHAPE = (32, 32)


def make_noisy_bench(shape=SHAPE, *, photons=1e4, read_noise_photons=20.0, levels=256):
    """`shape` is (rows, columns) or (rows, columns, channels)."""
    read_noise = read_noise_photons / photons
    return FakeBench(np.ones(shape), photons=photons, read_noise=read_noise, levels=levels, exposure_period=1e-3)


@cache
def load_test_photographs():
    return samples.photographs(4, SHAPE, 0, held_out=True)


@cache
def generate_test_parts():
    return samples.generated("parts", 4, SHAPE, 99)


@cache
def learn_parts_model():
    return learn(samples.generated("parts", 300, SHAPE, 0), quick=True)
