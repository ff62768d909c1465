"""Find and validate a scenario file, and expand its sweep."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from acquisition.io.atomic import PathLike
from devices.config import read_toml, validate_config
from devices.errors import suggest_choice
from firmware_sim import Faults

from .schema import (
    AnyScenario,
    BenchConfig,
    PaperScenario,
    RevisitConfig,
    Scenario,
    SceneSource,
    TrainingConfig,
    VideoScenario,
)

MAX_SWEEP_POINTS = 2000
BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("bundled").glob("*.toml"))}
_SWEEPABLE_KEYS = ("bench", "faults", "revisit", "scenes", "seed", "shape", "training")


class SweepPoint(NamedTuple):
    values: dict[str, Any]  # of the swept keys
    scenario: Scenario


class _RawConfig(BaseModel, extra="allow"):
    pass


def find_scenario(source: PathLike) -> Path:
    """Resolve a path, or the name of a bundled scenario."""
    path = Path(source)
    if path.is_file():
        return path
    if str(source).removesuffix(".toml") in BUNDLED:
        return BUNDLED[path.stem]
    raise FileNotFoundError(
        f"{source} is neither a file nor a bundled scenario: {suggest_choice(path.stem, list(BUNDLED))}"
    )


def load_scenario(path: Path) -> AnyScenario:
    config = read_toml(path, _RawConfig).model_dump()
    schema: Any = PaperScenario if "paper" in config else VideoScenario if "video" in config else Scenario
    return validate_config(config, schema, str(path))


def expand_sweep(scenario: Scenario, source: str) -> list[SweepPoint]:
    """Every combination of the swept values, each validated as a complete scenario."""
    axes = dict(_parse_axes(scenario.sweep, source))
    if (count := math.prod(map(len, axes.values()))) > MAX_SWEEP_POINTS:
        raise ValueError(f"{source}: the sweep has {count:,} combinations, and the limit is {MAX_SWEEP_POINTS:,}")
    base = scenario.model_dump(exclude_unset=True, exclude={"sweep", "expect"})
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [
        SweepPoint(values, validate_config(_apply_overrides(base, values), Scenario, f"{source}, sweep"))
        for values in combinations
    ]


def _parse_axes(table: Mapping[str, Any], source: str, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield (dotted key, values). Accepts nested tables (`bench.photons`) and quoted keys (`"bench.photons"`)."""
    for name, values in table.items():
        key = prefix + name
        if isinstance(values, dict):
            yield from _parse_axes(values, source, f"{key}.")
        elif key.partition(".")[0] not in _SWEEPABLE_KEYS or (key not in ("seed", "shape")) != (key.count(".") == 1):
            raise ValueError(f'{source}: cannot sweep "{key}": {_suggest_sweep_key(key)}')
        elif not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
            raise ValueError(f"{source}: sweep.{key} must be a list of different values, such as [1, 2], not {values}")
        else:
            yield key, values


def _suggest_sweep_key(key: str) -> str:
    if key in ("exposures", "strategies"):
        return "give its list at the top of the file"
    tables: dict[str, Any] = {
        "bench": BenchConfig,
        "faults": Faults,
        "revisit": RevisitConfig,
        "scenes": SceneSource,
        "training": TrainingConfig,
    }
    keys = [
        f"{table}.{name}" for table, model in tables.items() for name in TypeAdapter(model).json_schema()["properties"]
    ]
    return suggest_choice(key, ["seed", "shape", *keys])


def _apply_overrides(config: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    config = deepcopy(config)
    for key, value in values.items():
        table, _, name = key.rpartition(".")
        (config.setdefault(table, {}) if table else config)[name] = value
    return config
