"""Published top-1 accuracy under linear evaluation, and when it may stand beside ours."""

from typing import NamedTuple

from directcopy.core.config.choices import MAY_CHANGE
from directcopy.core.config.layers import Layer, Request, resolve
from directcopy.core.config.schema import Settings, flat
from directcopy.data import Collection
from directcopy.tasks.evaluate.studies.definitions import STUDIES


class Figure(NamedTuple):
    accuracy: float
    source: str


_PAPER = "Wang, Chen, Du, Tian 2021, in the text"
_DIRECTPRED = "Tian, Chen, Ganguli 2021, table 8, at a learning rate of 0.03"
_REPLICATION = "approximate, read off the curves of github.com/miszkur/SelfSupervisedLearning"


def _at_paper_epochs(*accuracies: float) -> dict[int, Figure]:
    return {epoch: Figure(top1, _DIRECTPRED) for epoch, top1 in zip((100, 300, 500), accuracies, strict=True)}


# Recipe -> setting of the study `methods` -> epoch -> figure.
PUBLISHED: dict[str, dict[str, dict[int, Figure]]] = {
    "paper-stl10": {
        "directpred": _at_paper_epochs(77.86, 78.77, 78.86),
        "directpred-freq5": _at_paper_epochs(77.54, 79.90, 80.28),
        "linear": _at_paper_epochs(75.06, 75.25, 75.25),
    },
    "paper-cifar10": {
        "directcopy": {100: Figure(84.6, _REPLICATION)},
        "directpred": _at_paper_epochs(85.21, 88.88, 89.52),
        "directpred-freq5": _at_paper_epochs(84.93, 88.83, 89.56),
        "linear": _at_paper_epochs(84.49, 88.57, 89.33),
    },
    "paper-imagenet": {
        "directcopy": {100: Figure(68.8, _PAPER)},
        "directpred": {100: Figure(68.5, _PAPER)},
        "linear": {100: Figure(68.6, _PAPER)},
        "byol": {100: Figure(66.5, _PAPER)},
    },
}

# Recipe -> the training images and the classes of its data set.
_DATA_SETS = {
    "paper-cifar10": (50_000, 10),
    "paper-cifar100": (50_000, 100),
    "paper-stl10": (105_000, 10),
    "paper-imagenet": (1_281_167, 1000),
}


def recipe_for(collection: Collection) -> str | None:
    """Return the paper's recipe for this data, if it has the shape of one of the paper's data sets."""
    shape = (len(collection.training()), len(collection.classes))
    return next((recipe for recipe, expected in _DATA_SETS.items() if expected == shape), None)


def figures(request: Request, collection: Collection) -> dict[str, dict[int, Figure]]:
    """Return the published figures that apply: those for the original files and an unchanged recipe."""
    recipe = request.settings.recipe
    original = recipe == "paper-imagenet" or "#" in collection.paths[0]  # rows, not a JPEG copy
    if not (original and recipe_for(collection) == recipe):
        return {}
    return {
        name: by_epoch
        for name, by_epoch in PUBLISHED.get(recipe, {}).items()
        if _is_unchanged(request.but(STUDIES["methods"][name]).settings, STUDIES["methods"][name])
    }


def _is_unchanged(s: Settings, method: Layer) -> bool:
    ours, theirs = flat(s), flat(resolve({"recipe": s.recipe} | method))
    free = {*MAY_CHANGE, "seed", "log_every"}
    if s.recipe != "paper-imagenet":  # elsewhere the paper's batch norm sees the whole batch
        free.remove("accumulate")
    if ours["schedule"] == "constant" and ours["epochs"]:  # then a shorter run is the start of a longer one
        free.add("epochs")
    return all(ours[name] == theirs[name] for name in ours.keys() - free)
