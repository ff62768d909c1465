"""A locked SQLite connection to a run file, and the handling of its write-ahead log."""

import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..io.atomic import PathLike
from .file_lock import SQLITE_VFS, lock_file, unlock_file

SIGNATURE = b"LSRn"  # SQLite's application id
_CHECKPOINT_INTERVAL = 5.0  # seconds; a checkpoint moves the write-ahead log into the file, and syncs it to disk


def get_log_path(path: PathLike) -> Path:
    return Path(f"{os.path.realpath(path)}-wal")


def rename_orphaned_log(path: PathLike) -> None:
    """Rename the log of a killed run that is no longer at `path`. SQLite would apply it to any file there."""
    log_path = get_log_path(path)
    if log_path.is_file():
        candidates = (Path(f"{log_path}.orphan{number or ''}") for number in itertools.count())
        log_path.rename(next(candidate for candidate in candidates if not candidate.exists()))


class RunDatabase:
    """Opens an existing file. Readers share it; a writer, or a reader that recovers a killed run, excludes others.

    The file is in WAL mode exactly while its run is live, and after a kill.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self._uses_wal = False
        self._last_checkpoint_time = time.monotonic()
        with ExitStack() as stack, self._translate_errors():
            self._file = stack.enter_context(FileIO(path, "r+" if os.access(path, os.W_OK) else "r"))
            stack.callback(unlock_file, self._file)
            self._inspect_log()
            uri = f"file:{quote(os.fsencode(os.path.realpath(path)), safe='')}?vfs={SQLITE_VFS}"
            self._connection = sqlite3.connect(uri, timeout=0, isolation_level=None, uri=True)
            stack.callback(self._connection.close)
            # In this mode the write-ahead log needs no shared memory, which network drives lack.
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._resources = stack.pop_all()

    def _inspect_log(self) -> None:
        has_locks = lock_file(self._file, exclusive=False)
        self._file.seek(0)
        header = self._file.read(72)
        is_wal_mode = header[18:19] == b"\x02"
        has_log = get_log_path(self._path).exists()
        self._is_log_missing = is_wal_mode and not has_log
        if is_wal_mode:
            lock_file(self._file, exclusive=True)
            if has_log and not has_locks:
                raise OSError(
                    f"{self._path} may be in use, and its drive has no file locks: if its run was killed, "
                    f"copy it and {get_log_path(self._path).name} to a local disk"
                )
            self._uses_wal = has_log and header[68:] == SIGNATURE
        elif has_log and (not header or header[68:] == SIGNATURE):
            rename_orphaned_log(self._path)

    def close(self) -> None:
        """Checkpoint and delete the write-ahead log. On a full disk it remains, and the next reader does so."""
        with self._resources:
            if self._uses_wal:
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA journal_mode = MEMORY")

    def _get_pragma(self, name: str) -> Any:
        return self._connection.execute(f"PRAGMA {name}").fetchone()[0]

    def _begin_writing(self) -> None:
        lock_file(self._file, exclusive=True)
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = NORMAL")
        self._uses_wal = True

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() > self._last_checkpoint_time + _CHECKPOINT_INTERVAL:
            self._connection.execute("PRAGMA wal_checkpoint")
            self._last_checkpoint_time = time.monotonic()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            error_name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if error_name == "SQLITE_NOTADB":
                raise ValueError(f"{self._path} is not a run file") from error
            if error_name.startswith("SQLITE_BUSY"):
                raise OSError(f"{self._path} is in use: wait until its run has ended") from error
            if error_name in ("SQLITE_CORRUPT", "SQLITE_ERROR"):
                raise ValueError(f"{self._path} is truncated or damaged ({error})") from error
            raise OSError(f"{self._path}: {error}") from error
