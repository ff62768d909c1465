"""The pytest plugin, loaded through its entry point in a separate project."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np

from firmware_sim.serving import served

TEST_MODULE_SOURCE = """
import pytest
from firmware_sim import Faults

pytestmark = pytest.mark.laser(rig="pico")

def test_plain(laser_camera):
    print("shape", laser_camera.description.shape)

@pytest.mark.laser(faults=Faults(unplug_at=[1], outage=1e9), seed=3)
def test_faulty(laser_camera):
    laser_camera.measure([[[1] * 32] * 32] * 50)
"""


def run_pytest(directory, *arguments):
    (directory / "test_lab.py").write_text(TEST_MODULE_SOURCE)
    command = [sys.executable, "-m", "pytest", "-s", "--strict-markers", "--junitxml=report.xml", *arguments]
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
    properties = ElementTree.parse(directory / "report.xml").iterfind(".//property[@name='laser_rig']")
    return output, [element.get("value") for element in properties]


def test_default_camera_is_simulated_and_rig_is_recorded(tmp_path):
    output, (default_rig, faulty_rig) = run_pytest(tmp_path)
    assert "shape (32, 32)" in output
    assert "1 failed, 1 passed" in output
    assert "DeviceError" in output
    assert "baud=115200" in default_rig
    assert all(text in faulty_rig for text in ("baud=115200", "seed 3", "unplug_at=(1,)"))


def test_laser_port_selects_device_and_skips_fault_tests(tmp_path):
    with served(np.ones((4, 6)), tcp=0) as port:
        output, rigs = run_pytest(tmp_path, "--laser-port", port)
    assert "shape (4, 6)" in output
    assert "1 passed, 1 skipped" in output
    assert rigs == [port]


def test_rig_file_content_is_recorded(write_rig_file, tmp_path):
    path, _ = write_rig_file("vialux", "scpi")
    output, rigs = run_pytest(tmp_path, "--laser-port=rig.toml")
    assert "shape (12, 16)" in output
    assert path.read_text() in rigs[0]


def test_laser_port_accepts_factory(tmp_path):
    (tmp_path / "rig.py").write_text("import devices\ndef make(): return devices.CallbackCamera(sum, (3, 5))")
    output, rigs = run_pytest(tmp_path, "--laser-port=rig.py:make")
    assert "shape (3, 5)" in output
    assert rigs == ["rig.py:make"]
