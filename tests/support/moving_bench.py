"""A quick DMD that plays stored masks over a scene that may change with each batch."""

import numpy as np

from acquisition import Calibration
from acquisition.measurement import Noise
from devices import CallbackCamera

SHOT_VARIANCE = 1e-4
EXPOSURE_SECONDS = 50e-6


class MovingBench:
    """`get_scene(batch_index)` gives (rows, columns[, channels]).

    `corrupt_readings(batch_index, readings)` edits in place.
    """

    def __init__(self, get_scene, detector_std=0.002, corrupt_readings=None, seed=0):
        self.get_scene = get_scene if callable(get_scene) else lambda index: get_scene
        self.corrupt_readings = corrupt_readings
        self.batches = []
        self.masks = {}
        self.time = 0.0
        self._rng = np.random.default_rng(seed)
        self._detector_std = detector_std
        *shape, channel_count = np.atleast_3d(self.get_scene(0)).shape
        self.camera = CallbackCamera(
            shape=tuple(shape),
            channels=channel_count,
            load_masks=self._load_masks,
            measure_indices=self._measure_indices,
            stored_masks=40_000,
            clock=lambda: self.time,
        )
        ones = np.ones(channel_count)
        noise = Noise(detector_std**2 * ones, SHOT_VARIANCE * ones)
        self.calibration = Calibration(self.camera.description, 5 * ones, 2 * ones, noise)

    def _load_masks(self, first_index, masks):
        self.masks.update(enumerate(np.asarray(masks, np.float32), first_index))

    def _measure_indices(self, indices):
        masks = np.array([self.masks[index] for index in indices])
        light = np.tensordot(masks, np.atleast_3d(self.get_scene(len(self.batches))))
        readings = 5 + 2 * self._rng.normal(light, np.sqrt(self._detector_std**2 + SHOT_VARIANCE * light))
        if self.corrupt_readings is not None:
            self.corrupt_readings(len(self.batches), readings)
        self.batches.append(np.array(indices))
        self.time += EXPOSURE_SECONDS * len(indices)
        return readings
