"""Decodes image files into (rows, columns[, 1 to 4 channels]) frames, with EXIF orientation and full bit depth."""

import math
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence

from devices.typing import Shape

from .array_headers import read_array_header, read_array_headers
from .npz import MAX_UNPACKED_BYTES

Frames = Iterator[NDArray[Any]]
SizeValidator = Callable[[int, Sequence[int]], None]

MAX_FRAME_PIXELS = 2**27  # before resizing
_MAX_IN_MEMORY_BYTES = 2**28  # a larger TIFF stack is mapped from disk
_ARRAY_SUFFIXES = {".npy", ".npz"}
_TIFF_SUFFIXES = {".tif", ".tiff"}
_PILLOW_SUFFIXES = {".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".webp"}
SUFFIXES = _PILLOW_SUFFIXES | _ARRAY_SUFFIXES | _TIFF_SUFFIXES


def validate_frame_size(count: int, shape: Sequence[int]) -> None:
    if shape[0] * shape[1] > MAX_FRAME_PIXELS:
        raise ValueError(f"an image of {shape[0]}x{shape[1]} exceeds the limit of {MAX_FRAME_PIXELS:,} pixels")


def iterate_file_frames(
    path: Path, shape: Shape | None, single_image: bool = False, validate_size: SizeValidator = validate_frame_size
) -> Frames:
    """A JPEG much larger than `shape` is decoded at reduced size. For `single_image`, see `view_as_stack`.

    `validate_size` gets the frame count and (rows, columns) from the file's header, before any pixel is decoded.
    """
    suffix = path.suffix.lower()
    with _wrap_decode_errors(path):
        if suffix == ".npy":
            stack = view_as_stack(_map_array(path), single_image)
            validate_size(len(stack), stack.shape[1:3])
            yield from stack
        elif suffix == ".npz":
            yield from _iterate_npz_frames(path, single_image, validate_size)
        elif suffix in _TIFF_SUFFIXES:
            yield from _iterate_tiff_frames(path, validate_size)
        else:
            yield from _iterate_pillow_frames(path, shape, validate_size)


def view_as_stack(array: NDArray[Any], single_image: bool = False) -> NDArray[Any]:
    """Return `array` as (count, rows, columns[, channels]).

    With `single_image`, a 3-D array whose last axis is 4 or less is one colour image, not a stack of grey images.
    """
    if array.dtype.kind not in "biuf":
        raise ValueError(f"images must be real numbers, not {array.dtype}")
    stack = array[None] if array.ndim == 2 or (single_image and array.ndim == 3 and array.shape[2] <= 4) else array
    if stack.ndim == 4 and stack.shape[1] in (1, 3) and stack.shape[3] > 4:
        stack = np.moveaxis(stack, 1, 3)
    if stack.ndim not in (3, 4) or stack.shape[3:] > (4,) or 0 in stack.shape[1:]:
        raise ValueError(f"images must have the shape (count, rows, columns[, channels]), not {array.shape}")
    return stack


def read_exported_picture(path: Path, cube_shape: tuple[int, int, int]) -> NDArray[Any] | None:
    """Read a float or multichannel .npy or TIFF file whose (rows, columns, channels) are `cube_shape`; else None."""
    suffix = path.suffix.lower()
    array = np.empty(0)
    with _wrap_decode_errors(path):
        if suffix == ".npy":
            array = _map_array(path)
        elif suffix in _TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                series = tiff.series[0]
                if series.dtype.kind == "f" and series.shape in (cube_shape[:2], (cube_shape[2], *cube_shape[:2])):
                    array = tiff.asarray()
                    array = array if array.ndim == 2 else np.moveaxis(array, 0, 2)  # a page for each channel
    is_float_or_multichannel = array.dtype.kind == "f" or cube_shape[2] > 1
    return array if is_float_or_multichannel and np.atleast_3d(array).shape == cube_shape else None


@contextmanager
def _wrap_decode_errors(path: Path) -> Iterator[None]:
    path.open("rb").close()  # a missing or unreadable file raises the operating system's error
    try:
        yield
    except Exception as error:  # the decoders share no exception type
        raise ValueError(f"can't read the image file {path}: {error}") from error


def _map_array(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError("it is not a .npy file of numbers, or is truncated") from error


def _iterate_npz_frames(path: Path, single_image: bool, validate_size: SizeValidator) -> Frames:
    """Decompress one frame at a time, unless the frames are interleaved in Fortran order."""
    with zipfile.ZipFile(path) as archive:
        headers = read_array_headers(archive)
        names = [name for name in headers if name.lower() == "train"]
        names = names or [name for name, header in headers.items() if len(header.shape) > 1]
        if len(names) != 1:
            raise ValueError(f'expected one array of images, or one named "train", but found {list(headers)}')
        with archive.open(f"{names[0]}.npy") as stream:
            shape, fortran_order, dtype = read_array_header(stream)
            layout = view_as_stack(np.broadcast_to(np.empty((), dtype.base.str), shape), single_image)
            validate_size(len(layout), layout.shape[1:3])
            is_one_block = fortran_order or len(layout) == 1
            block_shape = shape if is_one_block else (1, *shape[1:])
            if (block_bytes := math.prod(block_shape) * dtype.itemsize) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB at once")
            for _ in range(1 if is_one_block else len(layout)):
                block = np.frombuffer(stream.read(block_bytes), dtype)
                yield from view_as_stack(block.reshape(block_shape, order="F" if fortran_order else "C"), single_image)


def _iterate_tiff_frames(path: Path, validate_size: SizeValidator) -> Frames:
    """Pillow handles palettes and colour spaces, but only tifffile preserves 16-bit colour and float64."""
    with tifffile.TiffFile(path) as tiff:
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        # The page chain must end in a null offset. Both libraries silently ignore a broken link.
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise ValueError(f"it is truncated after page {len(tiff.pages)}")
        full_series = [series for series in tiff.series if not series.keyframe.is_reduced]
        for series in full_series:
            page = series.keyframe
            validate_size(series.size // page.size, (page.imagelength, page.imagewidth))
        if tiff.pages.first.bitspersample <= 8:
            yield from _iterate_pillow_frames(path, None, validate_size)
            return
        for series in full_series:
            page = series.keyframe
            array = series.asarray(out="memmap" if series.nbytes > _MAX_IN_MEMORY_BYTES else None)
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype.kind == "u":
                array = ~array
            array = np.moveaxis(array, series.axes.index("S"), -1) if "S" in series.axes else array[..., None]
            for frame in view_as_stack(array.reshape(-1, *array.shape[-3:])):
                yield _apply_orientation(frame, page.tags.valueof("Orientation", 1))


def _iterate_pillow_frames(path: Path, shape: Shape | None, validate_size: SizeValidator) -> Frames:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # the limit here applies
        image = Image.open(path)
    with image:
        if shape:
            image.draft(None, (4 * max(shape), 4 * max(shape)))
        validate_size(1, image.size[::-1])
        if image.format == "PNG" and ";16" in str(image.tile[0][3]):  # Pillow would keep 8 bits of each channel
            from imagecodecs import png_decode

            yield _apply_orientation(png_decode(path.read_bytes()), image.getexif().get(ExifTags.Base.Orientation, 1))
            return
        for frame in [image] if image.format == "MPO" else ImageSequence.Iterator(image):  # MPO: a photo and previews
            validate_size(1, frame.size[::-1])
            oriented = ImageOps.exif_transpose(frame)
            if oriented.mode.startswith("I"):
                yield np.asarray(oriented).astype(np.uint16)
            elif oriented.has_transparency_data:
                yield np.asarray(oriented.convert("RGBA"))
            else:
                yield np.asarray(oriented if oriented.mode in ("L", "F") else oriented.convert("RGB"))


def _apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Rotate and flip `pixels` as an EXIF `orientation` (1 to 8) specifies."""
    flip_axes = [(), (1,), (0, 1), (0,)][(max(orientation, 1) - 1) % 4]
    return np.flip(pixels.swapaxes(0, 1) if orientation > 4 else pixels, flip_axes)
