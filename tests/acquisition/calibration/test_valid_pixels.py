import numpy as np
import pytest
from PIL import Image
from support.fake_bench import FakeBench

from acquisition import acquire, calibrate, load_run, samples
from acquisition.metrics import compute_brightness_scale, compute_rms

SHAPE = 45, 70
Y, X = np.mgrid[-1:1:45j, -1:1:70j]
APERTURES = {
    "disc": np.hypot(X, Y) < 0.9,
    "ring with a wire": (np.abs(np.hypot(X, Y) - 0.6) < 0.3) & (np.arange(70) != 33),
    "dark border": np.maximum(np.abs(X), np.abs(Y)) < 1,
    "dead pixel": np.arange(X.size).reshape(SHAPE) != 1000,
    "pinhole": np.hypot(X - 0.3, Y) < 0.05,
    "random": np.random.default_rng(0).random(SHAPE) < 0.7,
}
SCENE = samples.photographs(1, (16, 16), seed=0)[0]
DISC = np.hypot(*(np.indices((16, 16)) - 7.5)) < 7
PHOTOGRAPH = samples.photographs(1, (32, 32), seed=2, held_out=True)[0]
REGION = np.pad(np.ones((19, 13), bool), ((9, 4), (0, 19)))


@pytest.mark.parametrize("name", APERTURES)
def test_aperture_is_found_to_the_pixel(name):
    illumination = APERTURES[name] * (1 if name == "dead pixel" else 1 - 0.2 * X**2)
    bench = FakeBench(np.ones(SHAPE), flat_field=illumination, photons=1e4, read_noise=2e-3, drift=0.003)
    flat_field = calibrate(bench.camera).flat
    np.testing.assert_array_equal(flat_field > 0, APERTURES[name])
    assert flat_field == pytest.approx(illumination / illumination[APERTURES[name]].mean(), abs=0.03)
    assert bench.exposure_count < 12_000


@pytest.mark.parametrize("strategy", ["adaptive", "hadamard", "raster", "wavelet"])
def test_unlit_pixels_are_named_closed_and_zero(strategy):
    bench = FakeBench(SCENE, flat_field=1.0 * DISC, read_noise=1e-3)
    result = bench.acquire(strategy=strategy, exposures=200 if strategy == "adaptive" else None)
    np.testing.assert_array_equal(result.valid_pixels, DISC)
    assert not result.image[~DISC].any()
    assert not np.any(bench.masks, axis=0)[~DISC].any()
    assert compute_rms((result.image - SCENE)[DISC]) < 0.03
    assert f"{np.sum(~DISC)} of 256 pixels are unlit" in result.notes[0]


def test_roi_gets_the_budget():
    bench = FakeBench(SCENE, read_noise=1e-3)
    inside = np.s_[2:10, 6:14]
    whole, region = (bench.acquire(exposures=50, roi=roi) for roi in (None, "2:10,6:14"))
    assert region.valid_pixels.sum() == np.count_nonzero(region.image) == 64
    assert compute_rms((region.image - SCENE)[inside]) < 0.6 * compute_rms((whole.image - SCENE)[inside])


@pytest.mark.parametrize("selector", ["wavelet", "wavelet-bank", "scan"])
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_roi_costs_no_selector_any_quality(selector, is_calibrated, monkeypatch):
    monkeypatch.setattr("acquisition.runs.setup.choose_selector", lambda *arguments: selector)
    bench = FakeBench(PHOTOGRAPH, read_noise=1e-3)
    options = {"exposures": 160} | ({} if is_calibrated else {"calibration": None})
    errors = []
    for roi in (None, REGION):
        image = bench.acquire(roi=roi, **options).image[REGION]
        scale = 1 if is_calibrated else compute_brightness_scale(image, PHOTOGRAPH[REGION])
        errors.append(compute_rms(scale * image - PHOTOGRAPH[REGION]))
    assert errors[1] < (1.2 if selector == "scan" else 0.7) * errors[0]


@pytest.mark.parametrize("strategy", ["hadamard", "fourier"])
def test_closed_pixels_do_not_darken_a_partial_scan(strategy):
    image = FakeBench(PHOTOGRAPH, read_noise=1e-3).acquire(exposures=160, roi=REGION, strategy=strategy).image
    assert image[REGION].mean() == pytest.approx(PHOTOGRAPH[REGION].mean(), rel=0.02)


def test_wavelets_that_overlap_the_roi_edge_are_measured(monkeypatch):
    monkeypatch.setattr("acquisition.runs.setup.choose_selector", lambda *arguments: "wavelet")
    image = FakeBench(PHOTOGRAPH, read_noise=1e-3).acquire(exposures=400, roi=REGION).image
    assert compute_rms((image - PHOTOGRAPH)[REGION]) < 10 ** (-45 / 20)


def test_quality_is_judged_inside_the_roi(monkeypatch):
    monkeypatch.setattr("acquisition.runs.setup.choose_selector", lambda *arguments: "wavelet")
    result = FakeBench(PHOTOGRAPH, read_noise=1e-3).acquire(quality=30, exposures=800, roi=REGION)
    assert result.exposures < 400
    assert compute_rms((result.image - PHOTOGRAPH)[REGION]) < 10 ** (-28 / 20)


def test_uncalibrated_roi_has_a_mean_of_one_half():
    image = FakeBench(SCENE, read_noise=1e-3).acquire(calibration=None, roi=DISC, exposures=60).image
    assert image[DISC].mean() == pytest.approx(0.5, abs=0.01)


def test_roi_from_an_image_is_stored_and_kept_on_resume(tmp_path):
    Image.fromarray(DISC).save(tmp_path / "roi.png")
    bench = FakeBench(SCENE, read_noise=1e-3)
    path = tmp_path / "a.run"
    assert bench.acquire(roi=tmp_path / "roi.png", record=path).exposures == DISC.sum() // 4
    with pytest.raises(ValueError, match="another roi"):
        acquire(bench.camera, roi=~DISC, record=path, resume=True)
    acquire(bench.camera, exposures=80, record=path, resume=True)
    np.testing.assert_array_equal(load_run(path).valid_pixels, DISC)
    assert not np.any(bench.masks, axis=0)[~DISC].any()


@pytest.mark.parametrize(
    ("roi", "message"),
    [
        (np.ones((4, 4), bool), "camera's shape"),
        (np.full((16, 16), 0.5), "boolean"),
        ("4:4,0:8", "no pixel"),
        ("0:17,:", "exceeds"),
        ("4,4,8,8", "TOP:BOTTOM"),
        (~DISC, "no pixel that was lit"),
    ],
)
def test_invalid_roi_is_refused(roi, message):
    with pytest.raises(ValueError, match=message):
        FakeBench(SCENE, flat_field=1.0 * DISC).acquire(roi=roi)
