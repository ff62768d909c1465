"""The wire format, shared by the board and the host: SLIP framing with CRC-32. It performs no I/O."""

import struct
from binascii import crc32

VERSION = 1

HELLO, WRITE, EXPOSE, SHOW, READ, COUNT, KEEPALIVE, CLOSE, EXIT = range(1, 10)  # requests
DONE, FAILED, HELLO_ACK, UNKNOWN_SESSION = range(128, 132)  # replies

WINDOW_SIZE = 8  # maximum unacknowledged requests
MAX_REQUEST_BODY = 512  # bytes
MAX_REPLY_BODY = 8192
IDLE_TIMEOUT_US = 2_000_000  # the board blanks its mask after this long without a frame
TRIGGER_TIMEOUT_US = 2_000_000  # maximum wait for a trigger pulse

_HEADER_FORMAT = "<IIB"
_HEADER_SIZE = 9
_CRC_SIZE = 4
FRAME_OVERHEAD = _HEADER_SIZE + _CRC_SIZE + 2

_END = b"\xc0"
# SLIP's two escapes, and one for Ctrl-C, which would stop MicroPython as it boots.
_ESCAPES = ((b"\xdb", b"\xdb\xdd"), (_END, b"\xdb\xdc"), (b"\x03", b"\xdb\xde"))


def frame(session_id: int, sequence_number: int, kind: int, body: bytes = b"") -> bytes:
    data = struct.pack(_HEADER_FORMAT, session_id, sequence_number, kind) + body
    data += struct.pack("<I", crc32(data))
    for raw, escaped in _ESCAPES:
        data = data.replace(raw, escaped)
    return _END + data + _END  # the leading delimiter terminates any preceding noise


class Parser:
    """Extracts valid frames from a byte stream, buffering at most one frame."""

    def __init__(self, max_body_size: int) -> None:
        self._max_frame_size = 2 * (max_body_size + FRAME_OVERHEAD)
        self.partial_frame = b""

    def feed(self, data: bytes) -> list[tuple[int, int, int, bytes]]:
        """Return (session_id, sequence_number, kind, body) for each frame that `data` completes."""
        segments = (self.partial_frame + data).split(_END)
        self.partial_frame = segments.pop()[: self._max_frame_size]
        frames = []
        for segment in segments:
            if _HEADER_SIZE + _CRC_SIZE <= len(segment) < self._max_frame_size:
                for raw, escaped in reversed(_ESCAPES):
                    segment = segment.replace(escaped, raw)
                content = segment[:-_CRC_SIZE]
                if len(content) >= _HEADER_SIZE and struct.pack("<I", crc32(content)) == segment[-_CRC_SIZE:]:
                    session_id, sequence_number, kind = struct.unpack_from(_HEADER_FORMAT, content)
                    frames.append((session_id, sequence_number, kind, content[_HEADER_SIZE:]))
        return frames
