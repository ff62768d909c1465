"""The reconstructor that holds the empirical Bayes Gaussian posterior."""

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from ...measurement import ALL_OFF, ALL_ON, VALIDATION, Batch, Bench, Picture
from ...model import Model
from ...numerics.resampling import resample_stack
from ...parallel import limit_blas_threads
from ...priors.prior import load_generic_prior
from .grid import CellGrid
from .model_selection import Inference
from .observations import Observations
from .posterior import GaussianPosterior

MAX_PIXEL_COUNT = 256 * 512
_MAX_MASK_COUNT = 8448
_MAX_MASK_VALUES = 2**27 + 2**23  # masks × pixels
_BINNING_ERROR_FACTOR = 1.3  # per binning level, for detail finer than a cell
_FALLBACK_NOTE = "The model did not explain the readings, so the run continued with the generic prior."
_MOTION_NOTE = "The scene moved by about {:.0f} px, and the picture shows its mean position. Hold the sample still."
_MISMATCH_NOTE = "The readings contradict each other by more than their noise, which blurs the picture. "
_CALIBRATED_REMEDY = (
    "No outlier, step or ripple explains it: check that the sample is still, and that the masks' timing and the "
    "detector's settings are those of the calibration."
)
_UNCALIBRATED_REMEDY = "Calibrate the bench, which measures the detector's lag and response."


