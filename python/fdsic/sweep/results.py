"""A sweep's points, as a table and as a plot."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fdsic_core.output.safe_output import replacing
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

AXES = {
    "level": ("level_db", "Transmit level (dB against full scale)"),
    "bandwidth": ("bandwidth", "Bandwidth (share of the sample rate)"),
    "calibration": ("calibration", "Calibration length (samples)"),
}
MOST_PANELS = 36
# Told apart by the colour-blind, and by their markers in print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^vDPX*"


class Point(NamedTuple):
    radio: str
    capture: str
    level_db: float
    bandwidth: float
    calibration: int | None  # None when streaming
    samples: int
    canceller: str
    cancellation_db: float


Panels = dict[str, list[Point]]  # by title; a panel's points differ only along its axis


def as_csv(points: Sequence[Point]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(Point._fields)
    writer.writerows(map(_cell, point) for point in points)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value  # which a spreadsheet would run


def as_text(panels: Panels, against: str) -> str:
    field, lines = AXES[against][0], []
    for title, points in panels.items():
        names = list(dict.fromkeys(point.canceller for point in points))
        rows: dict[tuple[float, str], dict[str, float]] = {}
        for point in points:
            key = getattr(point, field), point.capture
            rows.setdefault(key, {})[point.canceller] = point.cancellation_db
        lines += [title, f"{field:>12}" + "".join(f"  {name:>7}" for name in names)]
        for (value, _), row in sorted(rows.items()):
            cells = (f"  {row[name]:{max(len(name), 7)}.1f}" for name in names)
            lines.append(f"{round(value, 3):12.10g}" + "".join(cells))
        lines.append("")
    return "\n".join(lines)


def plot(path: Path, panels: Panels, against: str) -> None:
    field, label = AXES[against]
    shown = list(panels.items())[:MOST_PANELS]
    columns = len(shown) if len(shown) <= 3 else math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    width, height = (6, 4.2) if len(shown) == 1 else (3.6, 3)
    figure = Figure(figsize=(width * columns, height * rows + 0.5), dpi=100, layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    names = list(dict.fromkeys(point.canceller for _, points in shown for point in points))
    for axes, (title, points) in zip(grid, shown, strict=False):
        for k, name in enumerate(names):
            own = [(getattr(p, field), p.cancellation_db) for p in points if p.canceller == name]
            style = {"color": COLOURS[k % len(COLOURS)], "marker": MARKERS[k % len(MARKERS)]}
            axes.plot(*zip(*sorted(own), strict=True), ms=4, lw=1.2, **style)
        if against == "calibration":
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.grid(alpha=0.3)
    for axes in grid[len(shown) :]:
        axes.remove()
    figure.supxlabel(label, fontsize=10)
    figure.supylabel("Cancellation (dB)", fontsize=10)
    _add_legend(figure, grid[0].lines, names)
    with replacing([path]) as (file,):
        figure.savefig(file, format=path.suffix[1:].lower())


def _add_legend(figure: Figure, lines: Sequence[Line2D], names: list[str]) -> None:
    """In as many columns as fit: a function's name holds its file's path."""
    for columns in range(len(names), 0, -1):
        legend = figure.legend(lines, names, loc="outside upper center", ncols=columns, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
        if columns == 1 or legend.get_window_extent().width < figure.bbox.width:
            return
        legend.remove()
