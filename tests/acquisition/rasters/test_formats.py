"""Sidecar files, alpha bands and metadata, as GDAL reads and writes them."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp
from rasterio.transform import Affine

from acquisition.rasters import denoise
from acquisition.rasters.reader import configure_gdal, open_raster, open_reference

ROTATED_POLE = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=40 +lon_0=10 +datum=WGS84"
WINDOW = (0, 48), (0, 48)
IS_OPAQUE = np.tri(48, 48, 20, bool)


@pytest.fixture
def noisy(scenes):
    return scenes.noisy[:, :48, :48]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_crs_in_sidecar_follows_the_output(files, noisy):
    source = files.write("in.tif", noisy, crs=ROTATED_POLE)
    denoise(source, files.directory / "out.tif")
    with rasterio.open(source) as expected, rasterio.open(files.directory / "out.tif") as actual:
        assert expected.crs
        assert actual.crs == expected.crs
    assert list_names(files.directory) == ["in.tif", "in.tif.aux.xml", "out.tif", "out.tif.aux.xml"]


def test_overwrite_removes_stale_sidecars(files, noisy):
    source = files.write("in.tif", noisy)
    output = files.write("out.tif", 0 * noisy, crs=ROTATED_POLE)
    with rasterio.Env(TIFF_USE_OVR=True, GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(output, "r+") as dataset:
        dataset.build_overviews([2])
        dataset.write_mask(IS_OPAQUE)
    assert {"out.tif.aux.xml", "out.tif.ovr", "out.tif.msk"} <= set(list_names(files.directory))
    denoise(source, output, overwrite=True)
    assert list_names(files.directory) == ["in.tif", "out.tif"]


def test_orphaned_sidecar_requires_overwrite(files, noisy):
    sidecar = files.directory / "out.tif.aux.xml"
    sidecar.write_text("<PAMDataset/>")
    with pytest.raises(FileExistsError, match=r"out\.tif\.aux\.xml"):
        denoise(files.write("in.tif", noisy), files.directory / "out.tif")
    assert sidecar.read_text() == "<PAMDataset/>"


@pytest.mark.parametrize(("band_count", "dtype"), [(1, "uint8"), (3, "uint8"), (3, "float32"), (5, "uint16")])
def test_transparent_pixels_are_nodata(files, noisy, band_count, dtype):
    values = np.array([*noisy[np.arange(band_count) % 3].clip(1, 254), 255 * IS_OPAQUE], dtype)
    path = files.write("in.tif", values)
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [*dataset.colorinterp[:-1], ColorInterp.alpha]
    shifted = files.write("shifted.tif", noisy, transform=Affine(30, 0, 200_030, 0, -30, 3_600_000))
    with configure_gdal(), open_raster(path) as raster, open_raster(shifted) as grid:
        assert np.array_equal(np.isfinite(raster.read(WINDOW)), np.dstack([IS_OPAQUE] * band_count))
        with open_reference(path, grid) as reference:
            assert np.array_equal(np.isfinite(reference.read(WINDOW))[:, :-1].any(axis=2), IS_OPAQUE[:, 1:])


@pytest.mark.parametrize("fill", [0, 255])
def test_near_infrared_band_labeled_alpha_is_denoised(files, scenes, fill):
    rng = np.random.default_rng(0)
    clean = np.array([*scenes.later, scenes.earlier[0]])
    values = rng.normal(clean, 10).clip(0, 255).astype(np.uint8)
    values[:, :, 40:] = fill
    values[3, 5, 5] = 0
    path = files.write("in.tif", values)
    with configure_gdal(), open_raster(path) as raster:
        assert raster.dataset.colorinterp[3] == ColorInterp.alpha
        assert np.isfinite(raster.read(WINDOW)).all()
    [noise_std] = denoise(path, files.directory / "out.tif").values()
    np.testing.assert_allclose(noise_std, [10] * 4, rtol=0.25)
    assert np.std((files.read("out.tif") - clean)[3, :, :40]) < 5


def test_wavelength_metadata_is_preserved(files, noisy):
    source = files.write("in.img", noisy, driver="ENVI")
    with source.with_suffix(".hdr").open("a") as header:
        header.write("wavelength units = Nanometers\nwavelength = {450, 550, 650}\nfwhm = {10, 12, 14}\n")
    (files.directory / "in.img.aux.xml").unlink(missing_ok=True)
    denoise(source, files.directory / "out.tif")
    with rasterio.open(files.directory / "out.tif") as output:
        tags = output.tags(2, "IMAGERY")
    assert float(tags["CENTRAL_WAVELENGTH_UM"]) == 0.55
    assert float(tags["FWHM_UM"]) == 0.012
