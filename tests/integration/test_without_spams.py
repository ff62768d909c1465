"""Platforms that have no SPAMS wheel."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

SCRIPT = """
import sys
sys.modules["spams"] = None
import acquisition.learning.online_dictionary, scenarios.paper.reproduction
from acquisition import acquire, learn, samples
from firmware_sim import IdealSensor

images = samples.generated("leaves", 8, (8, 8), seed=0)
print(acquire(IdealSensor(images[0]), exposures=16).ending)
learn(images, method="laser")
"""


def test_default_strategy_works_and_the_tree_learner_names_the_extra():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.stdout == "complete\n"
    assert 'pip install ".[spams]"' in process.stderr


@pytest.mark.parametrize(
    ("platform", "machine", "release", "expected"),
    [
        ("linux", "x86_64", "6.8.0-23.1-generic", [">=2.6.14"]),
        ("linux", "aarch64", "6.6.51+rpt-rpi-v8", []),
        ("win32", "AMD64", "11", [">=2.6.14"]),
        ("win32", "ARM64", "11", []),
        ("darwin", "arm64", "22.6.0", []),
        ("darwin", "arm64", "23.6.0", ["==2.6.13"]),
        ("darwin", "arm64", "25.1.0", [">=2.6.14"]),
        ("darwin", "x86_64", "24.6.0", ["==2.6.13"]),
    ],
)
def test_spams_is_required_only_where_it_has_a_wheel(platform, machine, release, expected):
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text(encoding="utf-8"))["project"]
    environment = {"sys_platform": platform, "platform_machine": machine, "platform_release": release}
    requirements = [Requirement(line) for line in project["dependencies"] if line.startswith("spams-bin")]
    selected = [item for item in requirements if item.marker.evaluate(environment | {"python_version": "3.14"})]
    assert [str(item.specifier) for item in selected] == expected
