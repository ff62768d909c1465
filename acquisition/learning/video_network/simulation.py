"""A fast forward model of a moving scene, for training. It computes light from coefficients, with no dense masks."""

from collections.abc import Iterator

import numpy as np

from devices.mask_bank import Indices

from ...measurement import Noise
from ...numerics.haar_pyramid import Floats
from ...reconstruction.video.sensing import Sensing
from ...strategies.video.strategy import VideoStrategy


def simulate_frames(
    strategy: VideoStrategy,
    sensing: Sensing,
    clip: Iterator[Floats],
    noise: Noise,
    exposure_count: int,
    speed: float,
    rng: np.random.Generator,
) -> Iterator[tuple[Floats, float, Floats]]:
    """Yield each frame's (rows, columns) image, its expected error, and the scene's true coefficients.

    The scene fades from one image of `clip` to the next, at `speed` images for each frame.
    """
    pyramid = sensing.bank.pyramid
    keyframes: dict[int, Floats] = {}
    images = enumerate(clip)
    position = 1.0
    while True:
        indices = strategy.ask(exposure_count).indices
        positions = position + speed * np.linspace(-0.47, 0.47, exposure_count)
        while int(positions[-1]) + 1 not in keyframes:
            if (item := next(images, None)) is None:
                return
            keyframes[item[0]] = pyramid.analyse_image(pyramid.pad_image(item[1]))
        keyframes = {key: value for key, value in keyframes.items() if key > positions[0] - 1}
        light = np.zeros(exposure_count)
        truth = np.zeros((4, pyramid.cell_count), np.float32)
        for key, coefficients in keyframes.items():
            light += np.maximum(1 - np.abs(positions - key), 0) * _compute_light(sensing, indices, coefficients)
            truth += max(1 - abs(position - key), 0) * coefficients
        strategy.tell(rng.normal(light[:, None], np.sqrt(noise.compute_variance(light[:, None]))))
        image, expected_error, _ = strategy.estimate_image()
        yield image[..., 0], expected_error, truth
        position += speed


def _compute_light(sensing: Sensing, indices: Indices, coefficients: Floats) -> Floats:
    """Invert `subtract_references`, which is linear in the light once the references are known."""
    bank = sensing.bank
    total = coefficients[0, bank.pyramid.top].sum(dtype=float) * bank.pyramid.top_side**2
    light = np.where(indices > bank.dark_index, total, 0)
    is_pattern = indices < bank.dark_index
    offsets, unit_values = (
        sensing.subtract_references(indices, light + level * is_pattern, np.ones(len(light))).values for level in (0, 1)
    )
    slopes = np.where(unit_values == offsets, np.inf, unit_values - offsets)  # the references replace an all-on mask
    light[is_pattern] = (sensing.predict_values(indices[is_pattern], coefficients) - offsets) / slopes
    return light
