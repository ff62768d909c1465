import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from acquisition import acquire, samples
from devices import DeviceError
from firmware_sim import simulate
from laser_cli import options
from laser_cli.main import main


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_help_imports_no_heavy_libraries():
    code = "import sys; from laser_cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    tokens = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert {"demo", "learn", "serve", "calibrate", "acquire", "export", "report", "run", "denoise"} <= set(tokens)
    assert {"numpy", "scipy", "matplotlib", "pydantic"}.isdisjoint(tokens)


@pytest.mark.parametrize("name", main.commands)
def test_every_option_has_help_text(name):
    assert invoke_cli(name, "--help").exit_code == 0
    assert [
        option.name for option in main.commands[name].params if isinstance(option, click.Option) and not option.help
    ] == []


def invoke_failing_command(error, monkeypatch):
    def raise_error():
        raise error

    monkeypatch.setitem(main.commands, "fail", click.Command("fail", callback=raise_error))
    return invoke_cli("fail")


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (ValueError("too dark"), "too dark"),
        (DeviceError("unplugged"), "unplugged"),
        (OSError(28, "No space left", "a.run"), "a.run: No space left"),
        (MemoryError(), "MemoryError"),
    ],
)
def test_input_and_device_errors_print_one_line(error, line, monkeypatch):
    outcome = invoke_failing_command(error, monkeypatch)
    assert (outcome.exit_code, outcome.stderr) == (1, f"Error: {line}\n")


def test_unexpected_exception_propagates(monkeypatch):
    assert isinstance(invoke_failing_command(KeyError("bug"), monkeypatch).exception, KeyError)


@pytest.mark.parametrize("text", ["32x48", "32X48", " 32 × 48"])
def test_shape_parses_rows_by_columns(text):
    assert options.SHAPE(text) == (32, 48)


@pytest.mark.parametrize("text", ["64", "0x4", "-4x4", "4x4x4", "4.5x4", ""])
def test_malformed_shape_is_rejected(text):
    with pytest.raises(click.BadParameter, match="such as 64x64"):
        options.SHAPE(text)


def test_report_escapes_title_and_does_not_overwrite(tmp_path):
    run, page = tmp_path / "a & b.run", tmp_path / "run.html"
    acquire(simulate(samples.photographs(1, (8, 8))[0]), strategy="hadamard", exposures=40, record=run)
    assert invoke_cli("report", run, "-o", page).exit_code == 0
    assert "<h1>a &amp; b.run</h1>" in page.read_text(encoding="utf-8")
    assert "run.html exists" in invoke_cli("report", run, "-o", page).stderr
