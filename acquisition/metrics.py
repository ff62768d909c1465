"""Image quality metrics, and the exposure saving derived from them."""

import numpy as np
from numpy.typing import ArrayLike

from devices.typing import Array

_MIN_RMSE = 1e-5  # caps PSNR at 100 dB, so that an exact image has a finite one


def compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def convert_rmse_to_psnr(rmse: float) -> float:
    """PSNR in dB with a peak of 1 (white), capped at 100 dB."""
    return float(-20 * np.log10(max(rmse, _MIN_RMSE)))


def compute_expected_psnr(error_map: Array) -> float:
    """The PSNR that a map of per-pixel rms errors predicts. Values that are left out have an error of 0."""
    return convert_rmse_to_psnr(compute_rms(error_map[error_map != 0] if error_map.any() else error_map))


def compute_rmse(image: Array, scene: Array) -> float:
    """RMSE of `image` after clipping to [0, 1], or to the range of `scene` where that is wider."""
    return compute_rms(np.clip(image, scene.min(initial=0), scene.max(initial=1)) - scene)


def compute_psnr(image: Array, scene: Array) -> float:
    return convert_rmse_to_psnr(compute_rmse(image, scene))


def compute_brightness_scale(image: Array, scene: Array) -> float:
    """The factor that gives an image in relative units the mean of `scene`; 1 if its mean is not positive."""
    mean = image.mean()
    return float(scene.mean() / mean) if mean > 0 else 1.0


def compute_exposure_saving(
    psnr: float, exposures: float, baseline_psnrs: ArrayLike, baseline_exposures: ArrayLike
) -> tuple[float, int]:
    """The exposures that a baseline needs to reach `psnr`, divided by `exposures`.

    The baseline's curve is two (points,) arrays in order of increasing exposures. Its running maximum is interpolated
    in log exposures, and never extrapolated. Returns the saving and a bound flag: 0 within the curve, +1 above it (the
    true saving is larger), -1 below it (the true saving is smaller).
    """
    curve = np.maximum.accumulate(np.asarray(baseline_psnrs, float))
    required_exposures = np.exp(np.interp(psnr, curve, np.log(np.maximum(baseline_exposures, 1))))
    return float(required_exposures / exposures), int(psnr > curve[-1]) - int(psnr < curve[0])
