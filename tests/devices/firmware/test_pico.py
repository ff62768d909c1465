"""The files that `laser flash` copies, under real MicroPython and on an emulated RP2040."""

import builtins
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import serial
from click.testing import CliRunner

from devices import DeviceError, connect
from devices.board import BoardDetector, flashing, link
from devices.firmware import pins
from firmware_sim.serving import served
from laser_cli.main import main

FAKES_DIRECTORY = Path(__file__).parent / "fakes"
needs_micropython = pytest.mark.skipif(
    not (shutil.which("micropython") and hasattr(os, "openpty")), reason="needs micropython on the PATH, and a pty"
)


def compute_expected_volts(masks, white_intensity):
    """Return the expected photodiode voltage for each mask, computed independently of the firmware."""
    scale = 240 // max(masks.shape[1:])
    displayed = np.kron(np.rint(masks * 63) / 63, np.ones((scale, scale)))
    rows, columns = ((240 - side) // 2 + np.arange(side) for side in displayed.shape[1:])
    intensity = np.tensordot(displayed, np.add.outer(2 * rows, columns) / 720, 2)
    return (100 + 4000 * intensity / white_intensity) * 3.3 / 4095


@contextmanager
def run_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def micropython(tmp_path):
    import tty

    flashing.stage_firmware(
        tmp_path, {"rows": 6, "columns": 8, "monitor": 27, "saturation": 3.2, "integration_time": 0.002}
    )
    master, slave = os.openpty()
    tty.setraw(slave)
    environment = {**os.environ, "MICROPYPATH": f"{tmp_path}:{FAKES_DIRECTORY}"}
    with run_process(["micropython", "-i", tmp_path / "main.py"], stdin=master, stdout=master, env=environment):
        yield os.ttyname(slave)
    os.close(master)
    os.close(slave)


@needs_micropython
def test_micropython_displays_and_reads_each_mask_encoding(micropython):
    rng = np.random.default_rng(0)
    masks = np.zeros((6, 6, 8))
    masks[0] = rng.random((6, 8))
    masks[1, 2:4, 5:] = rng.random((2, 3))
    masks[2] = np.logical_xor.outer([1, 0, 0, 1, 1, 0], [1, 0, 1, 1, 0, 0, 1, 0])
    masks[4] = np.outer([1, 2, 3, 1, 2, 3], rng.random(8)) / 3
    masks[5] = 1
    with connect(micropython) as camera:
        assert (camera.description.shape, camera.description.monitor) == ((6, 8), 1)
        # The settling time, then blanking and drawing 180×240 pixels of 24 bits at 24 MHz.
        assert camera.description.costs.exposure > 0.06 + 2 * 180 * 240 * 24 / 24e6
        values, times, valid = camera.measure(masks)
    np.testing.assert_allclose(values[:5, 0], compute_expected_volts(masks[:5], 20_000), atol=0.001)
    np.testing.assert_allclose(values[:, 1], 2000 * 3.3 / 4095, atol=1e-5)
    assert compute_expected_volts(masks[5:], 20_000) > 3.2
    assert valid.tolist() == [True] * 5 + [False]
    assert (np.diff(times) > 0.06).all()


@needs_micropython
def test_micropython_serves_as_detector_ignores_ctrl_c_and_exits_on_request(micropython):
    port = micropython
    descriptor = os.open(port, os.O_WRONLY | os.O_NOCTTY)
    os.write(descriptor, bytes(range(256)))
    os.close(descriptor)
    detector = BoardDetector(port, triggered=True)
    assert detector.read()[0] == pytest.approx(100 * 3.3 / 4095)
    with pytest.raises(DeviceError, match="timeout waiting for trigger pulse 1"):
        detector.read_triggered(3, lambda: None)
    detector.close()
    assert CliRunner().invoke(main, ["flash", "--port", port, "--stop"]).exit_code == 0
    with serial.Serial(port, timeout=30) as prompt:
        prompt.write(b"6 * 7\r")
        assert prompt.read_until(b"42").endswith(b"42")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no ptys")
def test_flash_reports_missing_micropython(monkeypatch):
    monkeypatch.setattr(flashing, "_PROMPT_TIMEOUT", 0.1)
    with served(np.ones((2, 2))) as port, pytest.raises(DeviceError, match="no MicroPython prompt"):
        flashing.stop_firmware(port)


@pytest.mark.parametrize(("setting", "message"), [("row=32", 'did you mean "rows"'), ("rows=1.5", "rows = 1.5")])
def test_flash_validates_settings_before_opening_port(setting, message, tmp_path):
    pytest.importorskip("mpremote")
    result = CliRunner().invoke(main, ["flash", "--port", str(tmp_path / "absent"), "--set", setting])
    assert result.exit_code == 1
    assert message in result.output


def test_staged_pins_exclude_names_added_by_assertion_rewriting(tmp_path, monkeypatch):
    expected = {name: value for name, value in runpy.run_path(pins.__file__).items() if not name.startswith("__")}
    monkeypatch.setitem(vars(pins), "@py_builtins", builtins)
    flashing.stage_firmware(tmp_path, {"rows": 6})
    staged = runpy.run_path(tmp_path / flashing.PACKAGE / "pins.py")
    assert {name: value for name, value in staged.items() if not name.startswith("__")} == expected | {"rows": 6}


@pytest.mark.skipif("LASER_PICO_IMAGE" not in os.environ, reason="set LASER_PICO_IMAGE to a MicroPython .uf2 file")
def test_flash_and_measure_on_an_emulated_rp2040(tmp_path, monkeypatch):
    pytest.importorskip("rp2040py")
    # The emulator is some 50 times slower than the chip.
    monkeypatch.setattr(link, "REPLY_TIMEOUT", 300)
    monkeypatch.setattr(link, "_HELLO_INTERVAL", 10)
    monkeypatch.setattr(link, "_RETRANSMIT_MARGIN", 5)
    monkeypatch.setattr(flashing, "_PROMPT_TIMEOUT", 100)
    board = f"{FAKES_DIRECTORY / 'emulated_pico.py'}:BOARD"
    image = os.environ["LASER_PICO_IMAGE"]
    log = tmp_path / "log"
    emulator = [sys.executable, "-m", "rp2040py", "micropython", "--board-spec", board, "--image", image, "--pty"]
    with log.open("w") as output, run_process(emulator, stdout=output, stderr=output) as process:
        while not (match := re.search(r"/dev/\S+\d", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        port = match[0]
        settings = {"rows": 128, "columns": 128, "integration_time": 0.002, "settling_time": 0.001}
        mpremote = [sys.executable, "-m", "mpremote", "connect", port]
        subprocess.run([*mpremote, "exec", "with open('main.py', 'w') as file: file.write('mine = 1')"], check=True)
        with pytest.raises(DeviceError, match=r"different main\.py"):
            flashing.flash_firmware(port, settings)
        flashing.flash_firmware(port, settings, overwrite=True)

        masks = np.zeros((3, 128, 128))
        masks[0, 100:108, 20:30] = np.random.default_rng(0).random((8, 10))
        masks[1, 5:15:2, 110:120] = 1
        with connect(port) as camera:
            np.testing.assert_allclose(
                camera.measure(masks).values[:, 0], compute_expected_volts(masks, 100), atol=0.001
            )

        with pytest.raises(DeviceError, match="ADC"):  # a second flash also stops the running firmware
            flashing.flash_firmware(port, {"photodiode": 2})
