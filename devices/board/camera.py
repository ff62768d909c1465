"""A firmware board as a complete camera: mask and detector."""

import secrets
import struct
from collections.abc import Hashable, Iterator
from functools import partial
from hashlib import sha256

import numpy as np

from ..camera import Camera, Costs, Description, Readings
from ..firmware import wire
from ..mask_bank import IndexedMasks, MaskBank, Masks
from ..packing import get_max_packed_size, pack_mask, to_levels
from ..serial_port import SerialPort
from ..typing import Array
from .link import Port, Request
from .session import MAX_TRANSACTION_SECONDS, Session

_WRITE_CHUNK_SIZE = wire.MAX_REQUEST_BODY - 4  # mask bytes per WRITE request
# Exposures per request. Small, because a batch's first request and last reply do not overlap with any exposure.
_DEFAULT_GROUP_SIZE = 16
_UPLOAD_CHUNK_PIXELS = 2**18  # per transaction of a bank's upload


def open_board(port: str) -> BoardCamera:
    """Open the camera on a serial port or a pyserial URL."""
    return BoardCamera(SerialPort(port), secrets.randbits(32))


class BoardCamera(Camera):
    """Keeps banks and recent masks in the board's mask memory, and requests exposures in groups.

    `token` seeds the session id, which distinguishes this host's requests from those of earlier hosts.
    """

    def __init__(self, port: Port, token: int) -> None:
        self._session = Session(port, token)
        self._update_description()

    def _update_description(self) -> None:
        session = self._session
        board_info = session.board_info
        period = max(board_info.settling + session.integration_time, session.reading_size * board_info.byte)
        in_flight = int(board_info.latency / period) * 2 // wire.WINDOW_SIZE
        limits = (
            max(_DEFAULT_GROUP_SIZE, in_flight),
            wire.MAX_REQUEST_BODY // session.reading_size,
            int(MAX_TRANSACTION_SECONDS / period),
        )
        self._group_size = max(1, min(limits))
        batch_overhead = board_info.latency + board_info.byte * (
            3 * wire.FRAME_OVERHEAD + self._group_size * (4 + session.reading_size) / 2
        )
        overhead_factor = 1 + batch_overhead / MAX_TRANSACTION_SECONDS  # a long batch takes several transactions
        byte_time = board_info.byte * (wire.MAX_REQUEST_BODY + wire.FRAME_OVERHEAD) / _WRITE_CHUNK_SIZE
        max_mask_size = get_max_packed_size(board_info.rows, board_info.columns, board_info.levels)
        self.description = Description(
            board_info.name,
            (board_info.rows, board_info.columns),
            board_info.levels,
            board_info.channels,
            board_info.full_scale,
            stored_masks=board_info.memory // max_mask_size,
            costs=Costs(
                exposure=period * overhead_factor,
                batch=batch_overhead,
                upload=board_info.upload * overhead_factor,
                byte=byte_time * overhead_factor,
            ),
            settings={"integration_time": session.integration_time},
            monitor=board_info.monitor,
        )

    def has_bank(self, bank: MaskBank) -> bool:
        return self._session.has_bank(bank.key)

    def _upload_bank(self, bank: MaskBank) -> Iterator[int]:
        """If the board is reset meanwhile, the bank is not kept, and its missing masks are uploaded on use."""
        memory = self._session.memory

        def build_requests(first_index: int, packed_masks: list[bytes]) -> list[Request]:
            address = memory.allocate_bank_masks(bank, first_index, [len(packed) for packed in packed_masks])
            return [] if address is None else _build_write_requests(address, b"".join(packed_masks))

        index = 0
        for masks in self.description.render_chunks(IndexedMasks(bank, np.arange(len(bank))), _UPLOAD_CHUNK_PIXELS):
            self._session.run_transaction(partial(build_requests, index, [self._pack_mask(mask) for mask in masks]))
            index += len(masks)
            yield len(masks)

    def _expose_indexed(self, masks: IndexedMasks) -> Iterator[Readings]:
        self.load_bank(masks.bank)
        return self._expose(masks)

    def _expose(self, masks: Masks) -> Iterator[Readings]:
        chunks: list[Readings] = []

        def build_requests() -> list[Request]:
            return self._build_exposure_requests(masks[sum(len(chunk.times) for chunk in chunks) :])

        def handle_reply(reply: bytes) -> None:
            if reply:
                chunks.append(self._session.parse_readings(reply))

        while len(masks):
            try:
                self._session.run_transaction(build_requests, handle_reply)
            finally:  # also yield the readings taken before an exception
                if chunks:
                    readings = Readings.concatenate(chunks)
                    masks = masks[len(readings.times) :]
                    chunks = []
                    yield readings

    def _build_exposure_requests(self, masks: Masks) -> list[Request]:
        """Build one transaction's requests, for a prefix of the (exposures, rows, columns) `masks`."""
        requests, addresses, durations = self._allocate_masks(masks)
        for start in range(0, len(addresses), self._group_size):
            group = addresses[start : start + self._group_size]
            body = struct.pack(f"<{1 + len(group)}I", self._session.integration_us, *group)
            requests.append(Request(wire.EXPOSE, body, sum(durations[start : start + self._group_size])))
        return requests

    def _allocate_masks(self, masks: Masks) -> tuple[list[Request], list[int], list[float]]:
        """Allocate memory for as many of `masks` as fit in one transaction and in the mask memory.

        Returns the WRITE requests, and each mask's address and exposure duration in seconds.
        """
        memory = self._session.memory
        board_info = self._session.board_info
        costs = self.description.costs
        payload = bytearray()
        total_duration = 0.0
        addresses: list[int] = []
        durations: list[float] = []
        for row in range(len(masks)):
            key: Hashable
            if isinstance(masks, IndexedMasks):
                key = masks.bank.key, int(masks.indices[row])
            else:
                key = sha256(to_levels(masks[row], board_info.levels).tobytes()).digest()
            if key not in memory.addresses:
                packed = self._pack_mask(self.description.render_masks(masks[row : row + 1])[0])
                if len(packed) > memory.free_size:
                    if addresses:
                        break
                    memory.clear_cache()
                memory.allocate_mask(key, len(packed))
                payload += packed
                total_duration += costs.byte * len(packed)
            addresses.append(memory.addresses[key])
            durations.append(costs.exposure + costs.upload * (addresses[-1] in memory.undisplayed))
            memory.undisplayed.discard(addresses[-1])
            total_duration += durations[-1]
            if total_duration + costs.exposure > MAX_TRANSACTION_SECONDS:
                break
        return _build_write_requests(memory.free_address - len(payload), payload), addresses, durations

    def _pack_mask(self, mask: Array) -> bytes:
        return pack_mask(to_levels(mask, self._session.board_info.levels))

    def _show(self, mask: Array) -> None:
        def build_requests() -> list[Request]:
            requests, (address,), (duration,) = self._allocate_masks(mask[None])
            return [*requests, Request(wire.SHOW, struct.pack("<I", address), duration)]

        self._session.run_transaction(build_requests)
        self._session.start_keepalive()

    @property
    def integration_time(self) -> float:
        return self._session.integration_time

    @integration_time.setter
    def integration_time(self, seconds: float) -> None:
        self._session.set_integration_time(seconds)
        self._update_description()

    def clock(self) -> float:
        return self._session.port.clock()

    def wait(self, seconds: float) -> None:
        self._session.port.sleep(seconds)

    def close(self) -> None:
        self._session.close()


def _build_write_requests(address: int, payload: bytes | bytearray) -> list[Request]:
    return [
        Request(wire.WRITE, struct.pack("<I", address + offset) + payload[offset : offset + _WRITE_CHUNK_SIZE])
        for offset in range(0, len(payload), _WRITE_CHUNK_SIZE)
    ]
