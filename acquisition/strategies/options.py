"""The options that a built-in strategy is built with."""

from dataclasses import dataclass

from devices.typing import Array

from .cost_model import SelectorName


@dataclass(frozen=True, eq=False)
class StrategyOptions:
    exposures: int | None = None  # the budget
    threshold: float | None = None
    quality: float | None = None  # target PSNR in dB
    selector: SelectorName = "gaussian"  # of the default strategy
    first_tag: int = 0  # of a stored run's masks, other than references
    least_time: bool = False
    reference: Array | None = None  # (rows, columns[, channels]) earlier picture, times the flat field
    flat_field: Array | None = None  # (rows, columns)
