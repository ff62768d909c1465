"""Input past a limit is refused with its cause, before the memory that it asks for is allocated."""

import io
import sqlite3
import struct
import tracemalloc
import zipfile
from contextlib import closing, contextmanager

import numpy as np
import pytest
import scipy.io
import tifffile
from click.testing import CliRunner

from acquisition import acquire, learn, load_model, load_run
from acquisition.io.images import read_image, read_images
from acquisition.recorded import import_recording
from devices import CallbackCamera, connect
from firmware_sim import IdealSensor
from laser_cli.main import main

DEEP_KEY = ".".join("a" * 900)


@contextmanager
def expect_early_refusal(message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def write_npz_header(path, name, shape, fortran_order=False):
    """Write an archive that declares a uint8 array, without the data: reading any of it fails with another error."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": fortran_order, "shape": shape})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.npy", header.getvalue(), zipfile.ZIP_DEFLATED)
        archive.getinfo(f"{name}.npy").file_size += np.prod(shape)
    return path


@pytest.mark.parametrize(
    ("stored_shape", "fortran_order", "shape", "message"),
    [
        ((2**19, 64, 64), False, None, "limit is 65,536 images"),
        ((2**9, 2048, 2048), False, None, "limit of 1024x1024"),
        ((2**15, 2**16), False, (64, 64), "limit of 134,217,728 pixels"),
        ((2**11, 1024, 1024), True, (64, 64), "limit of 1 GB"),
    ],
)
def test_training_archive_is_refused_by_its_header(tmp_path, stored_shape, fortran_order, shape, message):
    path = write_npz_header(tmp_path / "a.npz", "images", stored_shape, fortran_order)
    with expect_early_refusal(message):
        learn(path, shape)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(5, 6), (1, 5, 6), (4, 5, 6), (4, 5, 6, 3), (4, 3, 5, 6)])
def test_streamed_archive_equals_its_array(tmp_path, shape, order):
    array = np.random.default_rng(0).random(shape).astype(">f4", order=order)
    np.savez_compressed(tmp_path / "a.npz", images=array, labels=np.arange(4))
    np.testing.assert_array_equal(read_images(tmp_path / "a.npz"), read_images(array))


def test_model_and_mask_archives_are_refused_by_their_size(tmp_path):
    path = write_npz_header(tmp_path / "a.npz", "format", (2**19, 64, 64))
    with expect_early_refusal("limit of 1 GB"):
        load_model(path)
    with expect_early_refusal("limit of 1 GB"):
        import_recording(path, np.ones(8))


def test_matlab_masks_are_refused_by_their_header(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"masks": np.ones((3, 5))})
    path.write_bytes(path.read_bytes().replace(struct.pack("<2i", 3, 5), struct.pack("<2i", 2**16, 2**12)))
    with expect_early_refusal("limit of 1 GB"):
        import_recording(path, np.ones(8))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_large_tiff_is_refused_by_its_header(tmp_path, dtype):
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((2, 2), dtype), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in "ImageWidth", "ImageLength", "RowsPerStrip":
            tiff.pages.first.tags[name].overwrite(20_480)
    for read in read_image, read_images:
        with expect_early_refusal("20480x20480 exceeds the limit"):
            read(path, (64, 64))


@pytest.mark.parametrize(
    ("shape", "channels", "message"),
    [((2048, 2048), 1, "pixels"), ((8, 8), 10**9, "channels must be"), ((256, 256), 2**16, "bin the channels")],
)
def test_large_camera_is_refused_before_any_exposure(tmp_path, shape, channels, message):
    with expect_early_refusal(message):
        acquire(CallbackCamera(pytest.fail, shape, channels=channels), record=tmp_path / "a.run")
    assert not list(tmp_path.iterdir())


def test_large_haar_tree_is_refused():
    with expect_early_refusal("up to 1,048,576 pixels"):
        acquire(CallbackCamera(pytest.fail, (2048, 2048)), strategy="wavelet")


@pytest.mark.parametrize(
    "text",
    [f"[sweep]\n{DEEP_KEY} = [1]", f"[{DEEP_KEY}]", f"seed = {'[' * 200}{']' * 200}", f"a = {'{a=' * 900}1{'}' * 900}"],
    ids=["dotted key", "table", "list", "inline table"],
)
def test_deep_toml_is_refused(tmp_path, text):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(ValueError, match="nested too deeply"):
        connect(str(path))
    result = CliRunner().invoke(main, ["run", str(path), "-o", str(tmp_path / "output")], catch_exceptions=False)
    assert "nested too deeply" in result.stderr


def test_deep_rig_setting_is_refused():
    result = CliRunner().invoke(main, ["serve", "--scene=white", f"--set={DEEP_KEY}=1"], catch_exceptions=False)
    assert "is not a name" in result.stderr


@pytest.mark.parametrize("depth", [900, 500_000])
@pytest.mark.parametrize(("table", "column"), [("setup", "camera"), ("setup", "settings"), ("outcome", "notes")])
def test_deep_json_in_a_run_is_refused(tmp_path, table, column, depth):
    acquire(IdealSensor(np.ones((2, 2))), strategy="raster", record=(path := tmp_path / "a.run"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE {table} SET {column} = ?", ["[" * depth + "]" * depth])
    with pytest.raises(ValueError, match="nested too deeply"):
        load_run(path)
