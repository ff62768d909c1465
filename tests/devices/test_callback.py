import numpy as np
import pytest

from devices import CallbackCamera, DeviceError, MissingExtra
from devices.extras import import_optional

MASKS = np.linspace(0, 1, 5)[:, None, None] * np.ones((2, 2))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_readings_before_exception_are_yielded(failure):
    def measure(mask):
        if mask.sum() == 3:
            raise failure
        return mask.sum()

    values = []
    with pytest.raises(failure):
        for chunk in CallbackCamera(measure, (2, 2)).expose(MASKS):
            values += chunk.values[:, 0].tolist()
    assert values == [0, 1, 2]


def test_callback_may_mutate_mask_and_reuse_buffer():
    buffer = np.zeros(2)
    masks = MASKS.copy()

    def measure(mask):
        mask *= 255
        buffer[:] = mask.max()
        return buffer

    camera = CallbackCamera(measure, (2, 2), channels=2, levels=None)
    assert camera.measure(masks).values[:, 1] == pytest.approx(255 * MASKS[:, 0, 0])
    assert (masks == MASKS).all()


def test_saturated_and_non_finite_readings_are_invalid():
    results = [[1, 2], [1, 10], [-10, 1], [np.nan, 1], [1, np.inf]]
    camera = CallbackCamera(shape=(2, 2), measure_batch=lambda masks: results, channels=2, full_scale=10)
    assert camera.measure(MASKS).valid.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("result", [None, "12", b"12\r\n", 1j, [1, 2], [[1], [1, 2]]])
def test_invalid_callback_result_is_reported(result):
    with pytest.raises(DeviceError, match="the measure function returned"):
        CallbackCamera(lambda mask: result, (2, 2)).measure(MASKS)


@pytest.mark.parametrize(
    "options",
    [{"shape": 64}, {"shape": (0, 4)}, {"shape": (10**5, 10**5)}, {"levels": 1}, {"full_scale": 0}, {"monitor": 0}],
)
def test_invalid_camera_options_are_rejected(options):
    with pytest.raises(ValueError, match="not"):
        CallbackCamera(np.sum, **options)


def test_negative_zero_is_a_valid_mask_value():
    assert CallbackCamera(np.sum, (2, 2)).measure(-np.zeros((1, 2, 2))).values == 0


def test_missing_library_error_names_extra():
    with pytest.raises(MissingExtra, match=r"\[vialux\]"):
        import_optional("no_such_vendor_library", "vialux")


def test_masks_are_quantized_for_binary_driver():
    received_masks = []
    camera = CallbackCamera(lambda mask: received_masks.append(mask) or 0.0, (1, 2), levels=2)
    camera.measure([[[0.2, 0.7]]])
    camera.show([[0.9, 0.4]])
    camera.read()
    assert np.array_equal(received_masks, [[[0, 1]], [[1, 0]]])


def test_readings_are_timed_by_the_given_clock():
    shown = []
    camera = CallbackCamera(lambda mask: shown.append(mask) or 1.0, (2, 2), clock=lambda: 100 + 2 * len(shown))
    assert camera.measure(MASKS).times.tolist() == [102, 104, 106, 108, 110]
    camera.wait(1e6)  # returns, since only exposures advance this clock
    assert camera.clock() == 110


def test_wait_follows_a_clock_that_advances():
    ticks = iter(range(100))
    camera = CallbackCamera(np.sum, (2, 2), clock=lambda: next(ticks))
    camera.wait(3)
    assert camera.clock() == 4


def test_close_callback_runs_once_and_ends_measurements():
    calls = []
    with CallbackCamera(np.sum, (2, 2), close=lambda: calls.append("close")) as camera:
        camera.measure(np.ones((1, 2, 2)))
    camera.close()
    assert calls == ["close"]
    with pytest.raises(DeviceError, match="closed"):
        camera.measure(np.ones((1, 2, 2)))
