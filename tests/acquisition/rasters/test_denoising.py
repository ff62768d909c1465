import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from rasterio.transform import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

from acquisition.rasters import denoise, denoise_file, sampling
from acquisition.rasters.noise import estimate_noise
from laser_cli.main import main


def compute_rms(difference):
    return np.sqrt(np.nanmean(np.square(difference, dtype=float)))


@pytest.fixture
def denoise_array(files):
    def denoise_values(values, profile={}, **options):  # noqa: B006
        denoise(files.write("in.tif", values, **profile), files.directory / "out.tif", overwrite=True, **options)
        return files.read("out.tif")

    return denoise_values


def test_reference_reduces_error_and_preserves_changes(files, denoise_array, scenes):
    earlier, later, noisy = scenes
    unguided_error, guided_error = (
        denoise_array(noisy) - later,
        denoise_array(noisy, reference=files.write("ref.tif", earlier)) - later,
    )
    assert compute_rms(unguided_error) < 4
    assert compute_rms(guided_error) < 0.7 * compute_rms(unguided_error)
    assert abs(guided_error[:, 20:40, 30:50].mean()) < 1


def test_unrelated_reference_barely_increases_error(files, denoise_array, scenes):
    earlier, later, noisy = scenes
    unrelated = files.write("ref.tif", earlier[:2, ::-1, ::-1])
    assert compute_rms(denoise_array(noisy, reference=unrelated) - later) < 1.06 * compute_rms(
        denoise_array(noisy) - later
    )


@pytest.mark.filterwarnings("ignore:Use `@` matmul")  # within rasterio
def test_reference_in_another_crs_is_reprojected(files, denoise_array, scenes):
    earlier, later, noisy = scenes
    with rasterio.open(files.write("ref.tif", earlier)) as source:
        transform, width, height = calculate_default_transform(source.crs, "EPSG:4326", 200, 200, *source.bounds)
        reprojected = np.zeros((3, height, width), np.float32)
        reproject(
            rasterio.band(source, [1, 2, 3]),
            reprojected,
            dst_transform=transform,
            dst_crs="EPSG:4326",
            resampling=Resampling.cubic,
        )
    reference = files.write("reprojected.tif", reprojected, crs="EPSG:4326", transform=transform, nodata=0)
    assert compute_rms(denoise_array(noisy, reference=reference) - later) < 0.8 * compute_rms(
        denoise_array(noisy) - later
    )


def test_partial_reference_affects_only_the_overlap(files, denoise_array, scenes):
    earlier, later, noisy = scenes
    unguided_error, guided_error = (
        denoise_array(noisy) - later,
        denoise_array(noisy, reference=files.write("ref.tif", earlier[:, :60])) - later,
    )
    assert compute_rms(guided_error[:, :60]) < 0.8 * compute_rms(unguided_error[:, :60])
    np.testing.assert_allclose(guided_error[:, 66:], unguided_error[:, 66:], atol=1e-3)


def test_output_is_independent_of_tile_size(files, denoise_array, scenes, monkeypatch):
    earlier, _, noisy = scenes
    noisy = noisy.copy()
    noisy[:, 40:52, 60:75], noisy[0, 70, 30:90], noisy[:, 10:30, 20:50] = np.nan, np.nan, 255
    reference = files.write("ref.tif", earlier[:, :80])
    expected = denoise_array(noisy, reference=reference)
    monkeypatch.setattr(denoise_file, "TILE_SIZE", 48)
    np.testing.assert_allclose(denoise_array(noisy, reference=reference), expected, atol=0.01)


def test_large_raster_is_sampled_in_chips(denoise_array, scenes, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 64)
    assert compute_rms(denoise_array(scenes.noisy) - scenes.later) < 4.2


@pytest.mark.parametrize(
    ("dtype", "gain", "nodata"), [("uint8", 1, 0), ("int16", 40, -9999), ("float64", 1e-3, -3.4e38)]
)
def test_output_preserves_dtype_georeferencing_nodata_and_tags(files, scenes, dtype, gain, nodata):
    _, later, noisy = scenes
    is_nodata = np.broadcast_to(np.tri(96, 112, -30, bool), noisy.shape)
    path = files.write(
        "in.tif", np.where(is_nodata, nodata, gain * noisy.clip(1, 255).astype(float)).astype(dtype), nodata=nodata
    )
    with rasterio.open(path, "r+") as source:
        source.descriptions, source.scales = ("blue", "green", "red"), (0.5, 1, 2)
        source.update_tags(sensor="ETM")
    [noise] = denoise(path, files.directory / "out.tif").values()
    np.testing.assert_allclose(noise, 10 * gain, rtol=0.12)
    with rasterio.open(path) as source, rasterio.open(files.directory / "out.tif") as result:
        assert (result.meta, result.descriptions, result.scales) == (source.meta, source.descriptions, source.scales)
        assert result.tags()["sensor"] == "ETM"
        assert np.array_equal(result.read_masks() == 0, is_nodata)
        assert compute_rms(result.read()[~is_nodata] / gain - later[~is_nodata]) < 4.2


