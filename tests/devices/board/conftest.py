import numpy as np
import pytest


@pytest.fixture
def scene():
    return np.random.default_rng(1).random((16, 12))


@pytest.fixture
def masks():
    return np.random.default_rng(2).random((60, 16, 12))
