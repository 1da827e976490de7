"""Curves in dB, side by side: the figures of `fdsic sweep`, of `evaluate` and of the paper."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.output.safe_output import replacing

# Values at the first len(curve) places of x, or (x, value) pairs with places of their own.
Curve = Sequence[float] | Sequence[tuple[float, float]]
# Told apart by the colour-blind, and by their markers in print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^vDPX*"


def plot_curves(
    path: Path,
    x: Sequence[float],
    panels: Mapping[str, Mapping[str, Curve]],
    x_label: str = "calibration examples K",
    y_label: str = "NMSE, dB",
    styles: Mapping[str, Mapping[str, Any]] | None = None,
    logarithmic: bool = True,
) -> None:
    """A name keeps its colour from panel to panel. `styles` maps a name to matplotlib's options."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    columns = min(len(panels), max(math.ceil(math.sqrt(len(panels))), 3))
    rows = math.ceil(len(panels) / columns)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names may be a user's
        figure = Figure(figsize=(max(3.6 * columns, 6), 3.2 * rows + 0.8), layout="constrained")
        grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
        lines = {}
        for axes, (title, curves) in zip(grid, panels.items(), strict=False):
            for name, curve in curves.items():
                k = names.index(name)
                style = {"color": COLOURS[k % len(COLOURS)], "marker": MARKERS[k % len(MARKERS)]}
                style |= (styles or {}).get(name, {})
                points = np.transpose(curve) if np.ndim(curve) == 2 else (x[: len(curve)], curve)
                (lines[name],) = axes.plot(*points, ms=4, lw=1.2, **style)
            if logarithmic:
                axes.set_xscale("log")
                axes.set_xticks(x, [f"{value:g}" for value in x], fontsize=8)
                axes.minorticks_off()
            axes.set_title(title, fontsize=9)
            axes.grid(alpha=0.3)
        for axes in grid[len(panels) :]:
            axes.remove()
        figure.supxlabel(x_label)
        figure.supylabel(y_label)
        # In as many columns as fit: a name may hold a file's path.
        for across in range(len(lines), 0, -1):
            legend = figure.legend(lines.values(), lines, loc="outside upper center", ncols=across)
            if across == 1 or legend.get_window_extent().width < figure.bbox.width:
                break
            legend.remove()
        with replacing([path]) as (file,):
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=100)
