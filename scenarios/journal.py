"""A journal of finished jobs, from which an interrupted scenario resumes."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from devices.nesting import parse_json

_VERSION = version("laser-acquisition")


def compute_digest(*values: object) -> str:
    """SHA-256 of the package version and `values`: arrays, or objects that their repr fully determines."""
    encoded_values = [
        (value.shape, hashlib.sha256(value.tobytes()).digest()) if isinstance(value, np.ndarray) else value
        for value in values
    ]
    return hashlib.sha256(repr((_VERSION, encoded_values)).encode()).hexdigest()


class Journal:
    """Job results as JSON, keyed by the digest of each job's inputs."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, result TEXT)")

    def get_result(self, key: str) -> Any:
        row = self._database.execute("SELECT result FROM done WHERE key = ?", [key]).fetchone()
        return row and parse_json(row[0])

    def store_result(self, key: str, result: Any) -> None:
        with self._database:
            self._database.execute("REPLACE INTO done VALUES (?, ?)", [key, json.dumps(result)])


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    try:
        with closing(sqlite3.connect(path)) as database:
            yield Journal(database)
    except sqlite3.Error as error:
        raise OSError(f"cannot use {path}: {error}. If it is corrupt, delete it to start again") from error
