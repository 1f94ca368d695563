"""`report`: gather what the page shows.

`report` uses all images, or a seeded 100,000. `train` and `demo` write a quick page from at most 2,000, and
fewer for a costly backbone. It compares images at the size that training stored, and leaves out the search
for cropped and mirrored copies. `adapt` writes a quick page from 500 images, with no comparison.

The verdict comes from the first of these that there is: labels in the DATA that was named, an earlier `eval`
of these very weights, labels in the run's own data, or else the run's health alone.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch

from directcopy.adapting.pairs import Views
from directcopy.core import progress
from directcopy.core.config.schema import Settings
from directcopy.core.device import pick_device
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.launch import is_first_process
from directcopy.core.outputs import OutputFolder, Outputs
from directcopy.core.process_group import ALONE
from directcopy.core.shell import quote
from directcopy.core.sizes import area, aspect
from directcopy.data import Collection, Data, Skipped, load_pixels
from directcopy.data.labels.class_folders import with_record
from directcopy.data.preprocess import prepare_all
from directcopy.data.sources.memory import SOURCE, of_pixels
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder, content_key, multiplications, with_adapter
from directcopy.encoder.file import linear_layer, read_encoder
from directcopy.encoder.model import Model, ModelLike, open_model
from directcopy.encoder.run_folder import ADAPTATION, ENCODER, EVALUATION, METRICS, REPORT, SKIPPED, RunFolder
from directcopy.method.views.batch import make_views
from directcopy.method.views.draws import draw
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.evaluate.evaluate import compare, embed_both, flaws
from directcopy.tasks.evaluate.evaluation import Evaluation, sentence
from directcopy.tasks.evaluate.leaks import folds_of
from directcopy.tasks.explore.duplicates.groups import copy_groups
from directcopy.tasks.report.overview import overview, tells_apart
from directcopy.vectors.arrays import seeded_rows

if TYPE_CHECKING:
    from directcopy.tasks.report.headline import Evidence
    from directcopy.tasks.report.page import Direction

MOST_IMAGES, MOST_QUICK_IMAGES = 100_000, 2_000  # searching them takes more than linear time
_FEWEST_QUICK_IMAGES = 4
_QUICK_MULTIPLICATIONS = {"cpu": 7e10, "mps": 5e11, "cuda": 5e12}  # per encoder: a few seconds
_MAP_POINTS, _QUICK_MAP_POINTS = 1000, 500
_VIEWED_IMAGES, _VIEWS = 4, 6
_SIGNATURE = b": directcopy report</title>"


@dataclass(frozen=True)
class Report:
    """The page that `report` made.

    Attributes:
        html: The whole page, with its pictures inside.
        path: Where it was written, or None.

    Example:
        >>> "<html" in directcopy.report("run", "next-week/").html
        True
    """

    html: str = field(repr=False)
    path: Path | None  # where it was written


def report(
    model: ModelLike,
    data: Data = None,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Report:
    """Make one web page, which needs no network, on what an encoder makes of some images.

    Args:
        model: The encoder. See `help(directcopy)`.
        data: The images, with or without labels. By default the run's own; if those are gone, the page keeps
            the curves, the settings and the last `eval`, and says what is missing.
        out: The .html file to write.
        overwrite, device, quiet, flags: See `help(directcopy)`.

    Returns:
        The `Report`.

    Example:
        >>> directcopy.report("run", "next-week/", out="page.html").path.name
        'page.html'
    """
    outputs = Outputs(overwrite)
    with open_context(model, device, False, quiet, flags, outputs) as context:
        run, path = context.model.run, None if out is None else user_path(out)
        if run is None and data is None:
            raise InputError(
                f"{context.model.name} is no run, so it has no images of its own. Name some as DATA."
            )
        folder = None
        if run and path and path.resolve() == (run.path / REPORT).resolve():
            (folder := _report_folder(run, outputs)).claim([REPORT])
        else:
            outputs.claim(path, (".html", ".htm"))
        sample, missing = None, ""
        source = str(run.about().get("data", "")) if run and data is None else data
        try:
            whole = with_record(context.open(source))
            chosen = whole.select(seeded_rows(len(whole), MOST_IMAGES))
            embedded = context.embed(chosen, judging=True)
            sample = embedded, len(whole) if len(chosen) < len(whole) else len(embedded)
        except InputError as error:
            if data is not None:
                raise
            there = os.path.exists(source)  # noqa: PTH110  (Path's own raises in another user's home)
            gone = "were given from Python." if source == str(SOURCE) else f"are not at {source} now."
            missing = "The run's images " + (f"cannot be read: {error}" if there else gone)
            progress.warn(f"{missing} To show them, run: directcopy report {quote(str(model))} DATA")
        html = _page(context, sample, context.model.start(), named=data is not None, missing=missing)
        if path and context.group.first:
            folder.write_text(REPORT, html) if folder else outputs.write_text(path, html)
        return Report(html, path)


def write_quick_report(run: RunFolder, collection: Collection) -> None:
    """Write a trained run's report from a sample of its stored pixels, so that nothing is decoded again."""
    if not (is_first_process() and (s := run.settings()).report):
        return
    with _sparing_the_run():
        device = pick_device(s.device)
        context = Context(open_model(run.path, device), device, ALONE)
        encoder = context.encoder
        with progress.listening(progress.Silence()):  # training has warned of the skipped files
            pixels = load_pixels(collection.training(), s.stored_size, encoder.format)
        cost = multiplications(encoder, encoder.channels, encoder.size) + 1000 * area(
            encoder.size
        )  # and reading it
        affordable = max(_FEWEST_QUICK_IMAGES, int(_QUICK_MULTIPLICATIONS[device.type] / cost))
        rows = seeded_rows(len(pixels), min(MOST_QUICK_IMAGES, affordable))
        embedded = context.embed(of_pixels(pixels, rows, collection.source), judging=True)
        _report_folder(run, Outputs()).write_text(
            REPORT, _page(context, (embedded, len(pixels)), context.model.start(), quick=True)
        )


