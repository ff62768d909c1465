"""Array and shape types, and shape validation."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # floats of either precision; rendered masks may be bool
Shape = tuple[int, int]
MAX_MASK_PIXELS = 2**22
MAX_CHANNELS = 2**16


def validate_shape(shape: Sequence[int]) -> Shape:
    if np.shape(shape) != (2,) or not all(isinstance(side, Integral) and side > 0 for side in shape):
        raise ValueError(f"shape must be (rows, columns), two positive integers, not {shape}")
    if int(shape[0]) * int(shape[1]) > MAX_MASK_PIXELS:
        raise ValueError(f"shape must have at most {MAX_MASK_PIXELS:,} pixels, not {shape[0]}x{shape[1]}")
    return int(shape[0]), int(shape[1])
