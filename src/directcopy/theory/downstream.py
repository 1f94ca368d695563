"""Theorem 3: ridge regression on the representation that the flow learned, and on raw inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.theory.closed_form import predict
from directcopy.theory.flow import MAX_TIME, outcome, trajectory
from directcopy.theory.network import Array, Network, product
from directcopy.theory.setting import (
    COLLAPSE,
    LARGEST,
    UNSETTLED,
    Setting,
    require_count,
    require_number,
    sample_sizes,
)


@dataclass(frozen=True, eq=False)
class DownstreamErrors:
    """‖P̂ ŵ − w*‖ for each number of labelled samples and each trial."""

    setting: Setting
    distance: float  # ‖P̂ − P_S‖_F, as reached
    rho: float
    sizes: list[int]
    learned: Array  # (sizes, trials)
    raw: Array  # the same data with P̂ = I

    @property
    def learned_floor(self) -> float:
        """The bias of ridge regression on P_S z with unlimited samples. It is below ρ = ε̂^{1/3}."""
        return self.rho / (1 + self.rho)

    @property
    def raw_floor(self) -> Array:
        """The least error on raw inputs. ŵ lies in the span of n of them, which misses 1 − n/d of ‖w*‖²."""
        return np.sqrt(np.maximum(1 - np.array(self.sizes) / self.setting.dim, 0))


def learn(network: Network, eps_hat: float) -> Array:
    """Return P̂, by following the flow until W, at norm one, is within ε̂ of P_S or has settled elsewhere."""
    for _, layers in trajectory(network, MAX_TIME):
        w = product(layers)
        p_hat = np.sign(network.setting.delta) * w / np.linalg.norm(w, 2)
        if np.linalg.norm(p_hat - network.p_s) <= eps_hat or outcome(network, layers) != UNSETTLED:
            break
    return p_hat


def ridge(features: Array, labels: Array, rho: float) -> Array:
    """Return the w that minimises ‖features w − labels‖² / 2n + ρ ‖w‖² / 2."""
    n, d = features.shape
    if n < d:  # the same solution, from the smaller system
        return features.T @ np.linalg.solve(features @ features.T + n * rho * np.eye(n), labels)
    return np.linalg.solve(features.T @ features + n * rho * np.eye(d), features.T @ labels)


def _trial(network: Network, p_hat: Array, size: int, beta: float, rho: float) -> tuple[float, float]:
    """Return the errors with and without P̂ on one fresh task."""
    s, rng = network.setting, network.rng
    w_star = network.basis @ rng.standard_normal(s.rank)
    w_star /= np.linalg.norm(w_star)
    z = rng.standard_normal((size, s.dim))
    y = z @ w_star + beta * rng.standard_normal(size)
    learned, raw = p_hat.T @ ridge(z @ p_hat.T, y, rho), ridge(z, y, rho)
    return float(np.linalg.norm(learned - w_star)), float(np.linalg.norm(raw - w_star))


def downstream_errors(
    setting: Setting, sizes: Sequence[int], *, eps_hat: float, beta: float, trials: int, seed: int
) -> DownstreamErrors:
    """Learn P̂ once without labels, then solve `trials` regression tasks of each size with ρ = ε̂^{1/3}."""
    sizes = sample_sizes(sizes, 10**5)
    require_number("eps_hat", eps_hat, 1e-6, 1)
    require_number("beta", beta, 0, LARGEST)
    require_count("trials", trials, 1, 1000)
    prediction = predict(setting)
    if prediction.regime == COLLAPSE:
        raise InputError(
            "With these settings W collapses to zero, which leaves no representation to test. "
            f"Keep eta below {prediction.window[1]:g} and start from a larger delta."
        )
    network, rho = Network(setting, seed), eps_hat ** (1 / 3)
    errors = []
    with progress.task("Learning, then regressing", 1 + len(sizes)) as task:
        p_hat = learn(network, eps_hat)
        task.advance()
        for size in sizes:
            errors.append([_trial(network, p_hat, size, beta, rho) for _ in range(trials)])
            task.advance()
    learned, raw = np.moveaxis(np.array(errors), 2, 0)
    return DownstreamErrors(setting, float(np.linalg.norm(p_hat - network.p_s)), rho, sizes, learned, raw)
