"""Unlabeled images in, an image encoder out, by DirectCopy (Wang, Chen, Du, Tian 2021).

The names in `__all__` and in `directcopy.theory.__all__` are public. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from directcopy.errors import CollapseError, InputError

if TYPE_CHECKING:
    from directcopy.analysis.evaluation import Evaluation
    from directcopy.analysis.scores import Scores
    from directcopy.answers.clusters import Clusters
    from directcopy.answers.copies import Duplicates
    from directcopy.answers.outliers import Outliers
    from directcopy.answers.results import Classification, Picks
    from directcopy.api.adapt import adapt
    from directcopy.api.answers import cluster, duplicates, outliers
    from directcopy.api.classifier import Classifier
    from directcopy.api.classify import classify
    from directcopy.api.demo import Demo, demo
    from directcopy.api.embed import Match, embed, load, similar
    from directcopy.api.embedder import Embedder
    from directcopy.api.evaluate import evaluate
    from directcopy.api.export import export
    from directcopy.api.housekeeping import CacheContents, cache, check
    from directcopy.api.pick import pick
    from directcopy.api.report import Report, report
    from directcopy.api.segment import segment
    from directcopy.api.train import reproduce, train
    from directcopy.data import read_image
    from directcopy.data.audit import Audit
    from directcopy.embedding.embeddings import Embeddings
    from directcopy.encoder.encoder import Encoder
    from directcopy.exporting import Export
    from directcopy.nn.predictors import DirectCopy, DirectPred, DirectSet
    from directcopy.page.label import label
    from directcopy.segmenting.masks import Segmentation

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "CacheContents",
    "Classification",
    "Classifier",
    "Clusters",
    "CollapseError",
    "Demo",
    "DirectCopy",
    "DirectPred",
    "DirectSet",
    "Duplicates",
    "Embedder",
    "Embeddings",
    "Encoder",
    "Evaluation",
    "Export",
    "InputError",
    "Match",
    "Outliers",
    "Picks",
    "Report",
    "Scores",
    "Segmentation",
    "adapt",
    "cache",
    "check",
    "classify",
    "cluster",
    "demo",
    "duplicates",
    "embed",
    "evaluate",
    "export",
    "label",
    "load",
    "outliers",
    "pick",
    "read_image",
    "report",
    "reproduce",
    "segment",
    "similar",
    "train",
]

# Imported on first use, so that `--help` and `directcopy.theory` start without torch.
_HOMES = {
    "analysis.evaluation": ("Evaluation",),
    "analysis.scores": ("Scores",),
    "answers.clusters": ("Clusters",),
    "answers.copies": ("Duplicates",),
    "answers.outliers": ("Outliers",),
    "answers.results": ("Classification", "Picks"),
    "api.adapt": ("adapt",),
    "api.answers": ("cluster", "duplicates", "outliers"),
    "api.classifier": ("Classifier",),
    "api.classify": ("classify",),
    "api.demo": ("Demo", "demo"),
    "api.embed": ("Match", "embed", "load", "similar"),
    "api.embedder": ("Embedder",),
    "api.evaluate": ("evaluate",),
    "api.export": ("export",),
    "api.housekeeping": ("CacheContents", "cache", "check"),
    "api.pick": ("pick",),
    "api.report": ("Report", "report"),
    "api.segment": ("segment",),
    "api.train": ("reproduce", "train"),
    "data": ("read_image",),
    "data.audit": ("Audit",),
    "embedding.embeddings": ("Embeddings",),
    "encoder.encoder": ("Encoder",),
    "exporting": ("Export",),
    "nn.predictors": ("DirectCopy", "DirectPred", "DirectSet"),
    "page.label": ("label",),
    "segmenting.masks": ("Segmentation",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"directcopy.{home}"), name)
    raise AttributeError(f"module 'directcopy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
