"""The whole job, on images that need no download."""

import itertools
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from directcopy.core import progress
from directcopy.core.config.layers import request
from directcopy.core.files import PathLike, require_writable, user_path
from directcopy.core.terminal import speaking
from directcopy.data import cache_folder, open_collection
from directcopy.data.digits import write_digits
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.evaluate.evaluate import evaluate
from directcopy.tasks.evaluate.evaluation import Evaluation
from directcopy.tasks.report.report import write_quick_report
from directcopy.training.run import check_request, train_run

SECONDS = 50


@dataclass(frozen=True)
class Demo:
    """What `demo` made.

    Attributes:
        run: The run folder, which holds `report.html`.
        evaluation: The `Evaluation` of the trained encoder, beside its random start.

    Example:
        >>> done = directcopy.demo()
        >>> (done.run / "report.html").exists()
        True
    """

    run: Path
    evaluation: Evaluation


def demo(
    out: PathLike | None = None, *, overwrite: bool = False, steps: int | None = None, quiet: bool = False
) -> Demo:
    """Train an encoder on built-in handwritten digits, score it, and write its report. Nothing is downloaded.

    Args:
        out: The run folder to write. By default, a new `directcopy-demo` in the working folder.
        overwrite: Replace a run that is in `out`.
        steps: Train for this many steps instead of 50 seconds.
        quiet: Show no progress.

    Returns:
        A `Demo`, with the run folder and the scores.

    Example:
        >>> scores = directcopy.demo("digits").evaluation
        >>> before, after = scores.start.linear, scores.trained.linear
    """
    run = RunFolder(user_path(out) if out else _default_folder(overwrite))
    budget = {"minutes": SECONDS / 60} if steps is None else {"steps": steps}
    # Small batches: in so short a time, more steps count for more than better ones.
    asked = request(None, {"augment": "symbols", "batch_size": 32, **budget})
    check_request(asked)
    with speaking(quiet):
        progress.note(
            "Learning from handwritten digits, drawn at random places, sizes and colours, without their "
            "labels."
        )
        data = open_collection(_digits())
        try:
            train_run(data, run.path, asked, overwrite=overwrite)
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # without the advice to resume
        result = evaluate(run.path, data, record=True, quiet=True)
        write_quick_report(run, data)
    return Demo(run.path, result)


def _default_folder(overwrite: bool) -> Path:
    """Return a folder that does not exist yet, so that the demo can be run again and again."""
    names = itertools.chain(["directcopy-demo"], (f"directcopy-demo-{n}" for n in itertools.count(2)))
    return next(Path(name) for name in names if overwrite or not Path(name).exists())


def _digits() -> Path:
    """Return the folder of digits, which stays in the cache so that other commands can be tried on it."""
    folder = cache_folder() / "demo-digits-1"
    if not folder.exists():
        require_writable(folder.with_name("probe"))
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write_digits(Path(scratch) / "digits")
            with suppress(OSError):  # another demo was quicker
                (Path(scratch) / "digits").rename(folder)
    return folder
