"""The strategies "adaptive" and "span". Their reconstructors accept any masks, so `reconstruct` uses them too."""

from dataclasses import replace

from devices.typing import Array

from ..measurement import Bench
from ..model import Model
from ..reconstruction.held_out import HeldOutReconstructor
from ..reconstruction.single_exposure_hadamard import SingleExposureReconstructor
from ..reconstruction.sparse import SpanReconstructor
from .composed import ComposedStrategy, LazySelector
from .cost_model import MAX_GAUSSIAN_PIXELS, choose_bank_size, describe_choice
from .options import StrategyOptions
from .single_exposure_hadamard import SingleExposureSelector
from .validation import ValidatingSelector, add_validation


def build_adaptive(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    notes = []
    if options.least_time:
        notes.append(describe_choice(bench.camera, options.selector, options.exposures))
    if options.selector == "scan" and options.reference is not None:
        notes.append("A fixed scan makes no use of the reference picture.")
    if model is not None and model.dictionary is not None:
        strategy = _build_with_dictionary(bench, model, options)
    else:
        if model and options.selector.startswith("wavelet") and not _get_tuned_weights(model, options):
            notes.append("The model was not used: it has no weights for the wavelet network that this run needed.")
        strategy = _build_with_prior(bench, model, options)
    return replace(strategy, notes=tuple(notes), target_psnr=options.quality)


def build_span(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    assert model is not None
    strategy = build_adaptive(bench, None, options)
    return replace(strategy, reconstructor=SpanReconstructor(strategy.reconstructor, model.atoms))


def _build_with_dictionary(bench: Bench, model: Model, options: StrategyOptions) -> ComposedStrategy:
    """The generic prior selects the masks, with a posterior of its own."""
    from ..reconstruction.patch_dictionary import PatchDictionaryReconstructor  # loads SPAMS

    selector = LazySelector(lambda: _build_with_prior(bench, None, options))
    return ComposedStrategy(selector, PatchDictionaryReconstructor(bench, model.atoms, options.exposures))


def _build_with_prior(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    if options.selector == "scan":
        scan = SingleExposureReconstructor(bench, model)
        return add_validation(ComposedStrategy(SingleExposureSelector(bench, scan), scan), bench, options)
    if options.selector != "gaussian":
        return _build_wavelet_strategy(bench, model, options)
    return _build_gaussian_strategy(bench, model, options)


def _build_gaussian_strategy(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    from ..reconstruction.gaussian.reconstructor import GaussianReconstructor  # deferred for start-up time
    from .adaptive.format_1_tiles import build_tiled_strategy, is_tile_tag
    from .adaptive.selector import AdaptiveSelector

    if is_tile_tag(options.first_tag):
        return build_tiled_strategy(bench, model, options, options.first_tag)
    gaussian = GaussianReconstructor(bench, model, reference=options.reference)
    is_binned = bench.camera.pixel_count > MAX_GAUSSIAN_PIXELS
    selector = AdaptiveSelector(
        bench, gaussian, exposures=options.exposures, quality=None if is_binned else options.quality
    )
    strategy = ComposedStrategy(selector, gaussian)
    return add_validation(strategy, bench, options) if is_binned else strategy


def _get_tuned_weights(model: Model | None, options: StrategyOptions) -> dict[str, Array] | None:
    """`learn` fine-tunes the accurate network only."""
    return model.prior.wavelet_weights if model and model.prior and options.selector == "wavelet" else None


def _build_wavelet_strategy(bench: Bench, model: Model | None, options: StrategyOptions) -> ComposedStrategy:
    from ..priors.shipped import load_shipped_weights
    from ..reconstruction.wavelet.reconstructor import WaveletReconstructor
    from .wavelet.detail_search import DetailSearch
    from .wavelet.selector import WaveletSelector

    bank_size = None
    if options.selector == "wavelet-bank":
        bank_size = choose_bank_size(bench.camera, options.exposures or bench.camera.pixel_count // 4)
    weights = _get_tuned_weights(model, options) or load_shipped_weights("fast" if bank_size else "accurate")
    reconstructor = WaveletReconstructor(bench, weights, options.reference)
    held_out = HeldOutReconstructor(bench, reconstructor)
    search = None
    if bank_size is None:  # its probes are not in a fixed bank
        budget = options.exposures or bench.camera.pixel_count
        search = DetailSearch(bench, budget, reconstructor.picture, held_out.picture)
    selector = WaveletSelector(bench, reconstructor, exposures=options.exposures, bank_size=bank_size, search=search)
    return ComposedStrategy(ValidatingSelector(bench, selector, held_out, options), held_out)
