from functools import partial

import numpy as np
import pytest

from acquisition import samples

SCENE_GENERATORS = [samples.photographs, partial(samples.photographs, held_out=True)]
SCENE_GENERATORS += [partial(samples.generated, kind) for kind in samples.KINDS]


@pytest.mark.parametrize("generate_scenes", SCENE_GENERATORS)
@pytest.mark.parametrize("shape", [(1, 1), (5, 70), (32, 32)])
def test_scenes_have_the_requested_shape_and_range_and_are_seeded(generate_scenes, shape):
    scenes = generate_scenes(4, shape, 3)
    assert scenes.shape == (4, *shape)
    assert 0 <= scenes.min() < scenes.max() <= 1
    assert np.array_equal(scenes, generate_scenes(4, shape, 3))
    assert not np.array_equal(scenes, generate_scenes(4, shape, 4))


def test_held_out_photographs_are_never_drawn_for_training(monkeypatch):
    opened, read = [], samples._load_photograph
    monkeypatch.setattr(samples, "_load_photograph", lambda name: opened.append(name) or read(name))
    samples.photographs(150, (4, 4))
    samples.photographs(20, (4, 4), held_out=True)
    assert set(opened[:150]) == set(samples.TRAINING_PHOTOGRAPH_WEIGHTS)
    assert set(opened[:150]).isdisjoint(opened[150:])


def test_dead_leaves_have_an_inverse_square_power_spectrum():
    leaves, frequencies = samples.generated("leaves", 40), np.arange(2, 17)
    windowed = (leaves - leaves.mean((1, 2), keepdims=True)) * np.outer(*[np.hanning(64)] * 2)
    power = np.abs(np.fft.rfft2(windowed)[:, 0, frequencies]) ** 2
    assert np.polyfit(np.log(frequencies), np.log(power).mean(axis=0), 1)[0] == pytest.approx(-2, abs=0.5)


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="leaves and parts"):
        samples.generated("faces", 1)
    with pytest.raises(ValueError, match="one or more"):
        samples.photographs(0)
