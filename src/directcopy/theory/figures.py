"""One figure for each experiment. Closed forms are drawn in thin or dashed lines over the simulation."""

from dataclasses import replace

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from directcopy.theory.basins import Portrait
from directcopy.theory.closed_form import Prediction, predict
from directcopy.theory.downstream import DownstreamErrors
from directcopy.theory.flow import Flow
from directcopy.theory.network import Array
from directcopy.theory.phases import MAX_SIGMA2, PhaseMap
from directcopy.theory.samples import SampleErrors
from directcopy.theory.setting import COLLAPSE, NUISANCE, PROJECTION, UNSETTLED, Setting

BLUE, ORANGE = "#0072b2", "#d55e00"
COLOURS = {PROJECTION: "#56b4e9", NUISANCE: "#e69f00", COLLAPSE: "#999999", UNSETTLED: "#cc79a7"}
SYMBOLS = {"alpha": "α", "eta": "η", "sigma2": "σ²", "delta": "δ", "eps": "ε", "dim": "d", "rank": "r"}


def _figure(title: str, setting: Setting, varied: tuple[str, ...] = (), width: float = 7) -> Figure:
    parts = [
        f"{symbol} = {getattr(setting, name):g}" for name, symbol in SYMBOLS.items() if name not in varied
    ]
    if setting.layers > 1:
        parts.append(f"{setting.layers} layers")
    if setting.augmented:
        parts.append("F from the views")
    figure = Figure(figsize=(width, 4.4), layout="constrained")
    figure.suptitle(f"{title}\n{', '.join(parts)}", fontsize=11)
    return figure


def _regime_keys(regimes: list[list[str]]) -> list[Patch]:
    return [
        Patch(color=colour, label=regime)
        for regime, colour in COLOURS.items()
        if any(regime in row for row in regimes)
    ]


def draw_flow(setting: Setting, flow: Flow, prediction: Prediction) -> Figure:
    figure = _figure(f"Matrix flow: {flow.regime}", setting)
    axes = figure.subplots()
    axes.plot(flow.times, flow.path[:, 0], color=BLUE, lw=2.5, label="λ on S (invariant)")
    axes.plot(flow.times, flow.path[:, 1], color=ORANGE, lw=2.5, label="λ on B (nuisance)")
    axes.axhline(prediction.lambda_s, color="black", ls="--", lw=1, label="closed-form limits")
    axes.axhline(prediction.lambda_b, color="black", ls="--", lw=1)
    axes.set_xscale("symlog", linthresh=1)
    axes.set(
        xlabel="time t (logarithmic after 1)", ylabel="eigenvalue of W", xlim=(0, max(flow.times[-1], 1))
    )
    axes.legend()
    return figure


def draw_basins(portraits: list[Portrait]) -> Figure:
    figure = _figure("Fixed points and basins", portraits[0].setting, ("delta", "eps"), width=11)
    on_b, on_s, ends = figure.subplots(1, 3)
    shades = colormaps["viridis"](np.linspace(0, 0.8, len(portraits)))
    for row, (portrait, shade) in enumerate(zip(portraits, shades, strict=True)):
        for subspace, axes in enumerate((on_s, on_b)):
            label = f"ε = {portrait.setting.eps:g}"
            axes.plot(portrait.values, portrait.velocity[:, subspace], color=shade, lw=2.5, label=label)
            axes.plot(portrait.values, portrait.predicted_velocity[:, subspace], "k--", lw=0.8)
            if basin := portrait.basins[subspace]:
                axes.plot(basin.edge, 0, "o", color=shade, mfc="white", zorder=3, clip_on=False)
                axes.plot(basin.limit, 0, "o", color=shade, zorder=3)
        colours = [COLOURS[regime] for regime in portrait.regimes]
        ends.scatter(portrait.starts, [row] * len(colours), c=colours, marker="s", s=70)
        if (basin := portrait.predicted_basins[0]) and basin.edge:
            ends.vlines(basin.edge, row - 0.25, row + 0.25, color="black", ls="--", lw=1)
            ends.text(basin.edge, row + 0.15, "bad  ", ha="right", fontsize=9)
            ends.text(basin.edge, row + 0.15, "  good", ha="left", fontsize=9)

    # The curves plunge beyond λ₊, and it is the part around zero that matters.
    velocities = np.array([portrait.velocity for portrait in portraits])
    height = 1.3 * max(velocities.max(), np.abs(velocities[0, :, 0]).max() / 3)
    for axes, title in ((on_b, "on B (nuisance)"), (on_s, "on S (invariant)")):
        axes.axhline(0, color="grey", lw=0.6)
        axes.set(title=title, xlabel="λ", ylabel="dλ/dt", xlim=(0, portraits[0].values[-1]))
        axes.set_ylim(-1.5 * height, height)
    ends.set_yticks(range(len(portraits)), [f"{portrait.setting.eps:g}" for portrait in portraits])
    ends.set(title="where each start ends", xlabel="δ", ylabel="ε", ylim=(-0.5, len(portraits) - 0.5))
    keys = [
        *on_s.get_legend_handles_labels()[0],
        Line2D([], [], color="black", ls="--", lw=1, label="closed form"),
        Line2D([], [], color="black", ls="", marker="o", mfc="white", label="unstable"),
        Line2D([], [], color="black", ls="", marker="o", label="stable"),
        *_regime_keys([portrait.regimes for portrait in portraits]),
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=min(len(keys), 9), fontsize=9, frameon=False
    )
    return figure


