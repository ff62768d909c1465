"""Creation of HDF5 files. The library crashes on closing a file after a failed write, so it must not see one."""

import io
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from devices.extras import import_optional


@contextmanager
def create_hdf5(path: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a new `h5py.File`, and a function that raises the first write error. Leaving the block calls it too."""
    h5py = import_optional("h5py", "hdf5")
    with _DeferredErrorFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.raise_error
        finally:
            stream.raise_error()


class _DeferredErrorFile(io.FileIO):
    """Stores the first exception of a write, KeyboardInterrupt included, and discards all later writes."""

    _error: BaseException | None = None

    def write(self, data: Buffer, /) -> int:
        try:
            remaining = memoryview(data).cast("B")
            while remaining and self._error is None:
                remaining = remaining[super().write(remaining) :]
        except BaseException as error:
            self._error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error
