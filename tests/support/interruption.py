"""A pytest session ends at an uncaught KeyboardInterrupt, so tests of interrupted runs catch it here."""

from dataclasses import replace

import pytest

from acquisition import AcquisitionInterrupted, acquire
from acquisition.controller.calibrated_strategy import CalibratedStrategy


def acquire_until_interrupted(*arguments, **options):
    """Return the partial result of an `acquire` call that must be interrupted."""
    with pytest.raises(AcquisitionInterrupted) as caught:
        acquire(*arguments, **options)
    return caught.value.result


def redirect_scene_check(monkeypatch, bench):
    """Run the scene check of a resume on a copy of `bench`, so that it shifts neither noise nor fault indices."""
    verify_scene = CalibratedStrategy.verify_scene
    monkeypatch.setattr(CalibratedStrategy, "verify_scene", lambda self, _: verify_scene(self, replace(bench).camera))
