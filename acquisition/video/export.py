"""Writers for a video's export formats, selected by file extension. Only an animation is held in memory."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tifffile
from PIL import Image

from devices.typing import Array

from ..io.atomic import PathLike, write_atomically
from ..io.hdf5 import create_hdf5
from ..numerics.display import compute_display_range, convert_to_grey_or_rgb
from ..runs.export.annotations import get_pixel_size

if TYPE_CHECKING:
    from .recording import Video

MAX_ANIMATION_PIXELS = 2**27
_MAX_TIFF_BYTES = 2**32 - 2**25  # beyond this, ImageJ's format has one directory for the whole stack
_MAX_SAMPLED_FRAMES = 50  # for an animation's white level
_FRAME_DURATION_RANGE = 0.02, 0.2  # seconds; browsers slow a faster GIF down, and a time-lapse plays faster than life


def export_video(video: Video, path: PathLike, *, overwrite: bool = False) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in VIDEO_WRITERS:
        raise ValueError(f"unknown video format of {path}: its name must end in one of {' '.join(VIDEO_WRITERS)}")
    if not video:
        raise ValueError(f"there are no frames to export from {video.path}")
    with write_atomically(path, overwrite) as temporary_path:
        VIDEO_WRITERS[suffix](video, temporary_path)


def write_animation(images: Iterable[Array], frame_period: float, path: Path) -> None:
    """`images` are (rows, columns) or (rows, columns, 3), from 0 to 1. `frame_period` is in seconds."""
    first, *others = (Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8)) for image in images)
    duration = round(1000 * np.clip(frame_period, *_FRAME_DURATION_RANGE))
    first.save(path, save_all=True, append_images=others, duration=duration, loop=0, quality=90)


def _compute_frame_period(video: Video) -> float:
    return abs(video[-1].time - video[0].time) / max(len(video) - 1, 1)


def _write_animation(video: Video, path: Path) -> None:
    """An 8-bit preview. White is the white target, or without one the level of the brightest areas."""
    if len(video) > (max_count := MAX_ANIMATION_PIXELS // video.camera.pixel_count):
        raise ValueError(
            f"an animation of this shape has at most {max_count:,} frames, not {len(video):,}: export a .tif or .h5 "
            "file, or a part (--frames START:STOP:STEP, or a slice in Python)"
        )
    samples = video[:: 1 + len(video) // _MAX_SAMPLED_FRAMES]
    min_white = 0 if video.unit == "detector" else 1
    levels = (compute_display_range(frame.image, white=min_white)[1] for frame in samples if frame.image.any())
    white_level = 1 if video.unit == "white" else max(levels, default=1)
    images = (convert_to_grey_or_rgb(frame.image) / white_level for frame in video)
    write_animation(images, _compute_frame_period(video), path)


def _write_tiff(video: Video, path: Path) -> None:
    first_image = np.atleast_3d(video[0].image)
    rows, columns, channel_count = first_image.shape
    metadata = video.settings.get("metadata", {})
    info = {"ending": video.ending, "unit": video.unit, "wavelengths": video.settings.get("wavelengths")}
    pixel_size = get_pixel_size(metadata)
    tifffile.imwrite(
        path,
        (page for frame in video for page in np.moveaxis(np.atleast_3d(frame.image), 2, 0)),
        shape=(len(video), channel_count, rows, columns),
        dtype=np.float32,
        imagej=True,
        truncate=len(video) * (first_image.nbytes + 256 * channel_count) > _MAX_TIFF_BYTES,
        resolution=(1 / pixel_size, 1 / pixel_size) if pixel_size else None,
        metadata={
            "axes": "TCYX",
            "finterval": _compute_frame_period(video),
            "Info": json.dumps(info | {"metadata": metadata}, indent=1),
            **({"unit": "um"} if pixel_size else {}),
        },
    )


def _write_npy(video: Video, path: Path) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(video), *video[0].image.shape)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(frame.image.tobytes() for frame in video)


def _write_hdf5(video: Video, path: Path) -> None:
    image_shape = video[0].image.shape
    exposure_count = video.settings["exposures"]
    with create_hdf5(path) as (file, raise_write_error):
        file.attrs.update(ending=video.ending, calibrated=video.calibrated, unit=video.unit)
        file.attrs["settings"] = json.dumps(video.settings)
        file["valid_pixels"] = video.valid_pixels
        layouts = {
            "images": (image_shape, np.float32),
            "frame_times": ((), float),
            "expected_errors": ((), float),
            "mask_indices": ((exposure_count,), np.int64),
            "readings": ((exposure_count, video.camera.channels), float),
            "times": ((exposure_count,), float),
            "valid": ((exposure_count,), bool),
        }
        datasets = [file.create_dataset(name, (len(video), *shape), dtype) for name, (shape, dtype) in layouts.items()]
        for row, frame in enumerate(video):
            chunks = [(indices, *readings) for indices, readings in video[row : row + 1].iterate_readings()]
            columns = map(np.concatenate, zip(*chunks, strict=True))
            for dataset, value in zip(datasets, (frame.image, frame.time, frame.expected_error, *columns), strict=True):
                dataset[row] = value
            raise_write_error()


VIDEO_WRITERS: dict[str, Callable[[Video, Path], None]] = {
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".npy": _write_npy,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".gif": _write_animation,
    ".webp": _write_animation,
    ".png": _write_animation,
}
