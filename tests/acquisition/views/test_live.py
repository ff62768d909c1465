import http.client
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

from acquisition import Step, acquire
from acquisition.measurement import Picture
from acquisition.views import backends, live
from devices import CallbackCamera, Description, Readings


class RecordingBackend:
    def __init__(self, watched=True):
        self.watched = watched
        self.frames = []
        self.closed = False
        self.show = self.frames.append

    def close(self):
        self.closed = True


@pytest.fixture(autouse=True)
def disabled_browser(monkeypatch):
    monkeypatch.setattr(backends.webbrowser, "open", lambda url: False)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(live, "time", clock)
    return clock


def simulate_steps(view, clock, step_count):
    """Simulate exposures of 10 ms and reconstructions of 300 ms. Return the number of reconstructions."""
    picture_times = []

    def picture():
        clock.now += 0.3
        picture_times.append(clock.now)
        return Picture(np.full((4, 4, 5), len(picture_times)), np.full((4, 4, 5), 0.1), notes=("<note>",))

    for exposure_count in range(1, step_count + 1):
        clock.now += 0.01
        is_valid = exposure_count % 7 > 0
        readings = Readings(np.full((1, 5), 1e-9 if is_valid else np.nan), np.zeros(1), np.array([is_valid]))
        view(Step(exposure_count, step_count, np.ones((1, 4, 4)), readings, picture, Description("camera", (4, 4))))
    return len(picture_times)


def test_live_view_throttles_slow_reconstructions(clock):
    backend = RecordingBackend()
    picture_count = simulate_steps(live.LiveView(backend), clock, 2000)
    assert picture_count > 1
    assert 0.3 * picture_count < 0.05 * clock.now
    assert 3 * 20 < len(backend.frames) <= 4 * 20
    for part in (
        "Picture, drawn at",
        "Current mask",
        "Latest readings",
        "0.1 rms (20.0 dB)",
        "&lt;note&gt;",
        "of 2,000",
    ):
        assert part in backend.frames[-1]


def test_nothing_is_rendered_without_a_viewer(clock):
    backend = RecordingBackend(watched=False)
    assert simulate_steps(live.LiveView(backend), clock, 500) == 0
    assert backend.frames == []


def test_failed_run_shows_its_cause(clock):
    backend = RecordingBackend()
    with pytest.raises(OSError, match="unplugged"), live.LiveView(backend) as view:
        simulate_steps(view, clock, 1)
        raise OSError("unplugged")
    assert "Stopped: unplugged" in backend.frames[-1]
    assert backend.closed


def test_page_is_served_on_loopback_at_its_secret_path_until_closed():
    browser = backends.BrowserBackend()
    address = urlsplit(browser.url)

    def fetch_path(path):
        connection = http.client.HTTPConnection(address.hostname, address.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    browser.show("a frame")
    assert address.hostname == "127.0.0.1"
    assert "<title>Live view" in fetch_path(address.path)[1]
    assert fetch_path(address.path + "frame") == (200, "a frame")
    assert fetch_path("/frame")[0] == 404
    browser.close()
    assert browser._server.socket.fileno() == -1


def test_live_run_gives_the_same_picture_and_shows_it_last(scene, tree_model, monkeypatch):
    backend = RecordingBackend()
    camera = CallbackCamera(lambda mask: np.vdot(mask, scene), tree_model.shape)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(live, "NotebookBackend", lambda: backend)
    result = acquire(camera, tree_model, live=True)
    assert np.array_equal(result.image, acquire(camera, tree_model).image)
    assert "Complete" in backend.frames[-1]
    assert f"drawn at exposure {result.exposures}<" in backend.frames[-1]
