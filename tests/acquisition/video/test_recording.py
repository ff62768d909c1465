"""The video loop, its file and its exports."""

import subprocess
import sys
import threading
import tracemalloc
from itertools import islice
from urllib.request import urlopen

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.moving_bench import EXPOSURE_SECONDS, MovingBench

from acquisition import AcquisitionInterrupted, acquire, acquire_video, calibrate, load_run, load_video, samples
from acquisition.metrics import compute_psnr
from acquisition.strategies.video.strategy import VideoStrategy
from devices import CallbackCamera, DeviceError
from firmware_sim import RIGS, MovingScene, simulate

CLIP = samples.moving(30, (16, 24))


def start_video(corrupt_readings=None, **options):
    bench = MovingBench(lambda index: CLIP[index % len(CLIP)], corrupt_readings=corrupt_readings)
    options = {"exposures_per_frame": 64, "calibration": bench.calibration} | options
    return bench, acquire_video(bench.camera, **options)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.run"
    bench, frames = start_video(frame_count=5, record=path)
    return bench, list(frames), load_video(path)


def test_the_file_has_every_frame_and_reading(recorded):
    bench, frames, video = recorded
    assert (len(video), video.ending, video.calibrated) == (5, "complete", True)
    for frame, stored in zip(frames, video, strict=True):
        assert np.array_equal(frame.image, stored.image)
        assert (frame.index, frame.time, frame.expected_error) == (stored.index, stored.time, stored.expected_error)
    assert [frame.time for frame in frames] == pytest.approx((np.arange(5) * 64 + 32.5) * EXPOSURE_SECONDS)
    assert np.array_equal([indices for indices, _ in video.iterate_readings()], bench.batches)
    assert [frame.index for frame in video[::-2]] == [4, 2, 0]


def test_exports_keep_the_values(recorded, tmp_path):
    _, frames, video = recorded
    images = np.array([frame.image for frame in frames])
    for suffix in ("tif", "npy", "gif", "webp", "png"):
        video.save(tmp_path / f"a.{suffix}")
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), images)
    assert np.array_equal(np.load(tmp_path / "a.npy"), images)
    for suffix in ("gif", "webp", "png"):
        with Image.open(tmp_path / f"a.{suffix}") as animation:
            animation.seek(4)
            assert compute_psnr(np.asarray(animation.convert("L")) / 255, images[4]) > 35
    with pytest.raises(FileExistsError):
        video.save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="unknown video format"):
        video.save(tmp_path / "a.mp4")


def test_hdf5_has_the_readings_too(recorded, tmp_path):
    h5py = pytest.importorskip("h5py")
    bench, frames, video = recorded
    video[1:].save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["images"], [frame.image for frame in frames[1:]])
        assert np.array_equal(file["mask_indices"], bench.batches[1:])
        assert file["readings"].shape == (4, 64, 1)


def test_stills_and_videos_name_each_others_loader(recorded, tmp_path):
    bench = MovingBench(CLIP[0])
    acquire(bench.camera, exposures=8, strategy="hadamard", calibration=bench.calibration, record=tmp_path / "a.run")
    with pytest.raises(ValueError, match="load_run"):
        load_video(tmp_path / "a.run")
    with pytest.raises(ValueError, match="load_video"):
        load_run(recorded[2].path)


