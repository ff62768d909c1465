import numpy as np
import pytest
from PIL import Image

import scenarios
from acquisition import samples
from firmware_sim import MovingScene, Rig, simulate


def test_a_moving_scene_plays_from_the_moment_it_is_placed():
    rig = Rig(drift=0, dark_offset=0, white_level=0.5)
    with simulate(np.ones((4, 4)), rig) as camera:
        camera.wait(3)
        camera.place(MovingScene([np.zeros((4, 4)), np.ones((4, 4))], frame_rate=0.5))
        levels = []
        for _ in range(5):
            levels.append(2 * camera.measure(np.ones((1, 4, 4))).values[0, 0])
            camera.wait(1)
    assert levels == pytest.approx([0, 0.5, 1, 0.5, 0], abs=0.03)


def test_a_video_scenario_reads_a_clip_and_writes_an_animation(tmp_path):
    np.save(tmp_path / "clip.npy", samples.moving(30, (16, 16)))
    (tmp_path / "a.toml").write_text("""
        shape = "16x16"
        video = { path = "clip.npy", exposures_per_frame = 48, frame_count = 12, frame_rate = 5 }
        expect = { column = "psnr_db", where = { strategy = "video" }, over = { strategy = "hadamard" }, at_least = 3 }
    """)
    outcome = scenarios.run(tmp_path / "a.toml", tmp_path / "results", processes=1)
    assert outcome.passed
    with Image.open(tmp_path / "results" / "video.gif") as animation:
        assert (animation.n_frames, animation.size) == (12, (32, 16))
