"""One picture of a video."""

from dataclasses import dataclass, field

from devices.typing import Array


@dataclass(frozen=True, eq=False)
class Frame:
    index: int  # from 0
    time: float  # seconds on the camera's clock, from the start of the video to the middle of this frame's exposures
    expected_error: float  # rms over the valid pixels, in the image's unit
    exposures: int  # taken from the start of the video to the end of this frame
    image: Array = field(repr=False)  # (rows, columns), or (rows, columns, channels); float32
    notes: tuple[str, ...] = ()  # messages for the user


def drop_single_channel(cube: Array) -> Array:
    return cube[..., 0] if cube.shape[2] == 1 else cube
