"""Opens a lab's own camera, by calling the function that FILE.py:FUNCTION or MODULE:FUNCTION names."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from .camera import Camera
from .errors import DeviceError, suggest_choice

_URL_PATTERN = re.compile(r"[a-z][a-z\d+.-]+://", re.IGNORECASE)
_WINDOWS_DEVICE_PATTERN = re.compile(r"[a-z]|com\d+", re.IGNORECASE)  # a drive letter or a serial port


class Factory(NamedTuple):
    source: str  # the path of a .py file, or a module's name
    function: str

    @property
    def is_file(self) -> bool:
        return self.source.lower().endswith(".py")

    def __str__(self) -> str:
        return f"{self.source}:{self.function}"


def parse_factory(port: str) -> Factory | None:
    """Return the factory that `port` names, or None for a serial port or a URL."""
    if _URL_PATTERN.match(port):
        return None
    source, _, function = port.removesuffix("()").rpartition(":")
    factory = Factory(source, function)
    is_module = all(map(str.isidentifier, source.split("."))) and not _WINDOWS_DEVICE_PATTERN.fullmatch(source)
    if port.lower().endswith(".py") or (factory.is_file and not function.isidentifier()):
        path = source if factory.is_file else port
        raise ValueError(f"port {port} must also name the function that returns the camera, as in {path}:open_camera")
    return factory if function.isidentifier() and (factory.is_file or is_module) else None


def call_factory(factory: Factory, directory: Path) -> Camera:
    """Import `factory.source`, relative to `directory`, and return the camera from its function."""
    path = directory / Path(factory.source).expanduser()
    if factory.is_file and not path.is_file():
        raise ValueError(f"there is no file {path}")
    # Appended, so that a lab's file named like an installed module does not shadow it.
    if (search_path := str((path.parent if factory.is_file else directory).resolve())) not in sys.path:
        sys.path.append(search_path)
    with _translate_errors(factory):
        module = _execute_file(path.resolve()) if factory.is_file else import_module(factory.source)

    function = getattr(module, factory.function, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        suggestion = f": {suggest_choice(factory.function, names)}" if names else ""
        raise ValueError(f"{factory.source} has no function {factory.function}{suggestion}")
    with _translate_errors(factory):
        camera = function()
    if not isinstance(camera, Camera):
        raise ValueError(f"{factory} must return a Camera, such as a CallbackCamera, not {camera!r:.60}")
    return camera


def _execute_file(path: Path) -> ModuleType:
    name = f"_laser_rig_{path.stem.replace('.', '_')}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)  # dataclasses and pickle look the module up by name
    loader.exec_module(module)
    return module


@contextmanager
def _translate_errors(factory: Factory) -> Iterator[None]:
    """Report an exception in the lab's code as a DeviceError, with the line that raised it."""
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).parent != Path(__file__).parent and "importlib" not in frame.filename
        ]
        location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise DeviceError(f"can't open {factory}: {type(error).__name__}: {error}{location}") from error
