import numpy as np
import pytest
from click.testing import CliRunner

from acquisition import load_calibration, load_run
from devices import DeviceError, connect
from devices.rig import read_rig
from firmware_sim import Rig
from firmware_sim.serving import served
from laser_cli.main import main

RIG_TOML = 'shape = [12, 16]\n[mask.projector]\nsettle = 0.1\n[detector.arduino]\nport = "COM3"\n'


def invoke_laser(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_rig_file_with_bom_and_crlf_matches_clean_file(tmp_path):
    (tmp_path / "clean.toml").write_text(RIG_TOML)
    text = "# Bänke\n\n" + RIG_TOML.replace("[12, 16]", '"12X16"')
    (tmp_path / "RIG.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_rig(tmp_path / "RIG.TOML") == read_rig(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("settle", "setle", 'unknown key "mask.projector.setle": did you mean "settle"'),
        ("arduino", "Arduino", 'did you mean "arduino"'),
        ("projector", "lcd", "choose from dlpc900, projector, vialux"),
        ("0.1", "-1", "mask.projector.settle = -1: input should be greater"),
        ("0.1", "0,1", "not valid TOML.*line 3"),
        ("= 0.1", "=\u00a00.1", r"settle =\\xa00.1"),
        ('"COM3"', r'"\\.\COM13"', "single quotes"),
        ('port = "COM3"', "", '"detector.arduino.port" is missing'),
        ("[detector", "[mask.vialux]\n[detector", "mask: expected exactly one"),
        ("arduino]", "board]\ntriggered = true", "no trigger output"),
        ('arduino]\nport = "COM3"', "nidaq]\ninputs = 'Dev1/ai0'\ntrigger = 'PFI0'", "no trigger output"),
        ("[mask.projector]\nsettle = 0.1", "mask = 'projector'", "mask = 'projector'"),
        ('"COM3"', '"COM3"\nmonitor = 1', "monitor"),
        ("[12, 16]", "[9000, 9000]", "at most"),
        pytest.param("[12, 16]", "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("settle", " " * 2**20, "too large", id="large"),
    ],
)
def test_invalid_rig_file_is_reported_before_opening_devices(tmp_path, old, new, message):
    (tmp_path / "rig.toml").write_text(RIG_TOML.replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=f"rig.toml.*{message}"):
        connect(tmp_path / "rig.toml")


def test_non_utf8_rig_file_is_reported(tmp_path):
    (tmp_path / "rig.toml").write_text(RIG_TOML, encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        connect(tmp_path / "rig.toml")


def test_detector_is_released_when_mask_fails_to_open(write_rig_file, dmd):
    path, _ = write_rig_file("vialux", "arduino")
    dmd["allocated"] = 1
    with pytest.raises(DeviceError, match="already allocated"):
        connect(path)
    dmd["allocated"] = 0
    connect(path).close()


def test_commands_accept_rig_file_as_port(write_rig_file, dmd, tmp_path):
    path, meter = write_rig_file("vialux", "scpi")
    calibration = tmp_path / "rig.cal"
    run = tmp_path / "rig.run"
    assert invoke_laser("calibrate", "--port", path, "-o", calibration).exit_code == 0
    scene = np.add.outer(np.linspace(0, 0.6, 12), np.linspace(0, 0.3, 16))
    meter.get_intensity = lambda: np.mean(dmd.read_pixels() * np.kron(scene, np.ones((4, 4))))
    result = invoke_laser("acquire", "--port", path, "-o", run, "--calibration", calibration, "--strategy", "raster")
    assert result.exit_code == 0, result.output
    assert load_run(run).image == pytest.approx(scene, abs=0.01)


def test_check_calibrate_and_refresh_from_the_command_line(tmp_path):
    first = tmp_path / "a.cal"
    second = tmp_path / "b.cal"
    fast_timing = {"settling_time": 0, "integration_time": 1e-5}
    with served(np.ones((8, 8)), Rig(gamma=2, **fast_timing), tcp=0) as port:
        assert invoke_laser("check", "--port", port).stdout.endswith("The bench is ready.\n")
        assert "mid-grey passes 25" in invoke_laser("calibrate", "--port", port, "-o", first).stdout
        assert "exists" in invoke_laser("calibrate", "--port", port, "-o", first).stderr
        invoke_laser("calibrate", "--port", port, "-o", second, "--refresh", first)
    assert load_calibration(second).response.table == pytest.approx(np.linspace(0, 1, 256) ** 2, abs=0.003)
    with served(np.ones((8, 8)), Rig(white_level=2, **fast_timing), tcp=0) as port:
        result = invoke_laser("check", "--port", port)
    assert (result.exit_code, "saturation  FAILED" in result.stdout) == (1, True)


def test_ports_lists_boards_first_and_screens(screen, monkeypatch):
    from serial.tools.list_ports_common import ListPortInfo

    generic_port, pico = (ListPortInfo(name, skip_link_detection=True) for name in ("COM1", "COM7"))
    pico.vid = 0x2E8A
    pico.description = "Board in FS mode"
    monkeypatch.setattr("devices.ports.comports", lambda: [generic_port, pico])
    assert invoke_laser("ports").stdout.splitlines() == [
        "COM7      Board in FS mode, a Raspberry Pi Pico: see `laser flash`",
        "COM1      serial port",
        "screen 0  96 rows of 128",
    ]
