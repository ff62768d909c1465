"""The paper's figures 1 and 2, with unseen signals beside training signals. Call inside `apply_style()`."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from acquisition import Model, acquire
from acquisition.strategies.baselines.pca import build_component_scan
from acquisition.views import style
from acquisition.views.page import Page
from acquisition.views.plots import draw_image
from devices.typing import Array
from firmware_sim import IdealSensor

from ..results import Row, group_rows
from . import curves
from .reproduction import Reproduction, draw_unit_vectors
from .signals import AMPLITUDE_RANGE

# Settings of figure 1.
_MEASUREMENT_COUNT = 40
_NOISE_STD = 0.3
_THRESHOLDS = 0, 0.4, 0.8, 2

_MIN_RECOVERY_CORRELATION = 0.9  # a true atom is recovered if its inner product with a learned atom exceeds this
_LASER_COLOURS = style.BLUE, style.VERMILION, style.GREEN, style.ORANGE, style.PURPLE, style.SKY
_BASELINE_STYLES = {
    "pca": {"color": style.BLACK, "marker": "s", "linestyle": "--"},
    "lasso": {"color": style.GREY, "marker": "o", "linestyle": ":"},
    "wavelet, threshold 0": {"color": style.SKY, "marker": ">", "linestyle": "-."},
    "wavelet, threshold 0.5": {"color": style.PURPLE, "marker": "<", "linestyle": "-."},
}


def add_reproduction_sections(page: Page, reproduction: Reproduction) -> None:
    signals = reproduction.signals
    atoms = reproduction.fit.tree.atoms
    results = reproduction.get_results()
    facts = {
        "Training signals": f"{len(signals.training):,}",
        "Unseen signals": f"{len(signals.unseen):,}",
        "Shape": "{}×{}".format(*signals.training.shape[1:]),
        "Atoms": f"{len(atoms):,}",
        "λ": f"{reproduction.fit.penalty:.3g}",
        "Noisy trials": reproduction.trial_count,
    }
    if signals.true_atoms is not None:
        facts["True atoms found"] = np.count_nonzero(
            np.abs(signals.true_atoms @ atoms.T).max(axis=1) > _MIN_RECOVERY_CORRELATION
        )
    page.add_facts(facts)
    if signals.are_images:
        page.add_heading("Figure 1")
        caption = f"From {_MEASUREMENT_COUNT} measurements with noise σ = {_NOISE_STD}, with each picture's SNR."
        page.add_figure(_plot_reconstructions(reproduction), caption)
    else:
        page.add_text("Nonzero coefficients have random signs, and sizes from {} to {}.".format(*AMPLITUDE_RANGE))
    for (dictionary,), rows in group_rows(results.rows, ["dictionary"]).items():
        page.add_heading(f"Figure 2, with the {dictionary} dictionary")
        caption = "Mean SNR of a queue walk and of the baselines. A walk that ends early stays flat from there."
        page.add_figure(_plot_snr_curves(rows), f"{caption} An exact recovery counts as {curves.MAX_SNR_DB:g} dB.")
        count = min(
            signals.budgets,
            key=lambda count: abs(count - (_MEASUREMENT_COUNT if signals.are_images else len(atoms) * 0.3)),
        )
        table_rows = [row for row in rows if row["exposures"] == count]
        header = [
            f"{split.capitalize()} σ\u00a0=\u00a0{noise:g}"
            for split, noise in group_rows(table_rows, ["signals", "noise"])
        ]
        table = [
            [_format_strategy(name), *(f"{row['snr_db']:.1f}" for row in group)]
            for (name,), group in group_rows(table_rows, ["strategy"]).items()
        ]
        page.add_table([f"SNR (dB) from {count} measurements", *header], table)


def _plot_snr_curves(rows: list[Row]) -> Figure:
    figure = style.create_figure(9.0)
    panels = figure.subplots(3, 2, sharex=True, sharey="row")
    for axes, ((split, noise), panel) in zip(
        panels.T.flat, group_rows(rows, ["signals", "noise"]).items(), strict=True
    ):
        for index, ((name,), curve) in enumerate(group_rows(panel, ["strategy"]).items()):
            line_style: dict[str, Any] = (
                _BASELINE_STYLES[name] | {"markerfacecolor": "white"}
                if name in _BASELINE_STYLES
                else {"color": _LASER_COLOURS[index], "linestyle": "-", "marker": "o^DvPX"[index]}
            )
            axes.plot(
                [row["exposures"] for row in curve],
                [row["snr_db"] for row in curve],
                label=_format_strategy(name),
                **line_style,
            )
        axes.set(title=f"{split.capitalize()} signals, σ = {noise:g}", xlabel="Measurements", ylabel="SNR (dB)")
        axes.label_outer()
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _format_strategy(strategy: str) -> str:
    method, _, threshold = strategy.partition(", threshold ")
    name = {"laser": "LASeR", "pca": "PCA", "lasso": "LASSO", "wavelet": "Wavelet"}[method]
    return f"{name}, τ = {threshold}" if threshold else name


def _plot_reconstructions(reproduction: Reproduction) -> Figure:
    """Some training images, then three scenes as each method senses them."""
    signals = reproduction.signals
    figure = style.create_figure(7.1)
    scenes = {
        "The training image on which LASeR gains most": max(
            signals.training, key=partial(_compute_walk_gain, reproduction)
        ),
        "The first training image": signals.training[0],
        "The first unseen image": signals.unseen[0],
    }
    top, *subfigures = figure.subfigures(4, height_ratios=[1, 1.2, 1.2, 1.2], squeeze=False)[:, 0]
    top.suptitle("Some training images")
    for axes, image in zip(top.subplots(1, 8), signals.training, strict=False):
        draw_image(axes, image, "", (0, 1))
    for subfigure, (title, scene) in zip(subfigures, scenes.items(), strict=True):
        subfigure.suptitle(title)
        scene_axes, *panels = subfigure.subplots(1, 8)
        draw_image(scene_axes, scene, "Scene", (0, 1))
        for axes, (name, image) in zip(panels, _reconstruct_with_each_method(reproduction, scene).items(), strict=True):
            draw_image(axes, image, name, (0, 1))
            axes.title.set_fontsize(9.5)
            axes.set(xlabel=f"{10 * np.log10(np.sum(scene**2) / np.sum((image - scene) ** 2)):.1f} dB")
    return figure


def _compute_walk_gain(reproduction: Reproduction, scene: Array) -> float:
    """SNR gain in dB of a noiseless walk over its root atom alone. It is about 0 for a uniform image."""
    tree = reproduction.fit.tree
    noise = np.zeros((1, len(tree.parents)))
    (root_snr, _), (walk_snr, _) = curves.compute_walk_curve(
        scene.reshape(1, -1), tree.atoms, tree.parents, noise, _THRESHOLDS[2], [1, _MEASUREMENT_COUNT]
    )
    return walk_snr - root_snr


def _reconstruct_with_each_method(reproduction: Reproduction, scene: Array) -> dict[str, Array]:
    model = Model(scene.shape, tree=reproduction.fit.tree)

    def acquire_image(strategy: Any, threshold: float | None = None) -> Array:
        sensor = IdealSensor(scene, _NOISE_STD, reproduction.seed)
        return acquire(
            sensor,
            model if strategy == "queue" else None,
            exposures=_MEASUREMENT_COUNT,
            strategy=strategy,
            threshold=threshold,
        ).image

    vectors = draw_unit_vectors(_MEASUREMENT_COUNT, scene.size, reproduction.seed)
    noise = np.random.default_rng(reproduction.seed).normal(0, _NOISE_STD, (1, _MEASUREMENT_COUNT))
    codes = curves.evaluate_lasso(scene.reshape(1, -1), model.atoms, vectors, noise)[1]
    return {f"LASeR, τ = {threshold:g}": acquire_image("queue", threshold) for threshold in _THRESHOLDS} | {
        "PCA": acquire_image(
            lambda bench: build_component_scan(bench, reproduction.components.reshape(-1, *scene.shape))
        ),
        "Wavelet, τ = 0": acquire_image("wavelet", 0),
        "LASSO": (codes @ model.atoms).reshape(scene.shape),
    }
