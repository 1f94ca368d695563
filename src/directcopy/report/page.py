"""From a run folder to its `report.html`."""

import os
import shlex
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from directcopy import __version__, progress
from directcopy.artifacts.encoder import same_weights
from directcopy.artifacts.run_folder import METRICS, REPORT, SKIPPED, RunFolder
from directcopy.config.schema import Settings, flat
from directcopy.data import Skipped
from directcopy.errors import InputError
from directcopy.files import require_writable, write_text
from directcopy.report import curves
from directcopy.report.atlas import draw_atlas
from directcopy.report.gallery import Gallery, embedded, full_sample, quick_sample
from directcopy.report.neighbours import before_and_after
from directcopy.report.oddities import find_oddities
from directcopy.report.pictures import sample_views, shown_bands
from directcopy.report.search import unit
from directcopy.report.verdict import find_evidence, give_verdict
from directcopy.runtime.device import pick_device, tune_process

_MAP_POINTS, _QUICK_MAP_POINTS = 1000, 500


def write_report(
    run: RunFolder, data: str | Path | None = None, *, quick: bool = False, device: str = "auto"
) -> Path:
    """Write the run's page and return its path. Nothing else in the run changes.

    Args:
        data: The images to show. By default the run's own, if they are still where they were.
        quick: Look at a small sample of the training split only, as at the end of `train`.

    Raises:
        InputError: The run is damaged, the page cannot be written, or `data` is given and wrong.
    """
    path, chosen = run.path / REPORT, pick_device(device)
    about, s = run.about(), run.settings()
    metrics = run.metrics() if METRICS in run.existing() else []
    skipped = [Skipped(**each) for each in run.read_json(SKIPPED)] if SKIPPED in run.existing() else []
    require_writable(path)
    tune_process(chosen)
    trained, start = run.encoder().to(chosen), run.start().to(chosen)

    gallery, source = None, about.get("data", "") if data is None else data
    try:
        sample = quick_sample(source, trained, s.stored_size) if quick else full_sample(source, trained)
    except InputError as error:
        if data is not None:
            raise
        there = os.path.exists(source)  # noqa: PTH110  (Path's own raises in another user's home)
        missing = "The run's images " + (f"cannot be read: {error}" if there else f"are not at {source} now.")
        progress.warn(f"{missing} To show them, run: directcopy report {shlex.quote(str(run.path))} DATA")
    else:
        gallery, missing = embedded(sample, trained, start), ""
        skipped = list(dict.fromkeys([*skipped, *sample.pixels.skipped]))

    untouched = same_weights(trained, start)
    evidence = find_evidence(run, gallery, data is not None and not quick, chosen)
    page = _render(
        version=__version__,
        name=run.path.resolve().name,
        run=shlex.quote(str(run.path)),
        about=about,
        last=metrics[-1] if metrics else {},
        ranks=curves.readings(metrics, "effective_rank")[1],
        s=s,
        settings={key: _written(value) for key, value in flat(s).items() if value is not None},
        encoder=trained,
        bands=shown_bands(trained.channels),
        untouched=untouched,
        quick=quick,
        missing=missing,
        gallery=gallery,
        evidence=evidence,
        verdict=give_verdict(about, metrics, untouched, evidence),
        loss=curves.history_chart(metrics, "loss", "loss"),
        rank=curves.history_chart(metrics, "effective_rank", "effective rank", from_zero=True),
        spectrum=curves.spectrum_chart(metrics),
        few_labels=curves.few_label_chart(evidence.result),
        skipped=skipped,
        **_pictures(gallery, s, trained.format.rgb, quick),
    )
    write_text(path, page)
    return path


def _pictures(gallery: Gallery | None, s: Settings, rgb: bool, quick: bool) -> dict[str, Any]:
    """The sections that need images."""
    found: dict[str, Any] = dict.fromkeys(("views", "neighbours", "atlas", "oddities"))
    if gallery is None:
        return found | {"distinguishes": True}
    distinguishes = len(gallery.pixels) == 1 or bool(np.ptp(unit(gallery.trained).numpy(), 0).max() > 1e-6)
    with progress.task("Drawing the report", 2) as task:
        found["views"] = sample_views(gallery.pixels, s, rgb)
        if distinguishes:
            found["neighbours"] = before_and_after(gallery)
            found["atlas"] = draw_atlas(gallery, _QUICK_MAP_POINTS if quick else _MAP_POINTS)
        task.advance()
        found["oddities"] = find_oddities(gallery, distinguishes)
    return found | {"distinguishes": distinguishes}


def _written(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_written, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _legible(value: object) -> object:
    """Spell out what a browser would drop or obey: control characters, and bytes that are not Unicode."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value

    def spelt(character: str) -> str:
        if "\udc80" <= character <= "\udcff":
            return f"\\x{ord(character) - 0xDC00:02x}"
        steers = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
        return ascii(character)[1:-1] if steers or unicodedata.category(character) == "Cc" else character

    return "".join(map(spelt, value))


def _render(**content: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_legible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, places=0: f"{value:,.{places}f}"
    environment.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}"
    environment.filters["duration"] = progress.duration
    return environment.get_template("page.html").render(content)
