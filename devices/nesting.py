"""The limit on nesting in JSON and TOML data, which keeps the code that recurses over it from overflowing the stack."""

import json
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 32


def validate_depth(value: object, name: object) -> None:
    """Raise ValueError if `value` has more than MAX_DEPTH levels of mappings and lists, or contains itself."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}.values()
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, Mapping) else item)]
    raise ValueError(f"{name} is nested too deeply: the limit is {MAX_DEPTH} levels")


def parse_json(text: str | bytes, name: object = "the JSON text") -> Any:
    """Like `json.loads`, but data that is nested too deeply raises ValueError."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply: the limit is {MAX_DEPTH} levels") from None
    validate_depth(value, name)
    return value
