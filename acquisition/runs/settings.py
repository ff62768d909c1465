"""A run's typed settings, and their stored JSON form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from ..strategies.cost_model import SelectorName
from ..strategies.registry import STRATEGIES

CUSTOM = "custom"  # the strategy name of a user's callable, and of imported readings


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The field names are the keys of the stored JSON object, so renaming one needs a migration in `from_dict`."""

    strategy: str  # a key of STRATEGIES, or CUSTOM
    exposures: int | None = None  # the budget, reference masks included
    threshold: float | None = None
    quality: float | None = None  # target PSNR in dB
    least_time: bool = False
    model: str | None = None  # fingerprint of the model that the picture was reconstructed with
    references: int = 0  # count of the initial reference masks, in a run without a calibration
    resumed_at: tuple[int, ...] = ()  # the exposure count at each resume
    started: str = ""  # ISO 8601
    versions: dict[str, str] = field(default_factory=dict)
    strategy_model: str | None = None  # fingerprint of the model that the strategy selects masks with
    reconstructor: str | None = None  # set by `reconstruct` when it replaces the strategy's own reconstructor
    selector: SelectorName | None = None  # of the default strategy; None in format 1
    roi: str | None = None  # from `encode_roi`
    imported: bool = False  # another program recorded the readings
    wavelengths: list[float] | None = None  # of each channel in nm
    metadata: dict[str, Any] = field(default_factory=dict)  # the camera's, updated with the caller's

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the stored form. Raise TypeError if it has no strategy."""
        values = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        values["resumed_at"] = tuple(values.get("resumed_at", ()))
        if "strategy_model" not in values:
            # The first release stored the fingerprint for every strategy, but only these used the model.
            name = values.get("strategy", "")
            used_model = name in ("adaptive", CUSTOM) or (name in STRATEGIES and STRATEGIES[name].requires_tree)
            values["strategy_model"] = values.get("model") if used_model else None
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is also what `Result.settings` shows."""
        values = asdict(self) | {"resumed_at": list(self.resumed_at)}
        optional_keys = ("roi", "imported", "wavelengths", "metadata")
        return {key: value for key, value in values.items() if value or key not in optional_keys}
