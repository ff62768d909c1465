"""The reconstructor protocol: masks and readings in, a picture out."""

from typing import Any, Protocol

from devices.typing import Array

from ..measurement import Batch, Picture


class Reconstructor(Protocol):
    def tell(self, batch: Batch, intensity: Array, /) -> None:
        """Add a batch's masks and its (exposures, channels) intensities in white pixels, NaN where unusable."""

    def picture(self) -> Picture:
        """Return the current estimate. The call does not affect later masks."""


class Predictor(Protocol):
    """Optional, on a strategy's `reconstructor`. Predictions reveal smaller outliers, and locate steps sooner."""

    def compute_residuals(self, batch: Batch[Any], intensity: Array, /) -> Array | None:
        """Return the (exposures,) intensities less their predictions, averaged over channels, for an untold batch."""
