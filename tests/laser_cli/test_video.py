import numpy as np
import tifffile
from click.testing import CliRunner

from acquisition import load_video, samples
from firmware_sim import MovingScene
from firmware_sim.serving import served
from laser_cli.main import main


def test_a_video_from_a_served_board_is_recorded_and_exported(tmp_path):
    run_path, stack_path = tmp_path / "a.run", tmp_path / "a.tif"

    def invoke(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)))

    with served(MovingScene(samples.moving(30, (8, 8))), tcp=0) as port:
        result = invoke("video", "--port", port, "--exposures-per-frame", 40, "--frame-count", 4, "-o", run_path)
    assert "4 frames of 8x8 in relative units" in result.output

    assert invoke("export", run_path, stack_path, "--frames", "1:3").exit_code == 0
    assert np.array_equal(tifffile.imread(stack_path), [frame.image for frame in load_video(run_path)[1:3]])
    assert "START:STOP" in invoke("export", run_path, stack_path, "--frames", "7").output
    assert "is a video" in invoke("report", run_path, "-o", tmp_path / "a.html").output
