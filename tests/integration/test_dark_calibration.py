"""A picture in the detector's unit, which may be nanoamperes or counts, through everything that takes a picture."""

import json
from functools import cache

import numpy as np
import pytest
import tifffile
from PIL import Image

from acquisition import acquire, acquire_video, calibrate, load_video, samples, views
from acquisition.io.images import read_images
from devices import CallbackCamera

SCENE = samples.generated("parts", 1, (16, 16), seed=1)[0]
pytestmark = pytest.mark.parametrize("scale", [1e-9, 1e5])


@cache
def make_bench(scale):
    """Return a camera on which a uniform scene of 1 adds `scale` to the reading, and its dark calibration."""
    rng, scene = np.random.default_rng(0), np.zeros(SCENE.shape)
    camera = CallbackCamera(lambda mask: scale * (0.2 + np.mean(mask * scene) + rng.normal(0, 2e-5)), SCENE.shape)
    calibration = calibrate(camera, target="dark")
    scene[:] = SCENE
    return camera, calibration


def assert_preview_shows_scene(path):
    with Image.open(path) as image:
        image.seek(getattr(image, "n_frames", 1) - 1)
        levels = np.asarray(image.convert("L"))
    assert levels.max() > 200
    assert np.corrcoef(levels.ravel(), SCENE.ravel())[0, 1] > 0.9


def test_still_exports_reports_and_trains_in_the_detectors_unit(scale, tmp_path):
    camera, calibration = make_bench(scale)
    result = acquire(camera, calibration=calibration, exposures=128)
    assert result.unit == "detector"
    result.save(tmp_path / "a.png")
    assert_preview_shows_scene(tmp_path / "a.png")
    assert read_images(result).mean() == pytest.approx(0.5, abs=0.05)
    views.report(result, tmp_path / "a.html", scene=SCENE)
    assert "scaled to the scene" in (tmp_path / "a.html").read_text()
    assert " dB)" not in result._repr_html_()


def test_video_is_in_the_detectors_unit_and_trains(scale, tmp_path):
    camera, calibration = make_bench(scale)
    options = {"exposures_per_frame": 64, "frame_count": 6, "calibration": calibration, "record": tmp_path / "a.run"}
    *_, frame = acquire_video(camera, metadata={"sample": "A3", "pixel_size_um": 4}, **options)
    assert frame.image.mean() / scale == pytest.approx(SCENE.mean(), rel=0.02)
    assert 1e-3 < frame.expected_error / scale < 0.2
    load_video(tmp_path / "a.run").save(tmp_path / "a.gif")
    assert_preview_shows_scene(tmp_path / "a.gif")
    load_video(tmp_path / "a.run").save(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        info = json.loads(tiff.imagej_metadata["Info"])
        assert (info["unit"], info["metadata"]["sample"], tiff.pages[0].resolution) == ("detector", "A3", (0.25, 0.25))
    np.testing.assert_allclose(read_images(tmp_path / "a.run").mean(axis=(1, 2)), [0.5] * 6, atol=0.05)
