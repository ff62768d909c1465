"""Training samples for the refiner, from adaptive runs on known scenes and random simulated benches."""

import numpy as np

from devices.camera import Description
from devices.typing import Array

from ...measurement import Bench, Noise
from ...model import Model
from ...priors.prior import Prior
from ...reconstruction.gaussian.reconstructor import GaussianReconstructor
from ...strategies.adaptive.selector import AdaptiveSelector
from .samples import TrainingSample

_PHOTON_RANGE = (50, 2e5)  # per white pixel and exposure
_READ_NOISE_RANGE = (2, 100)  # photons
_DETECTOR_NOISE_RANGE = (0.005, 0.15)  # of a detector-limited bench, in white pixels per √pixels
_DETECTOR_LIMITED_PROBABILITY = 0.15
_BINARY_MASK_PROBABILITY = 0.1
_MIN_EXPOSURES = 6


def simulate_training_run(
    prior: Prior, scene: Array, sampling_ratios: tuple[float, float], seed: int
) -> list[TrainingSample]:
    """Return one sample per late round of a run on the (rows, columns) `scene`.

    The exposures per pixel are log-uniform between the two `sampling_ratios`.
    """
    rng = np.random.default_rng(seed)
    photons, read_noise, detector_noise, sampling_ratio = (
        np.exp(rng.uniform(*np.log(bounds)))
        for bounds in (_PHOTON_RANGE, _READ_NOISE_RANGE, _DETECTOR_NOISE_RANGE, sampling_ratios)
    )
    if rng.random() < _DETECTOR_LIMITED_PROBABILITY:
        read_noise = detector_noise * photons * scene.size**0.5
    camera = Description("training", scene.shape, 2 if rng.random() < _BINARY_MASK_PROBABILITY else 256)
    noise = Noise(np.array([read_noise / photons]) ** 2, np.array([1 / photons]))
    bench = Bench(camera, noise, calibrated=True)
    budget = max(int(sampling_ratio * scene.size), _MIN_EXPOSURES)
    reconstructor = GaussianReconstructor(bench, Model(scene.shape, prior=prior))
    selector = AdaptiveSelector(bench, reconstructor, exposures=budget)

    min_exposure_count = max(budget / 5, 0.7 * sampling_ratios[0] * scene.size, _MIN_EXPOSURES)
    exposure_count = 0
    samples = []
    while batch := selector.ask(budget - exposure_count):
        batch = batch._replace(masks=camera.quantize_masks(batch.masks))
        intensity = np.tensordot(batch.masks, scene)[:, None]
        intensity = rng.normal(intensity, np.sqrt(noise.compute_variance(intensity)))
        reconstructor.tell(batch, intensity)
        selector.tell(batch, intensity)
        exposure_count += len(intensity)
        if exposure_count >= min_exposure_count:
            posterior = reconstructor.update_posterior(for_picture=True)
            assert posterior is not None
            samples.append(TrainingSample.from_features(posterior.compute_refiner_features(), scene - posterior.mean))
    return samples
