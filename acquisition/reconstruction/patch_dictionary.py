"""Plug-and-play reconstruction from any masks: alternate sparse coding of patches with a data-consistency step."""

from dataclasses import replace

import numpy as np

from devices.typing import Array, Shape

from ..measurement import Batch, Bench, Picture
from ..numerics.spams_library import import_spams
from ..numerics.sparse_coding import sparse_denoise
from ..numerics.walsh import Indices
from ..priors.stationary import StationaryGaussianPrior
from .drift import LAMP_DRIFT_STD, compute_drift_basis
from .operators import DenseOperator
from .wiener import solve_wiener

MAX_MASK_VALUES = 2**26  # exposures × pixels
_OFFSET_STD = 0.01  # of the all-off level, relative to a white scene's total intensity
_MIN_SINGULAR_VALUE = 1e-6  # of the whitened masks; weaker directions carry no information
_NOISE_SCHEDULE = np.geomspace(0.3, 0.1, 8)  # the denoiser's noise level, relative to the initial estimate's std
_DENOISER_ERROR = 3  # the std of a denoised image's error, relative to that noise level


class PatchDictionaryReconstructor:
    """`atoms` is (atoms, patch pixels). `exposures` is the budget, which is checked before any is spent."""

    def __init__(self, bench: Bench, atoms: Array, exposures: int | None = None) -> None:
        max_exposures = MAX_MASK_VALUES // bench.camera.pixel_count
        if (exposures or 0) > max_exposures:
            raise ValueError(f"with a patch dictionary, the limit for this camera is {max_exposures:,} exposures")
        import_spams()  # fail before the first exposure
        self._bench = bench
        self._atoms = atoms
        self._masks: list[Array] = []
        self._intensities: list[Array] = [np.empty((0, bench.camera.channels))]

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._masks.append(batch.masks)
        self._intensities.append(intensity)

    def picture(self) -> Picture:
        camera = self._bench.camera
        intensity = np.vstack(self._intensities)
        times = np.flatnonzero(np.isfinite(intensity).all(axis=1))
        if not len(times):
            return Picture(np.zeros((*camera.shape, camera.channels)))
        masks: Array = np.concatenate(self._masks).reshape(len(intensity), -1)
        masks, intensity = self._whiten_equations(masks[times], intensity[times], times)

        # The SVD gives equivalent measurements with orthonormal masks and independent noise.
        left_vectors, singular_values, right_vectors = np.linalg.svd(masks, full_matrices=False)
        singular_values = singular_values.clip(_MIN_SINGULAR_VALUE)
        operator = DenseOperator(right_vectors.reshape(-1, *camera.shape))
        readings = intensity.T @ left_vectors / singular_values
        noise_variances = singular_values**-2

        images = solve_wiener(operator, _make_initial_prior(camera.shape), readings, noise_variances)
        for noise_stds in np.outer(_NOISE_SCHEDULE, images.std(axis=(1, 2)) + 1e-9):
            images = np.stack(
                [sparse_denoise(image, self._atoms, std) for image, std in zip(images, noise_stds, strict=True)]
            )
            error_variances = (_DENOISER_ERROR * noise_stds[:, None]) ** 2
            gains = error_variances / (error_variances + noise_variances)
            images += operator.apply_adjoint(gains * (readings - operator.measure_images(images)))
        return Picture(np.moveaxis(images, 0, -1))

    def _whiten_equations(self, masks: Array, intensity: Array, times: Indices) -> tuple[Array, Array]:
        """Transform (count, pixels) masks and (count, channels) intensities so that their errors are white.

        The errors are the detector's noise, an unknown all-off level, and lamp drift.
        """
        camera = self._bench.camera
        variances = self._bench.noise.compute_variance(intensity).mean(axis=1, keepdims=True)
        noise_stds = np.sqrt(variances + 1e-12 * camera.pixel_count)
        masks = masks / noise_stds
        intensity = intensity / noise_stds
        if camera.signed:
            return masks, intensity
        offset_basis = _OFFSET_STD * camera.pixel_count / noise_stds
        drift_basis = intensity.mean(axis=1, keepdims=True) * compute_drift_basis(times) * LAMP_DRIFT_STD
        axes, singular_values, _ = np.linalg.svd(np.hstack([offset_basis, drift_basis]), full_matrices=False)
        scaled_axes = axes * (1 - (1 + singular_values**2) ** -0.5)
        return masks - scaled_axes @ (axes.T @ masks), intensity - scaled_axes @ (axes.T @ intensity)


def _make_initial_prior(shape: Shape) -> StationaryGaussianPrior:
    """Return the power-law prior, with a mean intensity of 0 ± 1 so that any brightness fits."""
    prior = StationaryGaussianPrior.power_law(shape)
    prior.spectrum[0, 0] = prior.spectrum.size
    return replace(prior, mean=np.zeros(shape))
