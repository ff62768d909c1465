from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.banks import FakeDmd, SpotBank

from devices import CallbackCamera, Costs, IndexedMasks

SHAPE = (2, 3)
SCENE = 10.0 ** np.arange(6).reshape(SHAPE)
UNIFORM_MASKS = np.linspace(0, 1, 11)[:, None, None] * np.ones(SHAPE)


def measure(mask):
    return float(np.vdot(mask, SCENE))


def test_bank_is_uploaded_once_and_survives_dense_masks():
    dmd = FakeDmd(measure, SHAPE, 9, levels=11)
    for _ in range(2):
        readings = dmd.camera.measure(IndexedMasks(SpotBank(SHAPE), np.array([5, 0, 0, 6])))
        assert readings.values[:, 0].tolist() == [1e5, 1, 1, 0]
        dmd.camera.measure(UNIFORM_MASKS[[0, 10, 0, 10]])
    assert dmd.uploads == [(0, 7), (7, 2)]
    assert dmd.plays == 2 * [[5, 0, 0, 6], [7, 8, 7, 8]]
    dmd.camera.measure(UNIFORM_MASKS)
    assert dmd.camera.has_bank(SpotBank(SHAPE))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    capacity=st.integers(1, 20),
    steps=st.lists(
        st.tuples(
            st.sampled_from([None, (1.0, True), (0.52, True), (0.3, True), (0.7, False)]),
            st.lists(st.integers(0, 6), min_size=1, max_size=12),
            st.none() | st.tuples(st.integers(0, 3), st.sampled_from([OSError, KeyboardInterrupt])),
        ),
        max_size=12,
    ),
)
def test_readings_are_right_for_any_capacity_and_after_any_failed_upload(capacity, steps):
    dmd = FakeDmd(measure, SHAPE, capacity, levels=11)
    for parameters, indices, dmd.fail_after in steps:
        masks = UNIFORM_MASKS[indices]
        if parameters is not None:
            masks = IndexedMasks(SpotBank(SHAPE, *parameters), np.array(indices))
        with suppress(OSError, KeyboardInterrupt):
            expected = [measure(mask) for mask in np.round(np.asarray(masks), 1)]
            assert dmd.camera.measure(masks).values[:, 0] == pytest.approx(expected)


def test_oversized_bank_is_cached_mask_by_mask():
    dmd = FakeDmd(measure, SHAPE, 3)
    for indices in [0, 1, 2], [0, 3], [3, 0, 2]:
        dmd.camera.measure(IndexedMasks(SpotBank(SHAPE), np.array(indices)))
    assert dmd.uploads == [(0, 3), (1, 1)]


def test_memory_is_reloaded_after_a_device_error():
    failures = [OSError()]

    def measure_after_reset(mask):
        if failures:
            dmd.memory[:] = 0
            raise failures.pop()
        return measure(mask)

    dmd = FakeDmd(measure_after_reset, SHAPE, 9)
    masks = IndexedMasks(SpotBank(SHAPE), np.array([1]))
    with pytest.raises(OSError):
        dmd.camera.measure(masks)
    assert dmd.camera.measure(masks).values[0, 0] == 10


@pytest.mark.parametrize("function", [{"measure": measure}, {"measure_batch": lambda masks: list(map(measure, masks))}])
def test_camera_without_memory_gets_quantised_float64_masks(function):
    camera = CallbackCamera(shape=SHAPE, levels=11, **function)
    readings = camera.measure(IndexedMasks(SpotBank(SHAPE, 0.52), np.array([1, 2])))
    assert readings.values[:, 0].tolist() == [5, 50]


def test_long_batch_is_played_in_parts_and_timed_by_the_costs():
    def get_time():
        return sum(0.01 + 0.25 * len(indices) for indices in dmd.plays)

    dmd = FakeDmd(measure, SHAPE, 9, clock=get_time, costs=Costs(exposure=0.25, batch=0.01))
    times = dmd.camera.measure(IndexedMasks(SpotBank(SHAPE), np.arange(7))).times
    assert times == pytest.approx([0.26, 0.51, 0.76, 1.01, 1.26, 1.52, 1.77])


@pytest.mark.parametrize(
    ("shape", "indices", "message"),
    [((3, 2), [0], "bank of shape"), (SHAPE, [7], "from 0 to 6"), (SHAPE, [-1], "0 to 6"), (SHAPE, [0.5], "integer")],
)
def test_invalid_indexed_masks_are_rejected(shape, indices, message):
    with pytest.raises(ValueError, match=message):
        FakeDmd(measure, SHAPE, 9).camera.measure(IndexedMasks(SpotBank(shape), np.array(indices)))


@pytest.mark.parametrize(
    "options",
    [{"measure_indices": len, "stored_masks": 5}, {"measure_indices": len, "load_masks": print}, {"stored_masks": 5}],
)
def test_incomplete_memory_arguments_are_rejected(options):
    with pytest.raises(ValueError, match="must be given together"):
        CallbackCamera(measure, SHAPE, **options)
