"""Load a scenario's scenes, training images and reference images."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acquisition import samples
from acquisition.io.images import MAX_IMAGE_VALUES, read_images
from acquisition.recorded import RecordedScan
from devices.typing import Array, Shape

from .schema import MAX_SCENE_COUNT, ImageSource, RevisitConfig, Scenario, SceneSource

_DEFAULT_SCENE_COUNT = 4
_DEFAULT_TRAINING_COUNT = 400


class Inputs(NamedTuple):
    scenes: Array  # (count, rows, columns)
    training: Array | None  # (training count, rows, columns)
    reference_images: Array | None  # (count, rows, columns)
    recording: RecordedScan | None


class InputLoader:
    """Caches image sets across sweep points. Paths are relative to `directory`, which holds the scenario file."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._pixel_count = 0
        self._load_images = cache(self._read_images)
        self._load_recording = cache(lambda path: RecordedScan.of(path).sum_channels())

    def load_inputs(self, scenario: Scenario) -> Inputs:
        recording = None
        seed = scenario.seed
        if scenario.scenes.recording:
            recording = self._load_recording(
                resolve_path(self._directory, "scenes.recording", scenario.scenes.recording)
            )
            scenes = np.broadcast_to(recording.picture, (scenario.scenes.count or 1, *recording.picture.shape))
        else:
            scenes = self._load_images("scenes", scenario.scenes, scenario.shape, seed)
        shape = scenes.shape[1:]
        training = None if scenario.training is None else self._load_images("training", scenario.training, shape, seed)
        reference_images = None if scenario.revisit is None else self._load_references(scenario.revisit, scenes, seed)
        return Inputs(scenes, training, reference_images, recording)

    def _read_images(self, table: str, source: ImageSource, shape: Shape, seed: int) -> Array:
        is_scene_set = isinstance(source, SceneSource)
        if source.path is None:
            count = source.count or (_DEFAULT_SCENE_COUNT if is_scene_set else _DEFAULT_TRAINING_COUNT)
            seed = 2 * seed + is_scene_set  # odd for scenes and even for training, so the sets are disjoint
            self._reserve_pixels(count * shape[0] * shape[1])
            if source.samples == "photographs":
                return samples.photographs(count, shape, seed, held_out=is_scene_set)
            return samples.generated(str(source.samples), count, shape, seed)
        images = read_images(resolve_path(self._directory, f"{table}.path", source.path), shape)
        if len(images) < (source.count or 0):
            raise ValueError(f"{table}.count is {source.count}, but {source.path} has {len(images)} images")
        if is_scene_set and source.count is None and len(images) > MAX_SCENE_COUNT:
            raise ValueError(
                f"{source.path} has {len(images):,} images: set scenes.count to {MAX_SCENE_COUNT:,} or less"
            )
        self._reserve_pixels(images.size)
        return images[: source.count]

    def _load_references(self, revisit: RevisitConfig, scenes: Array, seed: int) -> Array:
        count, rows, columns = scenes.shape
        if revisit.path is not None:
            return self._load_images("revisit", ImageSource(path=revisit.path, count=count), (rows, columns), seed)
        self._reserve_pixels(scenes.size)
        rng = np.random.default_rng([seed, 2])
        reference_images = scenes.copy()
        replacements = samples.generated("leaves", count, (rows, columns), 2 * seed + 2**32)
        height, width = round(rows * revisit.change**0.5), round(columns * revisit.change**0.5)
        for image, replacement in zip(reference_images, replacements, strict=True):
            top, left = rng.integers([rows - height + 1, columns - width + 1])
            image[top : top + height, left : left + width] = replacement[:height, :width]
        return reference_images + rng.normal(0, revisit.noise, reference_images.shape)

    def _reserve_pixels(self, pixel_count: int) -> None:
        self._pixel_count += pixel_count
        if self._pixel_count > MAX_IMAGE_VALUES:
            raise ValueError(
                f"the scenario's images have over {MAX_IMAGE_VALUES:,} pixels in all: lower a count, or the shape"
            )


def resolve_path(directory: Path, key: str, path_text: str) -> Path:
    """Resolve the path under the scenario's `key`. Accepts Windows separators on every platform."""
    path = directory / Path(path_text.replace("\\", "/")).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{key}: {path} does not exist (paths are relative to the scenario file's directory)")
    return path
