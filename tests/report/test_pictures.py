import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from directcopy.tasks.drawing.thumbnails import as_picture, data_uri
from directcopy.tasks.report import charts


def curve_and_ticks(chart):
    """The blue line's points, and the place of each number on either axis, from the SVG itself."""
    (path,) = re.findall(r'<path d="([^"]*)"[^>]*fill: none; stroke: #0b62a4', chart.svg)
    points = np.array(re.findall(r"[\d.]+", path), float).reshape(-1, 2)
    tick = r'<g id="{}tick_\d+">.*?<use [^>]*x="([\d.]+)" y="([\d.]+)".*?>([^<]+)</text>'
    across, up = (re.findall(tick.format(axis), chart.svg, re.DOTALL) for axis in "xy")
    return points, {text: float(x) for x, _, text in across}, {text: float(y) for _, y, text in up}


def test_thumbnails_show_the_first_middle_and_last_band():
    uri = data_uri(as_picture(np.broadcast_to(np.arange(13, dtype="u1"), (8, 8, 13))))
    assert Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).getpixel((0, 0)) == (0, 6, 12)


def test_a_long_history_is_thinned_but_keeps_its_spike():
    metrics = [{"step": step, "loss": 1.0} for step in range(1, 50_001)]
    metrics[12_344]["loss"], metrics[-1]["loss"] = 5.0, None
    points, across, up = curve_and_ticks(charts.history_chart(metrics, "loss", "loss"))
    assert len(points) < 700
    x, y = points[points[:, 1].argmin()]
    assert y == pytest.approx(up["5"])
    assert 30_000 * (x - across["0"]) / (across["30000"] - across["0"]) == pytest.approx(12_345, abs=50)


@pytest.mark.parametrize("values", [[0.0], [-1.0, -1.0], [1e-9, 3e-9], [-25.0, 1e30]])
def test_any_history_stays_inside_its_frame(values):
    chart = charts.history_chart([{"step": 1 + at, "loss": v} for at, v in enumerate(values)], "loss", "loss")
    points, _, up = curve_and_ticks(chart)
    assert len(points) == len(values)
    assert ((points > 0) & (points < (400, 250))).all()
    assert len(up) >= 2
