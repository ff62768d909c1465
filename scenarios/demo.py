"""The demo: learn, sense unseen scenes on the simulated board, and compare with a Hadamard scan."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tqdm import tqdm

from acquisition import Result, learn, samples, views
from acquisition.io.atomic import validate_output_path, write_atomically
from acquisition.metrics import compute_exposure_saving, compute_psnr
from acquisition.strategies.baselines import trained
from acquisition.views import plots, style, tree
from acquisition.views.page import Page
from devices.typing import Array, Shape

from .schema import Scenario, StrategyConfig
from .trials import TrainingResult, Trial, calibrate_rig

OUTPUT_FILES = ("report.html", "demo.png", "adaptive.html", "walk.html", "demo-scene.png", "demo.model", "demo.run")
_TRAINING_COUNT = 300
_SCENE_COUNT = 2
_BUDGET_DIVISORS = {"adaptive": (64, 16, 4), "hadamard": (64, 32, 16, 8, 4, 2, 1)}  # of the pixel count


@dataclass(frozen=True)
class Comparison:
    """Both strategies on one kind of scene: their mean PSNR by budget, and their runs on the first scene."""

    title: str
    scene: Array  # (rows, columns)
    adaptive_psnrs: dict[int, float]
    hadamard_psnrs: dict[int, float]
    example_runs: tuple[Result, Result]  # Hadamard, adaptive

    def format_saving(self, budget: int) -> str:
        """The exposures that the scan needs for the adaptive PSNR at `budget`, as a multiple of `budget`."""
        baseline = self.hadamard_psnrs
        saving, bound = compute_exposure_saving(
            self.adaptive_psnrs[budget], budget, list(baseline.values()), list(baseline)
        )
        prefix = {-1: "under ", 0: "", 1: "over "}[bound]
        return f"{prefix}{saving:.1f}×"

    def __str__(self) -> str:
        budget = self.example_runs[1].settings["exposures"]
        return (
            f"{self.title}: at {budget:,} exposures, adaptive {self.adaptive_psnrs[budget]:.1f} dB "
            f"and Hadamard {self.hadamard_psnrs[budget]:.1f} dB. "
            f"To catch up, the scan needs {self.format_saving(budget)} the exposures."
        )


def run_demo(
    output_directory: Path, *, shape: Shape = (64, 64), seed: int = 0, overwrite: bool = False, progress: bool = False
) -> list[Comparison]:
    """Write `OUTPUT_FILES` into `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in OUTPUT_FILES:
        validate_output_path(output_directory / name, overwrite)
    training, parts = np.split(
        samples.generated("parts", _TRAINING_COUNT + _SCENE_COUNT, shape, seed), [_TRAINING_COUNT]
    )
    photographs = samples.photographs(_SCENE_COUNT, shape, seed + 1, held_out=True)
    model = learn(training, quick=True, seed=seed, progress=progress)
    scenario = Scenario(shape=shape, exposures=[shape[0] * shape[1]])
    calibration = calibrate_rig(scenario.bench.make_rig(), shape, seed)

    def run_trial(strategy: StrategyConfig, learned: TrainingResult | None, scene: Array, budget: int | None) -> Result:
        return Trial(scenario, strategy, budget, scene, seed + 1).run(learned, calibration)[0]

    def compare_strategies(
        title: str, scenes: Array, learned: dict[str, TrainingResult], example_divisor: int
    ) -> Comparison:
        """The example runs have a budget of the pixel count over `example_divisor`, on the highest-contrast scene."""
        scenes = scenes[np.argsort(-scenes.std(axis=(1, 2)))]
        psnrs: dict[str, dict[int, float]] = {name: {} for name in _BUDGET_DIVISORS}
        examples = {}
        for name, divisors in _BUDGET_DIVISORS.items():
            for divisor in tqdm(divisors, f"{title}: {name}", disable=not progress, unit=" budgets"):
                budget = scenes[0].size // divisor
                runs = [run_trial(StrategyConfig(name=name), learned.get(name), scene, budget) for scene in scenes]
                psnrs[name][budget] = fmean(map(compute_psnr, (run.image for run in runs), scenes, strict=True))
                if divisor == example_divisor:
                    examples[name] = runs[0]
        return Comparison(
            title, scenes[0], psnrs["adaptive"], psnrs["hadamard"], (examples["hadamard"], examples["adaptive"])
        )

    learned_from_parts: dict[str, TrainingResult] = {"adaptive": model, "hadamard": trained("hadamard", training)}
    comparisons = [
        compare_strategies("Machined parts, learned model", parts, learned_from_parts, example_divisor=16),
        compare_strategies("Photographs, generic model", photographs, {}, example_divisor=4),
    ]
    part = comparisons[0].scene
    run = comparisons[0].example_runs[1]
    tree_model = learn(training, method="laser", depth=7, seed=seed)
    walk_run = run_trial(StrategyConfig(name="queue", threshold=0.25), tree_model, part, budget=None)

    _write_summary(comparisons, walk_run, output_directory, overwrite)
    views.report(
        run, output_directory / "adaptive.html", scene=part, model=model, title="Adaptive run", overwrite=overwrite
    )
    views.report(walk_run, output_directory / "walk.html", scene=part, title="The paper's walk", overwrite=overwrite)
    _write_png(Image.fromarray(np.rint(255 * part).astype(np.uint8)), output_directory / "demo-scene.png", overwrite)
    model.save(output_directory / "demo.model", overwrite=overwrite)
    with write_atomically(output_directory / "demo.run", overwrite) as temporary_path:  # `save` never replaces a run
        run.save(temporary_path)
    return comparisons


def _plot_comparisons(comparisons: list[Comparison]) -> Figure:
    figure = style.create_figure(2.85 * len(comparisons))
    for row, comparison in zip(figure.subfigures(len(comparisons), squeeze=False).flat, comparisons, strict=True):
        row.suptitle(comparison.title, x=0.005, horizontalalignment="left", fontweight="bold")
        scene_axes, *image_axes, curve_axes = row.subplots(1, 4, width_ratios=[1, 1, 1, 1.45])
        plots.draw_image(scene_axes, comparison.scene, "Unseen scene", (0, 1))
        for axes, name, run in zip(image_axes, ("Hadamard scan", "Adaptive"), comparison.example_runs, strict=True):
            plots.draw_image(axes, run.image, name, (0, 1))
            axes.set_xlabel(f"{run.exposures:,} exposures, {compute_psnr(run.image, comparison.scene):.1f} dB")
        plots.draw_psnr_curves(
            curve_axes, {"Adaptive": comparison.adaptive_psnrs, "Hadamard scan": comparison.hadamard_psnrs}
        )
        curve_axes.set(ylabel=f"PSNR of {_SCENE_COUNT} scenes (dB)", xticks=list(comparison.hadamard_psnrs)[::2])
        curve_axes.legend(loc="lower right", bbox_to_anchor=(1.03, 0.98), ncols=2, columnspacing=0.8, handletextpad=0.3)
        curve_axes.minorticks_off()
    return figure


def _write_summary(comparisons: list[Comparison], walk_run: Result, output_directory: Path, overwrite: bool) -> None:
    page = Page("The same exposures, a better picture")
    with style.apply_style():
        comparison_figure = _plot_comparisons(comparisons)
        page.add_figure(comparison_figure, "Each 6 dB more PSNR is half the rms error.")
        page.add_table(
            ("Scenes", "Exposures", "Adaptive (dB)", "Hadamard (dB)", "Saving"),
            (
                (
                    comparison.title,
                    f"{budget:,}",
                    f"{psnr:.1f}",
                    f"{comparison.hadamard_psnrs[budget]:.1f}",
                    comparison.format_saving(budget),
                )
                for comparison in comparisons
                for budget, psnr in comparison.adaptive_psnrs.items()
            ),
        )
        page.add_text(
            "Every reading came through the real driver and firmware, from a simulated board in bright light, with "
            "noise and a drifting lamp. The Hadamard scan shows each pattern as a positive and a negative mask, in "
            "order of variance, and makes a Wiener estimate. The saving is the exposures that it needs for the "
            f"adaptive run's PSNR, over that run's. Each figure is a mean over {_SCENE_COUNT} scenes."
        )
        page.add_text(
            f"Both methods learned from the same {_TRAINING_COUNT} parts. These are generated and much alike, which "
            "favours a learned model. For the photographs, both use what they know of photographs in general."
        )
        page.add_link("The adaptive run on the part above: its masks, readings and expected error", "adaptive.html")
        page.add_heading("The paper's walk")
        page.add_text(
            "LASeR learns atoms that hang on a tree, and measures an atom's children only if its own coefficient is "
            f"significant. On the same part it took {walk_run.exposures} exposures, and reached "
            f"{compute_psnr(walk_run.image, comparisons[0].scene):.1f} dB."
        )
        assert walk_run.parents is not None
        page.add_figure(
            plots.plot_picture(walk_run, comparisons[0].scene), "The weighted sum of the atoms that were measured."
        )
        page.add_figure(tree.plot_walk(walk_run.parents, walk_run.visited), "The tree, walked level by level.")
        page.add_link("The walk's masks and readings", "walk.html")
    page.save(output_directory / "report.html", overwrite)
    palette_image = (
        Image.open(BytesIO(style.render_png(comparison_figure, dpi=110)))
        .convert("RGB")
        .quantize(256, Image.Quantize.MAXCOVERAGE)
    )
    _write_png(palette_image, output_directory / "demo.png", overwrite)


def _write_png(image: Image.Image, path: Path, overwrite: bool) -> None:
    with write_atomically(path, overwrite) as temporary_path:
        image.save(temporary_path, optimize=True)
