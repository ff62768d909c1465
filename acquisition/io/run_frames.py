"""The pictures of earlier runs, as training images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from ..numerics.display import compute_display_range, convert_to_grey_or_rgb
from .atomic import PathLike
from .image_decoders import SUFFIXES

_MAX_VIDEO_FRAMES = 100  # of each video; neighbouring frames add little


@runtime_checkable
class PictureResult(Protocol):
    """The part of a `Result` that is read here."""

    @property
    def image(self) -> Array: ...
    @property
    def valid_pixels(self) -> NDArray[np.bool_]: ...
    @property
    def ending(self) -> str: ...
    @property
    def unit(self) -> str: ...


class IncompleteRunError(ValueError):
    pass


def is_run(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".run" and not Path(source).is_dir()
    return isinstance(source, PictureResult)


def select_image_files(files: list[Path]) -> list[Path]:
    """Return the runs and the images. An image with a run's name is its export, and would duplicate it."""
    run_stems = {file.with_suffix("") for file in files if is_run(file)}
    images = [file for file in files if file.suffix.lower() in SUFFIXES and file.with_suffix("") not in run_stems]
    return sorted([*images, *filter(is_run, files)])


def iterate_run_frames(source: PictureResult | PathLike) -> Iterator[Array]:
    """Yield a complete run's picture, or evenly spaced frames of a video, as (rows, columns[, 3])."""
    from ..replaying import load_run  # higher layers, which import this one
    from ..video.recording import is_video, load_video

    if not isinstance(source, PictureResult) and is_video(source):
        video = load_video(source)
        for frame in video[::-1][:: -(-len(video) // _MAX_VIDEO_FRAMES) or 1]:  # the first frames are the coarsest
            yield _prepare_image(frame.image, video.valid_pixels, video.unit)
        return
    result = source if isinstance(source, PictureResult) else load_run(source)
    if result.ending != "complete":
        raise IncompleteRunError(f"{'a run' if source is result else source} is not complete ({result.ending})")
    yield _prepare_image(result.image, result.valid_pixels, result.unit)


def _prepare_image(image: Array, valid_pixels: NDArray[np.bool_], unit: str) -> Array:
    """Clip outliers, so that they set no scale. The detector's unit becomes relative, with a mean of 0.5."""
    image = convert_to_grey_or_rgb(image)
    if unit == "detector":
        image = image / (2 * np.abs(image[valid_pixels]).mean() or 1)
    return np.clip(image, *compute_display_range(image, valid_pixels, white=1))
