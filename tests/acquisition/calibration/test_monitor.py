import numpy as np
import pytest
from support.calibration import PHOTONS, make_noisy_bench, measure_uniform_masks

from acquisition import calibrate
from devices import DeviceError


def test_monitor_corrects_a_lamp_change_after_calibration():
    bench = make_noisy_bench(drift=0, monitor=lambda lamp: 2 * lamp)
    calibration = calibrate(bench.camera)
    bench.lamp = 0.8
    assert calibration.compute_intensity(measure_uniform_masks(bench.camera, 1)) == pytest.approx(256, abs=1)
    assert calibration.make_bench(bench.camera.description).camera.channels == 1


def test_monitor_noise_does_not_propagate_to_the_intensity():
    rng = np.random.default_rng(0)
    calibration = calibrate(make_noisy_bench(monitor=lambda lamp: lamp + 0.05 * rng.normal()).camera)
    assert calibration.noise.compute_variance(np.array(256)) < 2 * 256 / PHOTONS


def test_monitor_that_depends_on_the_mask_is_rejected():
    bench = make_noisy_bench(monitor=lambda lamp: lamp * (1 + bench.masks[-1].mean()))
    with pytest.raises(DeviceError, match="the monitor, channel 0, follows the mask"):
        calibrate(bench.camera)
