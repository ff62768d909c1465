import numpy as np
import pytest
from support.calibration import OFFSET, WHITE_LEVEL, WHITE_TARGET, make_delayed_detector, make_noisy_bench

from acquisition import calibrate, check
from devices import DeviceError
from firmware_sim import RIGS, Rig, simulate

RNG = np.random.default_rng(0)


def assert_fault_is_reported(camera, topic, message):
    with pytest.raises(DeviceError, match=message):
        calibrate(camera)
    report = check(camera)
    assert not report.ready
    assert [finding.topic for finding in report.findings.values() if finding.verdict == "FAILED"] == [topic]


@pytest.mark.parametrize(
    ("options", "topic", "message"),
    [
        ({"full_scale": WHITE_LEVEL - 1e-5}, "saturation", "full scale is 0.70"),
        ({"detector": lambda reading: min(reading, WHITE_LEVEL - 2e-4)}, "saturation", "saturates"),
        ({"detector": lambda reading: min(reading, WHITE_LEVEL - 5e-4)}, "saturation", "saturates"),
        ({"detector": lambda reading: min(reading, WHITE_LEVEL - 8e-6), "drift": 0}, "saturation", "saturates"),
        ({"detector": lambda reading: np.tanh((reading - OFFSET) * 6000)}, "saturation", "saturates"),
        ({"detector": lambda reading: min(reading, WHITE_LEVEL - 1e-4) + RNG.normal(0, 1e-7)}, "saturation", "rising"),
        ({"detector": lambda reading: max(reading, OFFSET + 1e-4)}, "linearity", "dark end"),
        ({"lamp": 0}, "signal", "don't follow the mask"),
        ({"detector": lambda reading: 5.0}, "signal", "don't follow the mask"),
        ({"detector": lambda reading: np.nan}, "link", "not numbers"),
    ],
)
def test_uncorrectable_fault_fails_calibration_and_its_topic(options, topic, message):
    assert_fault_is_reported(make_noisy_bench(**options).camera, topic, message)


@pytest.mark.parametrize("delay", [*range(17, 32), 45, 60])
def test_delay_past_the_limit_is_refused(delay):
    with pytest.raises(DeviceError, match=r"Wait longer|mask settled"):
        calibrate(make_noisy_bench(detector=make_delayed_detector(delay)).camera)


@pytest.mark.parametrize(
    ("rig", "expected"),
    [
        (Rig(), {}),
        (RIGS["projector"], {"linearity": "warning", "settling": "warning"}),
        (Rig(white_level=0.93), {"saturation": "warning"}),
        (Rig(photons=1), {"noise": "FAILED"}),
        (Rig(flicker=0.01), {"noise": "warning"}),
        (Rig(drift=0.05, drift_time=0.5, white_level=0.5), {"drift": "warning"}),
    ],
)
def test_check_flags_only_the_affected_topics(rig, expected):
    report = check(simulate(WHITE_TARGET, rig))
    assert {topic: verdict for topic, verdict, _ in report.findings.values() if verdict != "ok"} == expected
    assert report.ready == ("FAILED" not in expected.values())
