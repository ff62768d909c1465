from dataclasses import replace

import numpy as np
import pytest

from firmware_sim import Rig, simulate

QUIET_RIG = Rig(drift=0, shot_noise=False, read_noise=0, contrast=np.inf, white_level=0.5, dark_offset=0)
GREY_SCENE = np.full((8, 8), 0.5)


def measure_signal(levels, scene=GREY_SCENE, **rig_fields):
    """(exposures, channels) readings of uniform masks, as fractions of the white target's."""
    camera = simulate(scene, replace(QUIET_RIG, **rig_fields))
    return camera.measure(np.multiply.outer(levels, np.ones((8, 8)))).values / QUIET_RIG.white_level


def test_dropouts_come_in_bursts_and_spikes_are_positive():
    is_dark = measure_signal(np.ones(1000), dropouts=0.1, burst_length=4)[:, 0] == 0
    edges = np.flatnonzero(np.diff(is_dark, prepend=False, append=False))
    assert is_dark.mean() == pytest.approx(0.1, abs=0.05)
    assert not (np.diff(edges)[::2][:-1] % 4).any()
    excess = measure_signal(np.ones(500), spikes=0.1)[:, 0] - 0.5
    assert np.mean(excess > 0.005) == pytest.approx(0.1, abs=0.04)
    assert -1e-6 < excess.min() <= excess.max() <= 0.2


def test_steps_and_bleaching_affect_a_sample_but_not_the_white_target():
    rig_fields = {"lamp_step": -0.1, "ambient_step": 0.02, "step_at": 5, "bleaching": 0.5}
    indices = np.arange(10)
    expected = 0.5 * 0.5 ** (indices / 1000) * np.where(indices < 5, 1, 0.9) + 0.02 * (indices >= 5)
    assert measure_signal(np.ones(10), **rig_fields)[:, 0] == pytest.approx(expected, abs=1e-6)
    assert measure_signal(np.ones(10), np.ones((8, 8)), **rig_fields) == pytest.approx(1, abs=1e-6)


def test_ripple_and_pink_noise_have_their_spectra():
    spectrum = np.abs(np.fft.rfft(measure_signal(np.ones(200), ripple=0.01)[:, 0] / 0.5 - 1)) / 100
    assert (spectrum.argmax(), spectrum.max()) == (20, pytest.approx(0.01, rel=0.01))
    power = np.abs(np.fft.rfft(measure_signal(np.ones(1024), pink_noise=0.01)[:, 0])) ** 2
    assert 4 < power[10:30].mean() / power[100:300].mean() < 25


def test_detector_flaws_match_their_formulas():
    assert measure_signal([1.0], np.ones((8, 8)), dead_time_loss=0.2) == pytest.approx(0.8, abs=1e-6)
    assert measure_signal([1.0], response_exponent=0.5) == pytest.approx(0.68, abs=0.01)
    assert measure_signal([1.0, 0, 0, 0], reading_delay=2)[:, 0] == pytest.approx([0, 0, 0.5, 0], abs=1e-6)
    assert measure_signal(np.ones(11), coupling_time=0.01)[-1] == pytest.approx(0.5 / np.e, rel=0.05)


def test_grey_noise_spares_binary_masks():
    signal = measure_signal(np.repeat([0, 1, 0.5], 100), grey_noise=0.1).reshape(3, 100)
    assert signal.std(axis=1) == pytest.approx([0, 0, 0.025], abs=0.005)


def test_dead_hot_and_complementary_channels():
    assert measure_signal([1.0], np.full((8, 8, 3), 0.5), dead_channels=[0], hot_channels=[2])[0] == pytest.approx(
        [0, 0.5, 2]
    )
    assert measure_signal([0, 1.0], balanced=True) == pytest.approx(np.array([[0, 0.5], [0.5, 0]]), abs=1e-6)
    with pytest.raises(ValueError, match="must be below 1, not 3"):
        measure_signal([1.0], dead_channels=[3])
