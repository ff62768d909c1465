"""Random crops of training images at several scales, drawn on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from devices.typing import Array, Shape

from ..corpus import rescale_image

_SCALES = {1.0: 0.55, 0.72: 0.15, 0.5: 0.15, 0.33: 0.08, 0.23: 0.07}  # and the probability of each


class SceneSampler:
    def __init__(self, images: Sequence[Array], shapes: Sequence[Shape], device: str, *, augment: bool = True) -> None:
        """`images` are (rows, columns) from 0 to 1, of any sizes. Each of `shapes` must fit inside at least one.

        Without `augment`, crops keep the scale, orientation and tone of `images`.
        """
        self._augment = augment
        scales = _SCALES if augment else {1.0: 1.0}
        copies = [rescale_image(image, scale) for image in images for scale in scales]
        sizes = np.array([copy.shape for copy in copies])
        self._pixels = torch.as_tensor(np.concatenate([copy.ravel() for copy in copies]), device=device)
        self._table = torch.as_tensor(np.column_stack([sizes, sizes.prod(axis=1).cumsum()]), device=device)
        self._cumulative = {}
        for shape in shapes:
            does_fit = (sizes >= (max(shape) if augment else shape)).all(axis=1)
            weights = np.tile(list(scales.values()), len(images)) * does_fit
            if not weights.any():
                raise ValueError(f"training needs an image of at least {max(shape)}x{max(shape)} pixels")
            cumulative = weights.cumsum() / weights.sum()
            self._cumulative[shape] = torch.as_tensor(cumulative, dtype=torch.float32, device=device)

    def draw_scenes(self, count: int, shape: Shape) -> Tensor:
        """Return (count, rows, columns) crops, flipped, transposed and toned at random."""
        device = self._pixels.device
        choice, top, left, flip_rows, flip_columns, transpose, invert, gamma, haze = torch.rand(
            (9, count, 1, 1), device=device
        )
        if not self._augment:
            flip_rows = flip_columns = transpose = torch.ones_like(choice)
        entries = self._table[torch.searchsorted(self._cumulative[shape], choice).clamp(max=len(self._table) - 1)]
        height, width, end = entries.unbind(-1)
        is_transposed = transpose < 0.5
        axes = (
            (top, flip_rows, torch.where(is_transposed, width, height), torch.arange(shape[0], device=device)[:, None]),
            (left, flip_columns, torch.where(is_transposed, height, width), torch.arange(shape[1], device=device)),
        )
        rows, columns = (
            (start * (limit - len(steps) + 0.999)).long() + torch.where(flip < 0.5, len(steps) - 1 - steps, steps)
            for start, flip, limit, steps in axes
        )
        offsets = torch.where(is_transposed, columns * width + rows, rows * width + columns)
        scenes = self._pixels[end - height * width + offsets].float()
        if not self._augment:
            return scenes + 1e-3
        scenes = torch.where(invert < 0.1, 1 - scenes, scenes) ** torch.exp(
            3 * (gamma - 0.35) ** 3 + 0.3 * (gamma - 0.5)
        )
        return scenes + 4 * (haze - 0.85).clamp(min=0) + 1e-3
