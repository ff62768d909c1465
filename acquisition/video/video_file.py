"""A video's file: a run file with one more table, `frames`. docs/formats.md describes it."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devices.camera import Description, Readings
from devices.mask_bank import Indices
from devices.nesting import parse_json
from devices.typing import Shape

from ..banks.pyramid import PyramidBank
from ..calibration import Calibration
from ..runs.run_file import RunFile
from .frame import Frame, drop_single_channel

_CREATE_FRAMES = """
    CREATE TABLE frames (
        frame INTEGER PRIMARY KEY, time REAL, expected_error REAL, exposures INTEGER, notes TEXT, image BLOB
    )
"""


class VideoFile(RunFile):
    """Reads and writes single rows, so that memory does not grow with the video's length."""

    def create_frame_table(self) -> None:
        with self._translate_errors():
            self._connection.execute(_CREATE_FRAMES)

    def append_frame(self, frame: Frame) -> None:
        image = frame.image.astype("<f4").tobytes()
        row = frame.index, frame.time, frame.expected_error, frame.exposures, json.dumps(frame.notes), image
        try:
            self._connection.execute("INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?, ?)", row)
        except sqlite3.Error as error:
            raise OSError(f"can't write {self._path}: {error}. The {frame.index} earlier frames are stored") from error

    def write_ending(self, ending: str, bench_time: float) -> None:
        with self._translate_errors():
            self._connection.execute("INSERT INTO outcome (ending, bench_time) VALUES (?, ?)", (ending, bench_time))

    def read_header(self) -> dict[str, Any]:
        """The fields of a `Video`, other than its path."""
        with self._translate_errors():
            try:
                camera_json, settings, calibration = self._fetch_row("SELECT camera, settings, calibration FROM setup")
                camera = Description.from_json(camera_json)
                valid_pixels: NDArray[np.bool_] = np.ones(camera.shape, bool)
                for (key,) in self._connection.execute("SELECT key FROM banks").fetchall():
                    if isinstance(bank := self._read_bank(camera, key), PyramidBank):
                        valid_pixels = bank.valid_pixels
                return {
                    "camera": camera,
                    "settings": parse_json(settings),
                    "unit": "relative" if calibration is None else Calibration.from_bytes(calibration).unit,
                    "valid_pixels": valid_pixels,
                    "ending": (self._fetch_row("SELECT ending FROM outcome") or ["unfinished"])[0],
                    "notes": self._make_notes(),
                    "indices": range(self._fetch_row("SELECT coalesce(max(frame) + 1, 0) FROM frames")[0]),
                }
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{self._path} is truncated or damaged ({error})") from error

    def read_frame(self, index: int, shape: Shape) -> Frame:
        with self._translate_errors():
            row = self._fetch_row(
                "SELECT time, expected_error, exposures, notes, image FROM frames WHERE frame = ?", index
            )
        try:
            time, expected_error, exposures, notes, image = row
            pixels = drop_single_channel(np.frombuffer(image, "<f4").reshape(*shape, -1).copy())
            return Frame(index, float(time), float(expected_error), exposures, pixels, tuple(parse_json(notes)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self._path} is truncated or damaged (frame {index}: {error})") from error

    def iterate_readings(self, start: int, stop: int) -> Iterator[tuple[Indices, Readings]]:
        """Yield the bank indices and raw readings of the chunks that begin in this range of exposures.

        The index of an uncalibrated video's initial reference mask is its negative tag.
        """
        query = "SELECT tags, readings, times, valid FROM pieces WHERE start >= ? AND start < ? ORDER BY start"
        with self._translate_errors():
            for tags, values, times, valid in self._connection.execute(query, (start, stop)):
                channels = np.frombuffer(values, "<f8").reshape(len(valid), -1)
                yield (
                    np.frombuffer(tags, "<i8"),
                    Readings(channels, np.frombuffer(times, "<f8"), np.frombuffer(valid, bool)),
                )

    def _fetch_row(self, query: str, *parameters: object) -> Any:
        return self._connection.execute(query, parameters).fetchone()
