"""Serves the simulated bench on a pty or a loopback TCP port, in real time."""

import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, Thread

from numpy.typing import ArrayLike

from .bench import SimulatedBench
from .rig import DEFAULT_RIG, NO_FAULTS, Faults, Rig

_POLL_INTERVAL = 0.05  # seconds between checks for a stop request
_MAX_BUFFERED_BYTES = 2**20  # output buffered for a client that does not read


class _PtyEndpoint:
    def __init__(self) -> None:
        if not hasattr(os, "openpty"):
            raise OSError("this system has no pseudo-terminals: serve on a TCP port, with --tcp")
        import tty

        self._master, self._slave = os.openpty()  # the slave stays open, so that the pty outlives each client
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port = os.ttyname(self._slave)

    def fileno(self) -> int:
        return self._master

    def read(self) -> bytes:
        return os.read(self._master, 65536)

    def write(self, data: bytearray) -> int:
        return os.write(self._master, data)

    def disconnect_client(self) -> None:
        """Do nothing: a pty cannot be recreated under the same name, so it only stops transmitting."""

    def close(self) -> None:
        os.close(self._master)
        os.close(self._slave)


class _TcpEndpoint:
    def __init__(self, port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", port))
        self._client: socket.socket | None = None
        self.port = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"

    def fileno(self) -> int:
        return (self._client or self._listener).fileno()

    def read(self) -> bytes:
        if self._client is None:
            self._client, _ = self._listener.accept()
            self._client.setblocking(False)
            self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return b""
        if not (data := self._client.recv(65536)):
            self.disconnect_client()
        return data

    def write(self, data: bytearray) -> int:
        return self._client.send(data) if self._client else len(data)

    def disconnect_client(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def close(self) -> None:
        self.disconnect_client()
        self._listener.close()


class Server:
    """Serves one client at a time on `port`. `tcp` is a port number (0 for any free one), or None for a pty."""

    def __init__(self, bench: SimulatedBench, tcp: int | None = None) -> None:
        self._bench = bench
        self._stopped = Event()
        self._endpoint = _PtyEndpoint() if tcp is None else _TcpEndpoint(tcp)
        self.port = self._endpoint.port

    def run(self) -> None:
        """Serve until `stop`, then release the port."""
        bench = self._bench
        start_time = time.perf_counter()
        unplug_count = 0
        with closing(self._endpoint) as endpoint:
            while not self._stopped.is_set():
                timeout = min(max(0, start_time + bench.env.peek() - time.perf_counter()), _POLL_INTERVAL)
                select.select([endpoint], [], [], min(timeout, 0.001) if bench.received else timeout)
                bench.advance_time(time.perf_counter() - start_time)
                if unplug_count != bench.unplug_count:
                    unplug_count = bench.unplug_count
                    endpoint.disconnect_client()
                try:
                    self._transfer_bytes()
                except ConnectionError:
                    endpoint.disconnect_client()

    def _transfer_bytes(self) -> None:
        received = self._bench.received
        del received[:-_MAX_BUFFERED_BYTES]
        with suppress(BlockingIOError):
            if select.select([self._endpoint], [], [], 0)[0]:
                self._bench.send(self._endpoint.read())
            if received:
                del received[: self._endpoint.write(received)]

    def stop(self) -> None:
        self._stopped.set()


@contextmanager
def served(
    scene: ArrayLike,
    rig: Rig = DEFAULT_RIG,
    *,
    seed: int = 0,
    faults: Faults = NO_FAULTS,
    tcp: int | None = None,
) -> Iterator[str]:
    """Run the server of `laser serve` in a thread, and yield the port to connect to."""
    server = Server(SimulatedBench(scene, rig, faults, seed), tcp)
    thread = Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server.port
    finally:
        server.stop()
        thread.join()
