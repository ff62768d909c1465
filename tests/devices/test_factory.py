import sys

import pytest
from click.testing import CliRunner

from acquisition import load_run
from devices import DeviceError, connect
from devices.factory import Factory, parse_factory
from laser_cli.main import main

RIG_SOURCE = """
from dataclasses import dataclass
from devices import CallbackCamera
from lab_settings import SHAPE

@dataclass
class Gain:
    value: "float" = 2.0

def open_camera():
    return CallbackCamera(lambda mask: Gain().value * mask.mean(), SHAPE, name="lab")

def open_nothing():
    pass

def open_unplugged():
    raise RuntimeError("no photodiode")

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture
def lab_directory(tmp_path, monkeypatch):
    directory = tmp_path / "my lab"
    directory.mkdir()
    (directory / "lab_rig.py").write_text(RIG_SOURCE, "utf-8-sig", newline="\r\n")
    (directory / "lab_settings.py").write_text("SHAPE = 4, 6")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(directory)
    yield directory
    for name in ("lab_rig", "lab_settings"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ("rig.py:open_camera", Factory("rig.py", "open_camera")),
        ("rig.py:open_camera()", Factory("rig.py", "open_camera")),
        (r"C:\My Lab\RIG.PY:main", Factory(r"C:\My Lab\RIG.PY", "main")),
        ("C://lab/rig.py:main", Factory("C://lab/rig.py", "main")),
        ("lab.rigs:main", Factory("lab.rigs", "main")),
        ("COM3", None),
        ("COM3:", None),
        ("com12:baud", None),
        (r"\\.\COM13", None),
        ("C:rig", None),
        ("/dev/serial/by-path/pci-0000:00:14.0-usb-0:1:port0", None),
        ("socket://localhost:7777", None),
        ("socket://localhost:http", None),
        ("spy://COM3?file=log.py:x", None),
        ("localhost:7777", None),
        ("scan.npz:main/", None),
    ],
)
def test_only_python_sources_are_factories(port, expected):
    assert parse_factory(port) == expected


def test_file_imports_its_siblings_from_any_working_directory(lab_directory, monkeypatch):
    monkeypatch.chdir(lab_directory.parent)
    with connect("my lab/lab_rig.py:open_camera") as camera:
        assert (camera.description.name, camera.description.shape) == ("lab", (4, 6))


@pytest.mark.parametrize("port", ["lab_rig.py:open_camera", "lab_rig:open_camera"])
def test_commands_accept_factory_as_port(lab_directory, port):
    for arguments in (
        ["calibrate", "-o", "lab.cal"],
        ["acquire", "-o", "lab.run", "--calibration", "lab.cal", "--strategy", "raster"],
    ):
        result = CliRunner().invoke(main, [*arguments, "--port", port], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert load_run("lab.run").image == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("port", "error", "message"),
    [
        ("lab_rig.py", ValueError, r"as in lab_rig\.py:open_camera"),
        ("lab_rig.py:", ValueError, r"as in lab_rig\.py:open_camera"),
        ("absent.py:main", ValueError, r"no file absent\.py"),
        ("absent_module:main", DeviceError, "No module named 'absent_module'$"),
        ("lab_rig.py:open_camra", ValueError, 'did you mean "open_camera"'),
        ("lab_rig.py:open_nothing", ValueError, "must return a Camera.*not None"),
        ("lab_rig.py:open_unplugged", DeviceError, r"RuntimeError: no photodiode \(.*lab_rig\.py, line 17\)"),
    ],
)
def test_invalid_factory_is_reported(lab_directory, port, error, message):
    with pytest.raises(error, match=message):
        connect(port)


def test_port_in_rig_file_runs_no_code(lab_directory):
    (lab_directory / "rig.toml").write_text(
        "shape='4x6'\n[mask.projector]\n[detector.board]\nport='lab_rig:open_camera'"
    )
    with pytest.raises(DeviceError, match="no such port"):
        connect("rig.toml")
    assert "lab_rig" not in sys.modules
