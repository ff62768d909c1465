"""Output path validation and atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def validate_output_path(path: PathLike, overwrite: bool = False) -> Path:
    """Reject a path that is not writable, or whose contents would be lost. Call it before long work, to fail early."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory: give the name of a file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"can't write {path}: there is no directory {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"can't write {path}: its directory is read-only")
    if not overwrite and path.exists() and path.stat().st_size:
        raise FileExistsError(f"{path} exists: choose another name, or pass --overwrite (overwrite=True in Python)")
    return path


@contextmanager
def write_atomically(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which is renamed to `path` if the block succeeds."""
    target_path = validate_output_path(path, overwrite).resolve()
    if target_path.exists() and not target_path.is_file():
        raise OSError(f"{path} is not a regular file")
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(validate_output_path(target_path, overwrite))
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
