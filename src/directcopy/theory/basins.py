"""Figure 4: dλ/dt on S and on B, measured on the matrix equation, and where each start ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.theory.closed_form import Basin, eigenvalues, predict
from directcopy.theory.flow import simulate
from directcopy.theory.network import Array, Network
from directcopy.theory.setting import LARGEST, Setting

POINTS = 400
STARTS = 20
ROUNDOFF = 1e-13  # a rate of growth smaller than this has no reliable sign


@dataclass(frozen=True, eq=False)
class Portrait:
    """Holds the flow at one ε. Every pair is (on S, on B)."""

    setting: Setting
    values: Array  # λ, (POINTS,)
    velocity: Array  # dλ/dt from the matrix equation at W = λ I, (POINTS, 2)
    predicted_velocity: Array
    basins: list[Basin | None]  # from the zeros of `velocity`
    predicted_basins: list[Basin | None]
    starts: Array  # δ, (STARTS,)
    regimes: list[str]  # of the flow from each start
    predicted_regimes: list[str]


def _velocity(network: Network, value: float) -> Array:
    return network.components(network.product_velocity(network.start(value)))


def _basin(network: Network, subspace: int, values: Array, velocity: Array) -> Basin | None:
    """Refine the two ends of the stretch on which λ grows."""
    growth = velocity[:, subspace] / values
    growing, shrinking = values[growth > ROUNDOFF], values[growth < -ROUNDOFF]
    if not growing.size:
        return None

    def zero_between(low: float, high: float) -> float:
        return brentq(lambda value: _velocity(network, value)[subspace] / value, low, high)

    below, above = shrinking[shrinking < growing[0]], shrinking[shrinking > growing[-1]]
    edge = zero_between(below[-1], growing[0]) if below.size else 0.0
    return Basin(edge, zero_between(growing[-1], above[0]) if above.size else float(growing[-1]))


def _portrait(setting: Setting, top: float, seed: int, task: progress.Task) -> Portrait:
    network, closed = Network(setting, seed), eigenvalues(setting)
    # A small α puts λ₋ close to zero, so the first interval is divided geometrically.
    even = np.linspace(0, top, POINTS + 1)[1:]
    values = np.concatenate([np.geomspace(1e-12 * even[0], even[0], 60, endpoint=False), even])
    velocity = np.array([_velocity(network, value) for value in values])
    starts = (np.arange(STARTS) + 0.5) * top / STARTS
    settings = [replace(setting, delta=float(start)) for start in starts]
    regimes = []
    for case in settings:
        regimes.append(simulate(case, seed=seed).regime)
        task.advance()
    return Portrait(
        setting=setting,
        values=even,
        velocity=velocity[-POINTS:],
        predicted_velocity=np.array([[case.velocity(value) for case in closed] for value in even]),
        basins=[_basin(network, subspace, values, velocity) for subspace in (0, 1)],
        predicted_basins=[case.basin() for case in closed],
        starts=starts,
        regimes=regimes,
        predicted_regimes=[predict(case).regime for case in settings],
    )


def portraits(setting: Setting, eps: Sequence[float], seed: int) -> list[Portrait]:
    """Return one portrait for each ε, all over the same range of λ."""
    settings = [replace(setting, eps=value) for value in sorted(set(eps))]
    limits = [basin.limit for case in settings for value in eigenvalues(case) if (basin := value.basin())]
    top = 1.1 * max(limits, default=1.0)
    if not 1e-9 < top <= LARGEST:
        raise InputError(
            f"The largest fixed point is {max(limits):.1e}, outside the range that can be simulated. "
            "Use a larger alpha."
        )
    with progress.task("Simulating starts", len(settings) * STARTS) as task:
        return [_portrait(case, top, seed, task) for case in settings]
