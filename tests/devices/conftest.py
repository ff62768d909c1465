"""Fakes below the real libraries: an X server, ViALUX's library, and instruments on pseudo-terminals."""

import ctypes
import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import numpy as np
import pytest
from support.fake_dlpc900 import FakeDlpc900
from support.fake_spectrometer import FakeSpectrometer

from devices.firmware.board import TICK_PERIOD, Board
from devices.firmware.commands import Firmware


class VirtualScreen:
    """An X server whose pixels can be read back."""

    rows = 96
    columns = 128

    def __init__(self, directory):
        read_fd, write_fd = os.pipe()
        size = f"{self.columns}x{self.rows}x24"
        command = [
            "Xvfb",
            "-displayfd",
            str(write_fd),
            "-screen",
            "0",
            size,
            "-fbdir",
            directory,
            "-nolisten",
            "tcp",
            "-noreset",
        ]
        self.server = subprocess.Popen(command, pass_fds=[write_fd], stderr=subprocess.DEVNULL)
        os.close(write_fd)
        with os.fdopen(read_fd) as pipe:
            self.display = ":" + pipe.readline().strip()
        self.file = directory / "Xvfb_screen0"

    def read_pixels(self):
        pixels = np.frombuffer(self.file.read_bytes()[-self.rows * self.columns * 4 :], np.uint8)
        return pixels.reshape(self.rows, self.columns, 4)[..., :3].mean(axis=2) / 255


class FakeDmd:
    """The state of the fake ALP library in alp.c."""

    def __init__(self, directory, columns=64):
        self.directory = directory
        self._library = ctypes.CDLL(str(directory / "libalp43.so"))
        self.bank = np.ctypeslib.as_array((ctypes.c_ubyte * columns * 48 * 40).in_dll(self._library, "bank"))
        self.played = (ctypes.c_long * 65536).in_dll(self._library, "played")

    def __getitem__(self, name):
        return ctypes.c_long.in_dll(self._library, name).value

    def __setitem__(self, name, value):
        ctypes.c_long.in_dll(self._library, name).value = value

    def read_pixels(self):
        return self.bank[self["shown"]] * float(self["shown"] >= 0)

    @property
    def is_looping(self):
        return self["looping"]

    @property
    def pulse_count(self):
        return self["pulses"]

    def get_played_frames(self, first_pulse):
        return self.bank[self.played[first_pulse : self["pulses"]]]


class FakeInstrument:
    """A device on the master end of a pseudo-terminal. `get_intensity()` returns its illumination, in [0, 1]."""

    def __init__(self, get_intensity):
        import tty

        self.get_intensity = get_intensity
        self._disconnected = Event()
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port = os.ttyname(self._slave)
        self._thread = Thread(target=self._serve_port, daemon=True)
        self._thread.start()

    def _serve_port(self):
        while not self._disconnected.is_set():
            ready = select.select([self._master], [], [], 0.001)[0]
            self.process_input(os.read(self._master, 4096) if ready else b"")
        os.close(self._master)
        os.close(self._slave)

    def send_bytes(self, data):
        with suppress(BlockingIOError):
            os.write(self._master, data)

    def disconnect(self):
        self._disconnected.set()
        self._thread.join()


class FakeArduino(FakeInstrument):
    """Prints readings continuously. Each line is one step stale, as with analogRead in a loop."""

    def __init__(self, get_intensity, format_line=lambda value: b"%d\r\n" % value, banner=b"", boot_time=0.0):
        self.format_line = format_line
        self._next_line = banner
        self._ready_time = time.monotonic() + boot_time
        super().__init__(get_intensity)

    def process_input(self, received):
        if time.monotonic() > self._ready_time:
            self.send_bytes(self._next_line)
            self._next_line = self.format_line(round(20 + 900 * self.get_intensity()))


