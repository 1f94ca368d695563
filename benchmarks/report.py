"""How long `eval` and `report` take once the images are embedded, and that they then embed nothing.

python benchmarks/report.py LABELLED [--backbone small]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shared import table

import directcopy
from directcopy.core import progress


class Counter(progress.Listener):
    embedded = 0

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Task]:
        self.embedded += int(total) * description.startswith("Embedding")
        yield progress.Task(description, total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="LABELLED")
    parser.add_argument("--backbone", default="small")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["DIRECTCOPY_CACHE"]:
        run, rows = Path(os.environ["DIRECTCOPY_CACHE"], "run"), []
        directcopy.train(args.data, run, backbone=args.backbone, steps=20, report=False, quiet=True)
        for name, function in (
            ("`eval`", directcopy.evaluate),
            ("again", directcopy.evaluate),
            ("`report`", directcopy.report),
        ):
            began = time.perf_counter()
            with progress.listening(counter := Counter()):
                result = function(run, args.data, quiet=True)
            rows.append([name, f"{counter.embedded:,}", f"{time.perf_counter() - began:.0f}"])
    print(
        f"{table(['', 'images embedded', 'seconds'], rows)}\nThe page has "
        f"{len(result.html.encode()) / 1e6:.1f} MB."
    )


if __name__ == "__main__":
    main()
