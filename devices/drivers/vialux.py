"""A ViALUX DMD, through ALP4lib. Each mask is one binary frame, with grey levels from spatial dithering."""

import ctypes
import io
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from ..camera import Costs, Description
from ..components import SequencedMask
from ..config import ConfigModel, validate_config
from ..errors import DeviceError
from ..extras import import_optional
from ..mask_bank import Indices
from ..typing import Array, Shape
from .panel_mapping import PanelMapping

_USB_SECONDS_PER_MIRROR = 1 / 8 / 35e6  # one bit each, over USB 2
_RENDER_SECONDS_PER_MIRROR = 4e-10
_FRAMES_PER_UPLOAD = 8  # bounds memory: rendering takes a few bytes per mirror
_PACKED_ROW_BYTES = {1024: 128, 1920: 256}  # by panel width; other panels take one byte per mirror
_MAX_SLOTS = 2**18  # a look-up table entry has 18 bits
_TABLE_LENGTH = 4096


class _FrameTable(ctypes.Structure):
    """ALP's tFlutWrite. ALP4lib declares it with C longs, which have 64 bits on Linux."""

    _fields_ = (("offset", ctypes.c_int32), ("size", ctypes.c_int32), ("frames", ctypes.c_uint32 * _TABLE_LENGTH))


