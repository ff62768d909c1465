"""The DLPC900 as a mask, in its "pattern on the fly" mode."""

import struct
import time
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ...camera import Costs, Description
from ...components import SequencedMask
from ...config import ConfigModel, validate_config
from ...errors import DeviceError
from ...mask_bank import Indices
from ...typing import Array, Shape
from ..panel_mapping import PanelMapping
from .images import BYTES_PER_RUN, FRAMES_PER_IMAGE, encode_image, render_stripes
from .link import MAX_PAYLOAD_BYTES, Command, HidLink

_PANELS = {1: ("DLP6500", (1080, 1920)), 5: ("DLP5500", (768, 1024))}  # by DMD type; the others have two controllers
_SLOT_COUNT = 400
_MIN_FIRMWARE_VERSION = 5  # the first that reorders the table
_STOP, _START = b"\x00", b"\x02"
_ON_THE_FLY_MODE = b"\x03"
_ONE_BIT_WHITE = 0x70  # of a table entry: 1 bit deep, all LEDs, no trigger input, not cleared after its exposure
_DEFAULT_PULSE_MICROSECONDS = 20
_MAX_EDGE_DELAY_MICROSECONDS = 20_000
_USB_BYTES_PER_SECOND = 64_000  # one report each millisecond
_COMMAND_SECONDS = 0.003  # with its error check