class FakeScpiMeter(FakeInstrument):
    """A SCPI meter. Each of `reply_faults` transforms one reading's reply; returning None delays the reply.

    With `terminator`, it ends commands and replies. Commands less than `min_interval` seconds apart are dropped.
    """

    def __init__(self, get_intensity, partial_command=b"", terminator=b"\n", min_interval=0.0, read_time=0.0):
        self.reply_faults = []
        self.commands = []
        self.identity = b"Example Instruments,PM-1,0042,1.0"
        self.extra_fields = b""
        self._terminator = terminator
        self._min_interval = min_interval
        self._read_time = read_time
        self._last_command_time = 0.0
        self._pending = partial_command
        self._delayed_reply = b""
        self._error = 0
        super().__init__(get_intensity)

    def process_input(self, received):
        *commands, self._pending = (self._pending + received).split(self._terminator)
        for command in filter(None, map(bytes.strip, commands)):
            if time.monotonic() < self._last_command_time + self._min_interval:
                continue
            self._last_command_time = time.monotonic()
            self.commands.append(command.decode())
            delayed_reply = self._delayed_reply
            self._delayed_reply = b""
            self.send_bytes((delayed_reply + self._build_reply(command)).replace(b"\n", self._terminator))

    def _build_reply(self, command):
        if command == b"*IDN?":
            return self.identity + b"\n"
        if command == b"FORM:ELEM READ":
            self.extra_fields = b""
        if command == b"SYST:ERR?":
            error = self._error
            self._error = 0
            return b'-113,"Undefined header"\n' if error else b'+0,"No error"\n'
        if command != b"READ?":
            self._error = not command.startswith((b"*CLS", b"CONF", b"FORM"))
            return b""
        time.sleep(self._read_time)
        reply = b"%+.6E%s\r\n" % (-1e-6 * (0.02 + self.get_intensity()), self.extra_fields)
        faulty_reply = self.reply_faults.pop(0)(reply) if self.reply_faults else reply
        self._delayed_reply = reply if faulty_reply is None else b""
        return faulty_reply or b""


class FakePico(FakeInstrument, Board):
    """The real firmware as a detector. If given, `dmd` advances one frame whenever the firmware awaits a pulse."""

    def __init__(self, get_intensity, dmd=None):
        self.description = {"name": "test board", "rows": 1, "columns": 1, "levels": 2, "memory": 0, "channels": 1}
        self.description |= {"monitor": None, "full_scale": 1.0, "integration": 1e-4, "settling": 0, "upload": 0}
        self.description |= {"latency": 0.001, "byte": 1e-6}
        self._dmd = dmd
        self._frame_count = 0
        self._integrating = False
        self.spurious_pulses = 0
        self._firmware = Firmware(self, self.send_bytes, 1)
        super().__init__(get_intensity)

    def process_input(self, received):
        self._firmware.feed(received)
        awaiting = self._firmware.poll() <= 50 and not self._integrating
        if self._dmd and self._frame_count < self._dmd["pulses"] and (awaiting or self._firmware.poll() > 1000):
            if self.spurious_pulses:
                self.spurious_pulses -= 1
            else:
                self._dmd["shown"] = self._dmd.played[self._frame_count]
                self._frame_count = self._frame_count + 1
            self.pulses += 1

    def ticks(self):
        return time.perf_counter_ns() // 1000 % TICK_PERIOD

    def blank(self):
        pass

    def integrate(self, microseconds):
        self._integrating = True

    def read(self):
        self._integrating = False
        return [0.02 + 0.9 * self.get_intensity()]


@pytest.fixture(scope="session")
def x_server(tmp_path_factory):
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    screen = VirtualScreen(tmp_path_factory.mktemp("screen"))
    yield screen
    screen.server.terminate()
    screen.server.wait()


@pytest.fixture
def screen(x_server, monkeypatch):
    monkeypatch.setenv("DISPLAY", x_server.display)
    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
    monkeypatch.setenv("SDL_FRAMEBUFFER_ACCELERATION", "0")  # software OpenGL is slow to load
    return x_server


@pytest.fixture(scope="session")
def compile_alp_library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")

    @cache
    def compile_library(columns):
        library = tmp_path_factory.mktemp("alp") / "libalp43.so"
        source = Path(__file__).with_name("alp.c")
        subprocess.run(["cc", "-shared", "-fPIC", f"-DCOLUMNS={columns}", "-o", library, source], check=True)
        return library

    return compile_library


