import numpy as np
import pytest
from scipy.fft import dctn, idctn

from acquisition.metrics import compute_rms
from acquisition.reconstruction.gaussian.bounds import enforce_bounds, find_plateau

SHAPE = (32, 32)
IS_MEASURED = np.hypot(*np.indices(SHAPE)) < 22  # DCT coefficients


def remove_measured(image):
    return idctn(dctn(image) * ~IS_MEASURED)


def make_print(seed):
    """Return dark strokes on paper of level 0.7."""
    scene = np.full(SHAPE, 0.7)
    for row, column in np.random.default_rng(seed).integers(2, 24, (6, 2)):
        scene[row : row + 7, column : column + 2] = 0
    return scene


def estimate_linearly(scene):
    """Return the measured part of `scene`, and its error's standard deviations."""
    error = remove_measured(scene)
    return scene - error, np.full(SHAPE, 1.5 * compute_rms(error))


@pytest.mark.parametrize("seed", range(3))
def test_bounds_sharpen_print_and_keep_the_readings(seed):
    scene = make_print(seed)
    image, stds = estimate_linearly(scene)
    bounded = enforce_bounds(image, stds, np.ones(SHAPE, bool), remove_measured)
    assert compute_rms(bounded - scene) < 0.85 * compute_rms(image - scene)
    np.testing.assert_allclose(bounded - remove_measured(bounded), image, atol=1e-5)


def test_bright_speck_rules_out_a_plateau():
    scene = make_print(0)
    assert find_plateau(*map(np.ravel, estimate_linearly(scene))) == pytest.approx(0.7, abs=0.02)
    scene[28:30, 28:30] = 1.3
    assert find_plateau(*map(np.ravel, estimate_linearly(scene))) == np.inf


@pytest.mark.parametrize("scene", [0.7 - make_print(0) + 0.1, np.linspace(0, 1, 1024)], ids=["dark ground", "ramp"])
def test_scene_without_bright_background_has_no_plateau(scene):
    assert find_plateau(scene.ravel(), np.full(scene.size, 0.3)) == np.inf
