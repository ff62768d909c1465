from functools import partial

import numpy as np
from click.testing import CliRunner
from PIL import Image

from acquisition import load_model, load_run
from laser_cli.main import main
from scenarios import demo


def test_demo_writes_its_files_and_requires_overwrite(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "run_demo", partial(demo.run_demo, shape=(24, 24)))
    monkeypatch.setattr(demo, "_TRAINING_COUNT", 100)
    (tmp_path / "demo.run").write_text("mine")
    rejected = CliRunner().invoke(main, ["demo", "-o", str(tmp_path)])
    assert "demo.run exists" in rejected.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]

    outcome = CliRunner().invoke(main, ["demo", "-o", str(tmp_path), "--overwrite"], catch_exceptions=False)
    assert outcome.stdout.count("the scan needs") == 2
    assert {file.name for file in tmp_path.iterdir()} == set(demo.OUTPUT_FILES)
    run = load_run(tmp_path / "demo.run")
    assert run.settings["model"] == load_model(tmp_path / "demo.model").fingerprint
    with Image.open(tmp_path / "demo-scene.png") as scene:
        assert np.corrcoef(np.ravel(scene), run.image.ravel())[0, 1] > 0.95


def test_saving_outside_the_baseline_curve_is_formatted_as_a_bound():
    comparison = demo.Comparison("", None, {10: 5.0, 20: 25.0, 40: 50.0}, {10: 10.0, 100: 20.0, 400: 30.0}, None)
    assert [comparison.format_saving(budget) for budget in (10, 20, 40)] == ["under 1.0×", "10.0×", "over 10.0×"]
