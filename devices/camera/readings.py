"""The raw results of exposures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..typing import Array


class Readings(NamedTuple):
    """Raw results of consecutive exposures."""

    values: Array  # (exposures, channels), in the detector's unit
    times: Array  # (exposures,) seconds on the camera's clock
    valid: NDArray[np.bool_]  # (exposures,) False where saturated, stale or not finite

    @classmethod
    def concatenate(cls, chunks: Sequence[Readings]) -> Readings:
        return chunks[0] if len(chunks) == 1 else cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def get_last(self, count: int) -> Readings:
        start = max(0, len(self.valid) - count)
        return Readings(self.values[start:], self.times[start:], self.valid[start:])

    def find_repeats(self, previous: Readings | None) -> NDArray[np.bool_]:
        """Return an (exposures,) array: True where a reading equals its predecessor in every channel."""
        predecessor = previous.values[-1:] if previous is not None and len(previous.valid) else self.values[:1] + np.nan
        is_equal = self.values == (
            predecessor if len(self.valid) == 1 else np.concatenate([predecessor, self.values[:-1]])
        )
        return is_equal[:, 0] if is_equal.shape[1] == 1 else is_equal.all(axis=1)
