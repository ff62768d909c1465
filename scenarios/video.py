"""A video scenario: a moving scene on a simulated bench, beside a Hadamard scan of frozen frames."""

from base64 import b64decode, b64encode
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from acquisition import acquire, acquire_video, samples
from acquisition.io.atomic import write_atomically
from acquisition.io.images import read_images
from acquisition.metrics import compute_brightness_scale, compute_psnr, convert_rmse_to_psnr
from acquisition.video.export import write_animation
from acquisition.views import style
from acquisition.views.page import Page
from acquisition.views.plots import draw_image
from devices import DeviceError
from devices.typing import Array
from firmware_sim import MovingScene, simulate

from .inputs import resolve_path
from .jobs import Job, JobRunner
from .journal import Journal, compute_digest
from .results import BASELINE_STRATEGY, ResultTable, Row
from .schema import VideoScenario
from .trials import calibrate_rig

ANIMATION_FILE = "video.gif"
_METRICS = {
    "completed": None,
    "psnr_db": "PSNR (dB)",
    "expected_psnr_db": "Expected PSNR (dB)",
    "frame_rate_hz": "Frames a second",
}
_SAMPLE_FRAME_COUNT = 90
_PREVIEW_COUNT = 4


class VideoTrials:
    def __init__(self, scenario: VideoScenario, directory: Path) -> None:
        self._scenario = scenario
        config = scenario.video
        if config.path is None:
            frames = samples.moving(_SAMPLE_FRAME_COUNT, scenario.shape, scenario.seed)
        else:
            frames = read_images(resolve_path(directory, "video.path", config.path), scenario.shape).clip(0, 1)
        self._scene = MovingScene(frames, config.frame_rate)
        self._trials: dict[int, dict[str, Any]] = {budget: {} for budget in config.exposures_per_frame}
        self.notes: list[str] = []

    def run(self, runner: JobRunner, journal: Journal) -> None:
        setup = self._scenario.model_dump(include={"seed", "bench", "faults"})
        config = self._scenario.video
        digest = compute_digest(self._scene.frames, setup, config.frame_rate, config.frame_count)
        budgets = {compute_digest(digest, budget): budget for budget in self._trials}
        jobs: dict[str, Job] = {
            key: partial(_run_trial, self._scenario, self._scene, budget)
            for key, budget in budgets.items()
            if journal.get_result(key) is None
        }
        for key, trial in runner.run("Videos", jobs, len(budgets) - len(jobs)):
            journal.store_result(key, trial)
        self._trials = {budget: journal.get_result(key) for key, budget in budgets.items()}
        self.notes = sorted({note for trial in self._trials.values() for note in trial["notes"]})

    def get_results(self) -> ResultTable:
        rows: list[Row] = [
            {"strategy": strategy, "exposures": budget} | dict.fromkeys(_METRICS) | trial.get(strategy, {})
            for budget, trial in self._trials.items()
            for strategy in ("video", BASELINE_STRATEGY)
        ]
        return ResultTable(("strategy", "exposures"), tuple(_METRICS), rows)

    def add_sections(self, page: Page, output_directory: Path) -> None:
        """Also write the animation. Call inside `apply_style()`."""
        titles = {name: title for name, title in _METRICS.items() if title}
        cells = [
            [row["strategy"], row["exposures"], *("–" if row[name] is None else f"{row[name]:.1f}" for name in titles)]
            for row in self.get_results().rows
        ]
        page.add_table(["Strategy", "Exposures a frame", *titles.values()], cells)
        page.add_text("PSNR is the mean over the second half of the frames. The scan sees frozen frames.")
        trials = {budget: trial for budget, trial in self._trials.items() if "times" in trial}
        if not trials:
            return
        figure = style.create_figure(3.4)
        axes = figure.subplots()
        for budget, trial in trials.items():
            axes.plot(trial["times"], trial["psnrs"], label=f"{budget:,} exposures a frame", marker="")
        axes.set(xlabel="Bench time (s)", ylabel="PSNR (dB)")
        axes.legend()
        page.add_figure(figure, "Each frame against the scene at the middle of its exposures.")

        trial = trials[max(trials)]
        times = trial["times"]
        images = np.frombuffer(b64decode(trial["preview"]), np.uint8).reshape(-1, *self._scenario.shape) / 255
        figure = style.create_figure(5)
        indices = np.linspace(0, len(images) - 1, _PREVIEW_COUNT).round().astype(int)
        for (upper, lower), index in zip(figure.subplots(2, _PREVIEW_COUNT).T, indices, strict=True):
            draw_image(upper, self._scene.get_image(times[index]), f"Scene at {times[index]:.2f} s", (0, 1))
            draw_image(lower, images[index], f"Frame {index}", (0, 1))
        page.add_figure(figure, f"With {max(trials):,} exposures a frame.")
        pairs = (np.hstack([self._scene.get_image(time), image]) for time, image in zip(times, images, strict=True))
        with write_atomically(output_directory / ANIMATION_FILE, overwrite=True) as path:
            write_animation(pairs, 1 / trial["video"]["frame_rate_hz"], path)
        page.add_link("The scene and the video, as an animation", ANIMATION_FILE)


def _run_trial(scenario: VideoScenario, scene: MovingScene, budget: int) -> dict[str, Any]:
    """The metrics of the video and of the scan, and the video's frames, as JSON values."""
    rig = scenario.bench.make_rig()
    calibration = calibrate_rig(rig, scenario.shape, scenario.seed + 1) if scenario.bench.calibrate else None

    def match_brightness(image: Array, truth: Array) -> float:
        return 1 if scenario.bench.calibrate else compute_brightness_scale(image, truth)

    try:
        if isinstance(calibration, DeviceError):
            raise calibration
        with simulate(scene, rig, seed=scenario.seed, faults=scenario.faults) as camera:
            record = partial(acquire_video, camera, exposures_per_frame=budget, calibration=calibration)
            list(record(frame_count=1))  # uploads the masks, so that the clip and the video start together
            camera.place(scene)
            frames = list(record(frame_count=scenario.video.frame_count))
        truths = [scene.get_image(frame.time) for frame in frames]
        half = len(frames) // 2
        scan_psnrs = []
        for truth in truths[half :: 1 + half // _PREVIEW_COUNT]:
            with simulate(truth, rig, seed=scenario.seed) as camera:
                image = acquire(camera, exposures=budget, strategy=BASELINE_STRATEGY, calibration=calibration).image
            scan_psnrs.append(compute_psnr(image * match_brightness(image, truth), truth))
    except DeviceError as error:
        return {"video": {"completed": 0}, BASELINE_STRATEGY: {"completed": 0}, "notes": [f"Failed: {error}"]}
    scale = match_brightness(frames[-1].image, truths[-1])
    images = scale * np.array([frame.image for frame in frames])
    psnrs = [compute_psnr(*pair) for pair in zip(images, truths, strict=True)]
    metrics = {
        "completed": 1,
        "psnr_db": float(np.mean(psnrs[half:])),
        "expected_psnr_db": float(
            np.mean([convert_rmse_to_psnr(scale * frame.expected_error) for frame in frames[half:]])
        ),
        "frame_rate_hz": (len(frames) - 1) / (frames[-1].time - frames[0].time),
    }
    return {
        "video": metrics,
        BASELINE_STRATEGY: {"completed": 1, "psnr_db": float(np.mean(scan_psnrs))},
        "times": [frame.time for frame in frames],
        "psnrs": psnrs,
        "preview": b64encode(np.rint(255 * images.clip(0, 1)).astype(np.uint8).tobytes()).decode(),
        "notes": sorted({note for frame in frames for note in frame.notes}),
    }
