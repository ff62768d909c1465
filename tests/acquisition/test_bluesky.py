import time
from types import SimpleNamespace

import numpy as np
import pytest
from bluesky import RunEngine, plans
from bluesky.utils import FailedStatus, RunEngineInterrupted

from acquisition import calibrate, load_run
from acquisition.bluesky import BlueskyDetector
from devices import CallbackCamera, DeviceError

SLIDE = np.random.default_rng(0).random((4, 12))


class FinishedStatus:
    done = success = True

    def add_callback(self, callback):
        callback(self)

    def exception(self, timeout=0):
        return None


class Stage:
    """A motor that moves the slide by whole pixels. At position None, the camera sees a white target."""

    name = "stage"
    parent = None
    position = None

    def set(self, position):
        self.position = int(position)
        return FinishedStatus()

    def read(self):
        return {"stage": {"value": self.position, "timestamp": time.time()}}

    def describe(self):
        return {"stage": {"source": "test", "dtype": "integer", "shape": []}}


@pytest.fixture
def bench():
    def measure(mask):
        bench.on_exposure()
        return np.sum(mask * (1 if stage.position is None else SLIDE[:, stage.position : stage.position + 4]))

    stage = Stage()
    engine = RunEngine(context_managers=[])
    bench = SimpleNamespace(stage=stage, engine=engine, events=[], descriptors=[], on_exposure=lambda: None)
    bench.camera = CallbackCamera(measure, (4, 4))
    bench.options = {"strategy": "raster", "calibration": calibrate(bench.camera)}
    engine.subscribe(lambda name, event: bench.events.append(event["data"]), "event")
    engine.subscribe(lambda name, descriptor: bench.descriptors.append(descriptor["data_keys"]), "descriptor")
    yield bench
    engine.loop.call_soon_threadsafe(engine.loop.stop)
    engine._th.join()
    engine.loop.close()


def test_scan_takes_a_picture_at_each_position(bench, tmp_path):
    detector = BlueskyDetector(bench.camera, record_directory=tmp_path / "runs", **bench.options)
    assert detector.describe()["camera_image"]["shape"] == [4, 4]
    bench.engine(plans.scan([detector], bench.stage, 0, 8, 3))
    assert [event["stage"] for event in bench.events] == [0, 4, 8]
    assert np.hstack([event["camera_image"] for event in bench.events]) == pytest.approx(SLIDE, abs=0.01)
    assert bench.descriptors[0].keys() == bench.events[0].keys()
    for event in bench.events:
        np.testing.assert_array_equal(load_run(event["camera_run"]).image, event["camera_image"])


def test_device_error_fails_the_plan_and_leaves_no_stale_picture(bench):
    def fail_at_second_position():
        if bench.stage.position:
            raise DeviceError("unplugged")

    bench.on_exposure = fail_at_second_position
    detector = BlueskyDetector(bench.camera, **bench.options)
    with pytest.raises(FailedStatus) as failure:
        bench.engine(plans.scan([detector], bench.stage, 0, 8, 3))
    assert isinstance(failure.value.__cause__, DeviceError)
    assert len(bench.events) == 1
    with pytest.raises(RuntimeError, match="no picture"):
        detector.read()


def test_paused_plan_stops_the_camera_and_takes_the_picture_again(bench):
    def request_pause_once():
        if bench.stage.position:
            bench.on_exposure = lambda: None
            bench.engine.request_pause()
            time.sleep(0.2)

    bench.on_exposure = request_pause_once
    detector = BlueskyDetector(bench.camera, **bench.options)
    with pytest.raises(RunEngineInterrupted):
        bench.engine(plans.scan([detector], bench.stage, 0, 8, 3))
    assert len(bench.events) == 1
    bench.engine.resume()
    assert np.hstack([event["camera_image"] for event in bench.events]) == pytest.approx(SLIDE, abs=0.01)


def test_single_run_file_is_rejected():
    with pytest.raises(ValueError, match="record_directory"):
        BlueskyDetector(CallbackCamera(np.sum), record="a.run")
