"""Locks on run files, and write-ahead logs that are separated from their runs."""

import errno
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support import FakeBench, make_planted_tree

from acquisition import load_run
from acquisition.runs import file_lock
from acquisition.runs.run_file import RunFile

MODEL, SCENE, _ = make_planted_tree()
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows can't copy or move a locked file")


def record_run(path, **options):
    return FakeBench(SCENE).acquire(MODEL, strategy="stack", threshold=0.05, record=path, **options)


@pytest.fixture
def killed_path(tmp_path):
    """The files that a kill after 10 exposures leaves."""

    def copy_files(step):
        if step.exposures == 10:
            for suffix in "", "-wal":
                shutil.copy(tmp_path / f"live.run{suffix}", tmp_path / f"part.run{suffix}")

    record_run(tmp_path / "live.run", observers=[copy_files])
    return tmp_path / "part.run"


@pytest.mark.parametrize("writer", ["save", "record", "copy"])
def test_orphaned_log_is_neither_applied_nor_lost(killed_path, tmp_path, writer):
    moved_path = killed_path.rename(tmp_path / "moved.run")
    if writer == "record":
        record_run(killed_path, exposures=4)
    else:
        result = record_run(None, exposures=4)
        result.save(killed_path if writer == "save" else tmp_path / "other.run")
        if writer == "copy":
            shutil.copy(tmp_path / "other.run", killed_path)
    assert (load_run(killed_path).exposures, load_run(killed_path).ending) == (4, "complete")

    for _ in range(2):
        assert "moved.run-wal" in load_run(moved_path).notes[-1]
    (tmp_path / "part.run-wal.orphan").rename(tmp_path / "moved.run-wal")
    recovered = load_run(moved_path)
    assert recovered.exposures == 10
    assert "-wal" not in " ".join(recovered.notes)


def test_run_without_its_log_resumes(killed_path, tmp_path):
    moved_path = killed_path.rename(tmp_path / "moved.run")
    result = record_run(moved_path, resume=True)
    assert result.visited == load_run(tmp_path / "live.run").visited
    assert result.notes == load_run(moved_path).notes == ()


def test_lock_survives_a_copy_of_the_live_file(tmp_path):
    path = tmp_path / "a?b#c%41.run"
    errors = []

    def copy_and_open(step):
        shutil.copy(path, tmp_path / "copy.run")
        with pytest.raises(OSError, match="in use"):
            load_run(path)
        script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('DELETE FROM pieces')"
        errors.append(subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True).stderr)

    record_run(path, exposures=2, observers=[copy_and_open])
    assert "database is locked" in errors[0]
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (1,)


def test_readers_share_a_file_and_exclude_a_writer(tmp_path):
    record_run(tmp_path / "a.run", exposures=4)
    with closing(RunFile(tmp_path / "a.run")):
        assert load_run(tmp_path / "a.run").exposures == 4
        with pytest.raises(OSError, match="in use"):
            record_run(tmp_path / "a.run", exposures=6, resume=True)


def test_drive_without_locks_records_and_protects_a_live_run(tmp_path, monkeypatch):
    def fail_to_lock(file, mode):
        raise OSError(errno.ENOLCK, "No locks available")

    def open_concurrently(step):
        with pytest.raises(OSError, match="no file locks"):
            load_run(tmp_path / "a.run")

    monkeypatch.setattr(file_lock, "_set_lock", fail_to_lock)
    record_run(tmp_path / "a.run", exposures=4, observers=[open_concurrently])
    record_run(tmp_path / "a.run", exposures=6, resume=True)
    assert load_run(tmp_path / "a.run").exposures == 6
