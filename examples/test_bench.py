"""A lab's own tests of its bench, with a white target in place.

pytest examples/test_bench.py                              on a simulated bench
pytest examples/test_bench.py --laser-port /dev/ttyACM0    on a real one, or --laser-port=rig.toml
"""

import numpy as np
import pytest

from acquisition import acquire, calibrate, check
from firmware_sim import Faults


def test_bench_passes_diagnostics(laser_camera):
    report = check(laser_camera)
    assert report.ready, report


@pytest.mark.laser(rig="projector")  # ignored on a real bench
def test_white_target_reconstructs_to_unity(laser_camera):
    result = acquire(laser_camera, exposures=64, calibration=calibrate(laser_camera))
    assert np.mean(result.image) == pytest.approx(1, abs=0.03)
    assert np.std(result.image) < 0.05


@pytest.mark.laser(faults=Faults(flipped=1e-3, reset_at=(20,)))  # skipped on a real bench
def test_run_completes_despite_bit_flips_and_reset(laser_camera):
    assert acquire(laser_camera, exposures=64).ending == "complete"
