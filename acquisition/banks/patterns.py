"""The fixed pattern sets of other single-pixel software, as mask banks for imported runs.

A signed bank renders values from -1 to 1: each of its masks stands for the difference of two exposures.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from devices.mask_bank import Indices, MaskBank
from devices.typing import Array, Shape

from ..numerics.transforms import FourierTransform, RasterTransform
from ..numerics.walsh import WalshTransform

MAX_PATTERN_PIXELS = 1024 * 1024
MAX_PHASE_COUNT = 64

type Waveform = Literal["raised", "rectified", "signed"]


class WalshBank(MaskBank):
    """Masks 2k and 2k + 1 are Walsh pattern k and its negation, clipped at 0 unless `signed`."""

    kind = "walsh"

    def __init__(self, shape: Shape, signed: bool = False) -> None:
        self.shape = validate_pattern_shape(shape)
        self.signed = bool(signed)
        self.is_binary = not signed
        self.transform = WalshTransform(shape)

    @property
    def parameters(self) -> dict[str, Any]:
        return {"signed": self.signed}

    def __len__(self) -> int:
        return 2 * self.transform.size

    def render(self, indices: Indices) -> Array:
        patterns = self.transform.make_patterns(indices // 2) * (1 - indices % 2 * 2)[:, None, None]
        return patterns if self.signed else patterns.clip(0)


class FourierBank(MaskBank):
    """Mask k × len(phases) + j is a function of w = cos(θ + phases[j]), for the row-major DFT frequency k.

    `phases` are in degrees. The `waveform` "raised" is (1 + w) / 2, "rectified" is max(w, 0), and "signed" is w.
    """

    kind = "fourier"

    def __init__(self, shape: Shape, phases: Sequence[float], waveform: Waveform) -> None:
        if not 1 <= len(phases) <= MAX_PHASE_COUNT:
            raise ValueError(f"a Fourier scan has 1 to {MAX_PHASE_COUNT} distinct phases, not {len(phases):,}")
        self.shape = validate_pattern_shape(shape)
        self.phases = [float(phase) for phase in phases]
        if waveform not in ("raised", "rectified", "signed") or not np.isfinite(self.phases).all():
            raise ValueError(f"the waveform {waveform!r:.40} is unknown, or a phase is not finite")
        self.waveform = waveform
        self.transform = FourierTransform(shape)

    @property
    def parameters(self) -> dict[str, Any]:
        return {"phases": self.phases, "waveform": self.waveform}

    def __len__(self) -> int:
        return self.transform.size * len(self.phases)

    def render(self, indices: Indices) -> Array:
        return self.apply_waveform(self.transform.make_waves(*self.decode_indices(indices)).clip(-1, 1))

    def encode_indices(self, frequencies: Indices, phase_indices: Indices) -> Indices:
        """Return the mask indices for (count, 2) vertical and horizontal cycles per field, of either sign."""
        return np.ravel_multi_index(tuple(frequencies.T), self.shape, "wrap") * len(self.phases) + phase_indices

    def decode_indices(self, indices: Indices) -> tuple[Indices, Array]:
        """Return each mask's row-major frequency index, and exp(i phase)."""
        frequency_indices, phase_indices = np.divmod(indices, len(self.phases))
        return frequency_indices, np.exp(1j * np.radians(self.phases))[phase_indices]

    def apply_waveform(self, waves: Array) -> Array:
        if self.waveform == "signed":
            return waves
        return (1 + waves) / 2 if self.waveform == "raised" else waves.clip(0)


class RasterBank(MaskBank):
    """Mask k opens pixel k, in row-major order."""

    kind = "raster"
    is_binary = True

    def __init__(self, shape: Shape) -> None:
        self.shape = validate_pattern_shape(shape)
        self.transform = RasterTransform(shape)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    def __len__(self) -> int:
        return self.transform.size

    def render(self, indices: Indices) -> Array:
        return self.transform.make_patterns(indices).clip(0, 1)


def validate_pattern_shape(shape: Shape) -> Shape:
    if shape[0] * shape[1] > MAX_PATTERN_PIXELS or max(shape) > 4096:
        raise ValueError(f"patterns of {shape[0]}x{shape[1]} exceed the limit of 1024x1024 pixels, or 4096 a side")
    return shape
