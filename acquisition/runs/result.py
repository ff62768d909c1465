"""The public result of a run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devices.camera import Description, Readings
from devices.metadata import normalize_metadata, normalize_wavelengths
from devices.typing import Array

from ..calibration.calibration import Unit
from ..io.atomic import PathLike
from ..measurement import Picture
from ..metrics import compute_rms
from .export import export_run
from .outcome import Outcome
from .run import MaskSequence, Run


@dataclass(frozen=True, eq=False)
class Result(Outcome):
    """A run's picture (see `Outcome`), with its masks and readings. `acquire` and `load_run` both return one."""

    run: Run = field(repr=False)

    @classmethod
    def from_picture(cls, run: Run, picture: Picture, ending: str, bench_time: float) -> Self:
        return cls(
            picture.image,
            picture.error_map,
            list(picture.visited),
            (*picture.notes, *run.file_notes),
            bench_time,
            ending,
            run,
            residuals=picture.residuals,
        )

    @property
    def exposures(self) -> int:
        return self.run.exposures

    @property
    def valid_pixels(self) -> NDArray[np.bool_]:
        """(rows, columns) True where a pixel is lit and inside the region of interest. The others are 0."""
        valid_pixels = self.run.valid_pixels
        return np.ones(self.camera.shape, bool) if valid_pixels is None else valid_pixels

    @property
    def expected_error(self) -> float | None:
        """Expected rms error of the picture's valid pixels and channels, in its own unit."""
        if self.error_map is None:
            return None
        errors = self.error_map[self.valid_pixels]
        return compute_rms(errors[:, errors.any(axis=0)] if errors.ndim == 2 and errors.any() else errors)

    @cached_property
    def readings(self) -> Readings:
        """Raw readings, with times in seconds from the start of the run."""
        return self.run.get_readings()

    @cached_property
    def masks(self) -> Sequence[Array]:
        """The (rows, columns) masks as shown, decoded on access."""
        return MaskSequence(self.run)

    @property
    def camera(self) -> Description:
        return self.run.camera

    @property
    def calibrated(self) -> bool:
        """If False, the picture is in relative units, with a mean of about 0.5."""
        return self.run.calibrated

    @property
    def unit(self) -> Unit:
        """Of the picture: "white", "sample" or "detector" by the calibration's target, or "relative" without one."""
        return self.run.unit

    @property
    def settings(self) -> Mapping[str, Any]:
        """The strategy, its budget and options, the model's fingerprint, and versions."""
        return self.run.settings.to_dict()

    @property
    def wavelengths(self) -> Array | None:
        """(channels,) wavelength in nm of each channel of the picture, if known."""
        wavelengths = self.run.settings.wavelengths
        return np.array(wavelengths) if wavelengths else None

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the camera's metadata, updated with that of the call."""
        return deepcopy(self.run.settings.metadata)

    @property
    def parents(self) -> NDArray[np.int64] | None:
        """(atoms,) parent indices of the tree that was walked."""
        return self.run.parents

    def annotate(self, *, metadata: Mapping[str, Any] | None = None, wavelengths: ArrayLike | None = None) -> Self:
        """Return a copy with `metadata` added and `wavelengths` replaced. The run's file does not change."""
        settings = self.run.settings
        selected = normalize_wavelengths(wavelengths, np.atleast_3d(self.image).shape[2])
        settings = replace(
            settings,
            metadata=normalize_metadata(settings.metadata | normalize_metadata(metadata)),
            wavelengths=settings.wavelengths if selected is None else list(selected),
        )
        return replace(self, run=replace(self.run, settings=settings))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the picture as .npy, .png, .tif, .csv or ENVI (.hdr, .img), or the whole run as .h5 or .run.

        A run that is not complete gives a `ResultWarning`, unless it is saved as a run.
        """
        export_run(self.run, self, path, overwrite=overwrite)

    def _repr_html_(self) -> str:
        from ..views.run_page import build_summary_page

        return build_summary_page(self).render_html(standalone=False)


class AcquisitionInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. Raised after the run file is closed; `result` has the picture so far.

    It is a `Result`, or the last `Frame` of a video.
    """

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"interrupted after {self.result.exposures:,} exposures; this exception's .result has the picture so far"
