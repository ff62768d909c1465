"""The schema of scenario files."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_type_hints

from pydantic import BeforeValidator, Field, StrictBool, create_model, field_validator, model_validator

from acquisition.strategies.registry import STRATEGIES, validate_options
from devices.config import ConfigModel, parse_shape
from devices.errors import suggest_choice
from firmware_sim import RIGS, Faults, Rig

MAX_SIDE = 256
MAX_SCENE_COUNT = 1000
_MAX_SIGNAL_VALUES = 2**26
SAMPLE_KINDS = ("photographs", "leaves", "parts")


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _validate_choice(value: str, choices: list[str]) -> str:
    if value not in choices:
        raise ValueError(f'"{value}" is unknown: {suggest_choice(value, choices)}')
    return value


Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]
ImageShape = Annotated[tuple[Side, Side], BeforeValidator(parse_shape)]
Budgets = Annotated[list[Annotated[int, Field(ge=1, le=2**20)]], BeforeValidator(_ensure_list), Field(min_length=1)]


class ImageSource(ConfigModel):
    """Bundled samples, or a directory or file of images."""

    samples: str | None = None
    path: str | None = None
    count: int | None = Field(default=None, ge=1, le=20_000)

    @field_validator("samples")
    @classmethod
    def _validate_samples(cls, kind: str | None) -> str | None:
        return kind and _validate_choice(kind, list(SAMPLE_KINDS))

    @model_validator(mode="before")
    @classmethod
    def _default_to_photographs(cls, value: Any) -> Any:
        has_no_source = isinstance(value, dict) and not value.keys() & {"samples", "path", "recording"}
        return value | {"samples": "photographs"} if has_no_source else value

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        sources = [name for name in ("samples", "path", "recording") if name in type(self).model_fields]
        if sum(bool(getattr(self, name)) for name in sources) != 1:
            raise ValueError(f'give exactly one of {", ".join(sources)}, such as samples = "photographs"')
        return self


class SceneSource(ImageSource):
    recording: str | None = None  # run file of a complete scan, which also replaces the bench
    count: int | None = Field(default=None, ge=1, le=MAX_SCENE_COUNT)


class TrainingConfig(ImageSource):
    depth: int | None = Field(default=None, ge=1, le=12)  # of the tree, for the strategies that need one
    quick: bool = False  # skip fine-tuning; applies only to the adaptive strategy's model


class RevisitConfig(ConfigModel):
    """Reference images: files in scene order, or the scenes with the fraction `change` of their area replaced."""

    path: str | None = None
    change: float = Field(default=0.1, ge=0, le=1)
    noise: float = Field(default=0.01, ge=0, le=1)


class StrategyConfig(ConfigModel):
    """A strategy with its options."""

    name: str
    label: str | None = Field(default=None, min_length=1, max_length=60)
    exposures: Budgets | None = None
    threshold: float | None = Field(default=None, ge=0)
    quality: float | None = Field(default=None, ge=0, le=100)
    least_time: StrictBool = False
    reference: StrictBool = False
    trained: StrictBool = True

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        _validate_choice(self.name, list(STRATEGIES))
        validate_options(self.name, self.options)
        return self

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include={"threshold", "quality", "least_time", "reference"}, exclude_defaults=True)

    @property
    def title(self) -> str:
        parts = [key.replace("_", " ") if value is True else f"{key} {value:g}" for key, value in self.options.items()]
        return self.label or ", ".join([self.name, *parts, *["untrained"] * (not self.trained)])


class _BenchBase(ConfigModel):
    rig: str = "default"
    noise: float | None = Field(default=None, ge=0)  # of the ideal sensor, or of a recording
    calibrate: StrictBool = True
    preloaded: StrictBool = False

    @model_validator(mode="after")
    def _validate_rig(self) -> Self:
        _validate_choice(self.rig, ["default", *RIGS, "ideal"])
        self.make_rig()
        return self

    @property
    def rig_overrides(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(_BenchBase.model_fields), exclude_none=True)

    def make_rig(self) -> Rig:
        return replace(RIGS.get(self.rig, Rig()), **self.rig_overrides)


_RIG_FIELDS: dict[str, Any] = {  # `Rig` checks their ranges
    key: (hint | None, Field(default=None, strict=hint is bool, allow_inf_nan=hint is float or None))
    for key, hint in get_type_hints(Rig).items()
}
if TYPE_CHECKING:  # the generated fields are read only through `rig_overrides`
    BenchConfig = _BenchBase
else:
    BenchConfig = create_model("BenchConfig", __base__=_BenchBase, **_RIG_FIELDS)


class ResultAssertion(ConfigModel):
    """A bound on one column, in every row of the results that matches `where`."""

    column: str
    where: dict[str, Any] = Field(default_factory=dict)
    over: dict[str, Any] | None = None  # subtract the row that differs in just these values
    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("give at_least, at_most or both")
        return self


class _ScenarioBase(ConfigModel):
    title: str = "Scenario"
    description: str = ""
    seed: int = Field(default=0, ge=0)
    expect: Annotated[list[ResultAssertion], BeforeValidator(_ensure_list)] = Field(default_factory=list)


class Scenario(_ScenarioBase):
    shape: ImageShape = (32, 32)
    exposures: Budgets
    strategies: Annotated[list[StrategyConfig], BeforeValidator(_ensure_list), Field(min_length=1)] = Field(
        default_factory=lambda: [StrategyConfig(name="adaptive"), StrategyConfig(name="hadamard")]
    )
    scenes: SceneSource = SceneSource()
    training: TrainingConfig | None = None
    revisit: RevisitConfig | None = None
    bench: BenchConfig = BenchConfig()
    faults: Faults = Faults()
    sweep: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        titles = [strategy.title for strategy in self.strategies]
        bench = self.bench
        for strategy in self.strategies:
            if titles.count(strategy.title) > 1:
                raise ValueError(f'strategies: "{strategy.title}" appears twice: give each a label')
            if STRATEGIES[strategy.name].requires_tree and not (self.training and strategy.trained):
                raise ValueError(f"strategies: {strategy.name} needs a learned tree: add a [training] table")
            if strategy.reference and self.revisit is None:
                raise ValueError("strategies: reference = true needs reference images: add a [revisit] table")
        if self.scenes.recording and (bench.rig != "default" or "shape" in self.model_fields_set):
            raise ValueError("a recording has its own shape and bench: remove shape and bench.rig")
        if self.is_simulated and bench.noise is not None:
            raise ValueError('bench.noise is for rig = "ideal": on a simulated rig, set read_noise or photons')
        unused_keys = [f"bench.{key}" for key in bench.rig_overrides] + ["[faults]"] * (self.faults != Faults())
        if not self.is_simulated and unused_keys:
            raise ValueError(
                f"the ideal sensor and recordings have no board or optics: remove {', '.join(unused_keys)}"
            )
        return self

    @property
    def is_simulated(self) -> bool:
        return self.bench.rig != "ideal" and not self.scenes.recording


class ExperimentConfig(ConfigModel):
    """One of the paper's two experiments. The defaults are the paper's sizes."""

    experiment: Literal["photographs", "synthetic"]
    path: str | None = None  # photographs; without it, crops of the bundled ones
    shape: ImageShape = (128, 128)
    count: int | None = Field(default=None, ge=8, le=20_000)  # training signals: 163, or 4,500
    depth: int | None = Field(default=None, ge=3, le=11)  # 7, or 10
    penalty: float | None = Field(default=None, ge=0)  # λ; without it, chosen from the data
    nonzeros: int = Field(default=150, ge=1)
    trials: int = Field(default=500, ge=1, le=5000)

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        unused_keys = {"path", "shape"} if self.experiment == "synthetic" else {"nonzeros"}
        for key in unused_keys & self.model_fields_set:
            raise ValueError(f"the {self.experiment} experiment has no {key}: remove it")
        signal_count = max(self.count or 163, self.trials)
        if self.experiment == "photographs" and signal_count * math.prod(self.shape) > _MAX_SIGNAL_VALUES:
            raise ValueError(f"count or trials, times the pixels, is over {_MAX_SIGNAL_VALUES:,}: lower one of them")
        if self.experiment == "synthetic" and self.nonzeros >= 2 ** (self.depth or 10):
            raise ValueError(f"a tree of depth {self.depth or 10} has fewer than {self.nonzeros} atoms: lower nonzeros")
        return self


class VideoConfig(ConfigModel):
    exposures_per_frame: Budgets
    frame_count: int = Field(default=60, ge=2, le=1000)
    path: str | None = None  # a file or directory of frames; without it, a generated clip
    frame_rate: float = Field(default=30, gt=0, le=1e6)  # of the clip


class VideoScenario(_ScenarioBase):
    video: VideoConfig
    shape: ImageShape = (64, 64)
    bench: BenchConfig = BenchConfig()
    faults: Faults = Faults()

    @model_validator(mode="after")
    def _validate_bench(self) -> Self:
        if self.bench.rig == "ideal" or self.bench.noise is not None or self.bench.preloaded:
            raise ValueError('a video needs a simulated rig: remove bench.noise, bench.preloaded and rig = "ideal"')
        return self


class PaperScenario(_ScenarioBase):
    paper: ExperimentConfig


AnyScenario = Scenario | PaperScenario | VideoScenario
