"""How much the live view slows a run: the time spent in it, beside the rest of the run.

python benchmarks/live_view.py
"""

import time

import numpy as np

from acquisition import Step, acquire, samples
from acquisition.views.live import LiveView
from devices import CallbackCamera

SCENE = samples.photographs(1, held_out=True)[0]


class NullScreen:
    """Discards frames, and always reports a connected viewer."""

    watched = True

    def show(self, frame: str) -> None: ...

    def close(self) -> None: ...


def time_live_view(exposure_time: float) -> tuple[float, float]:
    """Seconds of a run spent outside the view, and inside it."""
    view = LiveView(NullScreen())
    view_durations = []

    def measure(mask: np.ndarray) -> float:
        time.sleep(exposure_time)
        return float(np.vdot(mask, SCENE))

    def time_observer(step: Step) -> None:
        start = time.perf_counter()
        view(step)
        view_durations.append(time.perf_counter() - start)

    result = acquire(CallbackCamera(measure), exposures=1024, observers=[time_observer])
    return result.bench_time - sum(view_durations), sum(view_durations)


if __name__ == "__main__":
    for exposure_time in (0.001, 0.02):
        run, view = time_live_view(exposure_time)
        print(f"{1e3 * exposure_time:3.0f} ms exposures: {run:5.1f} s, and {1 + view / run:.3f}× that with the view")