def test_a_truncated_file_is_refused(recorded, tmp_path):
    data = recorded[2].path.read_bytes()
    for size in (len(data) // 2, len(data) - 100):
        (tmp_path / "a.run").write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated"):
            list(load_video(tmp_path / "a.run"))


def test_the_caller_can_stop_an_endless_video(tmp_path):
    _, frames = start_video(record=tmp_path / "a.run")
    list(islice(frames, 3))
    frames.close()
    video = load_video(tmp_path / "a.run")
    assert (len(video), video.ending) == (3, "stopped")


@pytest.mark.parametrize(
    ("error", "expected_type", "ending"),
    [
        (KeyboardInterrupt(), AcquisitionInterrupted, "interrupted"),
        (DeviceError("cable"), DeviceError, "failed: cable"),
    ],
)
def test_an_exception_keeps_every_measured_frame(tmp_path, error, expected_type, ending):
    def corrupt_readings(index, readings):
        if index == 4:
            raise error

    with pytest.raises(expected_type) as raised:
        list(start_video(corrupt_readings, record=tmp_path / "a.run")[1])
    video = load_video(tmp_path / "a.run")
    assert (len(video), video.ending) == (4, ending)
    if expected_type is AcquisitionInterrupted:
        assert np.array_equal(raised.value.result.image, video[-1].image)


def test_a_killed_process_keeps_its_frames(tmp_path):
    script = """
import os, sys
from acquisition import acquire_video
from devices import CallbackCamera
camera = CallbackCamera(lambda mask: mask.sum(), (8, 8))
for frame in acquire_video(camera, exposures_per_frame=32, record=sys.argv[1]):
    if frame.index == 2:
        os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.run"], check=True)
    video = load_video(tmp_path / "a.run")
    assert (len(video), video.ending) == (3, "unfinished")
    assert video[2].image == pytest.approx(0.5, abs=0.01)


def test_a_frame_is_estimated_while_the_next_plays(monkeypatch):
    barrier = threading.Barrier(2, timeout=20)  # broken unless both sides are inside at once
    estimate_image = VideoStrategy.estimate_image

    def estimate_at_barrier(strategy):
        barrier.wait()
        return estimate_image(strategy)

    monkeypatch.setattr(VideoStrategy, "estimate_image", estimate_at_barrier)
    _, frames = start_video(lambda index, readings: index and barrier.wait())
    assert [frame.index for frame in islice(frames, 3)] == [0, 1, 2]


def test_memory_is_flat(tmp_path):
    bench, frames = start_video(record=tmp_path / "a.run", exposures_per_frame=256)
    list(islice(frames, 5))
    tracemalloc.start()
    sizes = []
    for _ in islice(frames, 25):
        bench.batches[-1] = None
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    frames.close()
    assert (min(sizes[-5:]) - min(sizes[5:10])) / 15 < 256 * 8  # under one array of readings for each frame


def test_a_time_lapse_on_a_slow_bench_without_stored_masks():
    scene = MovingScene(CLIP, frame_rate=1 / 600)
    with simulate(np.ones((16, 24)), RIGS["projector"]) as camera:
        calibration = calibrate(camera)
        camera.place(scene)
        frames = list(
            acquire_video(camera, exposures_per_frame=100, frame_count=7, interval=60, calibration=calibration)
        )
    assert np.diff([frame.time for frame in frames]) == pytest.approx(60, abs=1)
    assert compute_psnr(frames[-1].image, scene.get_image(frames[-1].time)) > 26


def test_the_live_view_serves_frames(capsys, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda url: None)
    monkeypatch.setattr("acquisition.views.backends._IDLE_TIMEOUT", 0)
    for _ in start_video(frame_count=1, live=True)[1]:
        with urlopen(capsys.readouterr().err.split()[-1] + "frame") as response:
            html = response.read().decode()
    assert "data:image/png" in html and "Expected error" in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposures_per_frame": 5}, "exposures_per_frame must"),
        ({"exposures_per_frame": 10**9}, "exposures_per_frame must"),
        ({"frame_count": 0}, "frame_count must"),
        ({"interval": float("nan")}, "interval must"),
        ({"roi": np.ones((3, 3), bool)}, "roi"),
        ({"roi": np.zeros((16, 24), bool)}, "roi"),
        ({"record": "a.gif"}, "name it .run"),
        ({"calibration": "a.npz"}, "load_calibration"),
    ],
)
def test_invalid_arguments_are_refused_at_the_call(options, message):
    with pytest.raises(ValueError, match=message):
        start_video(**options)


def test_limits_and_existing_files_are_refused_at_the_call(recorded):
    with pytest.raises(FileExistsError):
        start_video(record=recorded[2].path)
    with pytest.raises(ValueError, match="at most 16 channels"):
        acquire_video(CallbackCamera(np.sum, (8, 8), channels=100), exposures_per_frame=64)
