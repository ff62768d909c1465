"""The driver on real ptys and sockets, with `laser serve` in another process."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from skimage import data

from acquisition import acquire, calibrate
from acquisition.io.images import read_image
from devices import DeviceError, connect
from devices.board import link
from firmware_sim import Faults, Rig, simulate
from firmware_sim.bench import SimulatedBench
from firmware_sim.serving import Server, served
from laser_cli.main import main

needs_pty = pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no ptys")
transports = pytest.mark.parametrize("tcp", [pytest.param(None, marks=needs_pty), 0], ids=["pty", "tcp"])
NOISELESS_RIG = Rig(shot_noise=False, read_noise=0, drift=0, memory=700)


@contextmanager
def run_laser_serve(tcp, *arguments):
    command = [sys.executable, "-c", "from laser_cli.main import main; main()", "serve", *map(str, arguments)]
    with subprocess.Popen(command + ["--tcp", "0"] * (tcp == 0), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def photograph_path(tmp_path):
    Image.fromarray(data.camera()).save(tmp_path / "scene.png")
    return tmp_path / "scene.png"


@transports
def test_seeded_run_is_identical_in_virtual_time_and_over_laser_serve(tcp, photograph_path):
    expected = acquire(simulate(read_image(photograph_path, (16, 16)), seed=5), exposures=100)
    with (
        run_laser_serve(tcp, "--scene", photograph_path, "--shape", "16x16", "--seed", 5) as port,
        connect(port) as camera,
    ):
        result = acquire(camera, exposures=100)
    assert (result.readings.values == expected.readings.values).all()
    assert (result.image == expected.image).all()


def test_calibration_transfers_between_served_benches(photograph_path):
    bench = "--shape", "16x16", "--rig", "dmd", "--set", "upload_time=0", "--set", "gamma=2"
    with run_laser_serve(0, "--scene", "white", *bench) as port, connect(port) as camera:
        calibration = calibrate(camera)
    with (
        run_laser_serve(0, "--scene", photograph_path, *bench, "--fault", "lost=0.0001") as port,
        connect(port) as camera,
    ):
        image = acquire(camera, strategy="hadamard", calibration=calibration).image
    assert np.abs(image - read_image(photograph_path, (16, 16))).mean() < 0.03


def test_run_over_corrupted_link_matches_clean_run():
    scene = data.camera()[::8, ::8] / 255
    byte_faults = Faults(flipped=1 / 6000, lost=1 / 6000, repeated=1 / 6000)
    clean, faulty = (acquire(simulate(scene, faults=faults), exposures=200) for faults in (Faults(), byte_faults))
    assert (faulty.readings.values == clean.readings.values).all()
    assert faulty.bench_time > clean.bench_time


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rig", "dmx"], 'did you mean "dmd"'),
        (["--set", "photon=3"], 'did you mean "photons"'),
        (["--set", "photons"], "is not a name = a number"),
        (["--fault", "lost=2"], "lost is a number from 0 to 1"),
        (["--shape", "9999x9999"], "at most 4096"),
    ],
)
def test_serve_reports_invalid_setting(arguments, message):
    result = CliRunner().invoke(main, ["serve", "--scene", "white", *arguments])
    assert result.exit_code
    assert message in result.output


@transports
def test_server_accepts_consecutive_clients(scene, masks, tcp):
    with served(scene, tcp=tcp) as port:
        halves = []
        for half in np.split(masks, 2):
            with connect(port) as camera:
                halves.append(camera.measure(half).values)
    assert (np.concatenate(halves) == simulate(scene).measure(masks).values).all()


@needs_pty
def test_busy_or_missing_port_is_reported(scene, tmp_path):
    with served(scene) as port, connect(port), pytest.raises(DeviceError, match="another program has it open"):
        connect(port)
    with pytest.raises(DeviceError, match="no such port"):
        connect(str(tmp_path / "ttyACM9"))


@needs_pty
def test_port_is_released_after_handshake_timeout(monkeypatch):
    monkeypatch.setattr(link, "REPLY_TIMEOUT", 0.3)
    master, slave = os.openpty()
    for _ in range(2):
        with pytest.raises(DeviceError, match="no response"):
            connect(os.ttyname(slave))
    os.close(master)
    os.close(slave)
    with pytest.raises(DeviceError, match="no board on loop://"):
        connect("loop://")


@transports
def test_concurrent_measurements_return_their_own_readings(scene, masks, tcp):
    batches = np.split(masks, 12)
    with served(scene, NOISELESS_RIG, tcp=tcp) as port, connect(port) as camera, ThreadPoolExecutor(3) as pool:
        values = [readings.values for readings in pool.map(camera.measure, batches)]
    assert (np.concatenate(values) == simulate(scene, NOISELESS_RIG).measure(masks).values).all()


def test_reconnection_repeats_no_exposure(scene, masks):
    with served(scene, faults=Faults(unplug_at=(20,), outage=0.3), tcp=0) as port, connect(port) as camera:
        assert (camera.measure(masks).values == simulate(scene).measure(masks).values).all()


@needs_pty
def test_camera_reconnects_to_rebooted_board_on_recreated_port(scene, masks, tmp_path):
    name = tmp_path / "ttyACM0"
    with served(scene, NOISELESS_RIG, seed=1) as port:
        name.symlink_to(port)
        camera = connect(str(name))
        expected = camera.measure(masks).values
    name.unlink()
    with served(scene, NOISELESS_RIG, seed=2) as port, camera:
        name.symlink_to(port)
        assert (camera.measure(masks).values == expected).all()


def test_keepalive_holds_mask_past_idle_timeout(scene, masks):
    bench = SimulatedBench(scene, Rig(), Faults(), seed=0)
    server = Server(bench, tcp=0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.run)
        try:
            with connect(server.port) as camera:
                camera.show(masks[0])
                time.sleep(3)
                assert bench.optics.mask
        finally:
            server.stop()
