"""Hand-written TOML configuration files, validated against pydantic models."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import suggest_choice
from .nesting import validate_depth

MAX_CONFIG_BYTES = 2**20


class ConfigModel(BaseModel):
    """An immutable TOML table that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def parse_shape(shape: object) -> object:
    """Pydantic pre-validator that accepts "64x64", as on the command line, as well as [64, 64]."""
    pair = shape.lower().replace("×", "x").split("x") if isinstance(shape, str) else shape
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError(f'expected rows and columns, such as "64x64", not {shape!r}')
    return pair


def read_toml[Config: BaseModel](path: str | PathLike[str], model: type[Config]) -> Config:
    """Parse and validate the file at `path`. A ValueError names each invalid key and suggests a correction."""
    file = Path(path)
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"{file} is too large: the limit for a configuration file is {MAX_CONFIG_BYTES:,} bytes")
    try:
        content = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text: save it with the UTF-8 encoding") from None
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        hint = ". Put a path with backslashes in 'single quotes'" if "\\" in str(error) or "hex" in str(error) else ""
        line_match = re.search(r"at line (\d+)", str(error))
        # repr() makes characters such as a no-break space visible.
        quoted = " in " + repr(text.split("\n")[int(line_match[1]) - 1][:100]) if line_match else ""
        raise ValueError(f"{file} is not valid TOML: {error}{quoted}{hint}") from None
    validate_depth(content, file)
    return validate_config(content, model, str(file))


def validate_config[Config: BaseModel](content: Mapping[str, Any], model: type[Config], source: str) -> Config:
    """Validate `content` against `model`. Error messages are prefixed with `source`."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        messages = dict.fromkeys(_format_error(details, model) for details in error.errors())
        raise ValueError(f"{source}: " + "; ".join(messages)) from None


def _format_error(details: Mapping[str, Any], model: type[BaseModel]) -> str:
    key_path = details["loc"]
    error_type = details["type"]
    key = ".".join(map(str, key_path))
    if error_type in ("extra_forbidden", "unexpected_keyword_argument"):
        return f'unknown key "{key}": {suggest_choice(key_path[-1], _list_keys(model, key_path[:-1]))}'
    if error_type == "missing":
        return f'the key "{key}" is missing'
    if error_type == "value_error":
        return f"{key}: {details['ctx']['error']}".removeprefix(": ")
    return f"{key} = {details['input']!r}: {details['msg'][0].lower()}{details['msg'][1:]}"


def _list_keys(model: type, key_path: tuple[str | int, ...]) -> list[str]:
    """Return the keys that the table at `key_path` accepts."""
    fields = dict(_iter_fields(model))
    for component in key_path:
        if component in fields:  # other components are list indices or union member names
            fields = dict(_iter_fields(fields[str(component)]))
    return list(fields)


def _iter_fields(annotation: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(annotation, "model_fields"):
        yield from ((field.alias or name, field.annotation) for name, field in annotation.model_fields.items())
    elif dataclasses.is_dataclass(annotation):
        yield from get_type_hints(annotation).items()
    else:
        for member in get_args(annotation):
            yield from _iter_fields(member)
