import numpy as np
import pytest

from acquisition.supervision.periodogram import find_peak


def draw_times(rng, timing):
    intervals = np.ones(400) if timing == "even" else rng.uniform(0.7, 1.3, 400)
    if timing == "batches":
        intervals[::40] += rng.uniform(50, 200, 10)
    return np.cumsum(intervals)


@pytest.mark.parametrize("timing", ["even", "jittered", "batches"])
@pytest.mark.parametrize("seed", range(5))
def test_tone_as_strong_as_the_noise_is_found_and_noise_alone_is_not(timing, seed):
    rng = np.random.default_rng(seed)
    times, envelope, noise = draw_times(rng, timing), rng.uniform(0.5, 1.5, 400), rng.normal(size=400)
    expected = rng.uniform(0.2, 3.1)
    assert find_peak(times, noise + 7 * envelope, envelope) is None
    frequency, spacing = find_peak(times, noise + envelope * np.sin(expected * times + seed), envelope)
    assert frequency == pytest.approx(expected, abs=spacing)
