"""Scene validation for the simulated cameras."""

import numpy as np
from numpy.typing import ArrayLike

from devices.typing import Array

MAX_SCENE_SIDE = 4096
MAX_SCENE_CHANNELS = 2000


def validate_scene(scene: ArrayLike, previous: Array | None = None) -> Array:
    """Return a copy of `scene` with shape (rows, columns, channels).

    If it replaces the scene `previous`, it must have that shape, or one channel, which is broadcast.
    """
    cube = np.asarray(scene, dtype=float)
    if cube.ndim not in (2, 3) or not cube.size:
        raise ValueError(f"scene must have shape (rows, columns) or (rows, columns, channels), not {cube.shape}")
    cube = np.atleast_3d(cube)
    if max(cube.shape[:2]) > MAX_SCENE_SIDE or cube.shape[2] > MAX_SCENE_CHANNELS:
        raise ValueError(
            f"scene must have at most {MAX_SCENE_SIDE} pixels per side and {MAX_SCENE_CHANNELS} channels, "
            f"not shape {cube.shape}"
        )
    if not np.isfinite(cube).all():
        raise ValueError("the scene has values that are not finite")
    if previous is None:
        return cube.copy()
    if cube.shape not in (previous.shape, (*previous.shape[:2], 1)):
        raise ValueError(f"scene must have the camera's shape {previous.shape}, not {cube.shape}")
    return np.broadcast_to(cube.copy(), previous.shape)
