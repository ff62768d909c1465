"""A video's selector and estimators: light in, masks and images out. It does no I/O, and sees no clock."""

from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import IndexedMasks
from devices.typing import Array

from ...banks.pyramid import MultiplexedBank, SpotBank, encode_region, find_bounding_box
from ...measurement import Noise
from ...model import Model
from ...reconstruction.video.estimator import VideoEstimator
from ...reconstruction.video.model_prior import make_initial_state
from ...reconstruction.video.multiplexed import MultiplexedSensing
from ...reconstruction.video.network import Weights, load_networks
from ...reconstruction.video.screening import Screening
from ...reconstruction.video.sensing import Sensing
from ...reconstruction.video.spots import SpotSensing
from .selector import VideoSelector

_MIN_LEVEL_COUNT = 3
_MIN_EXPOSURES_PER_TOP_CELL = 8
_MAX_SPOT_NOISE_RATIO = 15  # to the multiplexed masks', in variance; up to this, the spots' selectivity wins
_NEGLIGIBLE_VARIANCE = 2.5e-5  # per pixel, beside the error of what a frame can't measure
_MAX_SILENT_REJECTED_FRACTION = 0.05
_ERROR_RATIO_SMOOTHING = 0.05  # the weight of one frame
_INITIAL_ERROR_RATIO = 1.5
_MAX_ERROR_RATIO = 20


def create_sensing(valid_pixels: NDArray[np.bool_], exposures_per_frame: int, noise: Noise) -> Sensing:
    """Choose the depth of the pyramid by the budget, and the kind of mask by the noise on a mid-grey scene."""
    size = np.array(valid_pixels[find_bounding_box(valid_pixels)].shape)
    max_top_count = exposures_per_frame // _MIN_EXPOSURES_PER_TOP_CELL
    level_count = next(level for level in count(_MIN_LEVEL_COUNT) if np.prod(-(-size // 2**level)) <= max_top_count)
    spot_variance, multiplexed_variance = (
        noise.compute_variance(np.array(area / 4)).mean() / area for area in (16, valid_pixels.sum())
    )
    arguments = valid_pixels.shape, level_count, encode_region(valid_pixels)
    max_ratio = np.clip(valid_pixels.sum() / 64, 2, _MAX_SPOT_NOISE_RATIO)  # a small field can't reach a large one
    if spot_variance > max_ratio * max(multiplexed_variance, _NEGLIGIBLE_VARIANCE):
        return MultiplexedSensing(MultiplexedBank(*arguments))
    return SpotSensing(SpotBank(*arguments))


class VideoStrategy:
    """For each frame, call `ask`, `tell` and `estimate_image`. The next `ask` may precede `estimate_image`."""

    def __init__(
        self,
        sensing: Sensing,
        noise: Noise,
        model: Model | None = None,
        flat_field: Array | None = None,
        networks: dict[str, Weights] | None = None,
    ) -> None:
        self.bank = bank = sensing.bank
        self._selector = VideoSelector(sensing)
        initial = make_initial_state(model, bank, flat_field)
        self.estimators = [
            VideoEstimator(sensing, networks or load_networks(), partial(_compute_variance, noise, channel), initial)
            for channel in range(len(noise.floor))
        ]
        is_unused = model is not None and initial is None
        self._notes = ["The model was not used: a video needs one with similar, aligned training images."] * is_unused
        illumination = 1 if flat_field is None else np.where(bank.valid_pixels, flat_field, 1)
        self._pixel_factors = (bank.valid_pixels / illumination).astype(np.float32)
        self._error_ratio = _INITIAL_ERROR_RATIO  # of the validation masks' squared errors to their forecast
        self._screenings: list[Screening] = []
        self._has_readings = False

    def ask(self, exposure_count: int) -> IndexedMasks:
        outliers = np.unique([index for screening in self._screenings for index in screening.outliers]).astype(int)
        self._selection = self._selector.select_masks(exposure_count, self.estimators, outliers)
        return IndexedMasks(self.bank, self._selection.indices)

    def tell(self, light: Array) -> None:
        """Add the (exposures, channels) `light` of the last masks, in white pixels, and NaN where invalid."""
        indices, is_validation = self._selection
        channels = zip(self.estimators, light.T, strict=True)
        self._screenings = [estimator.add_readings(indices, channel_light) for estimator, channel_light in channels]
        self._has_readings |= bool(np.isfinite(light).any())
        excess = sum(screening.excess_squares[is_validation].sum() for screening in self._screenings)
        expected = sum(screening.expected_squares[is_validation].sum() for screening in self._screenings)
        if expected and not any(screening.is_cut for screening in self._screenings):
            ratio = np.clip(excess / expected, -_MAX_ERROR_RATIO, _MAX_ERROR_RATIO)
            self._error_ratio = max(self._error_ratio + _ERROR_RATIO_SMOOTHING * (ratio - self._error_ratio), 1)

    def estimate_image(self) -> tuple[Array, float, tuple[str, ...]]:
        """Return the (rows, columns, channels) image of the frame last told, its expected rms error, and notes."""
        images, variance_sums = zip(*(estimator.estimate_image() for estimator in self.estimators), strict=True)
        rows, columns = self.bank.pyramid.image_shape
        cube = np.zeros((*self.bank.shape, len(images)), np.float32)
        cube[self.bank.box] = np.dstack(images)[:rows, :columns].clip(min=0) * self._has_readings
        pixel_factors = self._pixel_factors[self.bank.valid_pixels]
        variance = self._error_ratio * np.mean(variance_sums) * np.mean(pixel_factors**2) / len(pixel_factors)
        return cube * self._pixel_factors[..., None], float(np.sqrt(variance)), self._make_notes()

    def _make_notes(self) -> tuple[str, ...]:
        notes = list(self._notes)
        rejected_fraction = max(1 - screening.is_accepted.mean() for screening in self._screenings)
        if rejected_fraction > _MAX_SILENT_REJECTED_FRACTION:
            notes.append("Many readings were saturated, stale, not finite or outliers, and left out.")
        if not any(screening.has_signal for screening in self._screenings):
            notes.append("There is no signal above the noise: check the lamp, the shutter and the detector's cable.")
        return tuple(notes)


def _compute_variance(noise: Noise, channel: int, light: Array) -> Array:
    return noise.compute_variance(np.asarray(light)[..., None])[..., channel]
