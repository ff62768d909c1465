"""The paper's ideal sensor, without a board, link or optics."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from devices.camera import Camera, Description, Readings
from devices.typing import Array

from .scene import validate_scene


class IdealSensor(Camera):
    """Measures the scene's projection on any signed vector, plus Gaussian noise, in zero bench time.

    `noise` is the standard deviation for a unit vector. The sensing energy is fixed: every vector is measured at
    unit norm, and the reading and its noise are scaled by the vector's norm.
    """

    def __init__(self, scene: ArrayLike, noise: float = 0.0, seed: int = 0) -> None:
        if not 0 <= noise < np.inf:
            raise ValueError(f"noise must be a finite standard deviation >= 0, not {noise}")
        self._scene = validate_scene(scene)
        self._noise = noise
        self._rng = np.random.default_rng(seed)
        rows, columns, channels = self._scene.shape
        self.description = Description(
            "ideal sensor", (rows, columns), None, channels, signed=True, settings={"noise": noise}
        )

    def place(self, scene: ArrayLike) -> None:
        """Replace the scene with one of the same shape."""
        self._scene = validate_scene(scene, self._scene)

    def _expose(self, masks: Array) -> Iterator[Readings]:
        vectors = masks.reshape(len(masks), -1)
        values = vectors @ self._scene.reshape(vectors.shape[1], -1)
        if self._noise:
            norms = np.sqrt(np.vecdot(vectors, vectors))
            values += self._rng.normal(0, self._noise, values.shape) * norms[:, None]
        yield Readings(values, np.zeros(len(masks)), np.ones(len(masks), bool))

    def clock(self) -> float:
        return 0.0

    def wait(self, seconds: float) -> None:
        pass
