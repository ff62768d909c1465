"""What exports state beside the pixel values, the scale of a PNG, and a full disk."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import date
from importlib.util import find_spec
from urllib.parse import unquote

import numpy as np
import pytest
import rasterio
import tifffile
from click.testing import CliRunner
from PIL import Image
from support import acquire_until_interrupted

from acquisition import ResultWarning, acquire, load_run, reconstruct, views
from acquisition.runs.run import Run
from acquisition.views.spectra import select_distinct_spectra
from devices import CallbackCamera
from firmware_sim import IdealSensor
from laser_cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

CUBE = np.random.default_rng(0).uniform(0.1, 0.9, (4, 8, 5))
WAVELENGTHS = [450.5, 500, 550, 600, 650]
MARKUP_TEXT = "<b>é</b> 5 % }\nbands = 1\n; {"
METADATA = {"operator": "camera", "sample": MARKUP_TEXT, "pixel_size_um": 2.5, "stage": {"x": [1, 2]}, "dry": False}

FULL_DISK_SCRIPT = """
import resource, sys
from pathlib import Path
import numpy as np
from acquisition import acquire
from firmware_sim import IdealSensor

result = acquire(IdealSensor(np.random.default_rng(0).random((16, 16, 3))), strategy="hadamard")
directory = Path(sys.argv[1])
for name in sys.argv[2:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    result.save(directory / name)
    size = max(path.stat().st_size for path in directory.iterdir())
    for path in directory.iterdir():
        path.unlink()
    for limit in 0, 100, size // 3, size // 2, size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            result.save(directory / name)
        except OSError as error:
            assert Path(error.filename).stem == "a", error
        assert not list(directory.iterdir()), (name, limit)
"""


def make_camera(**options):
    return CallbackCamera(lambda mask: np.tensordot(mask, CUBE, 2), (4, 8), channels=5, **options)


@pytest.fixture(scope="module")
def cube_result():
    camera = make_camera(wavelengths=np.array(WAVELENGTHS), metadata={"operator": "camera", "sample": "overridden"})
    metadata = {"sample": MARKUP_TEXT, "pixel_size_um": np.float32(2.5), "stage": {"x": np.arange(1, 3)}}
    return acquire(camera, strategy="hadamard", metadata=metadata | {"dry": np.False_})


@pytest.fixture
def valid_pixels(monkeypatch):
    valid_pixels = np.broadcast_to(np.arange(8) > 1, (4, 8))
    monkeypatch.setattr(Run, "valid_pixels", valid_pixels)
    return valid_pixels


def test_metadata_survives_saving_and_reconstruction(cube_result, tmp_path):
    cube_result.save(tmp_path / "a.run")
    for result in cube_result, load_run(tmp_path / "a.run"), reconstruct(tmp_path / "a.run", exposures=40):
        assert result.metadata == METADATA
        assert result.wavelengths.tolist() == WAVELENGTHS


def test_annotate_returns_a_changed_copy(cube_result):
    annotated = cube_result.annotate(metadata={"sample": "B2"}, wavelengths=range(1, 6))
    assert (annotated.metadata, annotated.wavelengths.tolist()) == (METADATA | {"sample": "B2"}, [1, 2, 3, 4, 5])
    assert (cube_result.metadata, cube_result.annotate().wavelengths.tolist()) == (METADATA, WAVELENGTHS)


def test_resume_keeps_and_extends_metadata_but_refuses_other_values(tmp_path):
    options = {"strategy": "hadamard", "record": tmp_path / "a.run"}
    camera = make_camera(wavelengths=WAVELENGTHS, metadata={"temperature": 20})
    acquire(camera, exposures=20, metadata={"sample": "A3"}, **options)
    with pytest.raises(ValueError, match="'B2': the run has 'A3'"):
        acquire(camera, resume=True, metadata={"sample": "B2"}, **options)
    with pytest.raises(ValueError, match="other wavelengths"):
        acquire(make_camera(wavelengths=[1, 2, 3, 4, 5]), resume=True, **options)
    acquire(make_camera(metadata={"temperature": 21}), resume=True, metadata={"day": date(2027, 1, 9)}, **options)
    stored = load_run(tmp_path / "a.run")
    assert stored.metadata == {"temperature": 20, "sample": "A3", "day": "2027-01-09"}
    assert stored.wavelengths.tolist() == WAVELENGTHS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": "A3"}, "must be a dict"),
        ({"metadata": {"a": np.nan}}, r"metadata\['a'\] can't be stored"),
        ({"metadata": {"a": 1j}}, "type complex"),
        ({"metadata": {"a": np.zeros(2**21)}}, "limit"),
        ({"metadata": {"a": json.loads("[" * 900 + "]" * 900)}}, "nested too deeply"),
        ({"wavelengths": [500, 600]}, "each of 5 channel"),
        ({"wavelengths": [1, 2, 3, 4, np.nan]}, "positive numbers"),
    ],
)
def test_invalid_metadata_is_refused_before_the_run(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_camera(**options)
    with pytest.raises(ValueError, match=message):
        acquire(make_camera(), record=tmp_path / "a.run", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "data_name"), [("a.hdr", "a.img"), ("a.bsq", "a.bsq"), ("a.img.hdr", "a.img")])
def test_gdal_reads_the_envi_export(cube_result, tmp_path, name, data_name):
    cube_result.save(tmp_path / name)
    with rasterio.open(tmp_path / data_name) as dataset:
        np.testing.assert_allclose(np.moveaxis(dataset.read(), 0, 2), cube_result.image, rtol=1e-6)
        assert [float(dataset.tags(band)["wavelength"]) for band in dataset.indexes] == WAVELENGTHS
        assert json.loads(unquote(dataset.tags(ns="ENVI")["metadata"])) == METADATA
        assert dataset.nodata is None


def test_envi_header_holds_long_values(tmp_path):
    metadata = {"log": "a b " * 10_000}
    sensor = IdealSensor(np.ones((2, 2, 2000)))
    acquire(sensor, strategy="raster", wavelengths=np.linspace(400, 900, 2000), metadata=metadata).save(
        tmp_path / "a.img"
    )
    with rasterio.open(tmp_path / "a.img") as dataset:
        assert float(dataset.tags(2000)["wavelength"]) == 900
        assert json.loads(unquote(dataset.tags(ns="ENVI")["metadata"])) == metadata


def test_envi_export_keeps_an_existing_header(cube_result, tmp_path):
    (tmp_path / "a.hdr").write_text("user data")
    with pytest.raises(FileExistsError, match=r"a\.hdr"):
        cube_result.save(tmp_path / "a.img")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_picture_formats_hold_metadata_and_wavelengths(cube_result, tmp_path):
    for name in "a.tif", "a.png", "a.csv":
        cube_result.save(tmp_path / name)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff, Image.open(tmp_path / "a.png") as png:
        assert tiff.imagej_metadata["Labels"][0] == "450.5 nm"
        assert tiff.pages.first.resolution == (0.4, 0.4)
        for description in json.loads(tiff.imagej_metadata["Info"]), json.loads(png.text["laser"]):
            assert (description["metadata"], description["wavelengths"]) == (METADATA, WAVELENGTHS)
    assert (tmp_path / "a.csv").read_text().startswith("row,column,450.5 nm,500 nm,")


def test_hdf5_holds_metadata_wavelengths_and_valid_pixels(cube_result, valid_pixels, tmp_path):
    h5py = pytest.importorskip("h5py")
    cube_result.save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert (json.loads(file.attrs["metadata"]), list(file["wavelengths"])) == (METADATA, WAVELENGTHS)
        np.testing.assert_array_equal(file["valid_pixels"], valid_pixels)


def test_invalid_pixels_are_nodata_and_black_pixels_are_not(cube_result, valid_pixels, tmp_path):
    result = replace(cube_result, image=cube_result.image * (np.arange(8) > 2)[:, None])
    for name in "a.tif", "a.img", "a.csv":
        result.save(tmp_path / name)
    for name in "a.tif", "a.img":
        with rasterio.open(tmp_path / name) as dataset:
            np.testing.assert_array_equal(dataset.read_masks(1) > 0, valid_pixels)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)[:, -1], valid_pixels.flat)


def test_report_shows_metadata_as_text_and_counts_valid_pixels(cube_result, valid_pixels, tmp_path):
    views.report(cube_result, tmp_path / "a.html")
    html = (tmp_path / "a.html").read_text()
    for expected in "&lt;b&gt;é", "pixel_size_um", "from 450.5 to 650 nm", "24 of 32":
        assert expected in html


def test_distinct_spectra_are_the_pure_materials():
    materials = np.random.default_rng(0).random((2, 20))
    fractions = np.linspace(0, 1, 50)[:, None]
    assert sorted(select_distinct_spectra(np.hstack([fractions, 1 - fractions]) @ materials, 3)) == [0, 49]


def export_png(image, tmp_path):
    result = acquire(IdealSensor(np.ones((2, 2))), strategy="raster")
    replace(result, image=image).save(tmp_path / "a.png", overwrite=True)
    with Image.open(tmp_path / "a.png") as png:
        return np.array(png) / 255 * json.loads(png.text["laser"])["white"], png.text["Description"]


@pytest.mark.parametrize("brightness", [0.3, 1, 3, 40])
def test_png_shows_any_brightness_and_clips_only_outliers(tmp_path, brightness):
    scene = brightness * np.linspace(0, 1, 1024).reshape(32, 32)
    values, description = export_png(scene, tmp_path)
    np.testing.assert_allclose(values, scene, atol=max(brightness, 1) / 500)
    assert f"from 0 to {max(brightness, 1)} (" in description
    scene[0, :3] = 1e4
    values, description = export_png(scene, tmp_path)
    np.testing.assert_allclose(values[1:], scene[1:], atol=max(brightness, 1) / 500)
    assert "3 pixel(s) of up to 1e+04 are clipped" in description


def test_png_keeps_sparse_bright_spots_on_an_empty_background(tmp_path):
    scene = np.random.default_rng(0).normal(0, 0.01, (32, 32))
    scene[5, [3, 9]] = 4, 8
    np.testing.assert_allclose(export_png(scene, tmp_path)[0], scene, atol=0.05)


def test_incomplete_run_is_stated_in_python_in_the_file_and_by_commands(tmp_path, monkeypatch):
    def interrupt(step):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    result = acquire_until_interrupted(make_camera(), strategy="hadamard", record="a.run", observers=[interrupt])
    with pytest.warns(ResultWarning, match=r"a\.png: The run is not complete \(interrupted\)"):
        result.save("a.png")
    with Image.open("a.png") as png:
        assert json.loads(png.text["laser"])["ending"] == "interrupted"
    for command in "export a.run b.png", "export a.run b.run", "report a.run -o a.html":
        assert CliRunner().invoke(main, command).stderr.count("not complete (interrupted)") == 1


def test_command_line_metadata_is_json_or_text(tmp_path, monkeypatch):
    monkeypatch.setattr("devices.connect", lambda port: make_camera())
    expected = {"a=A3": "A3", "b=2.5": 2.5, "c=1.10": "1.10", "d=[1, 2]": [1, 2], "e=NaN": "NaN", "f=x=1": "x=1"}
    arguments = ["acquire", "--port=x", "--strategy=raster", "--wavelengths=1,2,3,4,5", "-o", str(tmp_path / "a.run")]
    CliRunner().invoke(main, [*arguments, *(f"--metadata={entry}" for entry in expected)], catch_exceptions=False)
    result = load_run(tmp_path / "a.run")
    assert result.metadata == {entry[0]: value for entry, value in expected.items()}
    assert result.wavelengths.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_export_to_a_full_disk_names_the_file_and_leaves_nothing(tmp_path):
    names = ["a.npy", "a.png", "a.tif", "a.csv", "a.hdr", "a.run", *["a.h5"] * bool(find_spec("h5py"))]
    process = subprocess.run([sys.executable, "-c", FULL_DISK_SCRIPT, tmp_path, *names], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
