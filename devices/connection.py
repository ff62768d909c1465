"""Opens a camera from a port name, a URL, a rig file or a factory function."""

from os import PathLike, fspath
from pathlib import Path

from .camera import Camera
from .factory import call_factory, parse_factory


def connect(port: str | PathLike[str], *, directory: str | PathLike[str] = ".") -> Camera:
    """Open a camera. Relative file names start from `directory`.

    `port` is a board's serial port or pyserial URL, a .toml rig file, or FILE.py:FUNCTION or MODULE:FUNCTION, where
    the function takes no arguments and returns a Camera.
    """
    name = fspath(port)
    if is_rig_file(name):
        from .rig import open_rig

        return open_rig(Path(directory, name))
    if factory := parse_factory(name):
        return call_factory(factory, Path(directory))
    from .board import open_board

    return open_board(name)


def is_rig_file(port: str) -> bool:
    return port.lower().endswith(".toml")