def test_valid_values_never_become_nodata(denoise_array, scenes):
    values = scenes.noisy.clip(0, 255).astype(np.uint8)
    assert np.array_equal(denoise_array(values, {"nodata": 100}) == 100, values == 100)


def test_alpha_and_mask_bands_are_preserved(files, denoise_array, scenes):
    values, alpha = scenes.noisy.clip(0, 255).astype(np.uint8), np.uint8(255 * np.tri(96, 112, 50))
    result = denoise_array(np.array([*values, alpha]), {"photometric": "RGB", "alpha": "yes"})
    assert np.array_equal(result[3], alpha)
    assert compute_rms((result[:3] - scenes.later)[:, alpha > 0]) < 4.2
    with rasterio.open(files.write("masked.tif", values), "r+") as source:
        source.write_mask(alpha)
    denoise(source.name, files.directory / "out.tif", overwrite=True)
    with rasterio.open(files.directory / "out.tif") as result:
        assert np.array_equal(result.read_masks(2), alpha)


@pytest.mark.parametrize("noise", [None, 10])
def test_constant_bands_sparse_bands_and_undeclared_fill_are_unchanged(denoise_array, scenes, noise):
    _, later, noisy = scenes
    values = np.array([*noisy, np.full_like(noisy[0], 7), np.full_like(noisy[0], np.nan)])
    values[:3, :, :40], values[4, :9] = 0, noisy[0, :9]
    result = denoise_array(values, noise=noise)
    np.testing.assert_array_equal(result[3:], values[3:])
    assert not result[:3, :, :40].any()
    assert compute_rms((result[:3] - later)[..., 40:]) < 4.2


@pytest.mark.parametrize("band_count", [1, 40])
def test_noise_is_estimated_and_removed_per_band(denoise_array, scenes, band_count):
    rng = np.random.default_rng(1)
    clean, noise_std = np.tensordot(rng.dirichlet([1] * 3, band_count), scenes.later, 1), np.linspace(10, 3, band_count)
    noisy = clean + rng.normal(size=clean.shape) * noise_std[:, None, None]
    np.testing.assert_allclose(estimate_noise(np.moveaxis(noisy, 0, 2)), noise_std, rtol=0.15)
    assert compute_rms(denoise_array(noisy) - clean) < (5 if band_count == 1 else 1.5)


def test_overestimated_sigma_keeps_error_bounded(denoise_array, scenes):
    assert compute_rms(denoise_array(scenes.noisy, noise=40) - scenes.later) < 10


def test_command_denoises_directory_of_geotiff_and_envi(files, scenes):
    files.write("in/Été 1.TIF", scenes.noisy, crs=None, transform=None)
    files.write("in/b.img", scenes.noisy, driver="ENVI", interleave="bil")
    (files.directory / "in" / "Thumbs.db").write_text("stray")
    result = CliRunner().invoke(
        main, ["denoise", str(files.directory / "in"), "-o", str(files.directory / "out"), "--noise", "10"]
    )
    assert result.exit_code == 0, result.output
    denoise(files.directory / "in" / "b.hdr", files.directory / "by header.tif", noise=[10, 10, 10])
    assert np.array_equal(files.read("out/Été 1.TIF"), files.read("out/b.img.tif"))
    assert np.array_equal(files.read("by header.tif"), files.read("out/b.img.tif"))


def test_invalid_input_reports_cause_and_writes_nothing(files, scenes):
    noisy, output = files.write("in.tif", scenes.noisy), files.directory / "out.tif"
    truncated_tiff, truncated_envi = (
        files.write("truncated.tif", scenes.noisy),
        files.write("truncated.img", scenes.noisy, driver="ENVI"),
    )
    for path in (truncated_tiff, truncated_envi):
        path.write_bytes(path.read_bytes()[:100_000])
    (files.directory / "text.tif").write_text("no raster")
    cases = [
        (
            "does not overlap",
            noisy,
            output,
            {"reference": files.write("far.tif", scenes.earlier, transform=Affine(30, 0, 9, 0, -30, 9))},
        ),
        ("does not overlap", noisy, output, {"reference": files.write("empty.tif", scenes.earlier * 0, nodata=0)}),
        (
            "georeferencing",
            noisy,
            output,
            {"reference": files.write("unreferenced.tif", scenes.earlier[:, :50], crs=None, transform=None)},
        ),
        ("its own reference", noisy, output, {"reference": noisy}),
        ("also an input", noisy, noisy, {"overwrite": True}),
        ("exists", noisy, truncated_tiff, {}),
        (r"\.tif", noisy, files.directory / "out.png", {}),
        ("each of the 3 bands", noisy, output, {"noise": [1, 2]}),
        ("above 0", noisy, output, {"noise": -1}),
        ("truncated", truncated_tiff, output, {}),
        ("truncated", truncated_envi, output, {}),
        ("not a readable", files.directory / "text.tif", output, {}),
        ("1024 or more", files.write("tiny.tif", scenes.noisy[:, :9]), output, {}),
    ]
    original_contents = {path: path.read_bytes() for path in files.directory.iterdir()}
    for message, source, target, options in cases:
        with pytest.raises((ValueError, OSError), match=message):
            denoise(source, target, **options)
    assert {path: path.read_bytes() for path in files.directory.iterdir()} == original_contents
