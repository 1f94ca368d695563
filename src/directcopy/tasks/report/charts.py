"""The page's charts, drawn by matplotlib as SVG."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from directcopy.tasks.evaluate.evaluation import Evaluation

Metrics = list[dict[str, Any]]

_TRAINED, _START, _SOFT = "#0b62a4", "#8a8f98", "#586272"
_EARLY_TO_LATE = ("#e3b23c", "#8dbf55", "#35a786", "#2583a5", "#1c3578")
_SMALLEST_EIGENVALUE = 1e-8
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "directcopy",  # so that the same run gives the same page
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#dde1e7",
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _SOFT),
}


class Chart(NamedTuple):
    svg: Markup
    legend: dict[str, str]  # colours by name


def readings(metrics: Metrics, key: str) -> tuple[list[int], list[float]]:
    """Return the steps at which `key` was a finite number, and those numbers."""
    rows = [row for row in metrics if isinstance(row.get(key), int | float) and math.isfinite(row[key])]
    return [row["step"] for row in rows], [row[key] for row in rows]


def history_chart(metrics: Metrics, key: str, title: str, from_zero: bool = False) -> Chart | None:
    steps, values = readings(metrics, key)
    if not steps:
        return None
    with _axes("step", title) as axes:
        axes.plot(steps, values, color=_TRAINED, marker="." if len(steps) <= 12 else "")
        axes.set(xlim=(0, None), ylim=(0 if from_zero else None, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        return _chart(axes)


def spectrum_chart(metrics: Metrics) -> Chart | None:
    """Draw F's eigenvalues at a few steps, spread evenly over the run."""
    rows = [row for row in metrics if row.get("spectrum")]
    if not rows:
        return None
    steps = np.array([row["step"] for row in rows])
    moments = np.linspace(steps[0], steps[-1], len(_EARLY_TO_LATE))
    shown = [rows[at] for at in np.unique(np.abs(steps[:, None] - moments).argmin(0))]
    with _axes("direction, strongest first", "eigenvalue ÷ the largest") as axes:
        for row, colour in zip(shown, _EARLY_TO_LATE[-len(shown) :], strict=True):
            values = np.clip([*row["spectrum"].values()], _SMALLEST_EIGENVALUE, None)
            axes.loglog(
                [*map(int, row["spectrum"])], values, ".-", color=colour, label=f"step {row['step']:,}"
            )
        return _chart(axes)


def rho_chart(rho: Sequence[float], kept: Sequence[float]) -> Chart:
    with _axes("direction, most shared first", "share") as axes:
        places = np.arange(1, len(rho) + 1)
        axes.semilogx(places, np.clip(rho, 0, None), color=_START, label="ρ: what views have in common")
        axes.fill_between(places, np.divide(kept, max(kept)), color=_TRAINED, alpha=0.15, linewidth=0)
        axes.semilogx(
            places, np.divide(kept, max(kept)), color=_TRAINED, label="λ ÷ the largest: what is kept"
        )
        axes.set_ylim(0, 1.02)
        return _chart(axes)


def few_label_chart(result: Evaluation | None) -> Chart | None:
    if not result or not result.trained.few_labels:
        return None
    with _axes("labels per class", "accuracy, %") as axes:
        for scores, name, colour in ((result.start, "before", _START), (result.trained, "after", _TRAINED)):
            counts = [*map(int, scores.few_labels)]
            means, errors = ([point[key] for point in scores.few_labels.values()] for key in ("mean", "std"))
            axes.semilogx(counts, means, "o-", color=colour, markersize=4, label=name)
            axes.errorbar(counts, means, errors, fmt="none", color=colour, capsize=3)
        axes.set(xticks=counts, ylim=(0, 100))
        return _chart(axes)


@contextmanager
def _axes(x_title: str, y_title: str) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(400 / 72, 250 / 72))
        figure.subplots_adjust(0.19, 0.19, 0.95, 0.93)
        yield figure.add_subplot(xlabel=x_title, ylabel=y_title)


def _chart(axes: Axes) -> Chart:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    file = io.StringIO()
    axes.figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))  # type: ignore[union-attr]
    legend = {str(line.get_label()): str(line.get_color()) for line in axes.lines}
    legend = {name: colour for name, colour in legend.items() if not name.startswith("_")}
    return Chart(Markup(file.getvalue()[file.getvalue().index("<svg") :]), legend)
