"""A strategy made of one mask selector and one reconstructor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from devices.typing import Array

from ..measurement import Batch, Picture
from ..metrics import compute_expected_psnr
from ..reconstruction.interface import Reconstructor
from .interface import MaskSelector, Strategy


@dataclass(frozen=True, eq=False)
class ComposedStrategy:
    """The reconstructor gets each batch first, so a selector that shares it reads an up-to-date estimate."""

    selector: MaskSelector
    reconstructor: Reconstructor
    notes: tuple[str, ...] = ()  # prepended to each picture's notes
    target_psnr: float | None = None  # a picture whose expected PSNR is lower gets a note

    def ask(self, max_exposures: int | None) -> Batch | None:
        return self.selector.ask(max_exposures)

    def tell(self, batch: Batch, intensity: Array) -> None:
        self.reconstructor.tell(batch, intensity)
        self.selector.tell(batch, intensity)

    def picture(self) -> Picture:
        picture = self.reconstructor.picture()
        notes = (*self.notes, *picture.notes)
        target = self.target_psnr
        if target is not None and picture.error_map is not None and compute_expected_psnr(picture.error_map) < target:
            notes += (f"The expected quality is short of the {target:g} dB that was asked for: allow more exposures.",)
        return replace(picture, notes=notes)


class AnnotatedStrategy:
    """Prepends `note` to the notes of any strategy's pictures."""

    def __init__(self, strategy: Strategy, note: str) -> None:
        self.ask = strategy.ask
        self.tell = strategy.tell
        self.reconstructor = getattr(strategy, "reconstructor", None)
        self._strategy = strategy
        self._note = note

    def picture(self) -> Picture:
        picture = self._strategy.picture()
        return replace(picture, notes=(self._note, *picture.notes))


class LazySelector:
    """Builds and updates a selector only when `ask` is called, so that replaying a run skips its cost and limits."""

    def __init__(self, build_selector: Callable[[], MaskSelector]) -> None:
        self._get_selector = cache(build_selector)
        self._pending: list[tuple[Batch, Array]] = []

    def ask(self, max_exposures: int | None) -> Batch | None:
        selector = self._get_selector()
        for batch, intensity in self._pending:
            selector.tell(batch, intensity)
        self._pending.clear()
        return selector.ask(max_exposures)

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._pending.append((batch, intensity))


class NullSelector:
    """Selects no masks: for reconstructing a stored run."""

    def ask(self, max_exposures: int | None) -> Batch | None:
        return None

    def tell(self, batch: Batch, intensity: Array) -> None:
        pass
