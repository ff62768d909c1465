"""Bench settings, detector models and error measures that the calibration tests share."""

from collections import deque

import numpy as np

from devices import Readings

from .fake_bench import FakeBench

WHITE_TARGET = np.ones((16, 16))
RANDOM_SCENE = np.random.default_rng(1).random((16, 16))
OFFSET = 0.7
GAIN = 3e-6
READ_NOISE = 2e-3
PHOTONS = 1e4
WHITE_LEVEL = OFFSET + GAIN * WHITE_TARGET.size


def make_noisy_bench(scene=WHITE_TARGET, **overrides):
    """An 8-bit bench with shot noise, read noise, lamp drift, and an offset far larger than its signal."""
    defaults = {"levels": 256, "offset": OFFSET, "gain": GAIN, "read_noise": READ_NOISE, "photons": PHOTONS}
    return FakeBench(scene, **defaults | {"drift": 0.005} | overrides)


def make_lagging_detector(carryover):
    state = 0.0

    def filter_reading(reading):
        nonlocal state
        state = carryover * state + (1 - carryover) * reading
        return state

    return filter_reading


def make_delayed_detector(exposure_count):
    queue = deque([OFFSET] * exposure_count)

    def delay_reading(reading):
        queue.append(reading)
        return queue.popleft()

    return delay_reading


def measure_uniform_masks(camera, level, count=1):
    return camera.measure(np.full((count, *camera.description.shape), level))


def get_corrections(calibration):
    parts = {
        name
        for name in ("response", "flat", "lag", "curve", "coupling", "balance")
        if getattr(calibration, name) is not None
    }
    return parts | {name for name in ("delay", "has_noisy_greys") if getattr(calibration, name)}


def measure_normalized_error(camera, calibration, scene, pause_seconds):
    """The standard deviation of the intensity error on random masks, divided by that of the calibrated noise."""
    rng = np.random.default_rng(2)
    masks = rng.random((60, *scene.shape)) * rng.random((60, 1, 1))
    masks[::2] = masks[::2] > 0.3
    commands = calibration.encode_masks(masks if calibration.flat is None else masks * (calibration.flat > 0))
    batches = []
    for batch in np.split(commands, 10):
        batches.append(camera.measure(batch))
        camera.wait(pause_seconds)
    actual = calibration.compute_intensity(Readings.concatenate(batches))[calibration.warmup_count :, 0]
    illuminated_scene = scene if calibration.flat is None else scene * calibration.flat
    expected = np.tensordot(calibration.compute_transmission(commands), illuminated_scene)[calibration.warmup_count :]
    return np.std(actual - expected) / np.sqrt(calibration.noise.compute_variance(expected[:, None]).mean())
