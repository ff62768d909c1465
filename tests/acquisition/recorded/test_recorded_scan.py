import numpy as np
import pytest

from acquisition import acquire, samples
from acquisition.recorded import RecordedScan, import_recording
from acquisition.strategies.baselines import trained
from firmware_sim import IdealSensor


@pytest.mark.parametrize(("strategy", "threshold"), [("hadamard", None), ("wavelet", 0)])
def test_camera_predicts_the_readings_of_new_masks(strategy, threshold, scene):
    scan = RecordedScan.of(acquire(IdealSensor(scene), strategy=strategy, threshold=threshold))
    masks = np.random.default_rng(0).integers(256, size=(5, 16, 16)) / 255
    assert np.allclose(scan.camera().measure(masks).values[:, 0], np.tensordot(masks, scene / scene.max(), 2))


def test_camera_noise_matches_the_recording(hadamard_pairs, scene):
    readings = 70 + 3 * np.random.default_rng(0).normal(np.tensordot(hadamard_pairs, scene, 2), 0.2)
    scan = RecordedScan.of(import_recording(hadamard_pairs, readings))
    assert scan.camera().measure(np.ones((500, 16, 16))).values.std() == pytest.approx(0.2 / scene.max(), rel=0.2)


@pytest.mark.parametrize("exposures", [100, 300])
def test_incomplete_scan_is_rejected(exposures, scene):
    strategy = trained("pca", samples.photographs(50, (16, 16)))
    result = acquire(IdealSensor(scene), strategy=strategy, exposures=exposures)
    with pytest.raises(ValueError, match="not complete"):
        RecordedScan.of(result)
