"""Writing a run's SQLite file. docs/formats.md describes its tables."""

import io
import json
import sqlite3
import zlib
from pathlib import Path
from typing import Self

import numpy as np

from devices.camera import Description
from devices.mask_bank import IndexedMasks, MaskBank

from ..banks import BANK_KINDS
from ..banks.remapped import RemappedBank
from ..io.atomic import PathLike, validate_output_path
from .database import SIGNATURE, RunDatabase
from .file_lock import lock_file
from .mask_codec import encode_masks
from .outcome import Outcome
from .run import Chunk, Run, slice_readings

VERSION = 2
APPLICATION_ID = int.from_bytes(SIGNATURE)
_CREATE_BANKS = "CREATE TABLE banks (key TEXT PRIMARY KEY, kind TEXT, parameters TEXT, response BLOB) WITHOUT ROWID"
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = MEMORY;  -- a new file has nothing to roll back to
    PRAGMA synchronous = OFF;
    BEGIN;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE setup (camera TEXT, settings TEXT, calibration BLOB, reference BLOB, parents BLOB);
    CREATE TABLE pieces (
        start INTEGER PRIMARY KEY, batch INTEGER, tags BLOB, readings BLOB, times BLOB, valid BLOB, masks BLOB,
        bank TEXT
    );
    {_CREATE_BANKS};
    CREATE TABLE outcome (
        ending TEXT, bench_time REAL, notes TEXT, visited TEXT, image BLOB, error_map BLOB,
        residuals BLOB, rejected BLOB
    );
"""


class RunWriter(RunDatabase):
    """Appends to a run file, after `create_file` or `resume_run`."""

    _camera: Description
    _last_bank_key: str | None = None

    @classmethod
    def create_file(cls, path: PathLike, run: Run, *, is_live: bool = True) -> Self:
        """Create a file with the setup of `run`, and none of its chunks. Only a live file survives a kill."""
        setup_row = (
            run.camera.to_json(),
            json.dumps(run.settings.to_dict()),
            None if run.calibration is None else run.calibration.to_bytes(),
            _encode_array(run.reference),
            _encode_array(run.parents),
        )
        try:
            validate_output_path(path, overwrite=True).touch(exist_ok=False)
        except FileExistsError:
            message = f"{path} exists, and a run is never overwritten: resume it, or choose another name"
            raise FileExistsError(message) from None
        writer = cls(path)
        writer._camera = run.camera
        try:
            with writer._translate_errors():
                lock_file(writer._file, exclusive=True)
                writer._connection.executescript(_SCHEMA)
                writer._connection.execute("INSERT INTO setup VALUES (?, ?, ?, ?, ?)", setup_row)
                writer._connection.commit()
                if is_live:
                    writer._begin_writing()
        except BaseException:
            writer.close()
            Path(path).unlink()
            raise
        return writer

    def resume_run(self, run: Run) -> None:
        """Delete the stored outcome, store the updated settings, and upgrade a file of format 1."""
        run.file_notes = ()  # readings that the file lacks are measured again
        self._camera = run.camera
        with self._translate_errors():
            self._begin_writing()
            self._connection.execute("BEGIN")
            if self._get_pragma("user_version") == 1:
                self._connection.execute("ALTER TABLE pieces ADD COLUMN bank TEXT")
                self._connection.execute("ALTER TABLE outcome ADD COLUMN residuals BLOB")
                self._connection.execute("ALTER TABLE outcome ADD COLUMN rejected BLOB")
                self._connection.execute(_CREATE_BANKS)
                self._connection.execute(f"PRAGMA user_version = {VERSION}")
            self._connection.execute("DELETE FROM outcome")
            self._connection.execute("UPDATE setup SET settings = ?", [json.dumps(run.settings.to_dict())])
            self._connection.commit()

    def append_chunk(self, chunk: Chunk) -> None:
        try:
            if isinstance(chunk.masks, bytes):
                self._insert_piece(chunk, chunk.masks)
            elif self._store_bank(chunk.masks.bank):
                self._insert_piece(chunk, chunk.masks.indices.astype("<i8").tobytes(), chunk.masks.bank.key)
            else:
                self._insert_rendered_pieces(chunk, chunk.masks)
            self._checkpoint_if_due()
        except sqlite3.Error as error:
            raise OSError(
                f"can't write {self._path}: {error}. Earlier exposures are stored: free disk space, and resume the run"
            ) from error

    def _insert_piece(self, chunk: Chunk, masks: bytes, bank_key: str | None = None) -> None:
        values, times, valid = chunk.readings
        arrays = np.asarray(chunk.tags, "<i8"), np.asarray(values, "<f8"), np.asarray(times, "<f8"), valid
        row = chunk.start, chunk.batch, *(array.tobytes() for array in arrays), masks, bank_key
        self._connection.execute("INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _insert_rendered_pieces(self, chunk: Chunk, masks: IndexedMasks) -> None:
        offset = 0
        for rendered in self._camera.render_chunks(masks):
            span = slice(offset, offset + len(rendered))
            readings = slice_readings(chunk.readings, span)
            piece = chunk._replace(start=chunk.start + offset, tags=chunk.tags[span], readings=readings)
            self._insert_piece(piece, encode_masks(rendered, self._camera))
            offset = span.stop

    def _store_bank(self, bank: MaskBank) -> bool:
        """Store the bank once, and return True, if it is of a kind that a reader can rebuild."""
        source = bank.source if isinstance(bank, RemappedBank) else bank
        if source.kind not in BANK_KINDS:
            return False
        if bank.key != self._last_bank_key:
            response = zlib.compress(bank.table.data, 1) if isinstance(bank, RemappedBank) else None
            row = bank.key, source.kind, json.dumps(source.parameters), response
            self._connection.execute("INSERT OR IGNORE INTO banks VALUES (?, ?, ?, ?)", row)
            self._last_bank_key = bank.key
        return True

    def write_outcome(self, outcome: Outcome) -> None:
        row = (
            outcome.ending,
            outcome.bench_time,
            json.dumps(outcome.notes),
            json.dumps(outcome.visited, default=int),
            _encode_array(outcome.image),
            _encode_array(outcome.error_map),
            *map(_encode_array, outcome.residuals or (None, None)),
        )
        with self._translate_errors():
            self._connection.execute("INSERT INTO outcome VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _encode_array(array: np.ndarray | None) -> bytes | None:
    """The bytes of a .npy file."""
    if array is None:
        return None
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
