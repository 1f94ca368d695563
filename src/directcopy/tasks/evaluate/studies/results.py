"""A study's results as `results.csv`, `results.md` and `results.png`."""

import csv
import io
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure as Plot

from directcopy.core.config.choices import BUDGETS
from directcopy.core.config.schema import Settings
from directcopy.core.errors import InputError
from directcopy.core.outputs import OutputFolder, Outputs
from directcopy.tasks.evaluate.studies.definitions import PAPER_EPOCHS
from directcopy.tasks.evaluate.studies.published import Figure
from directcopy.tasks.evaluate.studies.record import is_study
from directcopy.tasks.evaluate.studies.trial import PEEKING

Row = dict[str, Any]
Figures = dict[str, dict[int, Figure]]

FILES = ("results.csv", "results.md", "results.png")
_TITLES = {"linear": "linear", "knn": "kNN", PEEKING: "paper's probe (peeks at the test set)"}


class Results(NamedTuple):
    rows: list[Row]
    markdown: str


def claim(out: Path) -> OutputFolder:
    """Return the study's folder, or refuse it if someone has changed its results."""
    folder = Outputs().folder(out)
    if is_study(out):
        folder.adopt(FILES)
    for name in FILES:
        try:
            folder.claim([name])
        except InputError as error:  # whose advice, --overwrite, would discard the runs too
            raise InputError(f"{out / name} is not as this study wrote it. Move it elsewhere.") from error
    return folder


def write(
    out: Path, study: str, s: Settings, settings: list[str], rows: list[Row], figures: Figures
) -> Results:
    rows = [
        row | {f"published_epoch{e}": f.accuracy for e, f in _reached(figures, row["setting"], [row]).items()}
        for row in sorted(rows, key=lambda row: (settings.index(row["setting"]), row["seed"]))
    ]
    folder, table = claim(out), io.StringIO()
    columns = ["setting", "seed", "status", "linear", "knn", *(name for row in rows for name in row)]
    writer = csv.DictWriter(table, list(dict.fromkeys(columns)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    folder.write_text("results.csv", table.getvalue())

    groups = {name: runs for name in settings if (runs := [row for row in rows if row["setting"] == name])}
    budget = next((f", {getattr(s, name):g} {name}" for name in BUDGETS if getattr(s, name) is not None), "")
    title = f"{study}: {s.recipe}{f', {s.backbone}' if s.recipe != 'auto' else ''}{budget}"
    markdown = _markdown(title, groups, figures)
    folder.write_text("results.md", markdown)
    with folder.writing("results.png") as partial:
        _plot(title, groups, figures).savefig(partial, dpi=110)
    return Results(rows, markdown)


def _reached(figures: Figures, setting: str, rows: list[Row]) -> dict[int, Figure]:
    """Return the published figures for the epochs that these runs got to."""
    return {
        e: f for e, f in figures.get(setting, {}).items() if any(f"linear_epoch{e}" in row for row in rows)
    }


def _values(rows: list[Row], column: str) -> list[float]:
    return [row[column] for row in rows if row.get(column) is not None]


def _mean_std(values: list[float], digits: int = 2) -> str:
    if not values:
        return "–"
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.{digits}f}{spread}"


def _markdown(title: str, groups: dict[str, list[Row]], figures: Figures) -> str:
    rows = [row for runs in groups.values() for row in runs]
    columns = {name: heading for name, heading in _TITLES.items() if name != PEEKING or _values(rows, name)}
    for epoch in PAPER_EPOCHS:
        for name, heading in {
            "linear": "linear",
            PEEKING: _TITLES[PEEKING],
            "published": "published",
        }.items():
            if _values(rows, f"{name}_epoch{epoch}"):
                columns[f"{name}_epoch{epoch}"] = f"{heading}, epoch {epoch}"
    lines = [["setting", "seeds", *columns.values(), "effective rank", "collapsed or diverged"]]
    lines.append(["---"] * len(lines[0]))
    for setting, runs in groups.items():
        cells = [_mean_std(_values(runs, c)[: 1 if c.startswith("published") else None]) for c in columns]
        failed = sum(row["status"] != "finished" for row in runs)
        lines.append(
            [setting, str(len(runs)), *cells, _mean_std(_values(runs, "effective_rank"), 1), str(failed)]
        )
    sources: dict[str, list[str]] = {}
    for setting, runs in groups.items():
        for source in {figure.source for figure in _reached(figures, setting, runs).values()}:
            sources.setdefault(source, []).append(setting)
    notes = [f"Published figures for {', '.join(names)}: {source}." for source, names in sources.items()]
    return "\n".join(
        [
            f"# {title}\n",
            *(f"| {' | '.join(line)} |" for line in lines),
            "\nTop-1 test accuracy in percent, mean ± standard deviation over the seeds that finished.",
            *(notes or ["No published figure has this data, network and budget."]),
            "",
        ]
    )


def _plot(title: str, groups: dict[str, list[Row]], figures: Figures) -> Plot:
    plot = Plot(figsize=(7, 1.6 + 0.45 * len(groups)), layout="constrained")
    axes = plot.subplots()
    for place, (setting, runs) in enumerate(groups.items()):
        values = _values(runs, "linear")
        if values:
            axes.plot(values, [place] * len(values), "o", color="tab:blue", alpha=0.45, label="one seed")
            axes.plot(statistics.fmean(values), place, "|", color="tab:blue", ms=18, mew=2, label="mean")
        for epoch, figure in _reached(figures, setting, runs).items():
            if epoch == int(runs[0]["epochs"]):
                axes.plot(figure.accuracy, place, "D", color="tab:orange", label="published")
        if failed := [row["status"] for row in runs if row["status"] != "finished"]:
            where = axes.get_yaxis_transform()
            axes.text(
                0.01, place, f"{len(failed)} {failed[0]}", color="tab:red", va="center", transform=where
            )
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set(title=title, xlabel="linear probe, test accuracy (%)", ylim=(len(groups) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    if legend := {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}:
        plot.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False)
    return plot
