"""Converts between a strategy's transmissions and intensities, and a camera's mask levels and raw readings."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from devices import Camera, DeviceError
from devices.camera import Description, Readings
from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..calibration import Calibration, calibrate_from_references
from ..calibration.channels import find_failed_channels, mask_channels
from ..measurement import ALL_OFF, ALL_ON, Batch, Picture
from ..runs.run import Run, slice_readings
from ..runs.settings import CUSTOM
from ..strategies.interface import StrategyFactory
from ..supervision.opening import screen_references
from ..supervision.supervisor import SupervisedStrategy
from .mask_commands import decode_commands, encode_commands
from .reading_stream import ConvertedBatch, ReadingStream, measure_intensity

_MID_GREY = -3  # tag of the uniform reference mask at level 0.5, which measures a projector's gamma
_MAX_REFERENCE_ATTEMPTS = 3
_UNINTERRUPTIBLE_STRATEGIES = (CUSTOM, "raster")  # a raster's layout depends on the exposures that it gets


class CalibratedStrategy:
    """Applies a calibration around a strategy. A run without one starts with reference masks, and derives it."""

    def __init__(self, run: Run, make_strategy: StrategyFactory) -> None:
        self._run = run
        self._valid_pixels = run.valid_pixels
        self._open_pixels = run.open_pixels
        self._make_strategy = make_strategy
        self._strategy: SupervisedStrategy | None = None  # until there is a calibration
        self._reference_tags = _make_reference_tags(run.settings.references, run.camera)
        self._reference_readings: list[Readings] = []
        self._doubtful_references: list[Readings] = []  # complete sets that are being measured again
        self._start_index = 0  # of the first exposure that the strategy is told
        self._exposure_count = 0
        self._unusable_count = 0
        self._has_scene_readings = False  # of any mask other than a reference
        self._picture_scale = 1.0
        if run.calibration is not None and not run.settings.references:
            self._start_strategy(run.calibration)

    def ask(self, max_exposures: int | None) -> Batch | None:
        """Return the next batch, in the camera's mask levels."""
        if self._strategy is None:
            return self._make_uniform_batch(self._reference_tags[self._reference_count :][:max_exposures])
        if dark_count := self._stream.get_dark_count(max_exposures):
            return self._make_uniform_batch(np.full(dark_count, ALL_OFF))
        max_exposures = self._stream.get_batch_limit(max_exposures)
        batch = self._strategy.ask(max_exposures)
        if batch is None:
            return None
        masks = batch.masks
        if self._open_pixels is not None and not isinstance(masks, IndexedMasks):  # a bank is played as it is
            masks = np.asarray(masks, float) * self._open_pixels
        return Batch(encode_commands(self._calibration, masks), np.asarray(batch.tags, np.int64))

    def tell(self, batch: Batch, readings: Readings) -> None:
        """Add a batch in the camera's mask levels, and its raw readings."""
        if self._strategy is None and self._doubtful_references and batch.tags[0] >= 0:
            self._start_from_references(self._doubtful_references[-1])  # the stored run went on with them
        self._exposure_count += len(batch.tags)
        if self._strategy is None:
            self._add_references(readings)
        else:
            self._tell_converted(self._stream.add_batch(batch, readings))
        if self._strategy is not None and self._exposure_count in self._run.settings.resumed_at:
            self._tell_converted(self._stream.end_session())

    def verify_signal(self) -> None:
        """Raise DeviceError if the run has seen no light."""
        if self._strategy is not None:
            self._strategy.verify_signal()

    def verify_scene(self, camera: Camera) -> None:
        """Before resuming, raise ValueError if the sample has moved. The check's exposures are not part of the run."""
        if self._strategy is not None:
            self._strategy.verify_scene(partial(measure_intensity, camera, self._calibration))

    def _tell_converted(self, converted_batches: Iterable[ConvertedBatch]) -> None:
        for converted in converted_batches:
            self._tell_strategy(*converted)

    def _tell_strategy(self, batch: Batch[Masks], readings: Readings, intensity: Array) -> None:
        assert self._strategy is not None
        self._has_scene_readings = self._has_scene_readings or batch.tags[-1] >= 0
        if (is_missing := np.isnan(intensity[:, 0])).any():
            is_warmup = (batch.tags == ALL_OFF) & self._calibration.mask_dead_channels(readings).valid
            self._unusable_count += int(np.sum(is_missing & ~is_warmup))
        if batch.tags[-1] == _MID_GREY:
            intensity[batch.tags == _MID_GREY] = np.nan  # already used to fit the mask response
        masks = decode_commands(self._calibration, batch.masks)
        self._strategy.tell(Batch(masks, batch.tags), intensity, readings.times)

    def replay_batches(self, batches: Iterable[tuple[Batch, Readings]]) -> CalibratedStrategy:
        """Tell stored batches, and return self. References that failed to calibrate are skipped."""
        for batch, readings in batches:
            with suppress(DeviceError):
                self.tell(batch, readings)
        if self._strategy is not None:
            self._tell_converted(self._stream.flush_pending())
        return self

    def picture(self) -> Picture:
        """The current picture, flat-field corrected. A single channel has no channel axis."""
        if self._strategy is None:
            return make_blank_picture(self._run.camera, f"only {self._exposure_count} reference masks were measured")
        picture = self._strategy.picture()
        image = self._apply_flat_field(picture.image)
        error_map = None if picture.error_map is None else self._apply_flat_field(picture.error_map)
        notes = [*self._calibration.notes, *picture.notes]
        if not self._has_scene_readings and not image.any():
            notes.append(
                f"The picture is blank: {self._exposure_count} exposures, reference masks included, were too few."
            )
        if self._unusable_count:
            notes.append(
                f"{self._unusable_count} of {self._exposure_count} readings were saturated, stale or not finite, "
                "and left out."
            )
        residuals = picture.residuals and picture.residuals.prepend_exposures(self._start_index)
        return replace(picture, image=image, error_map=error_map, notes=tuple(notes), residuals=residuals)

    @property
    def _reference_count(self) -> int:
        return sum(len(readings.valid) for readings in self._reference_readings)

    def _add_references(self, readings: Readings) -> None:
        """Start the strategy once the set is complete, unless it is faulty and can be measured again."""
        self._reference_readings.append(readings)
        if self._reference_count < len(self._reference_tags):
            return
        readings, self._reference_readings = Readings.concatenate(self._reference_readings), []
        _, is_trusted = self._screen_references(readings)
        is_affordable = self._exposure_count + len(self._reference_tags) < (self._run.settings.exposures or np.inf)
        if not is_trusted and is_affordable and len(self._doubtful_references) + 1 < _MAX_REFERENCE_ATTEMPTS:
            self._doubtful_references.append(readings)
        else:
            self._start_from_references(readings)

    def _screen_references(self, readings: Readings) -> tuple[NDArray[np.bool_], bool]:
        tags, camera = self._reference_tags, self._run.camera
        is_failed = find_failed_channels(camera, readings.values[tags == ALL_OFF], readings.values[tags == ALL_ON])
        return screen_references(mask_channels(camera, readings, is_failed), tags)

    def _start_from_references(self, readings: Readings) -> None:
        """Derive the calibration, start the strategy, and tell it the references as one batch."""
        tags = self._reference_tags
        self._doubtful_references = []  # if calibration fails, a resumed run measures new references
        is_outlier, _ = self._screen_references(readings)
        groups = (slice_readings(readings, (tags == tag) & ~is_outlier) for tag in (ALL_OFF, ALL_ON, _MID_GREY))
        self._start_strategy(self._derive_calibration(*groups))
        self._start_index = self._exposure_count - len(tags)
        self._tell_converted(self._stream.add_batch(self._make_uniform_batch(tags), readings))

    def _derive_calibration(self, *references: Readings) -> Calibration:
        """Calibrate on the scene. A stored run that went on after its references is not refused for its lag."""
        run = self._run
        next_tags = next((chunk.tags for chunk in run.chunks if chunk.start == self._exposure_count), np.empty(0))
        has_continued = not np.array_equal(next_tags, self._reference_tags[: len(next_tags)])
        open_count = None if self._open_pixels is None else int(self._open_pixels.sum())
        calibration = calibrate_from_references(
            run.camera, *references, dark=run.calibration, open_count=open_count, check_lag=not has_continued
        )
        if run.calibration is not None:  # a dark calibration, whose unit is the detector's
            self._picture_scale = calibration.full_field_gain
        return calibration

    @property
    def _calibration(self) -> Calibration:
        return self._stream.calibration

    def _start_strategy(self, calibration: Calibration) -> None:
        self._stream = ReadingStream(calibration)
        settings = self._run.settings
        self._strategy = SupervisedStrategy(
            calibration.make_bench(self._run.camera, self._valid_pixels),
            self._make_strategy,
            self._iterate_recorded_batches,
            open_pixels=self._open_pixels,
            budget=settings.exposures,
            is_interruptible=settings.strategy not in _UNINTERRUPTIBLE_STRATEGIES,
            least_time=settings.least_time,
            may_predict=settings.strategy != CUSTOM and settings.reconstructor is None,
        )

    def _iterate_recorded_batches(self, start: int) -> Iterator[Batch[Masks]]:
        for (commands, tags), _ in self._run.iterate_batches(self._start_index + start):
            yield Batch(decode_commands(self._calibration, commands), tags)

    def _apply_flat_field(self, cube: Array) -> Array:
        """Divide (rows, columns, channels) values by the flat field, zero invalid ones, and drop a lone channel."""
        flat_field = self._calibration.flat
        corrected = cube * (self._picture_scale * self._calibration.valid_channels)
        if flat_field is not None:
            corrected /= np.where(flat_field, flat_field, 1)[..., None]
        if self._valid_pixels is not None:
            corrected[~self._valid_pixels] = 0
        return corrected[..., 0] if corrected.shape[2] == 1 else corrected

    def _make_uniform_batch(self, tags: NDArray[np.int64]) -> Batch:
        levels = self._run.camera.quantize_masks((tags == ALL_ON) + 0.5 * (tags == _MID_GREY))
        open_pixels = np.ones(self._run.camera.shape) if self._open_pixels is None else self._open_pixels
        return Batch(levels[:, None, None] * open_pixels, tags)


def _make_reference_tags(count: int, camera: Description) -> NDArray[np.int64]:
    """Equal numbers of all-off and all-on masks, then one or two mid-grey masks unless the camera is binary."""
    grey_count = 0 if camera.levels == 2 or not count else 2 - count % 2
    pair_count = (count - grey_count) // 2
    return np.repeat([ALL_OFF, ALL_ON, _MID_GREY], [pair_count, pair_count, grey_count])


def make_blank_picture(camera: Description, cause: str) -> Picture:
    """An all-zero picture, with a note that gives `cause`."""
    channel_count = len(camera.scene_channels)
    image = np.zeros(camera.shape if channel_count == 1 else (*camera.shape, channel_count))
    return Picture(image, notes=(f"The picture is blank: {cause}.",))
