"""Masks from the image files that a projector or a DMD was given."""

import re
from pathlib import Path

import numpy as np

from devices.typing import Shape

from ..io.image_decoders import SUFFIXES, iterate_file_frames
from ..io.images import list_files
from .array_files import ARRAY_FILE_SUFFIXES, NumericArray

MAX_IMPORT_PIXELS = 256 * 256
MAX_MASK_VALUES = 2**30  # exposures × pixels: twice a complete 128×128 scan in complementary pairs
_IMAGE_SUFFIXES = SUFFIXES - set(ARRAY_FILE_SUFFIXES)


def has_mask_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _IMAGE_SUFFIXES


def read_mask_images(path: Path, shape: Shape | None) -> NumericArray:
    """Return (count, rows, columns) masks from a stack, or from a directory in the numerical order of its names."""
    files = [file for file in list_files(path) if file.suffix.lower() in _IMAGE_SUFFIXES] if path.is_dir() else [path]
    masks: list[NumericArray] = []
    for file in sorted(files, key=_make_numerical_key):
        for pixels in iterate_file_frames(file, None):
            image = np.atleast_3d(pixels)[..., :3]  # without alpha
            mask = reduce_cells((image[..., 0] if image.shape[2] < 3 else image.max(axis=2))[None], shape)[0]
            validate_mask_size(len(masks) + 1, mask.shape)
            if masks and (mask.shape, mask.dtype) != (masks[0].shape, masks[0].dtype):
                raise ValueError(f"{file} has another size or bit depth than the masks before it")
            masks.append(mask)
    if not masks:
        raise ValueError(f"there are no images in {path}")
    return np.stack(masks)


def reduce_cells(masks: NumericArray, shape: Shape | None) -> NumericArray:
    """Reduce (count, rows, columns) masks that were enlarged from `shape` to that shape."""
    if shape is None or masks.shape[1:] == shape:
        return masks
    rows, columns = masks.shape[1:]
    if rows % shape[0] or columns % shape[1]:
        raise ValueError(f"masks of {rows}x{columns} are not whole cells of {shape[0]}x{shape[1]}: crop any border")
    cells = masks.reshape(len(masks), shape[0], rows // shape[0], shape[1], columns // shape[1])
    return cells.mean(axis=2, dtype=np.float32).mean(axis=3)


def validate_mask_size(exposure_count: int, shape: Shape) -> None:
    rows, columns = shape
    if rows * columns > MAX_IMPORT_PIXELS:
        raise ValueError(
            f"masks of {rows}x{columns} exceed the limit of 256x256 pixels: "
            "if they were enlarged, give the picture's shape"
        )
    if exposure_count > (limit := MAX_MASK_VALUES // (rows * columns)):
        raise ValueError(f"the limit at shape {rows}x{columns} is {limit:,} exposures, not {exposure_count:,}")


def _make_numerical_key(path: Path) -> list[str]:
    """So that mask_2 precedes mask_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
