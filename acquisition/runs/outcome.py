"""The part of a result that is determined when a run ends."""

from dataclasses import dataclass, field

from devices.typing import Array

from ..measurement import ReadingResiduals


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `outcome` table of a run file."""

    image: Array = field(repr=False)  # (rows, columns) or (rows, columns, channels); 1 is the white target
    error_map: Array | None = field(repr=False)  # expected rms error of each value in `image`
    visited: list[int] = field(repr=False)  # atom indices of a tree walk, in the order measured
    notes: tuple[str, ...]
    bench_time: float  # seconds
    ending: str  # "complete", "interrupted", "unfinished" after a kill, or "failed: " and the cause
    residuals: ReadingResiduals | None = field(default=None, repr=False, kw_only=True)

    @property
    def incomplete_note(self) -> str | None:
        """The statement that accompanies the picture of a run that is not complete."""
        if self.ending == "complete":
            return None
        return f"The run is not complete ({self.ending}). This is the picture so far."


class ResultWarning(UserWarning):
    """A result is used although its run is not complete."""