@pytest.fixture
def dmd(compile_alp_library, tmp_path, request):
    """An indirect parameter sets the number of mirror columns."""
    columns = getattr(request, "param", 64)
    shutil.copy(compile_alp_library(columns), tmp_path)  # a copy has its own state
    return FakeDmd(tmp_path, columns)


@pytest.fixture
def dlpc900(monkeypatch):
    controller = FakeDlpc900()
    interfaces = [{"path": b"another", "interface_number": 1}, {"path": b"commands", "interface_number": 0}]
    monkeypatch.setattr("hid.enumerate", lambda *usb_id: interfaces if usb_id == (0x0451, 0xC900) else [])
    monkeypatch.setattr("hid.device", lambda: controller)
    return controller


@pytest.fixture
def make_instrument():
    """make_instrument("sketch" | "meter" | "pico", get_intensity, ...) starts a fake that runs until teardown."""
    if not hasattr(os, "openpty"):
        pytest.skip("needs pseudo-terminals")
    with ExitStack() as stack:

        def start_instrument(kind, *arguments, **options):
            instrument = {"sketch": FakeArduino, "meter": FakeScpiMeter, "pico": FakePico}[kind](*arguments, **options)
            stack.callback(instrument.disconnect)
            return instrument

        yield start_instrument


def install_fake_daq(monkeypatch, panel):
    from support.fake_daq import FakeDaq

    daq = FakeDaq(panel, lambda pixels: 0.1 + 5 * pixels.mean(), frame_time=0.001)
    monkeypatch.setattr("nidaqmx.utils._select_interpreter", lambda *arguments: daq)
    return daq


def install_fake_spectrometer(monkeypatch, panel):
    library = pytest.importorskip("seabreeze.spectrometers")
    spectrometer = FakeSpectrometer(lambda: panel.read_pixels().mean())
    backend = SimpleNamespace(SeaBreezeDevice=FakeSpectrometer, SeaBreezeError=library.SeaBreezeError)
    monkeypatch.setattr(vars(library.Spectrometer)["_backend"], "_backend", backend)
    monkeypatch.setattr(library, "list_devices", lambda: [spectrometer])
    return spectrometer


@pytest.fixture
def write_rig_file(request, tmp_path, make_instrument, monkeypatch):
    """write_rig_file(mask, detector, detector_options) returns the path and the instrument of a white-target rig."""

    def write_file(mask, detector, detector_options=""):
        panel = request.getfixturevalue({"projector": "screen", "vialux": "dmd"}.get(mask, mask))
        if detector in ("nidaq", "untriggered", "ocean"):
            instrument = (install_fake_spectrometer if detector == "ocean" else install_fake_daq)(monkeypatch, panel)
        else:
            kind = {"arduino": "sketch", "scpi": "meter"}.get(detector, "pico")
            options = {"dmd": panel} if detector == "triggered" else {}
            instrument = make_instrument(kind, lambda: panel.read_pixels().mean(), **options)
        port = getattr(instrument, "port", None)
        tables = {
            "projector": "[mask.projector]\nsettle = 0.001",
            "vialux": f"[mask.vialux]\nsettle = 0\nframe_time = 0.001\nlibrary = '{tmp_path}'",
            "dlpc900": "[mask.dlpc900]\nsettle = 0\nframe_time = 0.001\ncell = 4",
            "arduino": f"[detector.arduino]\nport = '{port}'\nbaud = 115200",
            "scpi": f"[detector.scpi]\nresource = 'ASRL{port}::INSTR'\nlibrary = '@py'",
            "board": f"[detector.board]\nport = '{port}'",
            "triggered": f"[detector.board]\nport = '{port}'\ntriggered = true",
            "nidaq": "[detector.nidaq]\ninputs = 'Dev1/ai0'\ntrigger = 'PFI0'",
            "untriggered": "[detector.nidaq]\ninputs = 'Dev1/ai0'",
            "ocean": "[detector.ocean]",
        }
        path = tmp_path / "rig.toml"
        path.write_text(f"shape = [12, 16]\n{tables[mask]}\n{tables[detector]}\n{detector_options}\n")
        return path, instrument

    return write_file
