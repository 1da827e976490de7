"""Curves in dB, side by side: every figure of `evaluate` and of the paper has this form."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Curve = Sequence[float]  # over the first len(curve) values of x


def plot_curves(
    path: Path,
    x: Sequence[float],
    panels: Mapping[str, Mapping[str, Curve]],
    x_label: str = "calibration examples K",
    y_label: str = "NMSE, dB",
    styles: Mapping[str, Mapping[str, Any]] | None = None,
    logarithmic: bool = True,
    own_x: Mapping[str, Curve] | None = None,
) -> None:
    """A name keeps its colour from panel to panel.

    `styles` maps a name to matplotlib's options, and `own_x` to places other than the ticks, x.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names may be a user's
        figure = Figure(figsize=(max(3.6 * columns, 6), 3.5 * rows + 0.3), layout="constrained")
        axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
        lines = {}
        for axis, (title, curves) in zip(axes.flat, panels.items(), strict=False):
            for name, curve in curves.items():
                style = {"color": f"C{names.index(name) % 10}", "marker": "."}
                style |= (styles or {}).get(name, {})
                (lines[name],) = axis.plot((own_x or {}).get(name, x[: len(curve)]), curve, **style)
            if logarithmic:
                axis.set_xscale("log")
                axis.set_xticks(x, [f"{value:g}" for value in x], fontsize=8)
                axis.minorticks_off()
            axis.set(title=title, xlabel=x_label)
            axis.grid(alpha=0.3)
        for axis in axes.flat[len(panels) :]:
            axis.remove()
        for axis in axes[:, 0]:
            axis.set_ylabel(y_label)
        across = min(len(lines), 2 if max(map(len, lines)) > 24 else 3)
        figure.legend(
            lines.values(), lines, loc="outside lower center", ncols=across, frameon=False
        )
        figure.savefig(path, dpi=100)
