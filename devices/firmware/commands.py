"""The non-blocking command loop: `feed` it received bytes, and call `poll` after the delay that it returns."""

import json
import struct

from . import masks, wire
from .board import TICK_PERIOD, Board

try:  # noqa: SIM105
    from collections.abc import Callable, Iterator
except ImportError:  # MicroPython has neither this nor contextlib, and skips annotations
    pass

_MAX_POLL_INTERVAL_US = 500_000  # far less than TICK_PERIOD, so that no wraparound is missed


class Firmware:
    """Executes each request of a session exactly once, by sequence number, regardless of arrival order."""

    _job: "Iterator[int] | None"  # the request being executed
    _due_time: int  # uptime of its next step, in microseconds

    def __init__(self, board: Board, send: "Callable[[bytes], object]", boot_id: int) -> None:
        self.running = True
        self._board = board
        self._send = send
        self._boot_id = boot_id
        self._parser = wire.Parser(wire.MAX_REQUEST_BODY)
        self._ticks = board.ticks()
        self._uptime = 0
        self._last_frame_time = 0
        self._reset_session(None)

    def feed(self, data: bytes) -> None:
        """Process bytes from the host. Call `poll` afterwards."""
        for session_id, sequence_number, kind, body in self._parser.feed(data):
            self._last_frame_time = self._update_uptime()
            if kind == wire.EXIT:
                self._reset_session(None)
                self.running = False
            elif kind == wire.HELLO:
                if session_id != self._session_id:
                    self._reset_session(session_id)
                self._send_identity(session_id, sequence_number, wire.HELLO_ACK)
            elif kind == wire.KEEPALIVE or kind >= wire.DONE:
                continue
            elif session_id != self._session_id:
                self._send_identity(session_id, sequence_number, wire.UNKNOWN_SESSION)
            elif kind == wire.CLOSE:
                self._reset_session(None)
            elif sequence_number in self._reply_cache:
                self._send(self._reply_cache[sequence_number])
            elif self._next_sequence_number <= sequence_number < self._next_sequence_number + wire.WINDOW_SIZE:
                self._requests[sequence_number] = kind, body

    def poll(self) -> int:
        """Run the steps that are due, and return the microseconds until the next poll."""
        now = self._update_uptime()
        while self._job or self._next_sequence_number in self._requests:
            if now < self._due_time:
                return min(self._due_time - now, _MAX_POLL_INTERVAL_US)
            self._job = self._job or self._serve_request(*self._requests[self._next_sequence_number])
            delay = 0
            try:
                delay = next(self._job)
            except StopIteration:
                self._job = None
            now = self._update_uptime()
            self._due_time = now + delay
        if self._mask_displayed and now - max(self._last_frame_time, self._due_time) >= wire.IDLE_TIMEOUT_US:
            self._blank_mask()
        return _MAX_POLL_INTERVAL_US

    def _reset_session(self, session_id: int | None) -> None:
        """Reset the session state, discarding pending requests and cached replies."""
        self._session_id = session_id
        self._next_sequence_number = 1
        self._due_time = 0
        self._requests: dict[int, tuple[int, bytes]] = {}
        self._reply_cache: dict[int, bytes] = {}
        self._job = None
        self._blank_mask()

    def _update_uptime(self) -> int:
        ticks = self._board.ticks()
        self._uptime += (ticks - self._ticks) % TICK_PERIOD
        self._ticks = ticks
        return self._uptime

    def _send_identity(self, session_id: int, sequence_number: int, kind: int) -> None:
        body = struct.pack("<BIQ", wire.VERSION, self._boot_id, self._update_uptime())
        if kind == wire.HELLO_ACK:
            body += json.dumps(self._board.description).encode()
        self._send(wire.frame(session_id, sequence_number, kind, body))

    def _serve_request(self, kind: int, request: bytes) -> "Iterator[int]":
        """Execute one request and send its reply. Yields the microseconds to wait between steps."""
        reply = bytearray()
        reply_kind = wire.DONE
        try:
            yield from self._execute_request(kind, request, reply)
        except Exception as error:  # report the error to the host and keep running
            reply = bytearray(repr(error).encode())
            reply_kind = wire.FAILED
        sequence_number = self._next_sequence_number
        self._next_sequence_number += 1
        del self._requests[sequence_number]
        self._reply_cache.pop(sequence_number - wire.WINDOW_SIZE, None)
        frame = wire.frame(self._session_id or 0, sequence_number, reply_kind, bytes(reply))
        self._reply_cache[sequence_number] = frame
        self._send(frame)

    def _execute_request(self, kind: int, request: bytes, reply: bytearray) -> "Iterator[int]":
        arguments = struct.unpack_from(f"<{len(request) // 4 if kind != wire.WRITE else 1}I", request)
        if kind == wire.WRITE:
            self._slice_memory(arguments[0], len(request) - 4)[:] = request[4:]
        elif kind == wire.EXPOSE:
            start_time = self._begin_readings(reply, len(arguments) - 1)
            for address in arguments[1:]:
                yield self._show_mask(address)
                yield from self._take_reading(arguments[0], start_time, reply)
        elif kind == wire.READ:
            integration_us, count, triggered = arguments
            start_time = self._begin_readings(reply, count)
            for pulse in range(1, count + 1):
                if triggered:
                    yield from self._wait_for_pulse(pulse)
                yield from self._take_reading(integration_us, start_time, reply)
                if triggered and self._board.pulses != pulse:
                    raise OSError("a trigger pulse arrived during a reading")
        elif kind == wire.SHOW:
            yield self._show_mask(arguments[0])
        elif kind == wire.COUNT:
            reply.extend(struct.pack("<I", self._board.pulses))
            self._board.pulses = 0
        else:
            raise ValueError(f"unknown request kind {kind}")

    def _begin_readings(self, reply: bytearray, count: int) -> int:
        if 8 + count * (4 + 4 * self._board.description["channels"]) > wire.MAX_REPLY_BODY:
            raise ValueError(f"{count} readings exceed the maximum reply size")
        reply.extend(struct.pack("<Q", self._uptime))
        return self._uptime

    def _take_reading(self, integration_us: int, start_time: int, reply: bytearray) -> "Iterator[int]":
        self._board.integrate(integration_us)
        yield integration_us
        values = self._board.read()
        reply.extend(struct.pack(f"<I{len(values)}f", self._uptime - start_time, *values))

    def _wait_for_pulse(self, pulse: int) -> "Iterator[int]":
        if self._board.pulses >= pulse:
            raise OSError("a trigger pulse arrived before the board was ready")
        deadline = self._uptime + wire.TRIGGER_TIMEOUT_US
        while self._board.pulses < pulse:
            if self._uptime > deadline:
                raise OSError(f"timeout waiting for trigger pulse {pulse}")
            yield 50

    def _slice_memory(self, address: int, size: int) -> memoryview:
        if address + size > len(self._board.memory):
            raise ValueError(f"{size} bytes at address {address} exceed the mask memory")
        return self._board.memory[address : address + size]

    def _show_mask(self, address: int) -> int:
        self._mask_displayed = True
        return self._board.show(self._slice_memory(address, masks.get_packed_size(self._board.memory, address)))

    def _blank_mask(self) -> None:
        self._board.blank()
        self._mask_displayed = False
