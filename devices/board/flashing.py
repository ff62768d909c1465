"""Copies the firmware to a Pico that runs MicroPython."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import create_model

from .. import config
from ..errors import DeviceError
from ..extras import import_optional
from ..firmware import pins, wire
from ..serial_port import SerialPort

PACKAGE = "laser_firmware"
_MAIN_SOURCE = f"from {PACKAGE} import pico\n\npico.run()\n"
_PRINT_MAIN = "import os; print(open('main.py').read(200) if 'main.py' in os.listdir() else '')"
_ENTER_REPL = b"\x03\x02\r"  # interrupt any running program, and exit the raw REPL
_PROMPT_TIMEOUT = 10
_MPREMOTE_TIMEOUT = 300


def stage_firmware(directory: Path, settings: Mapping[str, Any]) -> None:
    """Write the board's file tree to `directory`, with `settings` overriding the defaults in pins.py."""
    # Every setting is a number. The namespace also holds whatever an import hook adds, such as pytest's modules.
    fields: dict[str, Any] = {
        name: (type(value), value) for name, value in vars(pins).items() if isinstance(value, int | float)
    }
    pin_settings = config.validate_config(
        settings, create_model("Pins", __base__=config.ConfigModel, **fields), "pin settings"
    )
    (directory / PACKAGE).mkdir()
    for source in Path(pins.__file__).parent.glob("*.py"):
        (directory / PACKAGE / source.name).write_bytes(source.read_bytes())
    (directory / PACKAGE / "pins.py").write_text("".join(f"{name} = {value!r}\n" for name, value in pin_settings))
    (directory / "main.py").write_bytes(_MAIN_SOURCE.encode())


def flash_firmware(port: str, settings: Mapping[str, Any], *, overwrite: bool = False) -> None:
    """Copy the firmware, test the pin settings, and reset the board. Replacing a foreign main.py needs `overwrite`."""
    import_optional("mpremote", "pico")
    with TemporaryDirectory() as directory:
        stage_firmware(Path(directory), settings)
        stop_firmware(port)
        if not overwrite and _has_foreign_main(port, directory):
            raise DeviceError(
                f"the board on {port} already has a different main.py: save it with "
                f"`mpremote connect {port} cp :main.py .`, then flash with --overwrite"
            )
        copy_command = ["cp", "-r", PACKAGE, ":"]
        test_command = ["exec", f"from {PACKAGE} import pico; pico.Pico()"]
        _run_mpremote(
            port, directory, *copy_command, "+", "soft-reset", *test_command, "cp", "main.py", ":", "+", "reset"
        )


def stop_firmware(port: str) -> None:
    """Exit to the MicroPython REPL. The running firmware ignores Ctrl-C, which locks out other tools."""
    with closing(SerialPort(port)) as serial_port:
        deadline = serial_port.clock() + _PROMPT_TIMEOUT
        received = b""
        while (send_time := serial_port.clock()) < deadline:
            serial_port.write(wire.frame(0, 0, wire.EXIT) + _ENTER_REPL)
            while serial_port.clock() < send_time + 1:
                received = received[-3:] + serial_port.read(1)
                if b">>> " in received:
                    return
    raise DeviceError(f"no MicroPython prompt on {port}: check the port, and install MicroPython on the board first")


def _has_foreign_main(port: str, directory: str) -> bool:
    return _run_mpremote(port, directory, "exec", _PRINT_MAIN).split() not in ([], _MAIN_SOURCE.split())


def _run_mpremote(port: str, directory: str, *commands: str) -> str:
    command = [sys.executable, "-m", "mpremote", "connect", port, *commands]
    try:
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace", timeout=_MPREMOTE_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(f"the board on {port} did not respond to mpremote within {_MPREMOTE_TIMEOUT} s") from None
    if process.returncode:
        reason = (process.stdout + process.stderr).strip().rpartition("\n")[2]
        raise DeviceError(f"can't flash the board on {port}: {reason}")
    return process.stdout
