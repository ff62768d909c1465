from dataclasses import replace

import numpy as np
import pytest

from acquisition import acquire, learn, samples
from acquisition.io.images import read_images
from firmware_sim import IdealSensor

SCENES = samples.generated("leaves", 4, (8, 8), seed=0)


@pytest.fixture
def results(tmp_path):
    return [
        acquire(IdealSensor(scene), strategy="raster", record=tmp_path / f"{index}.run")
        for index, scene in enumerate(SCENES)
    ]


def test_results_files_and_directories_give_the_same_images(results, tmp_path):
    results[0].save(tmp_path / "0.png")  # an export of a run is not a second image
    for source in results, tmp_path, sorted(tmp_path.glob("*.run")), [results[0], tmp_path / "1.run", SCENES[2:]]:
        np.testing.assert_allclose(read_images(source), SCENES, atol=1e-6)
    np.testing.assert_allclose(read_images(results[0], white=4095), SCENES[:1], atol=1e-6)
    assert learn(results, method="laser", depth=2).shape == (8, 8)


def test_an_outlying_pixel_does_not_darken_the_set(results):
    results[0].image[0, 0] = 500
    np.testing.assert_allclose(read_images(results)[1:], SCENES[1:], atol=1e-6)


def test_incomplete_run_is_refused_by_name_and_left_out_of_a_directory(results, tmp_path):
    replace(results[0], ending="interrupted").save(tmp_path / "part.run")
    with pytest.raises(ValueError, match=r"part\.run is not complete"):
        learn(tmp_path / "part.run")
    with pytest.warns(UserWarning, match=r"part\.run is not complete \(interrupted\), so it is left out"):
        assert len(read_images(tmp_path)) == 4
