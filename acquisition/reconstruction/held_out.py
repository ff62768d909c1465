"""Corrects any reconstructor's error map by the readings of validation masks, which it is not told."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import helmert

from devices.typing import Array

from ..banks.random_binary import OPEN_FRACTION
from ..measurement import VALIDATION, Batch, Bench, Picture
from .error_scale import ErrorScale, estimate_error_scale
from .interface import Reconstructor

_SLOW_FLICKER_RATIO = 3.0  # 1/f noise varies more over a batch than between two readings


class HeldOutReconstructor:
    """Other attributes are those of `reconstructor`."""

    def __init__(self, bench: Bench, reconstructor: Reconstructor) -> None:
        self._bench = bench
        self._reconstructor = reconstructor
        self._batches: list[tuple[Array, Array]] = []  # (count, pixels) bool masks, and their intensity

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reconstructor, name)

    def tell(self, batch: Batch[Any], intensity: Array) -> None:
        if batch.tags[0] != VALIDATION:
            self._reconstructor.tell(batch, intensity)
        elif (is_valid := np.isfinite(intensity).all(axis=1)).any():
            masks = np.asarray(batch.masks).reshape(len(intensity), -1) > 0.5
            self._batches.append((masks[is_valid], intensity[is_valid]))

    def picture(self) -> Picture:
        picture = self._reconstructor.picture()
        if picture.error_map is None:
            return picture
        valid_pixels = self._bench.valid_pixels
        error_map = picture.error_map if valid_pixels is None else picture.error_map * valid_pixels[..., None]
        scale = self._estimate_scale(picture.image, error_map)
        return replace(picture, error_map=error_map * scale.estimate**0.5, error_margin=scale.margin)

    def _estimate_scale(self, image: Array, error_map: Array) -> ErrorScale:
        """Each batch's mean residual is discarded: it holds the all-off level and the lamp's drift."""
        pixels = image.reshape(-1, image.shape[2])
        residuals, noise_variances = [], []
        for masks, intensity in self._batches:
            differences = intensity - np.stack([mask @ pixels for mask in masks])
            contrasts = helmert(len(masks))
            residuals += np.sqrt(np.mean((contrasts @ differences) ** 2, axis=1)).tolist()
            noise = self._bench.noise
            variances = noise.compute_variance(intensity) + _SLOW_FLICKER_RATIO * noise.flicker * intensity**2
            noise_variances += (contrasts**2 @ variances.mean(axis=1)).tolist()
        if not residuals:
            return ErrorScale()
        squared_errors = np.mean(error_map**2, axis=2)
        error_variance = OPEN_FRACTION * (1 - OPEN_FRACTION) * np.sum(squared_errors)
        return estimate_error_scale(np.array(residuals), error_variance, np.array(noise_variances))
