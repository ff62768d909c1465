"""An advisory lock that belongs to one open file.

SQLite's POSIX locks belong to the process, which loses them when it closes any descriptor of the file, for example
after copying it. These locks are kept, and still exclude other programs' SQLite connections.
"""

import os
import struct
import sys
from contextlib import suppress
from io import FileIO

if sys.platform != "win32":
    import fcntl

# SQLite's own locks would conflict with these. On Windows they belong to the handle, so they are used instead.
SQLITE_VFS = "win32" if sys.platform == "win32" else "unix-none"


def lock_file(file: FileIO, exclusive: bool) -> bool:
    """Take or upgrade the lock. Return False if the file system has no locks; raise BlockingIOError on a conflict."""
    try:
        _set_lock(file, "exclusive" if exclusive and file.writable() else "shared")
    except (BlockingIOError, PermissionError) as error:  # POSIX allows either for a conflict
        raise BlockingIOError(f"{file.name} is in use: wait until its run has ended") from error
    except OSError:
        return False
    return True


def unlock_file(file: FileIO) -> None:
    """Closing the file would not release the lock while a forked child has its descriptor."""
    with suppress(OSError):
        _set_lock(file, "none")


def _set_lock(file: FileIO, mode: str) -> None:
    if sys.platform == "linux":
        lock_type = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}[mode]
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", lock_type, os.SEEK_SET, 0, 0, 0))
    elif sys.platform != "win32":
        operation = {"shared": fcntl.LOCK_SH, "exclusive": fcntl.LOCK_EX, "none": fcntl.LOCK_UN}[mode]
        fcntl.flock(file, operation | fcntl.LOCK_NB)
