"""The matplotlib style. Draw inside `apply_style()`, on figures from this module, which bypass pyplot."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib import rcsetup, ticker
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers and dashes differ too.
COLOURS = BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, GREY = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#56b4e9",
    "#000000",
    "#8c8c8c",
)
WIDTH = 10.0  # inches: the width of a page

_RC_PARAMS: dict[Any, Any] = {
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS, marker=list("os^DvPX*"), linestyle=["-", "--"] * 4),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "font.size": 10.5,
    "grid.color": "#e6e6e6",
    "image.cmap": "gray",
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "lines.markersize": 5,
    "text.parse_math": False,  # a user's "$" is a dollar sign
}


def apply_style() -> AbstractContextManager[None]:
    """A context manager that overrides the user's rcParams."""
    return matplotlib.style.context(["default", _RC_PARAMS])


def create_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def render_png(plot: Figure, dpi: int = 130) -> bytes:
    for axes in plot.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):  # which needs "$" parsed
                axis.set_major_formatter("{x:,.10g}")
            if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
                axis.set_minor_formatter(_PlainMinorFormatter())
    buffer = io.BytesIO()
    with apply_style():
        plot.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


class _PlainMinorFormatter(ticker.LogFormatter):
    """Plain decimal labels at the minor ticks that matplotlib would label."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:,.10g}" if super().__call__(x, pos) else ""
