"""The region of interest: the forms that users give it in, and the text that a run stores."""

import base64
import os
import re
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devices.typing import Shape

from ..io.atomic import PathLike
from ..io.images import read_picture

_RECTANGLE = re.compile(r"\s*(\d*):(\d*)\s*,\s*(\d*):(\d*)\s*")


def parse_roi(roi: ArrayLike | PathLike, shape: Shape) -> NDArray[np.bool_]:
    """A (rows, columns) boolean array from one, from "TOP:BOTTOM,LEFT:RIGHT", or from an image's white pixels."""
    if isinstance(roi, str) and (match := _RECTANGLE.fullmatch(roi)):
        top, bottom, left, right = (
            int(text or end) for text, end in zip(match.groups(), (0, shape[0], 0, shape[1]), strict=True)
        )
        if bottom > shape[0] or right > shape[1]:
            raise ValueError(f"roi {roi} exceeds the camera's {shape[0]} rows and {shape[1]} columns")
        region = np.zeros(shape, bool)
        region[top:bottom, left:right] = True
    elif isinstance(roi, str | os.PathLike):
        if not Path(roi).is_file():
            raise ValueError(f"roi must be TOP:BOTTOM,LEFT:RIGHT or an image file, not {os.fspath(roi)!r}")
        image = read_picture(roi, shape, 1).reshape(shape)
        region = image > image.max() / 2
    else:
        values = np.asarray(roi)
        if values.shape != shape:
            raise ValueError(f"roi must have the camera's shape {shape}, not {values.shape}")
        if values.dtype.kind not in "buif" or not np.isin(values, (0, 1)).all():
            raise ValueError("roi must be a boolean array: its values must be True or False")
        region = values.astype(bool)
    if not region.any():
        raise ValueError("roi contains no pixel")
    return region


def combine_valid_pixels(
    roi: NDArray[np.bool_] | None, flat_field: NDArray[np.floating] | None
) -> NDArray[np.bool_] | None:
    """(rows, columns) True where a pixel is inside `roi` and lit; None if all are. Raises ValueError if none is."""
    valid_pixels = np.logical_and(True if roi is None else roi, True if flat_field is None else flat_field > 0)
    if not valid_pixels.any():
        raise ValueError("roi contains no pixel that was lit at calibration")
    return None if valid_pixels.all() else np.asarray(valid_pixels)


def encode_roi(region: NDArray[np.bool_]) -> str:
    """A rectangle as "TOP:BOTTOM,LEFT:RIGHT"; any other region as its packed bits, deflated, in Base64."""
    rows, columns = (np.flatnonzero(region.any(axis=axis)) for axis in (1, 0))
    if region[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].all():
        return f"{rows[0]}:{rows[-1] + 1},{columns[0]}:{columns[-1] + 1}"
    return base64.b64encode(zlib.compress(np.packbits(region).tobytes())).decode()


def decode_roi(text: str, shape: Shape) -> NDArray[np.bool_]:
    if _RECTANGLE.fullmatch(text):
        return parse_roi(text, shape)
    pixel_count = shape[0] * shape[1]
    try:
        packed = zlib.decompressobj().decompress(base64.b64decode(text), pixel_count)
    except zlib.error as error:
        raise ValueError("the stored roi is damaged") from error
    return np.unpackbits(np.frombuffer(packed, np.uint8))[:pixel_count].reshape(shape).astype(bool)
