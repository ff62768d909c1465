"""The video loop. The camera stays in the caller's thread, and a worker estimates one frame while the next plays."""

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from devices import Camera, DeviceError
from devices.camera import Readings
from devices.mask_bank import IndexedMasks

from ..calibration import ReadingConverter
from ..model import Model
from ..parallel import limit_blas_threads
from ..runs.run import Chunk, Run, slice_readings
from ..strategies.video.strategy import VideoStrategy, create_sensing
from .frame import Frame, drop_single_channel
from .self_calibration import calibrate_on_scene
from .video_file import VideoFile

_MIN_EXPOSURES_PER_DARK_MASK = 3
_MAX_OVERLAPPED_SECONDS = 1.0  # a longer frame is estimated at once, since overlap would gain little and delay it


class VideoController:
    """Drives a camera, and appends every reading and frame to `file`, if given. `run` stays without chunks."""

    def __init__(self, camera: Camera, run: Run, file: VideoFile | None) -> None:
        self._camera = camera
        self._run = run
        self._file = file
        self._exposures_per_frame = run.settings.exposures or 0
        self._exposure_count = 0
        self._time_origin = camera.clock()
        self._pending_frame: Future[Frame] | None = None
        blank_image = drop_single_channel(np.zeros((*run.camera.shape, len(run.camera.scene_channels)), np.float32))
        self.last_frame = Frame(-1, 0.0, np.inf, 0, blank_image, ("The picture is blank: no frame was complete.",))

    @property
    def bench_time(self) -> float:
        return self._camera.clock() - self._time_origin

    def iterate_frames(
        self, model: Model | None, frame_count: int | None, interval: float | None, progress: bool
    ) -> Generator[Frame]:
        self._start_strategy(model, progress)
        with ThreadPoolExecutor(1) as executor:
            estimate_frame = None
            for index in count() if frame_count is None else range(frame_count):
                masks = self._ask_masks((index + 1) * self._exposures_per_frame - self._exposure_count)
                if estimate_frame is not None:
                    self._pending_frame = executor.submit(estimate_frame)
                if interval and (delay := index * interval - self.bench_time) > 0:
                    self._camera.wait(delay)
                readings = self._measure_masks(masks)
                if self.finish_pending_frame():
                    yield self.last_frame
                self._tell_readings(readings)
                start_time, end_time = readings.times[[0, -1]].tolist()
                estimate_frame = partial(self._estimate_frame, index, (start_time + end_time) / 2)
                if interval or index + 1 == frame_count or end_time - start_time > _MAX_OVERLAPPED_SECONDS:
                    self._pending_frame = executor.submit(estimate_frame)
                    estimate_frame = None
                    self.finish_pending_frame()
                    yield self.last_frame

    def finish_pending_frame(self) -> bool:
        """Wait for the worker's frame, and record it. Return whether there was one."""
        if self._pending_frame is None:
            return False
        self.last_frame = self._pending_frame.result()
        if self._file is not None:
            self._file.append_frame(self.last_frame)
        self._pending_frame = None
        return True

    def _start_strategy(self, model: Model | None, progress: bool) -> None:
        """Choose and upload the bank. The video's time starts after that."""
        camera = self._run.camera
        valid_pixels = np.ones(camera.shape, bool) if self._run.valid_pixels is None else self._run.valid_pixels
        calibration = self._run.calibration
        references = None
        if calibration is None or calibration.target == "dark":
            calibration, references = calibrate_on_scene(
                self._camera, valid_pixels, calibration, self._exposures_per_frame
            )
        self._calibration = calibration
        self._picture_scale = calibration.full_field_gain if self._run.unit == "detector" else 1.0
        self._converter = ReadingConverter(calibration)
        dark_count = self._converter.warmup_count + self._converter.max_trailer_length
        if self._exposures_per_frame < (min_count := _MIN_EXPOSURES_PER_DARK_MASK * dark_count):
            raise ValueError(
                f"this detector's corrections take {dark_count} all-off exposures: "
                f"exposures_per_frame must be at least {min_count}, not {self._exposures_per_frame}"
            )
        noise, channels = calibration.noise, calibration.valid_channels
        noise = replace(noise, floor=noise.floor[channels], shot=noise.shot[channels])
        sensing = create_sensing(valid_pixels, self._exposures_per_frame, noise)
        self._strategy = VideoStrategy(sensing, noise, model, calibration.flat)
        self._camera.load_bank(sensing.bank, progress=progress)
        self._time_origin = self._camera.clock()
        if references is not None:
            readings = references.readings._replace(times=references.readings.times - self._time_origin)
            self._commit_chunk(references._replace(readings=readings))

    def _ask_masks(self, count: int) -> IndexedMasks:
        """The strategy's masks, between the all-off masks that the detector's corrections need."""
        if self._calibration.balance is not None:  # a converter assumes that the scene's total light is constant
            self._converter = ReadingConverter(self._calibration)
        padding = self._converter.warmup_count, self._converter.max_trailer_length
        self._selected_span = slice(padding[0], count - padding[1])
        with limit_blas_threads():
            masks = self._strategy.ask(count - sum(padding))
        return IndexedMasks(masks.bank, np.pad(masks.indices, padding, constant_values=self._strategy.bank.dark_index))

    def _measure_masks(self, masks: IndexedMasks) -> Readings:
        """Readings are recorded as they arrive, with their masks' indices as tags."""
        batch_start = self._exposure_count
        parts = []
        reading_count = 0
        for values, times, valid in self._camera.expose(masks):
            shown = masks[reading_count : reading_count + len(valid)]
            reading_count += len(valid)
            if reading_count > len(masks):
                break
            parts.append(Readings(values, times - self._time_origin, valid))
            self._commit_chunk(Chunk(self._exposure_count, batch_start, shown, shown.indices, parts[-1]))
        if reading_count != len(masks):
            raise DeviceError(f"{self._run.camera.name} returned {reading_count} readings for {len(masks)} masks")
        return Readings.concatenate(parts)

    def _commit_chunk(self, chunk: Chunk) -> None:
        if self._file is not None and len(chunk.tags):
            self._file.append_chunk(chunk)
        self._exposure_count = chunk.stop

    def _tell_readings(self, readings: Readings) -> None:
        stop = self._selected_span.stop
        trailer = slice_readings(readings, slice(stop, None))
        light = self._converter.convert_readings(slice_readings(readings, slice(stop)), trailer)
        with limit_blas_threads():
            self._strategy.tell(light[self._selected_span, self._calibration.valid_channels])

    def _estimate_frame(self, index: int, time: float) -> Frame:
        with limit_blas_threads():
            valid_channels, expected_error, notes = self._strategy.estimate_image()
        cube = np.zeros((*self._run.camera.shape, self._calibration.channel_count), np.float32)
        cube[..., self._calibration.valid_channels] = valid_channels * self._picture_scale
        expected_error *= self._picture_scale
        exposures = (index + 1) * self._exposures_per_frame
        return Frame(
            index, time, expected_error, exposures, drop_single_channel(cube), (*self._calibration.notes, *notes)
        )
