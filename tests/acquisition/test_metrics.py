import numpy as np
import pytest

from acquisition.metrics import compute_brightness_scale, compute_exposure_saving, compute_psnr


def test_psnr_clips_the_image_and_is_capped():
    scene = np.array([0.0, 1.0])
    assert compute_psnr(np.array([0.1, 0.9]), scene) == pytest.approx(20)
    assert compute_psnr(np.array([-5.0, 5.0]), scene) == pytest.approx(100)


@pytest.mark.parametrize(("image_mean", "expected"), [(0.5, 0.4), (0, 1), (-1, 1)])
def test_brightness_scale_matches_a_positive_mean(image_mean, expected):
    assert compute_brightness_scale(np.full(3, image_mean), np.full(3, 0.2)) == pytest.approx(expected)


@pytest.mark.parametrize(("psnr", "saving", "bound"), [(25, 4, 0), (31, 32, 1), (19, 2, -1)])
def test_exposure_saving_interpolates_but_never_extrapolates(psnr, saving, bound):
    assert compute_exposure_saving(psnr, 50, [20, 30, 29], [100, 400, 1600]) == (pytest.approx(saving), bound)
