"""`directcopy theory`: each experiment of the linear theory, printed beside its closed form."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from directcopy.cli.parser import Result, add_overwrite
from directcopy.core import progress
from directcopy.core.outputs import Outputs

if TYPE_CHECKING:
    from directcopy.theory import Prediction, Setting
    from directcopy.theory.closed_form import Basin

# The fields of `Setting`, whose module is too slow to import for `--help`.
_SETTING: dict[str, tuple[Any, str]] = {
    "alpha": (1.0, "the exponent of the predictor; 1 is DirectCopy, and 0.5 is DirectPred"),
    "eta": (0.15, "the weight decay"),
    "sigma2": (1.0, "the variance of the noise that views add to the nuisance B"),
    "delta": (0.8, "the weights start at delta times the identity"),
    "eps": (0.0, "what is added to the predictor's diagonal"),
    "layers": (1, "the depth of the linear network"),
    "augmented": (False, "set the predictor from the noisy views, as in appendix B.4"),
    "dim": (6, "the dimension of the input"),
    "rank": (3, "the dimension of the signal S"),
}
_AGREEMENT = 1e-3
JSON_KEYS = "setting and the figures that the experiment prints"


class _Outcome(NamedTuple):
    data: dict[str, Any]
    text: str
    drawn: list[Any]  # the arguments of the experiment's function in `figures`


def _flag(parser: argparse.ArgumentParser, name: str, default: Any, meaning: str) -> None:
    """Add a flag that takes the type of its default."""
    flag = f"--{name}"
    if default is False:
        parser.add_argument(flag, action="store_true", help=meaning)
        return
    many = isinstance(default, list)
    values = default if many else [default]
    parser.add_argument(
        flag,
        type=type(values[0]),
        nargs="+" if many else None,
        default=default,
        metavar="N" if isinstance(values[0], int) else "X",
        help=f"{meaning} (default: {' '.join(f'{value:g}' for value in values)})",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiments = parser.add_subparsers(dest="experiment", metavar="EXPERIMENT", required=True)

    def add(
        name: str, job: str, handler: Callable[..., _Outcome], without: Sequence[str] = (), **defaults: Any
    ) -> argparse.ArgumentParser:
        command = experiments.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        fields = [field for field in _SETTING if field not in without]
        for field in fields:
            default, meaning = _SETTING[field]
            _flag(command, field, defaults.get(field, default), meaning)
        _flag(command, "seed", 0, "the seed that draws S and any data")
        command.add_argument("--out", type=Path, metavar="FILE", help="draw a figure, as .png, .svg or .pdf")
        add_overwrite(command)
        command.set_defaults(experiment_handler=handler, fields=fields)
        return command

    flow = add("flow", "integrate the weights until they settle (Theorem 1)", _flow)
    _flag(flow, "max-time", 1e5, "give up at this time of the flow")

    basins = add(
        "basins", "find which starting weights learn, and how eps changes that", _basins, ["delta", "eps"]
    )
    _flag(basins, "eps", [0.0, 0.1, 0.3, 0.9], "the values of eps to compare")

    phases = add("phases", "find the outcome over a grid of eta and sigma2", _phases, ["eta", "sigma2"])
    _flag(phases, "grid", 16, "the number of cells along each axis")

    fixed = ["alpha", "eps", "layers", "augmented"]
    job = "run gradient descent on few or many unlabelled samples (Theorem 2)"
    samples = add("samples", job, _samples, fixed, eta=0.18)
    _flag(samples, "samples", [1000, 10_000, 100_000], "the numbers of unlabelled samples")
    _flag(samples, "trials", 50, "how many data sets of each size")
    _flag(samples, "lr", 0.1, "the step size")
    _flag(samples, "steps", 1500, "the number of steps")

    job = "find how many labels the learned representation saves (Theorem 3)"
    downstream = add("downstream", job, _downstream, fixed, dim=200, rank=5)
    _flag(downstream, "samples", [10, 25, 50, 100, 200, 400, 800], "the numbers of labelled samples")
    _flag(downstream, "trials", 50, "how many tasks of each size")
    _flag(downstream, "beta", 0.1, "the standard deviation of the labels' noise")
    _flag(downstream, "eps-hat", 1e-3, "learn until this close to the projection onto S")


def run(args: argparse.Namespace) -> Result:
    from directcopy.theory import Setting, figures

    setting = Setting(**{field: getattr(args, field) for field in args.fields})
    outputs = Outputs(args.overwrite)
    out = outputs.claim(args.out, (".png", ".svg", ".pdf"))
    data, text, drawn = args.experiment_handler(setting, args)
    data["setting"] = {field: getattr(setting, field) for field in args.fields} | {"seed": args.seed}
    if out:
        with outputs.writing(out) as partial:
            getattr(figures, f"draw_{args.experiment}")(*drawn).savefig(partial, dpi=100)
        data["figure"] = str(args.out)
        text += f"\nWrote {args.out}"
    return Result(data, text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _six(value: float) -> str:
    """Format a number with six decimals, and no minus sign on a zero."""
    return f"{value:z.6f}"


def _predicted(closed: Prediction) -> dict[str, Any]:
    return {"predicted_s": closed.lambda_s, "predicted_b": closed.lambda_b}


def _flow(setting: Setting, args: argparse.Namespace) -> _Outcome:
    from directcopy.theory import predict, simulate
    from directcopy.theory.flow import symmetry_broken

    flow, closed = simulate(setting, seed=args.seed, max_time=args.max_time), predict(setting)
    time = float(flow.times[-1])
    gap = max(abs(flow.lambda_s - closed.lambda_s), abs(flow.lambda_b - closed.lambda_b))
    if not flow.settled:
        if symmetry_broken(flow.weight, flow.residual):
            why = "Roundoff has grown along an unstable direction. Start from a larger delta."
        elif time >= args.max_time:
            why = "Flows are slow near the edge of a basin or of the window. Raise --max-time."
        else:
            why = "The solver could go no further. Use less extreme settings or a smaller --dim."
        progress.warn(f"The flow has not settled by t = {time:.3g}. {why}")
    elif gap > _AGREEMENT or flow.regime != closed.regime:
        progress.warn(
            "The simulation and the closed form disagree. Roundoff decides the outcome when delta is on "
            "the edge of a basin, or when an eigenvalue is below 1e-9."
        )
    low, high = closed.window
    rows = [
        ["lambda_S", _six(flow.lambda_s), _six(closed.lambda_s)],
        ["lambda_B", _six(flow.lambda_b), _six(closed.lambda_b)],
        ["regime", flow.regime, closed.regime],
    ]
    lines = [
        _table(["", "simulated", "closed form"], rows),
        f"Window: {_six(low)} < eta < {_six(high)}" if low < high else "Window: empty",
        f"Stopped at t = {time:.3g}, with W within {flow.residual:.0e} of lambda_S P_S + lambda_B P_B.",
    ]
    data = {name: getattr(flow, name) for name in ("lambda_s", "lambda_b", "regime", "settled", "residual")}
    data |= _predicted(closed) | {"predicted_regime": closed.regime, "window": [low, high], "time": time}
    return _Outcome(data, "\n".join(lines), [setting, flow, closed])


def _basins(setting: Setting, args: argparse.Namespace) -> _Outcome:
    from directcopy.theory.basins import portraits
    from directcopy.theory.setting import UNSETTLED

    def cell(basin: Basin | None) -> str:
        return f"above {_six(basin.edge)} -> {_six(basin.limit)}" if basin else "every start -> 0"

    results = portraits(setting, args.eps, args.seed)
    rows, records = [], []
    pairs: list[tuple[str, str]] = []
    for portrait in results:
        record: dict[str, Any] = {"eps": portrait.setting.eps}
        for name, basin, closed in zip("sb", portrait.basins, portrait.predicted_basins, strict=True):
            rows.append([f"{portrait.setting.eps:g}", name.upper(), cell(basin), cell(closed)])
            record[f"basin_{name}"] = basin._asdict() if basin else None
            record[f"predicted_{name}"] = closed._asdict() if closed else None
        starts = {"starts": portrait.starts.tolist(), "regimes": portrait.regimes}
        records.append(record | starts | {"predicted_regimes": portrait.predicted_regimes})
        pairs += zip(portrait.regimes, portrait.predicted_regimes, strict=True)
    agree, unsettled = sum(a == b for a, b in pairs), sum(a == UNSETTLED for a, _ in pairs)
    summary = f"{agree} of {len(pairs)} simulated starts end as predicted; {unsettled} not settled."
    text = _table(["eps", "on", "simulated", "closed form"], rows)
    return _Outcome({"basins": records}, f"{text}\n{summary}", [results])


def _phases(setting: Setting, args: argparse.Namespace) -> _Outcome:
    from directcopy.theory.phases import phase_map
    from directcopy.theory.setting import COLLAPSE, NUISANCE, PROJECTION, UNSETTLED

    phases = phase_map(setting, args.grid, args.seed)
    marks = {PROJECTION: "#", NUISANCE: "n", COLLAPSE: ".", UNSETTLED: "?"}
    rows = [
        [f"{eta:.3g}", *("".join(marks[regime] for regime in row) for row in pair)]
        for eta, *pair in zip(phases.etas, phases.regimes, phases.predicted_regimes, strict=True)
    ]
    agree, disagree, unsettled = phases.tally()
    lines = [
        _table(["eta", "simulated", "closed form"], reversed(rows)),
        f"sigma2 runs from {phases.sigma2s[0]:g} on the left to {phases.sigma2s[-1]:g} on the right.",
        "   ".join(f"{mark} {regime}" for regime, mark in marks.items()),
        f"{agree} cells agree with the closed form, {disagree} disagree, {unsettled} not settled.",
    ]
    data = {
        "eta": phases.etas.tolist(),
        "sigma2": phases.sigma2s.tolist(),
        "regimes": phases.regimes,
        "predicted_regimes": phases.predicted_regimes,
        "agree": agree,
        "disagree": disagree,
        "unsettled": unsettled,
    }
    return _Outcome(data, "\n".join(lines), [phases])


def _samples(setting: Setting, args: argparse.Namespace) -> _Outcome:
    from directcopy.theory.samples import sample_errors

    result = sample_errors(
        setting, args.samples, trials=args.trials, lr=args.lr, steps=args.steps, seed=args.seed
    )
    closed, settled = result.prediction, result.population_error < _AGREEMENT
    if not settled:
        progress.warn(
            f"Gradient descent has not settled after {args.steps} steps, even on the exact moments. "
            "Raise --steps, or lower --lr if it overshoots."
        )
    rows = [[f"{size:,}", f"{error:.3g}"] for size, error in zip(result.sizes, result.medians, strict=True)]
    lines = [
        f"Closed-form limit: {_six(closed.lambda_s)} P_S + {_six(closed.lambda_b)} P_B ({closed.regime})",
        _table(
            ["samples", "median spectral error"], [*rows, ["unlimited", f"{result.population_error:.1e}"]]
        ),
    ]
    if result.slope is not None:
        lines.append(f"The error goes as n^{result.slope:.2f}.")
    data = {
        "samples": result.sizes,
        "errors": result.medians.tolist(),
        "slope": result.slope,
        "population_error": result.population_error,
        "settled": settled,
        **_predicted(closed),
    }
    return _Outcome(data, "\n".join(lines), [result])


def _downstream(setting: Setting, args: argparse.Namespace) -> _Outcome:
    import numpy as np

    from directcopy.theory.downstream import downstream_errors

    result = downstream_errors(
        setting, args.samples, eps_hat=args.eps_hat, beta=args.beta, trials=args.trials, seed=args.seed
    )
    if result.distance > args.eps_hat:
        progress.warn(
            f"The flow did not come within {args.eps_hat:g} of the projection, so Theorem 3 does not apply. "
            "Choose eta inside the window that `directcopy theory flow` prints."
        )
    learned, raw = np.median(result.learned, axis=1), np.median(result.raw, axis=1)
    rows = [
        [f"{size:,}", *(f"{value:.3f}" for value in values)]
        for size, *values in zip(result.sizes, learned, raw, result.raw_floor, strict=True)
    ]
    lines = [
        f"The learned representation is {result.distance:.2g} from P_S.",
        f"Median errors, with rho = {result.rho:.3g}:",
        _table(["labelled samples", "learned", "raw inputs", "raw floor"], rows),
        f"With unlimited samples the ridge penalty leaves an error of {result.learned_floor:.3f}.",
    ]
    data = {
        "samples": result.sizes,
        "learned": learned.tolist(),
        "raw": raw.tolist(),
        "learned_floor": result.learned_floor,
        "raw_floor": result.raw_floor.tolist(),
        "distance": result.distance,
        "rho": result.rho,
    }
    return _Outcome(data, "\n".join(lines), [result])
