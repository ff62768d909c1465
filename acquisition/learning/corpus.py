"""Reads the images from which shipped weights are trained. Their sizes may differ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from devices.typing import Array

from ..io.images import iterate_images

_MAX_SIDE = 1024  # larger images are reduced to this
_MAX_PIXELS = 2**29  # over all images, after that reduction


def read_corpus(sources: Sequence[Path], min_side: int) -> list[Array]:
    """Return (rows, columns) float16 images from 0 to 1, without those that are black or smaller than `min_side`."""
    images: list[Array] = []
    pixel_count = 0
    for source in sources:
        source_start = len(images)
        for image in iterate_images(source):
            image = rescale_image(image, min(_MAX_SIDE / max(image.shape), 1))
            if min(image.shape) >= min_side and image.any():
                images.append(image)
                pixel_count += image.size
            if pixel_count > _MAX_PIXELS:
                raise ValueError(
                    f"the images exceed the limit of {_MAX_PIXELS:,} pixels: use at most {len(images) - 1}"
                )
        if len(images) == source_start:
            raise ValueError(f"{source} has no image of at least {min_side}x{min_side} pixels that is not black")
    return images


def sample_crop(images: Sequence[Array], size: int, rng: np.random.Generator) -> Array:
    """Return a random square of one of `images`, resized to (size, size), flipped and transposed at random."""
    image = images[int(rng.integers(len(images)))]
    side = round(np.exp(rng.uniform(*np.log([min(size, *image.shape), min(image.shape)]))))
    top, left = rng.integers(np.array(image.shape) - side + 1)
    crop = rescale_image(image[top : top + side, left : left + side], size / side)
    return np.rot90(crop.T if rng.random() < 0.5 else crop, rng.integers(4)).astype(float) + 1e-3


def rescale_image(image: Array, scale: float) -> Array:
    """Resize a (rows, columns) image by the factor `scale`. The result is float16, from 0 to 1."""
    size = [max(round(side * scale), 1) for side in image.shape[::-1]]
    resized = Image.fromarray(np.asarray(image, np.float32)).resize(size, Image.Resampling.BICUBIC)
    return np.asarray(resized).clip(0, 1).astype(np.float16)
