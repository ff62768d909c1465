"""Drivers from another installed distribution."""

import sys

import numpy as np
import pytest

from devices import connect

DRIVERS_SOURCE = """
from devices import Description, Detector, Mask
from devices.config import ConfigModel

displayed = []

class Shutters(Mask):
    def __init__(self, shape):
        self.description = Description("shutters", shape, levels=2)
    def show(self, mask):
        displayed.append(mask)
    def close(self):
        pass

class Diode(Detector):
    name = "diode"
    class Options(ConfigModel):
        gain: float = 1.0
    def __init__(self, gain):
        self.gain = gain
    def read(self):
        return self.gain * displayed[-1].sum()
    def close(self):
        pass
"""
ENTRY_POINTS = """
[laser_acquisition.masks]
shutters = lab_drivers:Shutters
broken = lab_drivers_absent:Shutters
swapped = lab_drivers:Diode
[laser_acquisition.detectors]
diode = lab_drivers:Diode
scpi = lab_drivers:Diode
"""
RIG_TOML = "shape = [3, 3]\n[mask.shutters]\n[detector.diode]\ngain = 2\n"


@pytest.fixture
def rig_path(tmp_path, monkeypatch):
    metadata = tmp_path / "site-packages" / "lab_drivers-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.4\nName: lab-drivers\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata.parent / "lab_drivers.py").write_text(DRIVERS_SOURCE)
    monkeypatch.syspath_prepend(metadata.parent)
    yield tmp_path / "rig.toml"
    sys.modules.pop("lab_drivers", None)


def test_rig_file_opens_installed_drivers_beside_a_broken_one(rig_path):
    rig_path.write_text(RIG_TOML)
    with connect(rig_path) as camera:
        assert camera.measure([np.eye(3)]).values.tolist() == [[6]]


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("gain", "gian", ValueError, 'unknown key "detector.diode.gian": did you mean "gain"'),
        ("shutters]", "shutters]\nspeed = 1", ValueError, 'unknown key "mask.shutters.speed"'),
        ("shutters", "shuters", ValueError, 'did you mean "shutters"'),
        ("shutters", "broken", ImportError, "can't import lab_drivers_absent:Shutters for mask.broken"),
        ("shutters", "swapped", ValueError, "not a subclass of devices.Mask"),
        ("diode", "scpi", ValueError, "devices.drivers.scpi:Scpi and lab_drivers:Diode"),
        ("shutters", '"lab_drivers:Shutters"', ValueError, "unknown key"),
    ],
)
def test_invalid_driver_or_option_is_reported(rig_path, old, new, error, message):
    rig_path.write_text(RIG_TOML.replace(old, new))
    with pytest.raises(error, match=message):
        connect(rig_path)
