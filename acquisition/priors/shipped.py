"""The weights that ship with the package. `python -m acquisition.learning` trains them."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from ..io.npz import Arrays, load_arrays, save_arrays

_KIND = "set of weights"


@cache
def load_shipped_weights(part: Literal["accurate", "fast", "refiner", "mixture"]) -> Arrays:
    """Return a wavelet network, the refiner or the patch mixture."""
    return read_weights(Path(__file__).with_name("weights") / f"{part}.npz")[0]


def read_weights(path: Path) -> tuple[Arrays, float]:
    """Return the float32 arrays, and the seconds for which they were trained."""
    arrays = load_arrays(path, _KIND, 1)
    return {key: array.astype(np.float32) for key, array in arrays.items() if array.ndim}, float(arrays["seconds"])


def save_weights(path: Path, arrays: Arrays, seconds: float = 0) -> None:
    save_arrays(path, _KIND, 1, {**arrays, "seconds": seconds}, overwrite=True)
