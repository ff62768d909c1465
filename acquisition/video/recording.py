"""A recorded video, whose frames are read from its file on access."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description, Readings
from devices.mask_bank import Indices

from ..calibration.calibration import Unit
from ..io.atomic import PathLike
from .export import export_video
from .frame import Frame
from .video_file import VideoFile


@dataclass(frozen=True, eq=False)
class Video(Sequence[Frame]):
    """A sequence of frames. A slice is a `Video` too."""

    path: Path
    indices: range  # of its frames in the file
    ending: str  # "complete", "stopped" by the caller, "interrupted", "unfinished" after a kill, or "failed: " and why
    notes: tuple[str, ...]  # about the file; each frame has its own
    unit: Unit  # as on a `Result`; if "relative", the scene's mean was 0.5 at the start
    camera: Description = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)  # "exposures" is the count for each frame
    valid_pixels: NDArray[np.bool_] = field(repr=False)  # (rows, columns) True where lit and inside the roi

    @property
    def calibrated(self) -> bool:
        return self.unit != "relative"

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> Video: ...
    def __getitem__(self, index: int | slice) -> Frame | Video:
        if isinstance(index, slice):
            return replace(self, indices=self.indices[index])
        if not -len(self) <= index < len(self):
            raise IndexError(f"frame {index} is out of range: the video has {len(self)} frames")
        with closing(VideoFile(self.path)) as file:
            return file.read_frame(self.indices[index], self.camera.shape)

    def iterate_readings(self) -> Iterator[tuple[Indices, Readings]]:
        """Yield the masks' indices in their bank, and their raw readings, in chunks, frame by frame."""
        exposure_count = self.settings["exposures"]
        with closing(VideoFile(self.path)) as file:
            for index in self.indices:
                yield from file.iterate_readings(index * exposure_count, (index + 1) * exposure_count)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a stack as .tif or .npy, frames and readings as .h5, or an animation as .gif, .webp or .png."""
        export_video(self, path, overwrite=overwrite)


def is_video(path: PathLike) -> bool:
    with closing(VideoFile(path)) as file:
        return file.is_video()


def load_video(path: PathLike) -> Video:
    """Open a file that `acquire_video` recorded, however it ended. It needs neither the camera nor the model."""
    with closing(VideoFile(path)) as file:
        if not file.is_video():
            raise ValueError(f"{path} is a still picture's run, not a video: open it with load_run")
        return Video(Path(path).absolute(), **file.read_header())
