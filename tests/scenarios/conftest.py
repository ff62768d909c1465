import pytest

BASE_SCENARIO = """
shape = "12x12"
exposures = [16, 64]
strategies = ["hadamard", "raster"]
scenes = { samples = "parts", count = 2 }
"""


@pytest.fixture
def write_scenario(tmp_path):
    """Writes BASE_SCENARIO, with lines of `overrides` replacing those that have the same key."""

    def write(overrides=""):
        keys = [line.partition("=")[0] for line in overrides.splitlines()]
        base_lines = [line for line in BASE_SCENARIO.splitlines() if line.partition("=")[0] not in keys]
        (tmp_path / "scenario.toml").write_text("\n".join([*base_lines, overrides]), encoding="utf-8")
        return tmp_path / "scenario.toml"

    return write


@pytest.fixture
def skip_figures(monkeypatch):
    """Plotting dominates the run time of a small scenario."""
    monkeypatch.setattr("scenarios.running.add_sweep_sections", lambda page, sweep: None)
