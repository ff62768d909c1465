"""Reading and validating a run's SQLite file."""

import io
import zlib
from functools import cache, partial
from typing import Any

import numpy as np

from devices.camera import Description, Readings
from devices.mask_bank import IndexedMasks, MaskBank
from devices.nesting import parse_json

from ..banks import decode_bank
from ..banks.remapped import TABLE_SIZE, RemappedBank
from ..calibration import Calibration
from ..measurement import ReadingResiduals
from .database import get_log_path
from .result import Result
from .run import Chunk, Run
from .run_writer import APPLICATION_ID, VERSION, RunWriter
from .settings import RunSettings


class RunFile(RunWriter):
    """A run file that can also be read. Resuming reads and then appends, under one lock."""

    def read(self) -> tuple[Run, Result | None]:
        """Return the run, and its result unless the process died before storing one."""
        if self.is_video():
            raise ValueError(f"{self._path} is a video, not a still: open it with load_video, or export it")
        with self._translate_errors():
            try:
                run = self._read_run()
                return run, self._read_result(run)
            except (KeyError, TypeError, ValueError, EOFError, zlib.error) as error:
                raise ValueError(f"{self._path} is truncated or damaged ({error})") from error

    def is_video(self) -> bool:
        """Raise ValueError if this is no run file, a truncated one, or one of a newer format."""
        with self._translate_errors():
            if self._get_pragma("application_id") != APPLICATION_ID:
                raise ValueError(f"{self._path} is not a run file")
            if (version := self._get_pragma("user_version")) > VERSION:
                raise ValueError(f"{self._path} is a run of format {version}: it needs a newer laser-acquisition")
            if self._path.stat().st_size % self._get_pragma("page_size") and self._get_pragma("journal_mode") != "wal":
                # SQLite would read the rest as zeros.
                raise ValueError(f"{self._path} is truncated or damaged (it ends within a page)")
            return bool(self._connection.execute("SELECT 1 FROM sqlite_schema WHERE name = 'frames'").fetchone())

    def _make_notes(self) -> tuple[str, ...]:
        if not self._is_log_missing:
            return ()
        log_name = get_log_path(self._path).name
        return (
            f"The write-ahead log {log_name}, which has the run's latest readings, is missing. If the file was moved "
            "or copied, its log is at the old location, with the suffix -wal or -wal.orphan: "
            f"move that beside the file, as {log_name}.",
        )

    def _read_run(self) -> Run:
        camera, settings, calibration, reference, parents = self._connection.execute("SELECT * FROM setup").fetchone()
        run = Run(
            camera=Description.from_json(camera),
            calibration=None if calibration is None else Calibration.from_bytes(calibration),
            settings=RunSettings.from_dict(parse_json(settings)),
            reference=_decode_array(reference),
            parents=_decode_array(parents),
            file_notes=self._make_notes(),
        )
        read_bank = cache(partial(self._read_bank, run.camera))
        for row in self._connection.execute("SELECT * FROM pieces ORDER BY start"):
            bank_key = row[7] if len(row) > 7 else None  # format 1 has no such column
            run.chunks.append(_decode_chunk(run, None if bank_key is None else read_bank(bank_key), *row[:7]))
        return run

    def _read_bank(self, camera: Description, key: str) -> MaskBank:
        row = self._connection.execute("SELECT kind, parameters, response FROM banks WHERE key = ?", [key]).fetchone()
        if row is None:
            raise ValueError("a mask bank is missing")
        kind, parameters, response = row
        bank = decode_bank(kind, camera.shape, parameters)
        if response is None:
            return bank
        table = np.frombuffer(zlib.decompressobj().decompress(response, 2 * TABLE_SIZE), "<u2", TABLE_SIZE)
        return RemappedBank(bank, table)

    def _read_result(self, run: Run) -> Result | None:
        row = self._connection.execute("SELECT * FROM outcome").fetchone()
        if row is None:
            return None
        ending, bench_time, notes, visited, image, error_map, *residual_columns = row  # format 1 has no residuals
        residuals = [_decode_array(column) for column in residual_columns if column is not None]
        return Result(
            image=_decode_array(image),
            error_map=_decode_array(error_map),
            visited=parse_json(visited),
            notes=(*parse_json(notes), *run.file_notes),
            bench_time=bench_time,
            ending=ending,
            residuals=ReadingResiduals(*residuals) if residuals else None,
            run=run,
        )


def _decode_chunk(
    run: Run,
    bank: MaskBank | None,
    start: int,
    batch: int,
    tags: bytes,
    values: bytes,
    times: bytes,
    valid: bytes,
    masks: bytes,
) -> Chunk:
    """Decode the row of `pieces` that follows the chunks already in `run`."""
    count = len(valid)
    channel_count = run.camera.channels
    expected_sizes = 8 * count, 8 * count, 8 * count * channel_count
    if start != run.exposures or (len(tags), len(times), len(values)) != expected_sizes:
        raise ValueError(f"after exposure {run.exposures}")
    readings = Readings(
        np.frombuffer(values, "<f8").reshape(count, channel_count),
        np.frombuffer(times, "<f8"),
        np.frombuffer(valid, bool),
    )
    chunk = Chunk(start, batch, masks, np.frombuffer(tags, "<i8"), readings)
    if bank is None:
        return chunk
    return chunk._replace(masks=run.camera.validate_indices(IndexedMasks(bank, np.frombuffer(masks, "<i8", count))))


def _decode_array(data: bytes | None) -> Any:
    return None if data is None else np.load(io.BytesIO(data), allow_pickle=False)
