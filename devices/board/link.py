"""The host side of the protocol: sessions, a sliding request window, timeouts and retransmission."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ..errors import DeviceError
from ..firmware import wire

REPLY_TIMEOUT = 6.0  # seconds allowed for a boot, a reconnection or a stall
_MIN_ATTEMPTS = 25  # extends the timeout on a link where these take longer
_RETRANSMIT_MARGIN = 0.1  # seconds by which a reply may be late before retransmission
_HELLO_INTERVAL = 0.2


class Port(Protocol):
    """A bidirectional byte stream with a clock. A disconnected port raises OSError."""

    name: str

    def write(self, data: bytes) -> None: ...

    def read(self, timeout: float) -> bytes:
        """Return the available bytes, possibly none. May return before `timeout` seconds."""

    def reopen(self) -> None:
        """Try to reopen the port after a short delay."""

    def write_periodically(self, data: bytes) -> None:
        """Write `data` periodically in the background, until the port is closed."""

    def clock(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def close(self) -> None: ...


class Request(NamedTuple):
    kind: int
    body: bytes = b""
    duration: float = 0.0  # expected seconds to execute the request and send its reply


class BoardReset(DeviceError):
    """The board rebooted during the session, and lost its state."""


class Link:
    """Exactly-once, in-order execution of requests over a port that may corrupt, delay or drop bytes."""

    def __init__(self, port: Port, session_id: int) -> None:
        self.port = port
        self.latency = self.byte_time = 0.0  # seconds; set from the board's info after the handshake
        self._session_id = session_id
        self._parser = wire.Parser(wire.MAX_REPLY_BODY)
        self._port_error: OSError | None = None

    def open_session(self) -> bytes:
        """Perform the handshake for a new session, and return the board's info as JSON."""
        self._session_id = (self._session_id + 1) % 2**32
        self._next_sequence_number = 1
        self._first_received = b""
        deadline = self.port.clock() + REPLY_TIMEOUT
        send_times: list[float] = []
        while (now := self.port.clock()) < deadline:
            if not send_times or now >= send_times[-1] + _HELLO_INTERVAL:
                self._send_frames(wire.frame(self._session_id, len(send_times), wire.HELLO))
                send_times.append(now)
            for attempt, kind, body in self._receive_replies(_HELLO_INTERVAL):
                if kind == wire.HELLO_ACK and attempt < len(send_times):
                    return self._parse_handshake(body, send_times[attempt])
        if self._port_error:
            raise self._make_timeout_error()
        reason = (
            f"received {self._first_received[:60]!r}, which is not this protocol"
            if self._first_received
            else "no response"
        )
        raise DeviceError(
            f"no board on {self.port.name}: {reason}. Check the port and the baud rate, and that `laser flash` was run"
        )

    def exchange_requests(self, requests: Sequence[Request]) -> Iterator[bytes]:
        """Yield the reply body for each request, in order.

        After an error, or if the iterator is not exhausted, call `open_session` again.
        """
        first_sequence_number = self._next_sequence_number
        self._next_sequence_number += len(requests)
        in_flight: dict[int, bytes] = {}  # unacknowledged frames, by sequence number
        replies: dict[int, tuple[int, bytes]] = {}
        next_unsent = first_sequence_number
        for sequence_number, request in enumerate(requests, first_sequence_number):
            if sendable := range(next_unsent, min(sequence_number + wire.WINDOW_SIZE, self._next_sequence_number)):
                frames = {
                    index: wire.frame(self._session_id, index, *requests[index - first_sequence_number][:2])
                    for index in sendable
                }
                self._send_frames(b"".join(frames.values()))
                in_flight |= frames
                next_unsent = sendable.stop
            if sequence_number in in_flight:
                self._wait_for_reply(sequence_number, request.duration, in_flight, replies)
            kind, body = replies.pop(sequence_number)
            if kind != wire.DONE:
                raise DeviceError(f"the board on {self.port.name} failed: {body.decode(errors='replace')}")
            yield body

    def close_session(self) -> None:
        """Make the board abort its work and blank its mask. If the frame is lost, its idle timeout blanks the mask."""
        self._send_frames(wire.frame(self._session_id, 0, wire.CLOSE))
        self.port.sleep(self.latency)

    def _wait_for_reply(
        self, expected_number: int, duration: float, in_flight: dict[int, bytes], replies: dict[int, tuple[int, bytes]]
    ) -> None:
        round_trip = _RETRANSMIT_MARGIN + self.latency + self.byte_time * sum(map(len, in_flight.values()))
        now = self.port.clock()
        retry_time = now + duration + round_trip
        deadline = now + 2 * duration + max(REPLY_TIMEOUT, _MIN_ATTEMPTS * round_trip)
        while True:
            for sequence_number, kind, body in self._receive_replies(retry_time - now):
                if kind == wire.UNKNOWN_SESSION:
                    raise self._make_session_error(body)
                if kind != wire.HELLO_ACK and sequence_number in in_flight:
                    del in_flight[sequence_number]
                    replies[sequence_number] = kind, body
            if expected_number in replies:
                return
            now = self.port.clock()
            if now >= retry_time:
                if retry_time >= deadline:  # not `now`: after a host suspend, retry before timing out
                    raise self._make_timeout_error()
                self._send_frames(b"".join(in_flight.values()))
                deadline += max(0.0, now - retry_time - round_trip)
                retry_time = now + round_trip

    def _send_frames(self, data: bytes) -> None:
        try:
            self.port.write(data)
        except OSError as error:
            self._port_error = self._port_error or error

    def _receive_replies(self, timeout: float) -> list[tuple[int, int, bytes]]:
        """Return this session's replies received within `timeout` seconds. Reopens a disconnected port."""
        try:
            if self._port_error:
                self.port.reopen()
                self._port_error = None
            data = self.port.read(timeout)
        except OSError as error:
            self._port_error = self._port_error or error
            return []
        self._first_received = self._first_received or data
        return [
            (sequence_number, kind, body)
            for session_id, sequence_number, kind, body in self._parser.feed(data)
            if session_id == self._session_id and kind >= wire.DONE  # a looped-back port returns our own requests
        ]

    def _parse_handshake(self, body: bytes, send_time: float) -> bytes:
        if body[:1] != bytes([wire.VERSION]) or len(body) < 13:
            raise DeviceError(f"the board on {self.port.name} uses a different protocol version: run `laser flash`")
        self._boot_id = body[1:5]
        uptime = struct.unpack_from("<Q", body, 5)[0]
        self.boot_time = send_time - uptime / 1e6  # seconds on the host's clock
        return body[13:]

    def _make_session_error(self, body: bytes) -> DeviceError:
        if body[1:5] == self._boot_id:
            return DeviceError(f"another program has taken over the board on {self.port.name}")
        return BoardReset(f"the board on {self.port.name} was reset")

    def _make_timeout_error(self) -> DeviceError:
        if self._port_error:
            return DeviceError(f"{self.port.name} was disconnected, and could not be reopened ({self._port_error})")
        return DeviceError(f"the board on {self.port.name} stopped responding: check its cable and power")
