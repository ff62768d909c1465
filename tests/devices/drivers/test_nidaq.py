import numpy as np
import pytest
from support.banks import SpotBank, SpotStrategy

from acquisition import acquire, calibrate
from devices import DeviceError, connect

MASKS = np.random.default_rng(0).random((20, 12, 16)) < np.linspace(0.1, 0.9, 20)[:, None, None]
EXPECTED_VOLTS = 0.1 + 5 * MASKS.mean(axis=(1, 2))
PULSE_FAULTS = {
    "first lost": lambda times: times[1:],
    "last lost": lambda times: times[:-1],
    "all lost": lambda times: times[:0],
    "extra": lambda times: np.append(times, 7.3),
    "extra at the end": lambda times: np.append(times, len(times)),
    "lost and extra": lambda times: np.append(np.delete(times, 12), 3.2),
}


@pytest.mark.parametrize("options", ["", "samples = 8"])
@pytest.mark.parametrize(("mask", "detector"), [("vialux", "nidaq"), ("vialux", "untriggered"), ("dlpc900", "nidaq")])
def test_each_mask_gets_its_own_reading(write_rig_file, mask, detector, options):
    path, daq = write_rig_file(mask, detector, options)
    with connect(path) as camera:
        camera.show(MASKS[0])
        assert camera.measure(MASKS).values[:, 0] == pytest.approx(EXPECTED_VOLTS)
        assert camera.read() == pytest.approx(EXPECTED_VOLTS[0])
    assert not daq.tasks


@pytest.mark.parametrize("options", ["", "samples = 8"])
@pytest.mark.parametrize("fault", PULSE_FAULTS)
def test_lost_or_extra_pulse_raises_and_next_batch_is_correct(write_rig_file, fault, options):
    path, daq = write_rig_file("vialux", "nidaq", options)
    with connect(path) as camera:
        daq.edit_pulses = PULSE_FAULTS[fault]
        with pytest.raises(DeviceError, match=r"trigger pulse.*/Dev1/PFI0"):
            camera.measure(MASKS)
        daq.edit_pulses = lambda times: times
        assert camera.measure(MASKS).values[:, 0] == pytest.approx(EXPECTED_VOLTS)


def test_two_channels_keep_their_order_and_clipping_invalidates_reading(write_rig_file):
    path, daq = write_rig_file("vialux", "nidaq", "samples = 4\nfull_scale = 2\nmonitor = 1")
    path.write_text(path.read_text().replace("ai0", "ai0:1"))
    daq.measure = lambda pixels: [0.1 + 5 * pixels.mean(), 1.5]
    with connect(path) as camera:
        values, _, valid = camera.measure(MASKS)
    assert valid.tolist() == (EXPECTED_VOLTS < 2).tolist()
    assert values[valid] == pytest.approx(np.column_stack([EXPECTED_VOLTS[valid], np.full(valid.sum(), 1.5)]))


def test_burst_longer_than_frame_is_rejected_and_devices_are_released(write_rig_file, dmd):
    path, daq = write_rig_file("vialux", "nidaq", "samples = 90")
    with pytest.raises(ValueError, match=r"90 samples take 0\.0009 s, and a frame allows 0\.0008 s"):
        connect(path)
    assert not daq.tasks
    assert not dmd["allocated"]


def test_missing_or_removed_card_is_reported(write_rig_file):
    path, daq = write_rig_file("vialux", "nidaq")
    with connect(path) as camera:
        daq.is_connected = False
        with pytest.raises(DeviceError, match="NI-DAQ Dev1/ai0: Device has been removed"):
            camera.measure(MASKS)
    path.write_text(path.read_text().replace("Dev1", "Dev2"))
    with pytest.raises(DeviceError, match="identifier is invalid"):
        connect(path)
    assert not daq.tasks


@pytest.mark.parametrize("mask", ["vialux", "dlpc900"])
def test_calibrated_picture_from_a_bank_equals_scene(write_rig_file, mask):
    path, daq = write_rig_file(mask, "nidaq")
    scene = np.random.default_rng(1).random((12, 16))
    with connect(path) as camera:
        calibration = calibrate(camera)
        daq.measure = lambda pixels: 0.1 + 5 * np.mean(pixels * np.kron(scene, np.ones((4, 4))))
        result = acquire(
            camera, strategy=lambda bench: SpotStrategy(bench, SpotBank((12, 16))), calibration=calibration
        )
    assert result.image == pytest.approx(scene, abs=0.01)
