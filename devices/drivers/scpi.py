"""A multimeter, power meter or lock-in amplifier with a SCPI interface, through PyVISA."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import nan
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from ..components import Detector
from ..config import validate_config
from ..errors import DeviceError
from ..extras import import_optional
from .scpi_link import ScpiLink
from .text import TextOptions, parse_numbers

_OVERLOAD = 9.9e37  # SCPI's infinity; its not-a-number is 9.91e37
_READING_ONLY_COMMAND = "FORM:ELEM READ"
_TIMESTAMPING_MODELS = re.compile(r"KEITHLEY.*\b(648[57]|651[47]|270[01]|2750)", re.IGNORECASE)  # they need it


class Scpi(Detector):
    class Options(TextOptions):
        resource: str  # such as "USB0::0x1313::0x8078::P0012345::INSTR"
        query: str = "READ?"
        setup: tuple[str, ...] = ()  # commands to send first
        full_scale: PositiveFloat | None = None
        pause: NonNegativeFloat | None = None  # seconds between commands; by default, detected on a serial resource
        read_time: PositiveFloat | None = None  # seconds per reading; by default, measured on opening
        baud: PositiveInt | None = None  # of a serial resource, as are the next three
        data_bits: Literal[7, 8] | None = None
        parity: Literal["none", "even", "odd"] | None = None
        stop_bits: Literal[1, 2] | None = None
        library: str = ""  # PyVISA's backend, such as "@py"; by default the vendor's, if one is installed

        @field_validator("query")
        @classmethod
        def _reject_cached_query(cls, query: str) -> str:
            if query.lstrip(": ").upper().startswith("FETC"):
                raise ValueError("FETCh? repeats the last measurement, made under an earlier mask: use READ?")
            return query

    def __init__(self, resource: str, **options: Any) -> None:
        self._config = config = validate_config({"resource": resource, **options}, self.Options, "scpi")
        self.channels = config.channels
        self.monitor = config.monitor
        self.full_scale = config.full_scale
        self.settings = {"query": config.query, "setup": ";".join(config.setup)}
        self._visa = import_optional("pyvisa", "scpi")
        with self._translate_errors("opening"):
            self._meter = self._visa.ResourceManager(config.library).open_resource(resource)
        try:
            with self._translate_errors("setting up"):
                self._configure_port()
                self._configure_meter()
            self.read_duration = config.read_time or min(self._time_reading() for _ in range(2))
        except BaseException:
            self.close()
            raise

    def _configure_port(self) -> None:
        config = self._config
        constants = self._visa.constants
        attributes = {
            "baud_rate": config.baud,
            "data_bits": config.data_bits,
            "parity": config.parity and constants.Parity[config.parity],
            "stop_bits": config.stop_bits and constants.StopBits(10 * config.stop_bits),
        }
        for name, value in attributes.items():
            if value is not None:
                setattr(self._meter, name, value)

    def _configure_meter(self) -> None:
        config = self._config
        self._link = link = ScpiLink(self._visa, self._meter, config.timeout, config.pause)
        self.name = " ".join(field.strip() for field in link.identity.split(",")[:3])
        link.send_command("*CLS")
        # Last, because a *RST in `setup` restores the timestamps.
        format_commands = [_READING_ONLY_COMMAND] if _TIMESTAMPING_MODELS.search(link.identity) else []
        for command in (*config.setup, *format_commands):
            link.send_command(command)
            if parse_numbers(error_reply := link.send_query("SYST:ERR?"))[:1] != [0]:
                raise DeviceError(f"{self.name} rejected {command!r}: {error_reply}")

    def _time_reading(self) -> float:
        start_time = time.perf_counter()
        self.read()
        return float(f"{time.perf_counter() - start_time:.2g}")

    def read(self) -> list[float]:
        with self._translate_errors(self._config.query):
            reply = self._link.send_query(self._config.query)
        values = parse_numbers(reply)
        if len(values) != self.channels:
            self._link.reject_reply()
            raise DeviceError(
                f"{self.name} returned {reply[:60]!r}, not {self.channels} number(s). Turn off any timestamp or status "
                f"field in `setup`, as with {_READING_ONLY_COMMAND}; set `channels` only if every number measures light"
            )
        return [value if abs(value) < _OVERLOAD else nan for value in values]

    def close(self) -> None:
        with suppress(DeviceError), self._translate_errors("closing"):
            self._meter.close()

    @contextmanager
    def _translate_errors(self, operation: str) -> Iterator[None]:
        config = self._config
        try:
            yield
        except DeviceError:
            raise
        except TimeoutError as error:
            serial_options = "`baud`, `data_bits`, `parity`, `stop_bits`, " * config.resource.upper().startswith("ASRL")
            raise DeviceError(
                f"{config.resource}, {operation}: no complete reply in {config.timeout:g} s: "
                f"check the cable, {serial_options}`pause` and `timeout`"
            ) from error
        except Exception as error:  # pyvisa-py raises OSError, ValueError and plain Exception besides PyVISA's own
            raise DeviceError(f"{config.resource}, {operation}: {error}") from error