def get_max_mask_count(pixel_count: int) -> int:
    """Return the limit on another selector's masks, which are not binned."""
    return min(_MAX_MASK_COUNT, _MAX_MASK_VALUES // pixel_count)


class GaussianReconstructor:
    """Reconstructs from any masks. `reference` is an earlier picture.

    Without a `grid`, the tag of the first mask other than a reference determines it.
    """

    def __init__(
        self, bench: Bench, model: Model | None, *, reference: Array | None = None, grid: CellGrid | None = None
    ) -> None:
        pixel_count = bench.camera.pixel_count
        if pixel_count > MAX_PIXEL_COUNT:
            raise ValueError(f"the Gaussian estimator takes up to {MAX_PIXEL_COUNT:,} pixels, not {pixel_count:,}")
        self.validation_times = np.empty(0, np.int64)  # exposure indices
        self._bench = bench
        self._prior = model.prior if model else None
        self._reference_image = None if reference is None else np.atleast_3d(reference).mean(axis=2)
        self._exposure_count = 0
        self._grid = grid
        self._inference = self._create_inference(grid) if grid else None
        self._buffered_batches: list[tuple[Batch, Array, NDArray[np.int64]]] = []  # until there is a grid

    def tell(self, batch: Batch, intensity: Array) -> None:
        camera = self._bench.camera
        times = self._exposure_count + np.arange(len(intensity))
        self._exposure_count += len(intensity)
        self.validation_times = np.append(self.validation_times, times[batch.tags == VALIDATION])
        tag, max_count = int(batch.tags.max()), get_max_mask_count(camera.pixel_count)
        if tag >= 0 and not CellGrid.is_own_tag(tag) and self._exposure_count > max_count:
            raise ValueError(
                f"at shape {camera.shape} a model can reconstruct from up to {max_count:,} masks of another strategy"
            )
        if tag >= 0:
            self.ensure_grid(tag)
        if self._grid is None:
            self._buffered_batches.append((batch, intensity, times))
        else:
            self.add_observations(self.make_observations(batch, intensity, times))

    def picture(self) -> Picture:
        with limit_blas_threads():
            inference = self._inference and self._inference.update_posterior(for_picture=True)
            if self._grid is None or inference is None or inference.posterior is None:
                return self._compute_uniform_picture()
            posterior, distance = inference.compensate_motion()
            cube, variances = posterior.estimate_cube()
            scale = posterior.validate_variances(self.validation_times)
            image, error_map = map(self._grid.interpolate_cube, (cube, np.sqrt(variances * scale.estimate)))
        distance *= self._grid.cell_size
        remedy = _CALIBRATED_REMEDY if self._bench.calibrated else _UNCALIBRATED_REMEDY
        notes = {
            _FALLBACK_NOTE: inference.uses_fallback,
            _MISMATCH_NOTE + remedy: inference.has_model_mismatch,
            _MOTION_NOTE.format(distance): distance >= 1,
        }
        return Picture(
            image if self._bench.camera.signed else np.maximum(image, 0),
            np.abs(error_map) * _BINNING_ERROR_FACTOR**self._grid.binning_level,
            notes=tuple(note for note, applies in notes.items() if applies),
            error_margin=scale.margin,
        )

    def compute_residuals(self, batch: Batch, intensity: Array) -> Array | None:
        """Return the (count,) channel-weighted intensity less the posterior's prediction; None without one."""
        if (posterior := self.update_posterior()) is None:
            return None
        masks = resample_stack(self.ensure_grid().bin_masks(batch.masks), posterior.shape)
        predictions = posterior.dark_level + np.tensordot(posterior.mean, masks)
        return intensity @ posterior.observations.channel_weights - predictions

    def ensure_grid(self, tag: int | None = None) -> CellGrid:
        """Return the grid. If there is none yet, create that of `tag`, or else the one that fits the field."""
        if self._grid is None:
            shape = self._bench.camera.shape
            self._grid = CellGrid.fit_field(shape) if tag is None else CellGrid.from_tag(shape, tag)
            self._inference = self._create_inference(self._grid)
            for buffered in self._buffered_batches:
                self.add_observations(self.make_observations(*buffered))
        return self._grid

    def update_posterior(self, *, for_picture: bool = False) -> GaussianPosterior | None:
        """Condition on all readings, and return the posterior for a selector to share; None if none is valid."""
        if self._inference is None:
            return None
        with limit_blas_threads():
            self._inference = self._inference.update_posterior(
                for_picture=for_picture, has_fine_masks=len(self.validation_times) > 0
            )
        return self._inference.posterior

    def make_observations(self, batch: Batch, intensity: Array, times: NDArray[np.int64]) -> Observations:
        """Return the finite rows of (exposures, channels) `intensity`, with their masks on the grid."""
        is_valid = np.isfinite(intensity).all(axis=1)
        masks = np.asarray(batch.masks)
        masks = self.ensure_grid().bin_masks(masks if is_valid.all() else masks[is_valid])
        intensity = intensity[is_valid]
        illumination = np.zeros(len(intensity)) if self._bench.camera.signed else intensity.mean(axis=1) + 1e-30
        variances = self._bench.noise.compute_variance(intensity)
        return Observations(masks, intensity, variances, illumination, times[is_valid])

    def add_observations(self, observations: Observations) -> None:
        assert self._inference is not None
        if observations.reading_count:
            self._inference = self._inference.add_observations(observations)

    def _create_inference(self, grid: CellGrid) -> Inference:
        generic = grid.restrict_prior(load_generic_prior(), self._bench, self._reference_image)
        if self._prior is None:
            return Inference(generic, None)
        return Inference(grid.restrict_prior(self._prior, self._bench, self._reference_image), generic)

    def _compute_uniform_picture(self) -> Picture:
        """Return the scene's mean, from the initial all-off and all-on readings."""
        camera, valid_pixels = self._bench.camera, self._bench.valid_pixels
        intensity_by_tag = {
            tag: row
            for batch, intensity, _ in self._buffered_batches
            for tag, row in zip(batch.tags.tolist(), intensity, strict=True)
            if np.isfinite(row).all()
        }
        ones = np.ones((*camera.shape, camera.channels))
        if not intensity_by_tag.keys() >= {ALL_OFF, ALL_ON}:
            return Picture(0 * ones, 0.5 * ones)
        area = camera.pixel_count if valid_pixels is None else valid_pixels.sum()
        image = ones * np.maximum(intensity_by_tag[ALL_ON] - intensity_by_tag[ALL_OFF], 0) / area
        return Picture(image, 0.5 * image)