class Vialux(SequencedMask):
    """The DMD's whole memory is one ALP sequence, whose frames the frame look-up table plays in any order."""

    class Options(ConfigModel):
        version: Literal["4.1", "4.2", "4.3", "4.4", "5.0", "5.1"] = "4.3"  # of ViALUX's ALP library
        library: str | None = None  # its directory, if it is not the installer's
        cell: PositiveInt | None = None  # mirrors per side of a mask pixel; the maximum by default
        settle: NonNegativeFloat = 0.005  # seconds from requesting a mask until the mirrors are stable
        frame_time: float = Field(0.005, ge=44e-6, le=1)  # seconds between masks, when they trigger the detector

    def __init__(self, shape: Shape, **options: Any) -> None:
        config = validate_config(options, self.Options, "vialux")
        self._alp = alp = import_optional("ALP4", "vialux")
        self._settling_time = config.settle
        with self._translate_errors(), redirect_stdout(io.StringIO()), ExitStack() as cleanup:
            self._dmd = dmd = _load_library(alp, config)
            dmd.Initialize()
            cleanup.callback(dmd.Free)  # otherwise the device stays allocated
            self._mapping = PanelMapping(shape, (dmd.nSizeY, dmd.nSizeX), config.cell)
            capacity = min(dmd.DevInquire(alp.ALP_AVAIL_MEMORY), _MAX_SLOTS)
            self.max_sequence_length = self._query_table_length()
            self._configure_sequence(capacity, round(config.frame_time * 1e6))
            cleanup.pop_all()
        upload_seconds = dmd.nSizeY * dmd.nSizeX * (_USB_SECONDS_PER_MIRROR + _RENDER_SECONDS_PER_MIRROR)
        self.description = Description(
            f"ViALUX {dmd.nSizeY}x{dmd.nSizeX}",
            self._mapping.shape,
            levels=self._mapping.cell**2 + 1,
            stored_masks=capacity,
            costs=Costs(exposure=config.frame_time, batch=config.settle, upload=upload_seconds),
            settings={"cell": self._mapping.cell, "settle": config.settle, "frame_time": config.frame_time},
        )

    def _query_table_length(self) -> int:
        """Return the number of 18-bit entries. ALP4lib's ProjInquire passes an extra argument, so it is bypassed."""
        count = ctypes.c_long()
        if self._dmd._ALPLib.AlpProjInquire(self._dmd.ALP_ID, self._alp.ALP_FLUT_MAX_ENTRIES9, ctypes.byref(count)):
            raise DeviceError("ViALUX DMD: it has no frame look-up table: update the ALP library")
        return min(count.value // 2, _TABLE_LENGTH)

    def _configure_sequence(self, capacity: int, frame_microseconds: int) -> None:
        alp = self._alp
        dmd = self._dmd
        dmd.SeqAlloc(nbImg=capacity, bitDepth=1)
        dmd.SeqControl(alp.ALP_BIN_MODE, alp.ALP_BIN_UNINTERRUPTED)  # no dark phase; SetTiming puts it in effect
        dmd.SeqControl(alp.ALP_FLUT_MODE, alp.ALP_FLUT_18BIT)
        if dmd.nSizeX in _PACKED_ROW_BYTES:
            dmd.SeqControl(alp.ALP_DATA_FORMAT, alp.ALP_DATA_BINARY_TOPDOWN)
        dmd.SetTiming(pictureTime=frame_microseconds, synchPulseWidth=frame_microseconds // 2)

    def upload_masks(self, first_slot: int, masks: Array) -> None:
        row_bytes = _PACKED_ROW_BYTES.get(self._dmd.nSizeX)
        with self._translate_errors():
            self._dmd.Halt()  # a sequence cannot be modified while it is displayed
            for start in range(0, len(masks), _FRAMES_PER_UPLOAD):
                mirrors = self._mapping.render_dithered(masks[start : start + _FRAMES_PER_UPLOAD])
                if row_bytes:
                    frames = np.zeros((*mirrors.shape[:2], row_bytes), np.uint8)
                    frames[..., : mirrors.shape[2] // 8] = np.packbits(mirrors, axis=2)
                else:
                    frames = mirrors * np.uint8(255)
                self._dmd.SeqPut(frames.ctypes.data, PicOffset=first_slot + start, PicLoad=len(frames), dataFormat="C")

    def show_slot(self, slot: int) -> None:
        self.prepare_sequence(np.array([slot]))
        with self._translate_errors():
            self._dmd.Run(loop=True)
        time.sleep(self._settling_time)

    def prepare_sequence(self, slots: Indices) -> None:
        if len(slots) > self.max_sequence_length:  # ALP does not reject an overflow
            raise ValueError(f"a sequence holds {self.max_sequence_length} masks, not {len(slots)}")
        table = _FrameTable(0, len(slots))
        table.frames[: len(slots)] = slots.tolist()
        with self._translate_errors():
            self._dmd.Halt()
            self._dmd.SeqControl(self._alp.ALP_FLUT_ENTRIES9, 2 * len(slots))  # counted in 9-bit entries
            self._dmd.ProjControlEx(self._alp.ALP_FLUT_WRITE_18BIT, ctypes.byref(table))

    def start_sequence(self) -> None:
        with self._translate_errors():
            self._dmd.Run(loop=False)

    def close(self) -> None:
        # On a disconnected DMD each step fails, and the later steps must still run.
        for step in (lambda: self.show(np.zeros(self._mapping.shape)), self._dmd.Halt, self._dmd.Free):
            with suppress(DeviceError), self._translate_errors():
                step()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._alp.ALPError as error:
            raise DeviceError(f"ViALUX DMD: {error}") from error
        except KeyError as error:  # raised by ALP4lib for an error code that has no message
            raise DeviceError(f"ViALUX DMD: error {error}") from error


def _load_library(alp: ModuleType, config: Vialux.Options) -> Any:
    errors = []
    for directory in _list_library_directories(config):
        try:
            return alp.ALP4(config.version, libDir=directory and str(directory))
        except (OSError, ValueError) as error:
            errors.append(error)
    raise DeviceError(
        f"can't load ViALUX's ALP {config.version} library: set `library` to its directory ({errors[0]})"
    ) from errors[0]


def _list_library_directories(config: Vialux.Options) -> list[Path | None]:
    """Return the values of `libDir` to try. None selects ALP4lib's default."""
    is_windows = platform.system() == "Windows"
    if config.library:
        path = Path(config.library)
        directory = path.parent if path.is_file() else path
        return [directory.parent if is_windows and directory.name.lower() == "x64" else directory]  # ALP4lib adds it
    if is_windows:  # ALP4lib knows only one of the installers' two directory names
        registry = import_module("winreg")
        with suppress(OSError):
            key = registry.OpenKey(registry.HKEY_LOCAL_MACHINE, rf"SOFTWARE\ViALUX\ALP-{config.version}")
            root = Path(registry.QueryValueEx(key, "Path")[0])
            return [root / f"ALP-{config.version} {suffix}" for suffix in ("API", "high-speed API")]
    return [None]
