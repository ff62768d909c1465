import numpy as np
import pytest
from scipy.linalg import hadamard

from acquisition import samples


@pytest.fixture
def scene():
    """A (16, 16) photograph with a mean of 0.5, the normalisation of an imported picture."""
    image = samples.photographs(1, (16, 16), seed=3, held_out=True)[0]
    return image * 0.5 / image.mean()


@pytest.fixture
def hadamard_pairs():
    """(512, 16, 16) positive and negative parts of the rows of kron(W, W), with W in sequency order."""
    walsh = hadamard(16)[np.argsort(np.count_nonzero(np.diff(hadamard(16)), axis=1))]
    patterns = np.kron(walsh, walsh)
    return np.stack([patterns > 0, patterns < 0], axis=1).reshape(-1, 16, 16)
