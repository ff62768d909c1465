import sqlite3
from contextlib import closing

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import FakeBench, make_planted_tree

from acquisition import acquire, load_run
from acquisition.runs.mask_codec import decode_masks, encode_masks
from devices import Description


@pytest.fixture
def record_walk(tmp_path):
    def record_run(channels=()):
        model, scene, _ = make_planted_tree(channels=channels)
        bench = FakeBench(scene, levels=256, read_noise=0.01)
        return acquire(bench.camera, model, calibration=bench.calibration, record=tmp_path / "é 1.run")

    return record_run


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    levels=st.none() | st.sampled_from([2, 3, 145, 256, 257, 65536, 2**20]),
    shape=st.sampled_from([(1, 1), (3, 5), (70, 67)]),
    count=st.integers(1, 3),
    density=st.sampled_from([0, 0.01, 1]),
)
def test_mask_codec_round_trips(levels, shape, count, density):
    camera = Description("any", shape, levels)
    rng = np.random.default_rng(0)
    masks = camera.quantize_masks((1.2 * rng.random((count, *shape))).clip(max=1) * (rng.random(shape) < density))
    np.testing.assert_array_equal(decode_masks(encode_masks(masks, camera), count, camera), masks)


@pytest.mark.parametrize("levels", [2, 256, None])
def test_sparse_large_masks_are_compressed(levels):
    camera = Description("any", (256, 256), levels)
    masks = np.zeros((4, 256, 256))
    masks[:, 40:48, 16:24] = camera.quantize_masks(np.random.default_rng(0).random((4, 8, 8)))
    assert len(encode_masks(masks, camera)) < masks.nbytes / 150


def test_signed_binary_masks_are_compressed():
    masks = np.random.default_rng(0).choice([-1.0, 1.0], (4, 32, 32))
    assert len(encode_masks(masks, Description("any", (32, 32), None, signed=True))) < masks.nbytes / 10


@pytest.mark.parametrize("name", ["é 1.run", "copy.run"])
def test_run_file_round_trips(record_walk, tmp_path, name):
    result = record_walk((3,))
    result.save(tmp_path / "copy.run")
    stored = load_run(tmp_path / name)
    for field in "visited", "notes", "bench_time", "ending", "camera", "settings", "calibrated", "error_map":
        assert getattr(stored, field) == getattr(result, field)
    np.testing.assert_equal(
        (stored.image, stored.parents, tuple(stored.readings), stored.masks[:]),
        (result.image, result.parents, tuple(result.readings), result.masks[:]),
    )
    np.testing.assert_array_equal(list(stored.masks), result.masks[::-1][::-1])


def test_truncated_run_file_is_rejected(record_walk, tmp_path):
    record_walk()
    data = (tmp_path / "é 1.run").read_bytes()
    for length in [0, 10, 100, 4096, *range(5000, len(data), 3000), len(data) - 16384, len(data) - 1]:
        (tmp_path / "copy").write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"copy (is truncated|is not a run)"):
            load_run(tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 3", "newer laser-acquisition"),
        ("PRAGMA application_id = 0", "not a run file"),
        ("DELETE FROM pieces WHERE start = 2", "damaged .after exposure 2"),
        ("UPDATE setup SET camera = '{}'", "damaged"),
        ("DROP TABLE outcome", "damaged"),
    ],
)
def test_foreign_newer_and_damaged_databases_are_rejected_unmodified(record_walk, tmp_path, change, message):
    record_walk()
    path = tmp_path / "é 1.run"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(change)
    original_bytes = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        load_run(path)
    assert path.read_bytes() == original_bytes


def test_non_run_file_and_missing_file_are_reported(tmp_path):
    make_planted_tree()[0].save(tmp_path / "a.model")
    with pytest.raises(ValueError, match=r"a\.model is not a run file"):
        load_run(tmp_path / "a.model")
    with pytest.raises(FileNotFoundError):
        load_run(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("channels", [(), (3,), (5,)])
def test_exports_contain_the_picture(record_walk, tmp_path, channels):
    result = record_walk(channels)
    for name in "a.NPY", "a.png", "a.tif", "a.csv":
        result.save(tmp_path / name)
    cube = np.atleast_3d(result.image)
    np.testing.assert_array_equal(np.load(tmp_path / "a.NPY"), result.image)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "a.tif"), np.moveaxis(cube, 2, 0).squeeze(), rtol=1e-6)
    with Image.open(tmp_path / "a.png") as png:
        np.testing.assert_allclose(np.array(png) / 255, result.image if channels == (3,) else cube.mean(2), atol=0.002)
    table = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=len(channels))
    np.testing.assert_allclose(table[10] if channels else table, [1, 2, *cube[1, 2]] if channels else result.image)


def test_hdf5_export_contains_masks_and_readings(record_walk, tmp_path):
    h5py = pytest.importorskip("h5py")
    result = record_walk()
    result.save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["image"], result.image)
        np.testing.assert_array_equal(file["readings"], result.readings.values)
        np.testing.assert_allclose(file["masks"], result.masks[:], rtol=1e-6)
        assert file.attrs["ending"] == "complete"


def test_export_overwrites_only_on_request_and_never_a_run(record_walk, tmp_path):
    result = record_walk()
    (tmp_path / "a.npy").write_text("user data")
    for name, overwrite in ("a.npy", False), ("é 1.run", True):
        with pytest.raises(FileExistsError):
            result.save(tmp_path / name, overwrite=overwrite)
    with pytest.raises(ValueError, match=r"\.npy \.png"):
        result.save(tmp_path / "a.jpg")
    assert (tmp_path / "a.npy").read_text() == "user data"
    result.save(tmp_path / "a.npy", overwrite=True)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), result.image)
