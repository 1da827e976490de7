"""A sweep's points, as a table and as a plot."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fdsic_core.output.curves import plot_curves

AXES = {
    "level": ("level_db", "Transmit level (dB against full scale)"),
    "bandwidth": ("bandwidth", "Bandwidth (share of the sample rate)"),
    "calibration": ("calibration", "Calibration length (samples)"),
}
MOST_PANELS = 36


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
    shown: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for title, points in list(panels.items())[:MOST_PANELS]:
        for point in sorted(points, key=lambda point: getattr(point, field)):
            curve = shown.setdefault(title, {}).setdefault(point.canceller, [])
            curve.append((getattr(point, field), point.cancellation_db))
    lengths = sorted({point.calibration or 0 for points in panels.values() for point in points})
    logarithmic = against == "calibration"
    plot_curves(path, lengths, shown, label, "Cancellation (dB)", logarithmic=logarithmic)
