"""Parsing and options shared by detectors with a line-based text protocol."""

import re
from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ..camera import validate_monitor
from ..config import ConfigModel

# Skips digits that end a label, as in "A0: 512". A unit may follow a number. Arduino prints "ovf" on overflow.
_NUMBER_PATTERN = re.compile(r"(?<![\w.])(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?(nan|inf|ovf)\b)", re.I | re.ASCII)


def parse_numbers(line: str) -> list[float]:
    return [float("nan" if match[1] else match[0]) for match in _NUMBER_PATTERN.finditer(line)]


def strip_numbers(line: str) -> str:
    """Return the format of `line`: its text without whitespace, with "#" for each number."""
    return "".join(_NUMBER_PATTERN.sub("#", line).split())


class TextOptions(ConfigModel):
    channels: PositiveInt = 1  # values per line
    monitor: NonNegativeInt | None = None  # zero-based index of the channel that measures the lamp
    timeout: PositiveFloat = 5.0  # seconds to wait for a line

    @model_validator(mode="after")
    def _validate_monitor(self) -> Self:
        validate_monitor(self.monitor, self.channels)
        return self
