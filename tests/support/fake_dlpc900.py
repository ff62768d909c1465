"""A fake DLPC900 with a DLP5500, in place of hidapi's device. It rejects commands sent in the wrong state."""

import io
import struct
from collections import deque

import numpy as np

PANEL_SHAPE = 768, 1024


def decode_image(data):
    """Return the (rows, columns) 24-bit pixels of an image with enhanced run-length encoding."""
    signature, width, height, size = struct.unpack_from("<4sHHI", data)
    assert (signature, size, data[25]) == (b"Spld", len(data) - 48, 2)
    stream = io.BytesIO(data[48:])

    def read_length(first_byte):
        return first_byte if first_byte < 128 else first_byte - 128 + 128 * stream.read(1)[0]

    pixels = np.zeros((height, width), np.uint32)
    row = column = 0
    while True:
        if control := stream.read(1)[0]:
            length = read_length(control)
            pixels[row, column : column + length] = int.from_bytes(stream.read(3), "big")
        elif stream.read(1) == b"\x00":
            assert column == width
            row, column = row + 1, 0
            continue
        elif length := read_length(stream.read(1)[0]):
            assert row > 0
            pixels[row, column : column + length] = pixels[row - 1, column : column + length]
        else:
            assert row == height
            return pixels
        column += length


class FakeDlpc900:
    """`read_pixels` returns the central 48×64 mirrors: a 12×16 mask with cells of 4."""

    def __init__(self):
        self.version = 6
        self.dmd_type = 5
        self.is_open = self.is_running = self.is_looping = False
        self.is_connected = True
        self.image_count = self.start_count = 0
        self.on_write = lambda: None
        self.replies = deque()
        self._received = b""
        self._error = 0
        self._mode = 0
        self._played = []

    def open_path(self, path):
        assert path == b"commands"
        if self.is_open:
            raise OSError("open failed")
        self.is_open = True

    def close(self):
        self.is_open = False

    def read(self, size, timeout_ms):
        return list(self.replies.popleft()) if self.replies else []

    def write(self, report):
        if not self.is_connected:
            return -1
        assert (len(report), report[0]) == (65, 0)
        self._received += report[1:]
        flags, sequence_number, length, command = struct.unpack_from("<BBHH", self._received)
        assert length + 4 <= 512
        if len(self._received) >= length + 4:
            payload, self._received = self._received[6 : length + 4], b""
            if flags & 0x80:
                data = self._answer_query(command)
                self.replies.append((struct.pack("<BBH", flags, sequence_number, len(data)) + data).ljust(64, b"\0"))
            else:
                self._error = self._execute_command(command, payload) or 0
        self.on_write()
        return 65

    def _answer_query(self, command):
        return {
            0x0100: bytes([self._error]),
            0x0101: b"rejected by the fake\0",
            0x0205: bytes([0, 0, 1, self.version]),
            0x0206: bytes([self.dmd_type]),
        }[command]

    def _execute_command(self, command, payload):
        """Return an error code, or None."""
        if (self.is_running and command != 0x1A24) or (self._mode != 3 and command != 0x1A1B):
            return 5
        match command:
            case 0x1A1B:
                (self._mode,) = payload
                self._entries, self.images, self._order, self._entry_count = {}, {}, [], 0
            case 0x1A1E:
                _, _, falling_delay = struct.unpack("<Bhh", payload)
                self.pulse_microseconds = 20 + falling_delay
            case 0x1A34:
                index, exposure, flags, dark_time, no_trigger, source = struct.unpack("<H3sB3sBH", payload)
                self.frame_microseconds = int.from_bytes(exposure, "little")
                if index >= 400 or self.frame_microseconds < 105 or flags & 0x8F or any(dark_time) or no_trigger:
                    return 16
                self._entries[index] = source & 0x7FF, source >> 11
            case 0x1A31:
                self._entry_count, _ = struct.unpack("<HI", payload)
            case 0x1A2A:
                self._image_index, self._image_size = struct.unpack("<HI", payload)
                self._image_data = b""
                if not self._entry_count or any(index <= self._image_index for index in self.images):
                    return 17
            case 0x1A2B:
                assert int.from_bytes(payload[:2], "little") == len(payload) - 2
                self._image_data += payload[2:]
                if len(self._image_data) == self._image_size:
                    self.images[self._image_index] = decode_image(self._image_data)[360:408, 480:544].copy()
                    self.image_count += 1
            case 0x1A32:
                count, self._frame_count = struct.unpack_from("<HI", payload)
                self._order = struct.unpack(f"<{count}H", payload[6:])
                if max(self._order) >= self._entry_count:
                    return 15
            case 0x1A24:
                self.is_running = payload == b"\x02"
                self.is_looping = self.is_running and not self._frame_count
                if self.is_running and not self.is_looping:
                    self.start_count += 1
                    self._played += map(self._get_frame, np.resize(self._order, self._frame_count))
        return None

    def _get_frame(self, entry):
        image, bit = self._entries[entry]
        return (self.images[image] >> bit & 1).astype(float)

    @property
    def pulse_count(self):
        return len(self._played)

    def get_played_frames(self, first_pulse):
        return self._played[first_pulse:]

    def read_pixels(self):
        return self._get_frame(self._order[0]) if self.is_looping else np.zeros((48, 64))
