"""The command `reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from directcopy.core.config.layers import request
from directcopy.core.files import PathLike, user_path
from directcopy.core.terminal import speaking
from directcopy.data import ReadOptions
from directcopy.data.reading import pop_reading_flags
from directcopy.tasks.evaluate.studies.definitions import PAPER_SEEDS

if TYPE_CHECKING:
    from directcopy.tasks.evaluate.studies.results import Results


def reproduce(
    study: str,
    data: PathLike,
    out: PathLike,
    *,
    seeds: int = PAPER_SEEDS,
    paper_probe: bool = False,
    overwrite: bool = False,
    config: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> "Results":
    """Run one of the paper's comparisons: train with each of several settings and seeds, and score each run.

    A study that was stopped goes on where it was. docs/paper.md walks through one.

    Args:
        study: What to vary: "methods", "eps", "norm", "weight-decay" or "alpha".
        data: Labelled images, or a name such as "cifar10".
        out: The folder for the runs, `results.csv`, `results.md` and `results.png`.
        seeds: How many runs of each setting.
        paper_probe: Also score as the authors did, keeping the best accuracy on the test set.
        overwrite: Discard the runs that are in `out`.
        config, quiet, settings: As for `train`. They change the paper's recipe.

    Returns:
        An object with `rows`, a dictionary for each setting and seed, and `markdown`, the table of means.

    Example:
        >>> results = directcopy.reproduce("norm", "labelled/", "study", seeds=1, epochs=10)
        >>> [row["setting"] for row in results.rows]
        ['norm=spectral', 'norm=frobenius', 'norm=none']
    """
    reading = ReadOptions().but(pop_reading_flags(settings))
    asked = request(config, settings)
    from directcopy.tasks.evaluate.studies.study import run_study

    with speaking(quiet):
        return run_study(study, data, reading, user_path(out), asked, seeds, paper_probe, overwrite)
