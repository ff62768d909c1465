import numpy as np
import pytest
from support.calibration import make_noisy_bench

from acquisition import Calibration, calibrate, load_calibration
from acquisition.io.npz import pack_arrays, unpack_arrays
from firmware_sim import simulate


def test_different_camera_shape_or_setting_is_rejected():
    camera = simulate(np.ones((8, 8)))
    calibration = calibrate(camera)
    calibration.validate_camera(simulate(np.zeros((8, 8)), seed=1).description)
    with pytest.raises(ValueError, match=r"shape was \(8, 8\), is \(8, 9\)"):
        calibration.validate_camera(simulate(np.ones((8, 9))).description)
    camera.integration_time = 0.0005
    with pytest.raises(ValueError, match=r"integration_time was 0\.0008, is 0\.0005"):
        calibration.validate_camera(camera.description)


def test_file_round_trips_and_is_not_overwritten(tmp_path):
    calibration = calibrate(make_noisy_bench(response=np.square).camera)
    path = tmp_path / "bench.cal"
    calibration.save(path)
    with pytest.raises(FileExistsError):
        Calibration.make_ideal(calibration.camera).save(path)
    assert load_calibration(path).to_bytes() == calibration.to_bytes()


def test_truncated_newer_or_incomplete_file_is_rejected(tmp_path):
    path = tmp_path / "bench.cal"
    for data, message in [
        (Calibration.make_ideal(make_noisy_bench().camera.description).to_bytes()[:-40], "cut short|truncated"),
        (pack_arrays("calibration", 99, {}), "upgrade"),
        (pack_arrays("calibration", 1, {"gain": [1]}), "not a complete calibration"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            load_calibration(path)


def test_format_1_field_order_is_preserved():
    records = {"noise": [[1.0], [2.0]], "lag": [0.1, 0.2, 0.3, 0.4, 0.5], "monitor": [[3.0], [4.0], [5.0]]}
    camera = make_noisy_bench(monitor=lambda lamp: lamp).camera.description
    arrays = {"camera": camera.to_json(), "offset": [0.0], "gain": [1.0], "notes": np.array([], str)}
    arrays |= {"never_repeats": False, "absolute": True, **records}
    calibration = Calibration.from_bytes(pack_arrays("calibration", 1, arrays))
    noise, lag, monitor = calibration.noise, calibration.lag, calibration.monitor
    assert (noise.floor, noise.shot) == (1, 2)
    assert (lag.carryover, lag.decay, lag.period, lag.tolerance, lag.blanking_timeout) == (0.1, 0.2, 0.3, 0.4, 0.5)
    assert (monitor.baseline, monitor.offset_slope, monitor.gain_slope) == (3, 4, 5)
    stored = unpack_arrays(calibration.to_bytes(), "calibration", 2)
    assert {key: stored[key].tolist() for key in records} == records
