"""Lists serial ports and screens without opening them, since opening a port resets some boards."""

from contextlib import suppress

from serial.tools.list_ports import comports

from .drivers.projector import list_screen_shapes
from .errors import MissingExtra

_VENDOR_HINTS = {  # by USB vendor id
    0x2E8A: "a Raspberry Pi Pico: see `laser flash`",
    0x2341: "an Arduino",
    0x1A86: "a WCH adapter, as on many Arduino copies",
    0x0403: "an FTDI adapter",
}


def list_ports() -> list[tuple[str, str]]:
    """Return (name, description) for each serial port, USB ports first, and for each screen."""
    entries = []
    for port in sorted(comports(), key=lambda port: (port.vid is None, port)):
        labels = ["serial port" if port.description == "n/a" else port.description, _VENDOR_HINTS.get(port.vid)]
        entries.append((port.device, ", ".join(filter(None, labels))))
    with suppress(MissingExtra):
        entries += [
            (f"screen {index}", f"{rows} rows of {columns}")
            for index, (rows, columns) in enumerate(list_screen_shapes())
        ]
    return entries
