"""A class for every image from a few dozen labels, by DirectCopy (Wang, Chen, Du, Tian 2021).

    >>> encoder = directcopy.adapt("photos/", out="adapted")
    >>> result = directcopy.classify(encoder, "photos/", labels="labelled/")

Each command is a function, with its flags as keywords. A function writes a file only if it is told where.
Wrong input raises `InputError`. The examples assume a folder like that of docs/guide.md: `photos/` holds
images without labels, `labelled/` has a folder for each class, and `run` is what `adapt` wrote.

Most functions share these arguments:
    model: A run folder, an `encoder.safetensors` file, a pretrained model's name, or an `Encoder`.
    data: Anything in docs/data.md, such as a folder, or else images in memory: a list of paths, PIL images or
        arrays, one array or tensor, a torch `Dataset` or list of (image, label), or a Hugging Face `Dataset`.
        Images in memory are called "0", "1" and so on in results. Give them as they are, neither
        standardised nor randomly transformed, because each is read more than once.
    device: "auto", "cpu", "cuda", "cuda:1" or "mps".
    overwrite: Replace outputs that directcopy did not write, or that someone has changed. An input is never
        replaced.
    strict: Stop at an unreadable file instead of skipping it.
    quiet: Show no progress. Notes and warnings then go to the logger `directcopy`.
    flags: How to read the data, as in docs/commands.md: `tile`, `overlap`, `planes`, `every`, `include`,
        `exclude`, `columns`, `sample`, `size`, `resize` and `precision`. There is also `axes`, which says
        what the axes of an array are: "NHW" for several grey images, "CHW" for one in colour, and so on.

Without `axes`, two axes are one grey image, and four are several images with their bands first or last. Three
axes are one image (H, W, C) if the last is at most 4 or is the encoder's number of bands, or, with no
encoder, if the first two are equal and longer than the last. They are one image (C, H, W) if the first is the
encoder's number of bands, at least 2, and shorter than the last. Otherwise they are grey images (N, H, W). A
shape that could be either, such as (3, 32, 32), gets a warning, and is refused where there is no encoder.

The names in `__all__` and in `directcopy.theory.__all__` are public. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from directcopy.core.errors import CollapseError, InputError

if TYPE_CHECKING:
    from directcopy.data import read_image
    from directcopy.data.inspection import Audit
    from directcopy.encoder.embedding.embeddings import Embeddings
    from directcopy.encoder.encoder import Encoder
    from directcopy.method.predictors import DirectCopy, DirectPred, DirectSet
    from directcopy.page.label import label
    from directcopy.tasks.cache import CacheContents, cache
    from directcopy.tasks.check import check
    from directcopy.tasks.classify.classify import classify
    from directcopy.tasks.classify.distilling.distil import Distillation, distil
    from directcopy.tasks.classify.estimator import Classifier, Regressor
    from directcopy.tasks.classify.pick import pick
    from directcopy.tasks.classify.results import Classification, Picks
    from directcopy.tasks.embed.embed import embed, load
    from directcopy.tasks.embed.embedder import Embedder
    from directcopy.tasks.evaluate.evaluate import evaluate
    from directcopy.tasks.evaluate.evaluation import Evaluation
    from directcopy.tasks.evaluate.scores import Scores
    from directcopy.tasks.evaluate.studies.reproduce import reproduce
    from directcopy.tasks.explore.cluster import Clusters, cluster
    from directcopy.tasks.explore.duplicates.duplicates import Duplicates, duplicates
    from directcopy.tasks.explore.outliers import Outliers, outliers
    from directcopy.tasks.explore.similar import Match, similar
    from directcopy.tasks.export.export import export
    from directcopy.tasks.export.writing import Export
    from directcopy.tasks.fit.adapt import adapt
    from directcopy.tasks.fit.demo import Demo, demo
    from directcopy.tasks.fit.train import train
    from directcopy.tasks.report.report import Report, report
    from directcopy.tasks.segment.masks import Segmentation
    from directcopy.tasks.segment.objects.count import Counts, count
    from directcopy.tasks.segment.segment import segment

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "CacheContents",
    "Classification",
    "Classifier",
    "Clusters",
    "CollapseError",
    "Counts",
    "Demo",
    "DirectCopy",
    "DirectPred",
    "DirectSet",
    "Distillation",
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
    "Regressor",
    "Report",
    "Scores",
    "Segmentation",
    "adapt",
    "cache",
    "check",
    "classify",
    "cluster",
    "count",
    "demo",
    "distil",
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
    "data": ("read_image",),
    "data.inspection": ("Audit",),
    "encoder.embedding.embeddings": ("Embeddings",),
    "encoder.encoder": ("Encoder",),
    "method.predictors": ("DirectCopy", "DirectPred", "DirectSet"),
    "page.label": ("label",),
    "tasks.cache": ("CacheContents", "cache"),
    "tasks.check": ("check",),
    "tasks.classify.classify": ("classify",),
    "tasks.classify.distilling.distil": ("Distillation", "distil"),
    "tasks.classify.estimator": ("Classifier", "Regressor"),
    "tasks.classify.pick": ("pick",),
    "tasks.classify.results": ("Classification", "Picks"),
    "tasks.embed.embed": ("embed", "load"),
    "tasks.embed.embedder": ("Embedder",),
    "tasks.evaluate.evaluate": ("evaluate",),
    "tasks.evaluate.evaluation": ("Evaluation",),
    "tasks.evaluate.scores": ("Scores",),
    "tasks.evaluate.studies.reproduce": ("reproduce",),
    "tasks.explore.cluster": ("Clusters", "cluster"),
    "tasks.explore.duplicates.duplicates": ("Duplicates", "duplicates"),
    "tasks.explore.outliers": ("Outliers", "outliers"),
    "tasks.explore.similar": ("Match", "similar"),
    "tasks.export.export": ("export",),
    "tasks.export.writing": ("Export",),
    "tasks.fit.adapt": ("adapt",),
    "tasks.fit.demo": ("Demo", "demo"),
    "tasks.fit.train": ("train",),
    "tasks.report.report": ("Report", "report"),
    "tasks.segment.masks": ("Segmentation",),
    "tasks.segment.objects.count": ("Counts", "count"),
    "tasks.segment.segment": ("segment",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"directcopy.{home}"), name)
    raise AttributeError(f"module 'directcopy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
