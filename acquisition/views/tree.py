"""Plots a tree of atoms, and a walk over it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from devices.typing import Array

from . import style

_MAX_CONNECTED_STEPS = 130  # a line through more steps would hide the tree


def compute_tree_layout(parents: NDArray[np.int64]) -> Array:
    """(atoms, 2) horizontal position and depth: leaves are equally spaced, and parents centred over their subtrees."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]  # the last entry holds the root
    for atom, parent in enumerate(parents.tolist()):
        children[parent].append(atom)
    order = list(children[-1])
    for atom in order:  # breadth-first traversal: the list grows during iteration
        order += children[atom]
    widths = np.ones(len(parents))
    for atom in reversed(order):
        widths[atom] = widths[children[atom]].sum() or 1
    offsets, depths = np.zeros((2, len(parents)))
    for atom in order:
        child_indices = children[atom]
        offsets[child_indices] = offsets[atom] + np.cumsum(widths[child_indices]) - widths[child_indices]
        depths[child_indices] = depths[atom] + 1
    return np.column_stack([offsets + widths / 2, depths])


def plot_walk(parents: NDArray[np.int64], visited: Sequence[int]) -> Figure:
    """The tree of (atoms,) `parents`, with the `visited` atoms coloured by step."""
    positions = compute_tree_layout(parents)
    measured = np.isin(np.arange(len(parents)), visited)
    plot = style.create_figure(4.0)
    axes = plot.subplots()
    for selection, colour, width in ((~measured, "#cccccc", 0.6), (measured, "#444444", 1.1)):
        atoms = np.flatnonzero(selection & (parents >= 0))
        edges = np.stack([positions[atoms], positions[parents[atoms]]], axis=1)
        axes.add_collection(LineCollection(list(edges), colors=colour, linewidths=width))
    marker_area = float(np.clip(550 / positions[:, 0].max(), 3, 11)) ** 2
    path = positions[list(visited)].T
    if len(visited) <= _MAX_CONNECTED_STEPS:
        axes.plot(*path, marker="", linestyle=":", linewidth=1, color=style.VERMILION, label="The walk")
    x, y = positions[~measured].T
    axes.scatter(x, y, marker_area / 3, color="#bbbbbb", linewidths=0, zorder=3, label="Not measured")
    steps = np.arange(1, len(visited) + 1)
    marker_area = max(marker_area, min(3000 / len(visited), 40))  # a short walk stays visible on a large tree
    markers = axes.scatter(
        path[0], path[1], marker_area, steps, cmap="viridis", linewidths=0, zorder=4, label="Measured"
    )
    plot.colorbar(markers, label="Step of the walk", ticks=MaxNLocator(integer=True), pad=0.01)
    axes.set(xticks=[], ylabel="Depth", ylim=(positions[:, 1].max() + 0.4, -0.4))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines["bottom"].set_visible(False)
    axes.grid(False)
    plot.legend(loc="outside lower center", ncols=3)
    return plot