def draw_phases(phases: PhaseMap) -> Figure:
    figure = _figure("Simulated outcome", phases.setting, ("eta", "sigma2"))
    axes = figure.subplots()
    cells = [[list(COLOURS).index(regime) for regime in row] for row in phases.regimes]
    palette = ListedColormap(list(COLOURS.values()))
    axes.pcolormesh(phases.sigma2s, phases.etas, cells, cmap=palette, vmin=-0.5, vmax=len(COLOURS) - 0.5)
    axes.set(xlabel="augmentation variance σ²", ylabel="weight decay η", ylim=axes.get_ylim())
    sigma2s = np.linspace(0, MAX_SIGMA2, 200)
    window = [predict(replace(phases.setting, sigma2=float(sigma2))).window for sigma2 in sigma2s]
    edge, _ = axes.plot(sigma2s, window, "k--", lw=1.5, label="closed-form window")
    figure.legend(handles=[*_regime_keys(phases.regimes), edge], loc="outside right center", frameon=False)
    return figure


def _quartiles(axes: Axes, sizes: list[int], errors: Array, colour: str, label: str) -> None:
    low, median, high = np.percentile(errors, [25, 50, 75], axis=1)
    axes.fill_between(sizes, low, high, color=colour, alpha=0.2, lw=0)
    axes.plot(sizes, median, "o-", color=colour, lw=2, label=label)


def draw_samples(result: SampleErrors) -> Figure:
    figure = _figure("Gradient descent on n samples (median and quartiles)", result.setting)
    axes = figure.subplots()
    _quartiles(axes, result.sizes, result.errors, BLUE, "simulated")
    guide = result.medians[-1] * np.sqrt(result.sizes[-1] / np.array(result.sizes))
    axes.plot(result.sizes, guide, "k--", lw=1, label="1/√n, through the last point")
    axes.set(
        xscale="log", xlabel="unlabelled samples n", ylabel="spectral distance from the closed-form limit"
    )
    axes.set_yscale("log" if result.errors.min() > 0 else "linear")
    axes.legend()
    return figure


def draw_downstream(result: DownstreamErrors) -> Figure:
    figure = _figure("Ridge regression (median and quartiles)", result.setting)
    axes = figure.subplots()
    _quartiles(axes, result.sizes, result.raw, ORANGE, "raw inputs")
    _quartiles(axes, result.sizes, result.learned, BLUE, "learned representation")
    dim = result.setting.dim
    if result.sizes[0] < dim:
        sizes = np.geomspace(result.sizes[0], min(dim, result.sizes[-1]), 300)
        axes.plot(sizes, np.sqrt(np.maximum(1 - sizes / dim, 0)), "k:", lw=1, label="raw floor √(1 − n/d)")
    axes.axhline(result.learned_floor, color="black", ls="--", lw=1, label="ridge bias ρ/(1 + ρ)")
    axes.set(
        xscale="log", xlabel="labelled samples n", ylabel="distance from the true weights", ylim=(0, None)
    )
    axes.legend()
    return figure
