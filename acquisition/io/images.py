"""Reads image files and arrays into float arrays of one shape, where 1 is white."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from tqdm import tqdm

from devices.typing import Array, Shape, validate_shape

from .atomic import PathLike
from .image_decoders import (
    SUFFIXES,
    SizeValidator,
    iterate_file_frames,
    read_exported_picture,
    validate_frame_size,
    view_as_stack,
)
from .run_frames import IncompleteRunError, PictureResult, is_run, iterate_run_frames, select_image_files

Source = PathLike | ArrayLike | PictureResult | Sequence[PathLike | PictureResult]

MAX_IMAGE_PIXELS = 1024 * 1024  # of each image in a set, after resizing
MAX_IMAGE_VALUES = 2**28  # images × pixels
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def read_images(
    source: Source, shape: Shape | None = None, white: float | None = None, *, progress: bool = False
) -> Array:
    """Read (count, rows, columns) float32 grey images from a directory, a file, an array, a run, or a list of these.

    Images are centre-cropped to the aspect ratio of `shape`, and resized. 8-bit and 16-bit values are divided by their
    type's maximum, or by `white`. Other values are kept if they lie within ±1, else divided by the largest magnitude.
    """
    if white is not None and not 0 < white < np.inf:
        raise ValueError(f"white must be positive and finite, not {white}")
    if shape is not None:
        _validate_set_size(0, validate_shape(shape))
    images: list[Array] = []

    def validate_size(count: int, frame_shape: Sequence[int]) -> None:
        validate_frame_size(count, frame_shape)
        _validate_set_size(len(images) + count, shape or frame_shape)

    frames = _iterate_labelled_frames(source, shape, white, validate_size)
    for label, pixels in tqdm(frames, "Reading", unit=" images", disable=not progress, leave=False, delay=1):
        validate_size(1, pixels.shape[:2])
        image = _resize_image(_convert_to_intensity(label, pixels, white, colour=False), shape).astype(np.float32)
        if images and image.shape != images[0].shape:
            raise ValueError(
                f"{label} is {_format_shape(image.shape)}, but the images before it are "
                f"{_format_shape(images[0].shape)}: pass the camera's shape to resize them all"
            )
        images.append(image)
    if not images:
        location = source if isinstance(source, str | os.PathLike) else "the set"
        raise ValueError(f"there are no images in {location} (looked for {' '.join(sorted(SUFFIXES))} .run)")
    return _normalize_peak(np.stack(images)) if white is None else np.stack(images)


def iterate_images(source: Source) -> Iterator[Array]:
    """Yield the grey (rows, columns) images of `source` one at a time, each in its own size and with a peak up to 1."""
    for label, pixels in _iterate_labelled_frames(source, None, None, validate_frame_size):
        yield _normalize_peak(_convert_to_intensity(label, pixels, None, colour=False))


def read_image(path: PathLike, shape: Shape | None = None, colour: bool = False) -> Array:
    """Read a file's first image as `read_images` does: (rows, columns), or (rows, columns, 3) if `colour`."""
    for pixels in iterate_file_frames(Path(path), shape and validate_shape(shape), single_image=True):
        return _normalize_peak(_resize_image(_convert_to_intensity(path, pixels, None, colour), shape))
    raise ValueError(f"there is no image in {path}")


def read_picture(source: PathLike | ArrayLike, shape: Shape, channels: int) -> Array:
    """Read a scene for a camera. An image file is resized; an array or an exported picture keeps its values."""
    if isinstance(source, str | os.PathLike):
        exported = read_exported_picture(Path(source), (*shape, channels))
        if exported is None:
            return read_image(source, shape, colour=channels == 3).astype(float)
        # An exported picture has a mean of at most 1, whatever its peak. Other programs' floats may range to 255.
        has_foreign_scale = exported.dtype.kind != "u" and exported.mean() > 2
        source = _normalize_peak(exported.astype(float)) if has_foreign_scale else exported
    picture = np.asarray(source)
    return picture / np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else picture.astype(float)


