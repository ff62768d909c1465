"""Export of a run, in the format that the file extension selects."""

import errno
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ...io.atomic import PathLike, validate_output_path, write_atomically
from ..database import rename_orphaned_log
from ..outcome import Outcome, ResultWarning
from ..run import Run
from ..run_writer import RunWriter
from . import envi
from .hdf5 import write_hdf5
from .pictures import write_csv, write_npy, write_png, write_tiff

Writer = Callable[[Run, Outcome, Path], None]


def export_run(run: Run, outcome: Outcome, path: PathLike, *, overwrite: bool = False) -> None:
    """Write all of the format's files, or none. Warn if the picture is that of an incomplete run."""
    suffix = validate_export_path(path, overwrite)
    if suffix in envi.SUFFIXES:
        data_path, header_path = envi.get_paths(Path(path))
        with write_atomically(header_path, overwrite) as temporary_header:
            temporary_header.write_text(envi.format_header(run, outcome), encoding="ascii")
            with write_atomically(data_path, overwrite) as temporary_data:
                envi.write_data(run, outcome, temporary_data)
    else:
        with write_atomically(path, overwrite) as temporary_path:
            _WRITERS[suffix](run, outcome, temporary_path)
            if suffix == ".run":
                rename_orphaned_log(path)
    if outcome.incomplete_note and suffix != ".run":
        warnings.warn(f"{path}: {outcome.incomplete_note}", ResultWarning, stacklevel=3)


def validate_export_path(path: PathLike, overwrite: bool) -> str:
    """Return the lower-case extension of `path`, if it can be exported to. Call it before long work, to fail early."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"unknown export format of {path}: its name must end in one of {' '.join(SUFFIXES)}")
    if suffix == ".run" and Path(path).exists():
        raise FileExistsError(f"{path} exists, and a run is never overwritten: choose another name")
    for file_path in envi.get_paths(Path(path)) if suffix in envi.SUFFIXES else [path]:
        validate_output_path(file_path, overwrite)
    return suffix


def _write_run(run: Run, outcome: Outcome, path: Path) -> None:
    try:
        with closing(RunWriter.create_file(path, run, is_live=False)) as writer:
            for chunk in run.chunks:
                writer.append_chunk(chunk)
            writer.write_outcome(outcome)
    except OSError as error:  # its text is for a run in progress, and names the temporary file
        raise OSError(error.errno or errno.EIO, error.strerror or str(error.__cause__ or error)) from error


_WRITERS: dict[str, Writer] = {
    ".npy": write_npy,
    ".png": write_png,
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".csv": write_csv,
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".run": _write_run,
}
SUFFIXES = (*_WRITERS, *envi.SUFFIXES)
