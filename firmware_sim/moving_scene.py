"""A scene that changes with the bench's time."""

from math import inf
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from devices.typing import Array


class MovingScene:
    """A clip that plays in a loop from the moment it is placed, fading from each frame to the next.

    `frames` is (count, rows, columns) or (count, rows, columns, channels), with values in [0, 1].
    """

    def __init__(self, frames: ArrayLike, frame_rate: float = 30.0) -> None:
        self.frames = np.array(frames, np.float32)
        self.frame_rate = frame_rate
        if self.frames.ndim not in (3, 4) or not self.frames.size:
            raise ValueError(f"frames must have shape (count, rows, columns[, channels]), not {self.frames.shape}")
        if not 0 <= (low := self.frames.min()) <= (high := self.frames.max()) <= 1:
            raise ValueError(f"frame values must range from 0 to 1, not from {low:g} to {high:g}")
        if not (isinstance(frame_rate, Real) and 0 < frame_rate < inf):
            raise ValueError(f"frame_rate must be a positive number of frames per second, not {frame_rate!r}")

    def get_image(self, time: float) -> Array:
        """The scene `time` seconds after it was placed."""
        index, fraction = divmod(time * self.frame_rate, 1)
        first, second = (self.frames[(int(index) + step) % len(self.frames)] for step in (0, 1))
        return first + float(fraction) * (second - first)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.frames[0], dtype)
