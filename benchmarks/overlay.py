"""From a click or a stroke on the labelling page to its new overlay, at the page's server.

    python benchmarks/overlay.py OBJECTS [--model MODEL]

OBJECTS holds images/ and boxes.csv. Each of the first two images gets twelve clicks, then the rest with its
confirmation, and later six strokes. A time is that of saving the edit and fetching what is then drawn. Before
its first click, an image is prepared, as when a person rests on it. The longest times are those
of a new guess of the width, for which the network runs again. The first confirmation, after which the counter
is no draft any more, is not timed. CPU seconds show the work on a busy machine.
"""

import argparse
import csv
import json
import tempfile
import time
from itertools import count
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from shared import table

from directcopy.page.label import served


def measure(model: str, folder: Path) -> dict[str, list[np.ndarray]]:
    addresses, serials, times = [], count(), {"click": [], "stroke": []}
    with (folder / "boxes.csv").open() as file:
        boxes = list(csv.DictReader(file))

    def ask(route, body=None):
        with urlopen(addresses[0] + route, None if body is None else json.dumps(body).encode()) as reply:
            return json.load(reply)

    def save(kind, marks):
        uses = {mark["class"]: {"name": mark["class"]} for mark in marks if "class" in mark}
        items = [[mark, [f"s{next(serials)}"]] for mark in marks]
        ask(
            f"edits?kind={kind}&since=0",
            {"id": str(next(serials)), "kind": kind, "uses": uses, "items": items},
        )

    def timed(noun, kind, mark, *overlay):
        began = np.array([time.perf_counter(), time.process_time()])
        save(kind, [mark])
        ask(*overlay)
        times[noun].append([time.perf_counter(), time.process_time()] - began)

    def middle(box):
        return [int(float(box[a]) + float(box[b])) // 2 for a, b in (("left", "right"), ("top", "bottom"))]

    with (
        tempfile.TemporaryDirectory() as out,
        served(model, folder / "images", Path(out), addresses.append, None, None, {"sample": 10}),
    ):
        for image in (images := ask("brush/images")[:2]):
            own = [box for box in boxes if box["path"] == f"images/{image['name']}"]
            clicks = [
                {"class": box["label"], "image": image["image"], "points": [middle(box)]} for box in own
            ]
            ask(view := f"count/views/{image['first']}"), ask(f"{view}/prepare", {})
            for click in clicks[:12]:
                timed("click", "clicks", click, view)
            area = {"image": image["image"], "mark": "(area)", "points": [[0, 0], image["size"]]}
            save("clicks", [*clicks[12:], area])
        asked, rng = {"patch": ask("brush/start")["patch"]}, np.random.default_rng(0)
        for image in images:
            ask(view := f"brush/views/{image['first']}/overlay", asked)
            for name, (x, y) in zip("abcabc", rng.integers(300, size=(6, 2)).tolist(), strict=True):
                stroke = {
                    "class": name,
                    "image": image["image"],
                    "points": [[x + 3 * i, y] for i in range(30)],
                }
                timed("stroke", "marks", stroke, view, asked)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("objects", type=Path)
    parser.add_argument("--model", default="facebook/dinov2-small")
    args = parser.parse_args()
    rows = [
        [noun, clock, *(f"{s:.2f}" for s in np.percentile(own, [50, 90, 100])), f"{np.mean(own <= 0.5):.0%}"]
        for noun, times in measure(args.model, args.objects).items()
        for clock, own in zip(("wall", "CPU"), np.transpose(times), strict=True)
    ]
    print(table(["from a", "seconds of", "median", "nine in ten", "longest", "within 0.5"], rows))


if __name__ == "__main__":
    main()
