"""Line charts, laid out for the template to write as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The plot's edges, in a picture of 400 × 250.
LEFT, RIGHT, TOP, BOTTOM = 56, 384, 10, 206
_MOST_POINTS = 600


class Series(NamedTuple):
    name: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] = ()


class Line(NamedTuple):
    name: str
    colour: str
    points: list[tuple[float, float]]
    bars: list[tuple[float, float, float]]  # x, and the y of both ends


class Chart(NamedTuple):
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    def place(self, value: float, first: float, last: float) -> float:
        scale = math.log if self.log else float
        low, high, at = scale(self.low), scale(self.high), scale(min(max(value, self.low), self.high))
        return round(first + (last - first) * (at - low) / (high - low), 1)


def linear_axis(low: float, high: float, least_step: float = 0) -> Axis:
    """Widened to round numbers."""
    if high - low <= 1e-4 * abs(high):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    ticks = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def chart(series: Sequence[Series], x_title: str, x: Axis, y_title: str, y: Axis) -> Chart:
    def across(value: float) -> float:
        return x.place(value, LEFT, RIGHT)

    def up(value: float) -> float:
        return y.place(value, BOTTOM, TOP)

    lines = [
        Line(
            each.name,
            each.colour,
            [(across(each.x[at]), up(each.y[at])) for at in _worth_drawing(each.y)],
            [(across(a), up(b - e), up(b + e)) for a, b, e in zip(each.x, each.y, each.error, strict=False)],
        )
        for each in series
    ]
    x_ticks = [(across(tick), _written(tick)) for tick in x.ticks]
    return Chart(x_title, y_title, x_ticks, [(up(tick), _written(tick)) for tick in y.ticks], lines)


def _worth_drawing(values: Sequence[float]) -> list[int]:
    """Of a long series, the ends and each stretch's extremes, so that no spike is lost."""
    if len(values) <= _MOST_POINTS:
        return list(range(len(values)))
    array, kept = np.array(values), {0, len(values) - 1}
    for rows in np.array_split(np.arange(len(values)), _MOST_POINTS // 2):
        kept |= {int(rows[array[rows].argmin()]), int(rows[array[rows].argmax()])}
    return sorted(kept)


def _written(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e3:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"
    return "1e-4" if math.isclose(value, 1e-4) else f"{value:g}".replace("e-0", "e-")
