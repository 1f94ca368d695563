"""What the page plots: the run's history, and accuracy by the number of labels."""

import math
from typing import Any

import numpy as np

from directcopy.report.charts import Axis, Chart, Series, chart, linear_axis

Metrics = list[dict[str, Any]]

_TRAINED, _START = "#0b62a4", "#8a8f98"
_EARLY_TO_LATE = ("#e3b23c", "#8dbf55", "#35a786", "#2583a5", "#1c3578")
_SMALLEST_EIGENVALUE = 1e-8


def readings(metrics: Metrics, key: str) -> tuple[list[int], list[float]]:
    """The steps at which `key` was a finite number, and those numbers."""
    rows = [row for row in metrics if isinstance(row.get(key), int | float) and math.isfinite(row[key])]
    return [row["step"] for row in rows], [row[key] for row in rows]


def history_chart(metrics: Metrics, key: str, title: str, from_zero: bool = False) -> Chart | None:
    steps, values = readings(metrics, key)
    if not steps:
        return None
    y = linear_axis(0 if from_zero else min(values), max(values))
    return chart([Series(title, _TRAINED, steps, values)], "step", linear_axis(0, steps[-1], 1), title, y)


def spectrum_chart(metrics: Metrics) -> Chart | None:
    """F's eigenvalues at a few steps, spread evenly over the run."""
    rows = [row for row in metrics if row.get("spectrum")]
    if not rows:
        return None
    steps = np.array([row["step"] for row in rows])
    moments = np.linspace(steps[0], steps[-1], len(_EARLY_TO_LATE))
    shown = [rows[at] for at in np.unique(np.abs(steps[:, None] - moments).argmin(0))]
    series = [
        Series(f"step {row['step']:,}", colour, list(map(int, row["spectrum"])), [*row["spectrum"].values()])
        for row, colour in zip(shown, _EARLY_TO_LATE[-len(shown) :], strict=True)
    ]
    width = max(2, *series[-1].x)
    smallest = max(_SMALLEST_EIGENVALUE, min(min(each.y) for each in series))
    decades = max(1, math.ceil(-math.log10(smallest)))
    x = Axis(1, width, [4**power for power in range(12) if 4**power <= width], log=True)
    y = Axis(10.0**-decades, 1, [10.0**-power for power in range(0, decades + 1, 1 + decades // 6)], log=True)
    return chart(series, "direction, strongest first", x, "eigenvalue ÷ the largest", y)


def few_label_chart(result: dict[str, Any] | None) -> Chart | None:
    if not result or not result["trained"]["few_labels"]:
        return None
    series = []
    for side, name, colour in (("start", "before training", _START), ("trained", "after training", _TRAINED)):
        curve = result[side]["few_labels"]
        means, errors = ([point[key] for point in curve.values()] for key in ("mean", "std"))
        series.append(Series(name, colour, list(map(int, curve)), means, errors))
    x = Axis(0.8, max(series[0].x) * 1.25, series[0].x, log=True)
    return chart(series, "labels per class", x, "accuracy, %", linear_axis(0, 100))
