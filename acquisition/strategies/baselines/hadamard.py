"""The differential Hadamard scan: three pattern orders, each with the Wiener estimate or the inverse transform."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from ...measurement import Bench
from ...model import Model
from ...numerics.walsh import Indices, WalshTransform
from ...priors.stationary import StationaryGaussianPrior
from ...reconstruction.least_squares import invert_walsh
from ...reconstruction.wiener import WienerEstimator
from ..composed import ComposedStrategy
from ..options import StrategyOptions
from .scan import build_pattern_scan, validate_training_shape


class HadamardVariant(NamedTuple):
    order: Literal["variance", "sequency", "cake"]
    wiener: bool

    @property
    def uses_prior(self) -> bool:
        return self.wiener or self.order == "variance"


HADAMARD_VARIANTS = {
    "hadamard": HadamardVariant("variance", wiener=True),
    "hadamard-plain": HadamardVariant("variance", wiener=False),
    "hadamard-sequency": HadamardVariant("sequency", wiener=True),
    "hadamard-sequency-plain": HadamardVariant("sequency", wiener=False),
    "hadamard-cake": HadamardVariant("cake", wiener=True),
    "hadamard-cake-plain": HadamardVariant("cake", wiener=False),
}


def build_hadamard(
    variant: HadamardVariant, bench: Bench, model: Model | None, options: StrategyOptions
) -> ComposedStrategy:
    if model is None or model.prior is None:
        return build_hadamard_scan(bench, variant, StationaryGaussianPrior.power_law(bench.camera.shape))
    prior = StationaryGaussianPrior.from_prior(model.prior, bench.camera.shape)
    return build_hadamard_scan(bench, variant, prior, normalized=True)


def build_hadamard_scan(
    bench: Bench, variant: HadamardVariant, prior: StationaryGaussianPrior, *, normalized: bool = False
) -> ComposedStrategy:
    """`normalized` says that `prior` describes images of normalised brightness, rather than reflectance."""
    validate_training_shape(bench, prior.mean.shape)
    walsh = WalshTransform(bench.camera.shape)
    orderings: dict[str, Callable[[], Indices]] = {
        "variance": partial(prior.order_walsh_patterns, walsh),
        "sequency": walsh.order_by_sequency,
        "cake": walsh.order_by_block_count,
    }
    absolute = bench.calibrated and not normalized
    invert = (
        WienerEstimator(prior, walsh, absolute=absolute).estimate_image
        if variant.wiener
        else partial(invert_walsh, walsh)
    )
    return build_pattern_scan(bench, walsh, orderings[variant.order](), invert)
