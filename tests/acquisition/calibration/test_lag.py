from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calibration import RANDOM_SCENE, WHITE_TARGET, measure_normalized_error, measure_uniform_masks

from acquisition import Calibration, calibrate
from acquisition.calibration.corrections import Lag
from devices import CallbackCamera, Readings
from firmware_sim import RIGS, simulate


@pytest.mark.parametrize("time_constant", [0.04, 0.15])
def test_lag_is_corrected_despite_pauses(time_constant):
    camera = simulate(WHITE_TARGET, replace(RIGS["projector"], lag=time_constant))
    calibration = calibrate(camera)
    camera.place(RANDOM_SCENE)
    assert measure_normalized_error(camera, calibration, RANDOM_SCENE, pause_seconds=0.1) < 1.5


def test_first_reading_after_the_blanking_timeout_is_invalid():
    camera = simulate(WHITE_TARGET, RIGS["projector"])
    calibration = calibrate(camera)
    previous = measure_uniform_masks(camera, 1, count=6)
    camera.wait(5)
    intensity = calibration.compute_intensity(measure_uniform_masks(camera, 1, count=6), previous)[:, 0]
    assert np.isnan(intensity[0])
    assert intensity[np.isfinite(intensity)] == pytest.approx(256, abs=1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    carryover=st.floats(0.01, 0.4),
    decay=st.floats(0, 0.5),
    split_index=st.integers(1, 49),
    invalid_index=st.integers(0, 49),
)
def test_inverse_filter_is_accurate_or_nan_for_any_batch_split(carryover, decay, split_index, invalid_index):
    rng = np.random.default_rng(split_index)
    lag = Lag(carryover, decay, period=1.0)
    expected = rng.random(50)
    times = np.cumsum(rng.choice([1.0, 1, 1, 3], 50))
    values = lag.apply_filter(expected, times)[:, None]
    valid = np.arange(50) != invalid_index
    calibration = replace(Calibration.make_ideal(CallbackCamera(np.sum).description), lag=lag)
    first, second = (Readings(values[span], times[span], valid[span]) for span in np.s_[:split_index, split_index:])
    actual = np.concatenate([calibration.compute_intensity(first), calibration.compute_intensity(second, first)])[:, 0]
    is_finite = np.isfinite(actual)
    assert actual[is_finite] == pytest.approx(expected[is_finite], abs=lag.tolerance)
    assert not is_finite[invalid_index]
    # A pause of 3 periods changes the error gain, and so can lengthen each of the two warm-ups.
    max_warmup_count = max(lag.warmup_count, lag._replace(decay=decay**3).warmup_count)
    assert is_finite.sum() >= 50 - 2 * max_warmup_count - 1
