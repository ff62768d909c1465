"""Parameter types and options that several commands share."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path

import click


class _ShapeType(click.ParamType):
    name = "ROWSxCOLUMNS"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        if isinstance(value, tuple):
            return value
        match = re.fullmatch(r"([1-9]\d{0,5}) *[xX×] *([1-9]\d{0,5})", str(value).strip())
        if match is None:
            self.fail(f"{value!r} is not rows by columns, such as 64x64", param, ctx)
        return int(match[1]), int(match[2])


def _parse_metadata(context: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, object]:
    """A value is JSON if it reads back as typed, so that an identifier such as 1e3 or 1.10 stays text."""
    from devices.nesting import parse_json

    metadata: dict[str, object] = {}
    for entry in entries:
        key, separator, text = entry.partition("=")
        if not key or not separator:
            raise click.BadParameter(f"{entry!r:.60} is not KEY=VALUE, such as sample=A3")
        metadata[key] = text
        with suppress(json.JSONDecodeError):
            value = parse_json(text, f"the value of {key}")
            if not isinstance(value, int | float) or (json.dumps(value) == text and abs(value) < math.inf):
                metadata[key] = value
    return metadata


def parse_numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(item) for item in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r:.60} is not a list of numbers with commas between them") from None


SHAPE = _ShapeType()
SEED = click.IntRange(min=0)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
port = click.option("--port", required=True, help="A serial port, pyserial URL, rig file or FILE.py:FUNCTION.")
cluster = click.option("--cluster", metavar="ADDRESS", help="The address of a Dask scheduler to run the jobs on.")
seed = click.option("--seed", type=SEED, default=0, show_default=True, help="The same seed gives the same result.")
metadata = click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_metadata,
    help="Text or JSON to store. Repeatable.",
)
wavelengths = click.option(
    "--wavelengths", metavar="NM,NM,...", callback=parse_numbers, help="The wavelength of each channel."
)

EXIT_INTERRUPTED = 130  # 128 + SIGINT, by shell convention
