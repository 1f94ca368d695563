"""One offline page, from what was found."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from directcopy import __version__
from directcopy.core import progress
from directcopy.core.config.schema import Settings, flat
from directcopy.core.shell import quote
from directcopy.data import Collection, Skipped
from directcopy.data.preprocess import shown_bands
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.model import Model
from directcopy.tasks.drawing.thumbnails import SIDE, Thumbnails, as_picture, data_uri
from directcopy.tasks.evaluate.evaluation import caveats
from directcopy.tasks.report import charts
from directcopy.tasks.report.headline import Evidence, headline
from directcopy.tasks.report.overview import Overview

_COPIES_LISTED = 500
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d62728", "#9467bd"),
    *("#56b4e9", "#8c564b", "#f781bf", "#bcbd22", "#333333"),
)


class Direction(NamedTuple):
    """One of the adapter's directions, with the images at its two ends."""

    kept: bool
    rho: float
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class ShownImages:
    """The images that the page shows, and what was learned about them."""

    embedded: Embeddings
    total: int  # how many they were drawn from
    own: bool  # whether they are the run's
    compared: bool  # whether another encoder, the start, embedded them too
    overview: Overview
    views: dict[int, np.ndarray]  # by row: uint8 (views, H, W, C)
    directions: list[Direction]


@dataclass(frozen=True)
class Findings:
    model: Model
    untouched: bool  # whether the encoder is its own start
    evidence: Evidence
    images: ShownImages | None
    missing: str = ""  # why there are no images
    quick: bool = False
    about: dict[str, Any] = field(default_factory=dict)
    settings: Settings | None = None  # of a trained run
    adaptation: dict[str, Any] | None = None  # of an adapted one
    metrics: charts.Metrics = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


class CopyGroup(NamedTuple):
    rows: list[int]
    identical: bool
    leaks: bool  # it has both training and held-out images
    mixed: bool  # it has more than one label


def draw_page(findings: Findings) -> str:
    model, metrics, images, adaptation = (
        findings.model,
        findings.metrics,
        findings.images,
        findings.adaptation,
    )
    settings = flat(findings.settings) if findings.settings else adaptation["settings"] if adaptation else {}
    content = {
        "version": __version__,
        "name": model.run.path.resolve().name if model.run else model.name,
        "run": quote(str(model.run.path) if model.run else model.name),
        "encoder": model.encoder,
        "bands": shown_bands(model.encoder.channels),
        "last": metrics[-1] if metrics else {},
        "ranks": charts.readings(metrics, "effective_rank")[1],
        "listed": {key: _written(value) for key, value in settings.items() if value is not None},
        "headline": headline(findings.about, metrics, findings.untouched, findings.evidence),
        "loss": charts.history_chart(metrics, "loss", "loss"),
        "rank": charts.history_chart(metrics, "effective_rank", "effective rank", from_zero=True),
        "spectrum": charts.spectrum_chart(metrics),
        "rho": adaptation and adaptation["rho"] and charts.rho_chart(adaptation["rho"], adaptation["kept"]),
        "few_labels": charts.few_label_chart(findings.evidence.result),
        "seen": images and images.overview,
        "count": len(images.embedded) if images else 0,
    }
    if images:
        collection = images.embedded.collection
        content |= {
            "collection": collection,
            "thumbnail": Thumbnails(collection, model.encoder.format),
            "views": {row: [_view_uri(view) for view in views] for row, views in images.views.items()},
            "copies": [
                _copy_group(rows, images.embedded) for rows in images.overview.copies[:_COPIES_LISTED]
            ],
            "legend": _legend(collection),
        }
    return _render(vars(findings) | content)


def _view_uri(view: np.ndarray) -> str:
    picture = as_picture(view)
    picture.thumbnail((SIDE, SIDE))
    return data_uri(picture)


def _copy_group(rows: list[int], embedded: Embeddings) -> CopyGroup:
    return CopyGroup(
        rows,
        identical=len(set(embedded.digests[rows].tolist())) == 1,
        leaks=len(set(np.isin(embedded.collection.splits[rows], ("val", "test")).tolist())) > 1,
        mixed=len(set(embedded.collection.labels[rows].tolist()) - {-1}) > 1,
    )


def _legend(collection: Collection) -> dict[str, str]:
    """Return each class's colour, or nothing if there are no classes or too many to tell apart."""
    names = [collection.classes[label] for label in np.unique(collection.labels) if label >= 0]
    return dict(zip(names, _COLOURS, strict=False)) if 2 <= len(names) <= len(_COLOURS) else {}


def _written(value: object) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_written, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _legible(value: object) -> object:
    return progress.legible(value, "") if isinstance(value, str) and not isinstance(value, Markup) else value


def _render(content: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_legible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, places=0: f"{value:,.{places}f}"
    environment.filters |= {"counted": progress.counted, "duration": progress.duration}
    environment.globals["caveats"] = caveats
    return environment.get_template("page.html").render(content)
