"""A run's metrics: one JSON object a line, and their plot."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fdsic_train.checkpoint import replace_file

NAME = "metrics.jsonl"
PLOT = "metrics.png"


class Metrics:
    """Averages what each step reports, and appends a row on `flush`."""

    def __init__(self, run: Path, resumed_at: int) -> None:
        self.path = run / NAME
        self.pending: dict[str, list[Any]] = defaultdict(list)
        # Rows after the checkpoint belong to steps that are about to be done again.
        self.rows = [row for row in read(run) if row["step"] <= resumed_at]
        replace_file(self.path, "".join(json.dumps(row) + "\n" for row in self.rows).encode())

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():  # tensors stay on their device until `flush`
            self.pending[name].append(value.detach() if hasattr(value, "detach") else value)

    def flush(self, step: int, **exact: float) -> dict[str, float]:
        row: dict[str, float] = {"step": step}
        for name, values in self.pending.items():
            if finite := [value for value in map(float, values) if math.isfinite(value)]:
                row[name] = sum(finite) / len(finite)
        row |= {name: value for name, value in exact.items() if math.isfinite(value)}
        self.pending.clear()
        self.rows.append(row)
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        return row

    def plot(self) -> None:
        from matplotlib.figure import Figure

        names = list(dict.fromkeys(name for row in self.rows for name in row))
        names = [name for name in names if name not in ("step", "cpu_seconds")]
        figure = Figure(figsize=(7, 0.6 + 1.7 * len(names)), layout="constrained")
        axes = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for axis, name in zip(axes, names, strict=True):
            rows = [row for row in self.rows if name in row]
            axis.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", ms=2, lw=1)
            axis.set_ylabel(name)
            axis.grid(alpha=0.3)
        axes[-1].set_xlabel("step")
        figure.savefig(self.path.with_name(PLOT), dpi=90)


def read(run: Path) -> list[dict[str, float]]:
    path = run / NAME
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:  # the line that a kill cut short
            break
    return rows
