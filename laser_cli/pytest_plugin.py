"""The `laser_camera` fixture: a simulated bench, or with --laser-port a real one.

pytest loads this module in every project, so the product is imported only when the fixture is used.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from devices import Camera

_MARKER_HELP = (
    "laser(scene=, rig=, faults=, seed=): the simulated bench behind laser_camera. Faults skip on a real bench."
)


def pytest_addoption(parser: pytest.Parser) -> None:
    help_text = "give laser_camera this serial port, pyserial URL, rig file or FILE.py:FUNCTION, not a simulated bench"
    parser.getgroup("laser").addoption("--laser-port", metavar="PORT", help=help_text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER_HELP)
    if config.getoption("laser_port") and getattr(config.option, "numprocesses", 0):
        raise pytest.UsageError("a bench serves one test at a time: use --laser-port without -n")


def pytest_report_header(config: pytest.Config) -> list[str]:
    return [f"laser bench: {port}"] if (port := config.getoption("laser_port")) else []


@pytest.fixture
def laser_camera(request: pytest.FixtureRequest) -> Iterator[Camera]:
    """An open camera, closed after the test. Its rig and description are recorded as test properties."""
    settings: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("laser"))):  # the closest marker takes precedence
        if marker.args or marker.kwargs.keys() - {"scene", "rig", "faults", "seed"}:
            raise ValueError("the laser marker takes only the keywords scene, rig, faults and seed")
        settings |= marker.kwargs
    port = request.config.getoption("laser_port")
    if port and "faults" in settings:
        pytest.skip("faults are injected only on a simulated bench")
    camera, rig = _connect_camera(port, request.config.invocation_params.dir) if port else _simulate_camera(**settings)
    with camera:
        request.node.user_properties += [("laser_rig", rig), ("laser_camera", camera.description.to_json())]
        request.node.add_report_section("setup", "laser bench", f"{rig}\n{camera.description}")
        yield camera


def _connect_camera(port: str, directory: Path) -> tuple[Camera, str]:
    from devices import connect
    from devices.connection import is_rig_file

    camera = connect(port, directory=directory)  # a test may have changed the working directory
    return camera, f"{port}\n{(directory / port).read_text('utf-8-sig')}" if is_rig_file(port) else port


def _simulate_camera(scene: Any = None, rig: Any = None, faults: Any = None, seed: int = 0) -> tuple[Camera, str]:
    """By default, a bright bench that looks at a 32×32 white target."""
    import numpy as np

    from firmware_sim import RIGS, Faults, Rig, simulate

    if isinstance(rig, str) and rig not in RIGS:
        raise ValueError(f"there is no rig {rig!r}: choose from {', '.join(RIGS)}")
    rig = RIGS[rig] if isinstance(rig, str) else rig or Rig()
    faults = faults or Faults()
    camera = simulate(np.ones((32, 32)) if scene is None else scene, rig, seed=seed, faults=faults)
    return camera, f"simulated, seed {seed}: {rig}, {faults}"
