"""The table of built-in strategies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ..measurement import Bench
from ..model import Model
from ..numerics.haar import build_haar_tree
from .baselines.fourier import build_fourier
from .baselines.hadamard import HADAMARD_VARIANTS, build_hadamard
from .baselines.lasso import build_lasso
from .baselines.pca import build_pca
from .baselines.raster import build_raster
from .composed import ComposedStrategy
from .default import build_adaptive, build_span
from .options import StrategyOptions
from .tree_walk import build_tree_walk, get_pair_bank


@dataclass(frozen=True)
class StrategySpec:
    build: Callable[[Bench, Model | None, StrategyOptions], ComposedStrategy]
    model_parts: tuple[Literal["prior", "tree", "dictionary"], ...] = ()  # the fields of `Model` that it can use
    options: tuple[str, ...] = ()  # the arguments of `acquire` that it accepts, besides `exposures`
    walks_tree: bool = False  # its masks are the atoms of the model's tree
    trainable: bool = False  # `baselines.trained` accepts its name
    needs_budget: bool = False  # it has no last mask, so `exposures` gets a default

    @property
    def requires_tree(self) -> bool:
        """Whether it needs a model from the method "laser". Unlike a prior, a tree has no generic default."""
        return "tree" in self.model_parts

    def can_use(self, model: Model | None) -> bool:
        return model is not None and any(getattr(model, part) is not None for part in self.model_parts)


def validate_options(strategy: str, options: Iterable[str]) -> None:
    """Raise ValueError for the first option that the named strategy does not accept."""
    for option in options:
        names = [name for name, spec in STRATEGIES.items() if option in spec.options]
        if strategy not in names:
            raise ValueError(f"{option} is an option of the strategy {' or '.join(names)}, not of {strategy}")


def is_tree_only(model: Model | None) -> bool:
    return model is not None and model.tree is not None and model.prior is None


def _build_walk(bench: Bench, model: Model | None, options: StrategyOptions, depth_first: bool) -> ComposedStrategy:
    assert model is not None and model.tree is not None
    flat_field = options.flat_field
    bank = get_pair_bank(bench, model.tree, flat_field)
    return build_tree_walk(
        bench, model.atoms, model.parents, options.threshold, depth_first=depth_first, flat_field=flat_field, bank=bank
    )


def _build_wavelet(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    return build_tree_walk(bench, *build_haar_tree(bench.camera.shape), options.threshold)


STRATEGIES: dict[str, StrategySpec] = {
    "adaptive": StrategySpec(
        build_adaptive, ("prior", "dictionary"), ("quality", "reference", "least_time"), needs_budget=True
    ),
    "stack": StrategySpec(partial(_build_walk, depth_first=True), ("tree",), ("threshold",), walks_tree=True),
    "queue": StrategySpec(partial(_build_walk, depth_first=False), ("tree",), ("threshold",), walks_tree=True),
    "span": StrategySpec(build_span, ("tree",), needs_budget=True),
    **{
        name: StrategySpec(partial(build_hadamard, variant), ("prior",) if variant.uses_prior else (), trainable=True)
        for name, variant in HADAMARD_VARIANTS.items()
    },
    "fourier": StrategySpec(build_fourier, ("prior",)),
    "raster": StrategySpec(lambda bench, model, options: build_raster(bench)),
    "pca": StrategySpec(build_pca, ("prior",), trainable=True),
    "wavelet": StrategySpec(_build_wavelet, options=("threshold",)),
    "lasso": StrategySpec(build_lasso, ("tree",)),
}
