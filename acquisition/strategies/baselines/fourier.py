"""The Fourier scan: the positive and negative parts of each cosine and sine by increasing frequency, and the Wiener
estimate."""

from ...measurement import Bench
from ...model import Model
from ...numerics.transforms import FourierTransform
from ...priors.stationary import StationaryGaussianPrior
from ...reconstruction.wiener import WienerEstimator
from ..composed import ComposedStrategy
from ..options import StrategyOptions
from .scan import build_pattern_scan


def build_fourier(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    shape = bench.camera.shape
    learned = model and model.prior
    prior = StationaryGaussianPrior.from_prior(learned, shape) if learned else StationaryGaussianPrior.power_law(shape)
    transform = FourierTransform(shape)
    estimator = WienerEstimator(prior, transform, absolute=bench.calibrated and not learned)
    return build_pattern_scan(bench, transform, transform.order_by_frequency(), estimator.estimate_image)