def list_files(directory: Path) -> list[Path]:
    """List files recursively, sorted by path, without hidden files and operating system metadata."""
    paths = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__MACOSX", "@eaDir"))]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(paths)


def _iterate_labelled_frames(
    source: Any, shape: Shape | None, white: float | None, validate_size: SizeValidator
) -> Iterator[tuple[object, NDArray[Any]]]:
    """Yield each frame with a label for error messages."""
    if is_run(source):
        yield from ((source, pixels * (white or 1)) for pixels in iterate_run_frames(source))
    elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
        files = select_image_files(list_files(Path(source)))
        validate_size(len(files), (1, 1))
        for file in files:
            try:
                yield from _iterate_labelled_frames(file, shape, white, validate_size)
            except IncompleteRunError as error:
                warnings.warn(f"{error}, so it is left out", stacklevel=1)
    elif isinstance(source, str | os.PathLike):
        yield from ((source, pixels) for pixels in iterate_file_frames(Path(source), shape, False, validate_size))
    elif isinstance(source, list | tuple) and not any(np.ndim(item) == 1 for item in source[:1]):
        for item in source:
            yield from _iterate_labelled_frames(item, shape, white, validate_size)
    else:
        stack = view_as_stack(np.asarray(source))
        validate_size(len(stack), stack.shape[1:3])
        yield from ((f"image {index}", pixels) for index, pixels in enumerate(stack))


def _convert_to_intensity(label: object, pixels: NDArray[Any], white: float | None, colour: bool) -> Array:
    """Scale (rows, columns[, 1 to 4 channels]) pixels so that white is 1, and composite any alpha over white."""
    has_type_range = pixels.dtype.kind in "iu" and pixels.itemsize <= 2  # wider types don't imply a white level
    type_maximum = np.iinfo(pixels.dtype).max if has_type_range else 1
    white_level = type_maximum if white is None else min(white, type_maximum) if has_type_range else white
    intensity = np.atleast_3d(pixels) / np.float64(white_level)
    if not np.isfinite(intensity).all():
        raise ValueError(f"{label} has values that are not finite")
    if intensity.shape[2] in (2, 4):
        alpha = np.clip(pixels[..., -1:] / type_maximum, 0, 1)
        intensity = intensity[..., :-1] * alpha + (1 - alpha)
    if colour:
        return intensity * np.ones(3)
    return intensity @ _LUMA_WEIGHTS if intensity.shape[2] == 3 else intensity[..., 0]


def _resize_image(image: Array, shape: Shape | None) -> Array:
    """Centre-crop and resample a (rows, columns[, 3]) image, without overshooting its range."""
    if shape is None or image.shape[:2] == tuple(shape):
        return image
    if image.ndim == 3:
        return np.dstack([_resize_image(image[..., channel], shape) for channel in range(3)])
    row_count, column_count = image.shape
    scale = min(row_count / shape[0], column_count / shape[1])
    row_margin = max(row_count - scale * shape[0], 0) / 2
    column_margin = max(column_count - scale * shape[1], 0) / 2
    crop_box = column_margin, row_margin, column_count - column_margin, row_count - row_margin
    resized = Image.fromarray(image.astype(np.float32)).resize((shape[1], shape[0]), Image.Resampling.LANCZOS, crop_box)
    return np.clip(np.asarray(resized, float), image.min(), image.max())


def _normalize_peak(images: Array) -> Array:
    """Divide in place by the largest magnitude, if that exceeds 1."""
    images /= max(float(images.max()), -float(images.min()), 1)
    return images


def _validate_set_size(image_count: int, shape: Sequence[int]) -> None:
    pixel_count = shape[0] * shape[1]
    if pixel_count > MAX_IMAGE_PIXELS:
        raise ValueError(f"images of {_format_shape(shape)} exceed the limit of 1024x1024 pixels: pass a smaller shape")
    if image_count * pixel_count > MAX_IMAGE_VALUES:
        raise ValueError(f"at {_format_shape(shape)}, the limit is {MAX_IMAGE_VALUES // pixel_count:,} images")


def _format_shape(shape: Sequence[int]) -> str:
    return f"{shape[0]}x{shape[1]}"