def write_adapted_report(run: RunFolder, encoder: Encoder, embedded: Embeddings | None, total: int) -> None:
    """Write an adapted run's report from images that are embedded already, with no comparison."""
    with _sparing_the_run():
        saved, _ = read_encoder(run.file(ENCODER))  # so that the next command finds the vectors by that file
        context, sample = Context(Model(run.path.name, encoder, run, saved), encoder.device, ALONE), None
        if embedded:
            some = embedded.collection.select(seeded_rows(len(embedded), _QUICK_MAP_POINTS))
            sample = context.embed(replace(some, labels=np.full(len(some), -1))), total
        _report_folder(run, Outputs()).write_text(REPORT, _page(context, sample, None, quick=bool(sample)))


def _report_folder(run: RunFolder, outputs: Outputs) -> OutputFolder:
    """Return the run's folder as a folder of outputs, so that its report is recognised on any machine."""
    folder, page = outputs.folder(run.path), run.path / REPORT
    if page.is_file() and _SIGNATURE in page.read_bytes():
        folder.adopt([REPORT])
    return folder


@contextmanager
def _sparing_the_run() -> Iterator[None]:
    """Turn a failure to write the report into a warning, since the run itself has finished."""
    try:
        yield
    except (InputError, OSError) as error:
        progress.warn(f"The run is saved, but its report is not: {error}")


def _page(
    context: Context,
    sample: tuple[Embeddings, int] | None,
    start: Encoder | None,
    named: bool = False,
    missing: str = "",
    quick: bool = False,
) -> str:
    """Return the page's HTML. `sample` holds some images, and how many they were drawn from."""
    from directcopy.tasks.report.headline import Evidence
    from directcopy.tasks.report.page import Findings, ShownImages, draw_page

    stored = _stored_facts(context.model.run) if context.model.run else {}
    images = both = None
    if sample:
        after, before = both = embed_both(context, sample[0], start or context.encoder)
        stored["skipped"] = list(dict.fromkeys([*stored.get("skipped", ()), *after.skipped]))
        copies = copy_groups(after, context.encoder.format, crops=not quick and tells_apart(after.stored))
        points = _QUICK_MAP_POINTS if quick else _MAP_POINTS
        with progress.task("Drawing the report", 1):
            images = ShownImages(
                after,
                sample[1],
                own=not named or str(after.collection.source) == stored.get("about", {}).get("data"),
                compared=before is not after,
                overview=overview(
                    after.stored, before.stored, after.digests, list(map(list, copies)), points
                ),
                views=_views(context, after.collection, stored.get("settings"), stored.get("adaptation")),
                directions=_directions(context, after.collection, stored.get("adaptation")),
            )
    untouched = content_key(start) == content_key(context.encoder) if start else not context.encoder.adapter
    evidence = _evidence(context, both, named) if start else Evidence(None, "no labels")
    return draw_page(Findings(context.model, untouched, evidence, images, missing, quick, **stored))


