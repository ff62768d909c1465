"""The contract of every camera, on a white target. With --laser-port, it tests a physical bench."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from acquisition.calibration import check
from devices import CallbackCamera, DeviceError, IndexedMasks, MaskBank, connect

RIGS = [
    "projector+arduino",
    "projector+board",
    "vialux+scpi",
    "vialux+triggered",
    "vialux+nidaq",
    "dlpc900+nidaq",
    "dlpc900+ocean",
]


def pytest_generate_tests(metafunc):
    rigs = [] if metafunc.config.getoption("laser_port") else RIGS
    if "camera" in metafunc.fixturenames:
        metafunc.parametrize("camera", ["laser_camera", *rigs], indirect=True)


@pytest.fixture
def camera(request):
    if request.param == "laser_camera":
        yield request.getfixturevalue("laser_camera")
    else:
        with connect(request.getfixturevalue("write_rig_file")(*request.param.split("+"))[0]) as opened:
            yield opened


def make_uniform_masks(camera, levels):
    return np.multiply.outer(levels, np.ones(camera.description.shape))


def measure_transmittance(camera, masks):
    """Return each mask's fraction of the full signal in the strongest channel. Repeats let a slow detector settle."""
    values = camera.measure(np.concatenate([make_uniform_masks(camera, [0, 1]), masks]).repeat(3, axis=0)).values[2::3]
    signal = values[1:] - values[0]
    channel = np.abs(signal[0]).argmax()
    return signal[1:, channel] / signal[0, channel]


def test_readings_follow_mask_order(camera):
    levels = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0])
    values, times, valid = camera.measure(make_uniform_masks(camera, levels))
    assert values.shape == (len(levels), camera.description.channels)
    assert valid.all()
    assert (np.diff(times) > 0).all()
    assert abs(np.corrcoef(values[:, camera.description.scene_channels[0]], levels)[0, 1]) > 0.8


def test_mask_and_complement_sum_to_full_signal(camera):
    mask = np.random.default_rng(0).random(camera.description.shape) < 0.25
    assert measure_transmittance(camera, [mask, ~mask]) == pytest.approx([0.25, 0.75], abs=0.08)


def test_indexed_masks_are_played_in_order(camera):
    class UniformBank(MaskBank):
        kind = "uniform"
        parameters = None
        shape = camera.description.shape

        def __len__(self):
            return 2

        def render(self, indices):
            return make_uniform_masks(camera, indices)

    indices = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0])
    for _ in range(2):
        values = camera.measure(IndexedMasks(UniformBank(), indices)).values[:, camera.description.scene_channels[0]]
        assert abs(np.corrcoef(values, indices)[0, 1]) > 0.8
        camera.measure(make_uniform_masks(camera, [1, 0.5, 0]))
        assert camera.has_bank(UniformBank()) == camera.description.can_store(UniformBank())


def test_grey_mask_transmits_intermediate_signal(camera):
    if camera.description.levels == 2:
        pytest.skip("the mask is binary")
    darker, lighter = measure_transmittance(camera, make_uniform_masks(camera, [0.5, 0.75]))
    assert 0.1 < darker < lighter < 0.95


def test_read_measures_mask_passed_to_show(camera):
    readings = []
    for mask in make_uniform_masks(camera, [0, 1, 0]):
        camera.show(mask)
        readings.append(np.array([camera.read() for _ in range(3)][-1]))
    assert np.abs(readings[2] - readings[0]).max() < 0.1 * np.abs(readings[1] - readings[0]).max()


def test_invalid_masks_are_rejected_and_camera_remains_usable(camera):
    for masks in (
        make_uniform_masks(camera, [255]),
        make_uniform_masks(camera, [-0.1]),
        make_uniform_masks(camera, [np.nan]),
        make_uniform_masks(camera, [1])[0],
        [],
    ):
        with pytest.raises(ValueError, match="mask"):
            camera.measure(masks)
    assert camera.measure(make_uniform_masks(camera, [1])).valid.all()


def test_concurrent_measurements_return_their_own_readings(camera):
    if isinstance(camera, CallbackCamera):
        pytest.skip("locking is left to the callbacks")
    with ThreadPoolExecutor(2) as pool:
        off, on = (
            readings.values
            for readings in pool.map(camera.measure, [make_uniform_masks(camera, [level] * 6) for level in (0, 1)])
        )
    channel = camera.description.scene_channels[0]
    assert off[:, channel].max() < on[:, channel].min() or off[:, channel].min() > on[:, channel].max()


def test_closed_camera_raises(camera):
    if isinstance(camera, CallbackCamera):
        pytest.skip("it has nothing to close without a close callback")
    camera.close()
    camera.close()
    with pytest.raises(DeviceError, match="closed"):
        camera.measure(make_uniform_masks(camera, [1]))


def test_bench_passes_diagnostics(laser_camera):
    report = check(laser_camera)
    assert report.ready, report
