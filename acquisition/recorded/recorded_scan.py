"""Emulation of a camera from a complete scan, which by linearity determines the reading of any mask."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from devices import CallbackCamera
from devices.typing import Array

from ..calibration import Calibration
from ..io.atomic import PathLike
from ..measurement import Noise
from ..replaying import load_run
from ..runs.result import Result
from ..scans import estimate_calibration, invert_complete_scan


@dataclass(frozen=True, eq=False)
class RecordedScan:
    """The recorded noise is fixed in `picture`, so the camera adds independent noise of the same variance."""

    picture: Array  # (rows, columns) or (rows, columns, channels), normalised to a peak of 1
    noise: float  # standard deviation of one reading, in the units of `picture`

    @classmethod
    def of(cls, source: Result | PathLike) -> Self:
        """Load a complete scan from an acquired or imported result, or from its run file."""
        run = (source if isinstance(source, Result) else load_run(source)).run
        calibration = run.calibration or estimate_calibration(run)
        image = invert_complete_scan(run, calibration)
        if image is None:
            raise ValueError(
                f"the scan is not complete: its {run.exposures:,} masks do not determine all "
                f"{run.camera.pixel_count:,} pixels well. Above 96x96, use standard patterns."
            )
        variance = calibration.noise.compute_variance(image.sum(axis=(0, 1)) / 2).mean()
        variance /= 2 if run.camera.signed else 1  # a signed mask's reading is the difference of two exposures
        peak = np.abs(image).max() or 1
        return cls((image[..., 0] if image.shape[2] == 1 else image) / peak, float(variance**0.5 / peak))

    def sum_channels(self) -> Self:
        """The single-channel scan whose readings are the sum of all channels."""
        cube = np.atleast_3d(self.picture)
        image = cube.sum(axis=2)
        return type(self)(image / image.max(), float(self.noise * cube.shape[2] ** 0.5 / image.max()))

    def camera(self, seed: int = 0) -> CallbackCamera:
        cube = np.atleast_3d(self.picture)
        rng = np.random.default_rng(seed)
        rows, columns, channel_count = cube.shape
        return CallbackCamera(
            measure_batch=lambda masks: rng.normal(np.tensordot(masks, cube, 2), self.noise),
            shape=(rows, columns),
            channels=channel_count,
            name="recorded scan",
        )

    def calibration(self) -> Calibration:
        """The exact calibration of `camera()`, which has no white target."""
        ideal = Calibration.make_ideal(self.camera().description)
        return replace(ideal, noise=Noise(ideal.noise.floor + self.noise**2, ideal.noise.shot))
