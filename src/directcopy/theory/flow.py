"""Theorem 1: integrate the matrix flow until it settles. The closed form plays no part."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.integrate import LSODA, RK45

from directcopy.theory.network import Array, Network, product
from directcopy.theory.setting import UNSETTLED, Setting, regime_of, require_number

MAX_TIME = 1e5
MAX_STEPS = 20_000
STIFF_SOLVER_LIMIT = 600  # weights. LSODA copes with stiffness, but its Jacobian has their square.
STEPS_PER_CHECK = 8
GONE = 1e-9  # an eigenvalue that has fallen this far counts as zero
AT_REST = 1e-7  # relative distance from an attracting fixed point
BROKEN = 1e-4  # relative residual at which W is no longer described by λ_S and λ_B


@dataclass(frozen=True, eq=False)
class Flow:
    """Where a simulated flow ended, and how it got there. P_S and P_B are the projections onto S and B.

    Attributes:
        lambda_s, lambda_b: The mean eigenvalue of W on the signal S, and on the nuisance B.
        regime: "projection onto S", "nuisance kept", "collapse" or "not settled".
        residual: ‖W − λ_S P_S − λ_B P_B‖ in the Frobenius norm.
        weight, projection: W and P_S, both (dim, dim).
        times, path: The time of each step, and λ_S and λ_B at those times, as (steps, 2).

    Example:
        >>> from directcopy.theory import Setting, simulate
        >>> flow = simulate(Setting(eta=0.1))
        >>> flow.settled, flow.regime
        (True, 'nuisance kept')
    """

    lambda_s: float
    lambda_b: float
    regime: str
    residual: float
    weight: Array = field(repr=False)
    projection: Array = field(repr=False)
    times: Array = field(repr=False)
    path: Array = field(repr=False)

    @property
    def settled(self) -> bool:
        """Whether each eigenvalue is below 10⁻⁹, or within a relative 10⁻⁷ of a point that attracts it."""
        return self.regime != UNSETTLED


def trajectory(network: Network, max_time: float) -> Iterator[tuple[float, Array]]:
    """Yield (t, layers) from W(0) = δ I on, until the time or the steps run out or the solver fails."""
    delta = network.setting.delta
    start = network.start(delta)
    yield 0.0, start

    def velocity(_: float, flat: Array) -> Array:
        change = network.velocity(flat.reshape(start.shape))
        if not np.isfinite(change).all():
            raise FloatingPointError
        return change.ravel()

    method = LSODA if start.size <= STIFF_SOLVER_LIMIT else RK45
    atol = 1e-12 * min(1, max(abs(delta), 1e-100))
    solver = method(velocity, 0.0, start.ravel(), max_time, rtol=1e-9, atol=atol)
    for _ in range(MAX_STEPS):
        # A solver that gives up ends the trajectory, which the caller reports as not settled.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            try:
                solver.step()
            except (FloatingPointError, np.linalg.LinAlgError):
                return
        if solver.status == "failed" or not np.abs(solver.y).max() < 1e15:
            return
        yield solver.t, solver.y.reshape(start.shape).copy()
        if solver.status == "finished":
            return


def symmetry_broken(w: Array, residual: float) -> bool:
    """Return whether roundoff has grown along an unstable direction, so that the flow is inexact."""
    return residual > max(BROKEN * float(np.linalg.norm(w)), GONE)


def outcome(network: Network, layers: Array) -> str:
    """Return the regime that these layers have settled in, or `UNSETTLED`.

    A low speed proves nothing: the flow also crawls near zero, near λ₋ and just outside the window. So each
    eigenvalue must have died, or be one short Newton step from a point that pulls it back when nudged.
    """
    w = product(layers)
    if symmetry_broken(w, network.residual(w)):
        return UNSETTLED
    values = network.components(w)
    alive = np.abs(values) > min(GONE, abs(network.setting.delta) / 100)
    if alive.any():
        nudge = 1e-5
        nudged = layers * (1 + nudge) ** (1 / len(layers))
        growth = network.components(network.product_velocity(layers))[alive] / values[alive]
        nudged_growth = network.components(network.product_velocity(nudged))[alive] / values[alive]
        pull = (growth - nudged_growth / (1 + nudge)) / nudge
        if not (np.abs(growth) < AT_REST * pull).all():
            return UNSETTLED
    return regime_of(*alive)


def simulate(setting: Setting, *, seed: int = 0, max_time: float = MAX_TIME) -> Flow:
    """Integrate the gradient flow of the linear network until it settles. The closed form plays no part.

    A flow may end as "not settled" for three reasons. It is slow on the edge of the window, and near zero
    without weight decay: raise `max_time`. Its limit is unstable at δ = λ₋ and where B survives without S, so
    roundoff carries W away: raise δ. Or the solver has used its 20,000 steps, or W has grown past 10¹⁵: use
    milder settings or fewer dimensions.

    Args:
        setting: The model.
        seed: Draws the signal subspace S.
        max_time: The time of the flow at which to give up.

    Returns:
        The `Flow`.

    Example:
        >>> from directcopy.theory import Setting, simulate
        >>> round(simulate(Setting(alpha=0.5)).lambda_s, 4)
        0.8162
    """
    require_number("max_time", max_time, 1e-6, 1e15)
    network = Network(setting, seed)
    times, path = [], []
    for step, (time, layers) in enumerate(trajectory(network, max_time)):
        w = product(layers)
        times.append(time)
        path.append(network.components(w))
        if step % STEPS_PER_CHECK == 0 and (
            symmetry_broken(w, network.residual(w)) or outcome(network, layers) != UNSETTLED
        ):
            break
    return Flow(
        lambda_s=float(path[-1][0]),
        lambda_b=float(path[-1][1]),
        regime=outcome(network, layers),
        residual=network.residual(w),
        weight=w,
        projection=network.p_s,
        times=np.array(times),
        path=np.array(path),
    )
