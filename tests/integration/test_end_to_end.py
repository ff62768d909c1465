"""User workflows through real processes and transports."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from acquisition import acquire, calibrate, learn, load_run, samples
from acquisition.io.images import read_image
from devices import connect
from firmware_sim import simulate
from laser_cli.main import main

SHAPE = (16, 16)
# A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
RESTORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
CLI_COMMAND = [sys.executable, "-c", f"{RESTORE_SIGINT}; from laser_cli.main import main; main()"]
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty and POSIX signals")


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    image_directory = tmp_path_factory.mktemp("bench")
    (image_directory / "training").mkdir()
    for index, image in enumerate(samples.photographs(100, SHAPE, 0)):
        Image.fromarray(np.uint8(255 * image)).save(image_directory / "training" / f"{index}.png")
    rows, columns = np.indices(SHAPE)
    Image.fromarray(np.uint8(40 + 170 * (np.hypot(rows - 6, columns - 9) < 5))).save(image_directory / "scene.png")
    return image_directory


@contextmanager
def start_server(scene, *options):
    command = [*CLI_COMMAND, "serve", "--scene", scene, "--shape", "16x16", "--seed", "3", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def invoke_cli(*arguments, expected_exit_code=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == expected_exit_code, outcome.output
    return outcome.output


@pytest.mark.parametrize(
    "link", [pytest.param([], marks=requires_posix, id="pty"), pytest.param(["--tcp", "0"], id="tcp")]
)
def test_results_are_identical_across_transports(image_directory, link):
    model = learn(image_directory / "training", method="laser", depth=5)
    calibration = calibrate(simulate(np.ones(SHAPE)))

    def acquire_walks(camera):
        with camera:
            return [
                acquire(camera, model, strategy="stack", calibration=calibration),
                acquire(camera, model, strategy="queue"),
            ]

    expected = acquire_walks(simulate(read_image(image_directory / "scene.png"), seed=3))
    with start_server(image_directory / "scene.png", *link) as port:
        for result, simulated in zip(acquire_walks(connect(port)), expected, strict=True):
            assert result.exposures > 20
            np.testing.assert_array_equal(result.readings.values, simulated.readings.values)
            np.testing.assert_array_equal(result.image, simulated.image)


def test_cli_workflow_from_learn_to_report(image_directory, tmp_path):
    model, calibration, run = (tmp_path / name for name in ("model", "calibration", "a.run"))
    invoke_cli(
        "learn", image_directory / "training", "--method", "laser", "--shape", "16x16", "--depth", 6, "-o", model
    )
    calibrate(simulate(np.ones(SHAPE))).save(calibration)
    with start_server(image_directory / "scene.png", "--tcp", "0") as port:
        command = "acquire", "--port", port, "-o", run, "--model", model, "--calibration", calibration
        assert "126 exposures" in invoke_cli(*command, "--threshold", 0)
        assert "never overwritten" in invoke_cli(*command, expected_exit_code=1)
    invoke_cli("export", run, tmp_path / "a.npy")
    scene = read_image(image_directory / "scene.png")
    assert np.mean((np.load(tmp_path / "a.npy") - scene) ** 2) < 0.25 * scene.var()
    invoke_cli("reconstruct", run, "--model", model, "--exposures", 10, "-o", tmp_path / "b.run")
    assert load_run(tmp_path / "b.run").visited == [0, 1, 2, 3, 4]
    invoke_cli("report", run, "-o", tmp_path / "a.html")
    assert "126" in (tmp_path / "a.html").read_text(encoding="utf-8")


@requires_posix
def test_sigint_saves_partial_run_and_resume_completes_it(image_directory, tmp_path):
    run, log = tmp_path / "a.run", tmp_path / "a.run-wal"
    with start_server(image_directory / "scene.png", "--set", "integration_time=0.005") as port:
        command = ["acquire", "--port", port, "-o", run]
        with subprocess.Popen([*CLI_COMMAND, *command, "--strategy", "hadamard", "--exposures", "30000"]) as process:
            while process.poll() is None and not (log.exists() and log.stat().st_size > 150_000):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
        partial_result = load_run(run)
        assert (process.returncode, partial_result.ending) == (130, "interrupted")
        assert partial_result.image.std() > 0.05
        invoke_cli(*command, "--resume", "--exposures", partial_result.exposures // 2 * 2 + 10)
    result = load_run(run)
    assert (result.ending, result.exposures) == ("complete", partial_result.exposures // 2 * 2 + 10)
    np.testing.assert_array_equal(result.readings.values[: partial_result.exposures], partial_result.readings.values)
