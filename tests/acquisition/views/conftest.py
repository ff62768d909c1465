import numpy as np
import pytest

from acquisition import acquire, calibrate, learn, samples
from firmware_sim import simulate

SHAPE = (16, 16)


@pytest.fixture(scope="session")
def scene():
    return samples.generated("parts", 1, SHAPE, seed=1)[0]


@pytest.fixture(scope="session")
def tree_model():
    return learn(samples.generated("parts", 60, SHAPE), method="laser", depth=4)


@pytest.fixture(scope="session")
def walk_result(scene, tree_model):
    with simulate(np.ones(SHAPE)) as camera:
        calibration = calibrate(camera)
        camera.place(scene)
        return acquire(camera, tree_model, strategy="stack", threshold=0.2, calibration=calibration)
