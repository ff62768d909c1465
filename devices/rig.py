"""Rig files: a shape, one mask and one detector, in TOML. Drivers come from the entry points of installed packages."""

from contextlib import ExitStack
from importlib.metadata import entry_points
from os import PathLike, fspath
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, PositiveInt, create_model

from .camera import Camera
from .components import Detector, Mask, SequencedMask
from .config import ConfigModel, parse_shape, read_toml, validate_config
from .errors import suggest_choice
from .paired_camera import PairedCamera
from .typing import Shape, validate_shape

_BASE_CLASSES = {"mask": Mask, "detector": Detector}


class _RigFile(ConfigModel):
    shape: Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(parse_shape), AfterValidator(validate_shape)]
    mask: dict[str, Any]
    detector: dict[str, Any]


class DriverConfig(NamedTuple):
    name: str
    driver: type
    options: ConfigModel

    def open_driver(self, *arguments: object) -> Any:
        return self.driver(*arguments, **self.options.model_dump())


class RigConfig(NamedTuple):
    shape: Shape
    mask: DriverConfig
    detector: DriverConfig


def read_rig(path: str | PathLike[str]) -> RigConfig:
    """Validate a rig file, without opening any device. Only the two drivers that it names are imported."""
    source = fspath(path)
    content = read_toml(path, _RigFile)
    mask = _configure_driver("mask", content.mask, source)
    detector = _configure_driver("detector", content.detector, source)
    if getattr(detector.options, "triggered", False) and not issubclass(mask.driver, SequencedMask):
        raise ValueError(f"{source}: detector.{detector.name} is triggered, but mask.{mask.name} has no trigger output")
    return RigConfig(content.shape, mask, detector)


def open_rig(path: str | PathLike[str]) -> Camera:
    rig = read_rig(path)
    with ExitStack() as cleanup:
        detector = rig.detector.open_driver()  # first, because a projector's window could hide its error
        cleanup.callback(detector.close)
        mask = rig.mask.open_driver(rig.shape)
        cleanup.callback(mask.close)
        camera = PairedCamera(mask, detector)
        cleanup.pop_all()
    return camera


def _configure_driver(role: str, tables: dict[str, Any], source: str) -> DriverConfig:
    """Load the driver that `tables` names for `role`, "mask" or "detector", and validate its options."""
    installed = entry_points(group=f"laser_acquisition.{role}s")
    names = sorted(installed.names)
    if not names:
        raise ValueError(f"{source}: no {role} driver is registered: install laser-acquisition again with pip")
    if unknown := [name for name in tables if name not in names]:
        raise ValueError(f'{source}: unknown key "{role}.{unknown[0]}": {suggest_choice(unknown[0], names)}')
    if len(tables) != 1:
        raise ValueError(f"{source}: {role}: expected exactly one of the tables {', '.join(names)}")

    (name,) = tables
    targets = {entry.value: entry for entry in installed.select(name=name)}
    if len(targets) > 1:
        raise ValueError(f"{source}: {role}.{name} is registered as {' and '.join(sorted(targets))}: uninstall one")
    (entry,) = targets.values()
    try:
        driver = entry.load()
    except Exception as error:
        raise ImportError(f"{source}: can't import {entry.value} for {role}.{name}: {error}") from error
    if not (isinstance(driver, type) and issubclass(driver, _BASE_CLASSES[role])):
        raise ValueError(f"{source}: {role}.{name} is {entry.value}, which is not a subclass of devices.{role.title()}")

    # Nested as in the file, so that errors give each key's full path.
    table_fields: dict[str, Any] = {name: getattr(driver, "Options", ConfigModel)}
    file_fields: dict[str, Any] = {role: create_model(role, __base__=ConfigModel, **table_fields)}
    config = validate_config({role: tables}, create_model("file", __base__=ConfigModel, **file_fields), source)
    return DriverConfig(name, driver, getattr(getattr(config, role), name))
