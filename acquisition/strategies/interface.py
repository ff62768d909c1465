"""The strategy protocols. A strategy selects masks from the readings so far, and does no I/O."""

from collections.abc import Callable
from typing import Protocol

from devices.typing import Array

from ..measurement import ALL_OFF, ALL_ON, Batch, Bench, Noise, Picture
from ..reconstruction.interface import Reconstructor


class MaskSelector(Protocol):
    def ask(self, max_exposures: int | None, /) -> Batch | None:
        """Return the next batch, or None when done. `max_exposures` is the remaining budget, and bounds its size."""

    def tell(self, batch: Batch, intensity: Array, /) -> None:
        """Add the masks as shown, and their (exposures, channels) intensities in white pixels, NaN where unusable.

        Every exposure of a run is passed once, in order, and all state must derive from these calls: a resumed run
        replays its batches without `ask`, an interrupted batch is truncated, and reference masks may be inserted.
        The all-off level is near 0 but varies with the scene and with time, so a strategy measures it itself.
        """


class Strategy(MaskSelector, Reconstructor, Protocol):
    """`ask`, `tell` and `picture`: a mask selector and a reconstructor in one object."""


StrategyFactory = Callable[[Bench], Strategy]

__all__ = ["ALL_OFF", "ALL_ON", "Batch", "Bench", "MaskSelector", "Noise", "Picture", "Strategy", "StrategyFactory"]