def _stored_facts(run: RunFolder) -> dict[str, Any]:
    files = run.existing()
    return {
        "about": run.about(),
        "settings": None if ADAPTATION in files else run.settings(),
        "adaptation": run.read_json(ADAPTATION) if ADAPTATION in files else None,
        "metrics": run.metrics() if METRICS in files else [],
        "skipped": [Skipped(**each) for each in run.read_json(SKIPPED)] if SKIPPED in files else [],
    }


def _evidence(context: Context, both: tuple[Embeddings, Embeddings] | None, named: bool) -> "Evidence":
    """Choose the verdict's evidence: labels that the user `named`, an earlier `eval`, or any labels."""
    from directcopy.tasks.report.headline import Evidence

    stored = _earlier_evaluation(context)
    if stored and not (named and both):
        return stored
    if not both:
        return Evidence(None, "no images")
    try:
        folds = folds_of(both[0])
    except InputError:
        return stored or Evidence(
            None, "too few labels" if len(both[0].collection.classes) > 1 else "no labels"
        )
    return Evidence(compare(context, *both, folds), "images", flaws(context, both[0], folds))


def _earlier_evaluation(context: Context) -> "Evidence | None":
    from directcopy.tasks.report.headline import Evidence

    run = context.model.run
    if not run or EVALUATION not in run.existing():
        return None
    try:
        stored = run.read_json(EVALUATION)
        result = Evaluation.from_dict(stored)
        sentence(result)
    except (InputError, KeyError, TypeError):
        progress.warn(f"{run.path / EVALUATION} is damaged, so the report leaves it out. Run `eval` again.")
        return None
    if "encoder" in stored and stored["encoder"] != content_key(
        context.encoder
    ):  # of weights that have since changed
        return None
    return Evidence(result, "eval", data=stored.get("data", ""))


def _views(
    context: Context, collection: Collection, s: Settings | None, adaptation: dict[str, Any] | None
) -> dict[int, np.ndarray]:
    """Return random views of a few images, drawn as the run drew them."""
    if not (s or adaptation):
        return {}
    format, size = context.encoder.format, context.encoder.size
    views = (
        [Views(adaptation["settings"]["augment"], size, format.rgb, seed) for seed in range(_VIEWS)]
        if adaptation
        else []
    )
    rows = seeded_rows(len(collection), _VIEWED_IMAGES)
    prepared = prepare_all(collection.select(rows), s.stored_size if s else views[0].source_size, format)
    if not len(images := torch.from_numpy(prepared.images)):
        return {}
    if s:
        draws = draw(
            s.augment, s.seed, 0, _VIEWS, prepared.aspects(format) / aspect(s.view_size), s.stored_size
        )
        drawn = make_views(images, torch.from_numpy(draws), s.augment, s.view_size, format.rgb)
    else:
        drawn = torch.stack([view(images, prepared.digests) for view in views])
    by_image = drawn.mul(255).round().clamp(0, 255).byte().permute(1, 0, 3, 4, 2).numpy()
    return dict(zip(rows[prepared.readable].tolist(), by_image, strict=True))


def _directions(
    context: Context, collection: Collection, adaptation: dict[str, Any] | None
) -> list["Direction"]:
    from directcopy.tasks.report.page import Direction

    if not (adaptation and (shown := adaptation["directions"])):
        return []
    axes = torch.tensor([each["axis"] for each in shown])
    measuring = with_adapter(context.encoder, linear_layer(axes, torch.zeros(len(axes))))
    orders = (
        replace(context, group=ALONE).embed(collection, measuring, judging=True).vectors.argsort(axis=0).T
    )
    return [
        Direction(each["kept"], each["rho"], order[:6], order[::-1][:6])
        for each, order in zip(shown, orders, strict=True)
    ]