class Dlpc900(SequencedMask):
    """Slot k is frame k % 24 of image k // 24. Images are kept on the host, and sent when a sequence needs them.

    The controller takes its table and its images only as a whole, so one changed image replaces all that it holds.
    """

    max_sequence_length = (MAX_PAYLOAD_BYTES - 6) // 2

    class Options(ConfigModel):
        index: NonNegativeInt = 0  # among the connected controllers
        cell: PositiveInt | None = None  # mirrors per side of a mask pixel; the maximum by default
        settle: NonNegativeFloat = 0.02  # seconds from requesting a mask until the mirrors are stable
        frame_time: float = Field(0.005, ge=105e-6, le=1)  # seconds between masks, when they trigger the detector

    def __init__(self, shape: Shape, **options: Any) -> None:
        config = validate_config(options, self.Options, "dlpc900")
        self._settling_time = config.settle
        self._frame_microseconds = round(config.frame_time * 1e6)
        self._images: dict[int, NDArray[np.uint32]] = {}
        self._changed_images: set[int] = set()
        self._resident_images: list[int] = []  # in the controller's order
        self._link = HidLink(config.index)
        with ExitStack() as cleanup:
            cleanup.callback(self._link.close)
            name, panel_shape = self._identify_panel()
            self._mapping = mapping = PanelMapping(shape, panel_shape, config.cell)
            self._configure_trigger()
            cleanup.pop_all()
        image_bytes = BYTES_PER_RUN * mapping.cell * shape[0] * shape[1]  # of grey masks; binary ones need less
        upload_seconds = _COMMAND_SECONDS + image_bytes / FRAMES_PER_IMAGE / _USB_BYTES_PER_SECOND
        self.description = Description(
            f"DLPC900 {name}",
            mapping.shape,
            levels=mapping.cell + 1,
            stored_masks=_SLOT_COUNT,
            costs=Costs(config.frame_time, batch=config.settle + 3 * _COMMAND_SECONDS, upload=upload_seconds),
            settings={"cell": mapping.cell, "settle": config.settle, "frame_time": config.frame_time},
        )

    def _identify_panel(self) -> tuple[str, Shape]:
        minor, major = self._link.send_query(Command.VERSION)[2:4]
        if major < _MIN_FIRMWARE_VERSION:
            raise DeviceError(
                f"DLPC900: its firmware is {major}.{minor}: update it to {_MIN_FIRMWARE_VERSION}.0 or later"
            )
        if (dmd_type := self._link.send_query(Command.DMD_TYPE)[0]) not in _PANELS:
            raise DeviceError(f"DLPC900: DMD type {dmd_type} is not supported, only the DLP6500 and the DLP5500")
        return _PANELS[dmd_type]

    def _configure_trigger(self) -> None:
        """Widen the pulse of trigger output 2 to half a frame."""
        delay = min(self._frame_microseconds // 2 - _DEFAULT_PULSE_MICROSECONDS, _MAX_EDGE_DELAY_MICROSECONDS)
        self._link.send_command(Command.START_STOP, _STOP)  # unchecked: it is an error in video mode
        self._link.execute_command(Command.DISPLAY_MODE, _ON_THE_FLY_MODE)
        self._link.execute_command(Command.TRIGGER_OUT_2, struct.pack("<?hh", False, 0, delay))

    def upload_masks(self, first_slot: int, masks: Array) -> None:
        for slot, mask in enumerate(masks, first_slot):
            index, bit = divmod(slot, FRAMES_PER_IMAGE)
            stripes = render_stripes(mask, self._mapping.cell).astype(np.uint32)
            self._changed_images.add(index)
            self._images[index] = self._images.get(index, 0) & ~np.uint32(1 << bit) | stripes << bit

    def flush_uploads(self) -> None:
        self._link.execute_command(Command.START_STOP, _STOP)
        self._send_images(sorted(self._images))

    def show_slot(self, slot: int) -> None:
        self._order_table(np.array([slot]), frame_count=0)
        self.start_sequence()
        time.sleep(self._settling_time)

    def prepare_sequence(self, slots: Indices) -> None:
        self._order_table(slots, frame_count=len(slots))

    def start_sequence(self) -> None:
        self._link.execute_command(Command.START_STOP, _START)

    def _order_table(self, slots: Indices, frame_count: int) -> None:
        """Stop the display, and set it to play `slots` for `frame_count` frames, or indefinitely for 0."""
        self._link.execute_command(Command.START_STOP, _STOP)
        images, bits = np.divmod(slots, FRAMES_PER_IMAGE)
        required = set(images.tolist())
        if required & self._changed_images:  # new masks, as in every adaptive batch: leave out the old ones
            self._send_images(sorted(required | self._changed_images))
        elif not required.issubset(self._resident_images):  # old masks are in use again
            self._send_images(sorted(self._images))
        entries = np.searchsorted(self._resident_images, images) * FRAMES_PER_IMAGE + bits
        payload = struct.pack("<HI", len(slots), frame_count) + entries.astype("<u2").tobytes()
        self._link.execute_command(Command.TABLE_ORDER, payload)

    def _send_images(self, indices: list[int]) -> None:
        """Replace the controller's table and images by the images with these ascending indices."""
        link = self._link
        self._resident_images = []
        link.execute_command(Command.DISPLAY_MODE, _ON_THE_FLY_MODE)
        entry_count = min(len(indices) * FRAMES_PER_IMAGE, _SLOT_COUNT)
        exposure = self._frame_microseconds.to_bytes(3, "little")
        for entry in range(entry_count):
            position, bit = divmod(entry, FRAMES_PER_IMAGE)
            # The padding is a dark time of 0, and the flag that leaves trigger output 2 enabled.
            payload = struct.pack("<H3sB4xH", entry, exposure, _ONE_BIT_WHITE, bit << 11 | position)
            link.execute_command(Command.TABLE_ENTRY, payload)
        link.execute_command(Command.TABLE_SIZE, struct.pack("<HI", entry_count, 0))
        chunk_size = MAX_PAYLOAD_BYTES - 2
        for position, index in reversed(list(enumerate(indices))):  # the controller requires this order
            data = encode_image(self._images[index], self._mapping)
            link.execute_command(Command.IMAGE_START, struct.pack("<HI", position, len(data)))
            for start in range(0, len(data), chunk_size):
                chunk = data[start : start + chunk_size]
                link.send_command(Command.IMAGE_DATA, struct.pack("<H", len(chunk)) + chunk)
            link.check_error(Command.IMAGE_DATA)
        self._resident_images = indices
        self._changed_images.clear()

    def close(self) -> None:
        with suppress(DeviceError):
            # One blank image is quicker to send than the stored ones.
            self.slots.clear()
            self._images.clear()
            self._changed_images.clear()
            self.show(np.zeros(self._mapping.shape))
            self._link.execute_command(Command.START_STOP, _STOP)
        self._link.close()
