"""Theorem 2: DirectCopy by gradient descent on n unlabelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.theory.closed_form import Prediction, predict
from directcopy.theory.network import Array, Network
from directcopy.theory.setting import Setting, require_count, require_number, sample_sizes

CHUNK = 10_000  # samples held at once


@dataclass(frozen=True, eq=False)
class SampleErrors:
    """Spectral distances from the closed-form limit of the population flow."""

    setting: Setting
    prediction: Prediction
    sizes: list[int]
    errors: Array  # (sizes, trials)
    population_error: float  # of the same descent on exact moments: what too few steps cost

    @property
    def medians(self) -> Array:
        return np.median(self.errors, axis=1)

    @property
    def slope(self) -> float | None:
        """The slope of log error against log n. Sampling noise alone gives −½."""
        if len(self.sizes) < 2 or not (self.medians > 0).all():
            return None
        return float(np.polyfit(np.log(self.sizes), np.log(self.medians), 1)[0])


def draw_moments(network: Network, size: int) -> Array:
    """Return the sample means of x xᵀ, x₁ x₁ᵀ and x₂ x₁ᵀ over fresh inputs and their views, (3, d, d)."""
    s = network.setting
    total = np.zeros((3, s.dim, s.dim))
    for done in range(0, size, CHUNK):
        normal = network.rng.standard_normal((3, min(CHUNK, size - done), s.dim))
        x = normal[0]
        x1, x2 = x + np.sqrt(s.sigma2) * normal[1:] @ network.p_b
        total += [x.T @ x, x1.T @ x1, x2.T @ x1]
    return total / size


def descend(setting: Setting, moments: Array, lr: float, steps: int) -> Array:
    """Run gradient descent from δ I with W_p = W Ĉ Wᵀ. Moments (trials, 3, d, d) give W (trials, d, d)."""
    clean, same_view, cross_view = moments.swapaxes(0, 1)
    w = np.broadcast_to(setting.delta * np.eye(setting.dim), clean.shape)
    with np.errstate(all="ignore"):
        for _ in range(steps):
            w_p = w @ clean @ w.mT
            w = w + lr * (w_p.mT @ (w @ cross_view - w_p @ w @ same_view) - setting.eta * w)
    if not np.abs(w).max() < 1e100:
        raise InputError(
            f"Gradient descent diverged with lr = {lr:g}. Lower lr, start from a smaller delta, "
            "or use more samples."
        )
    return w


def sample_errors(
    setting: Setting, sizes: Sequence[int], *, trials: int, lr: float, steps: int, seed: int
) -> SampleErrors:
    """Train on `trials` independent data sets of each size. The theorem has α = 1, ε = 0 and one layer."""
    sizes = sample_sizes(sizes, 10**8)
    require_count("trials", trials, 1, 1000)
    require_count("steps", steps, 1, 10**7)
    require_number("lr", lr, 1e-9, 1000)
    network, prediction = Network(setting, seed), predict(setting)
    limit = prediction.lambda_s * network.p_s + prediction.lambda_b * network.p_b

    def errors_on(moments: list[Array]) -> Array:
        return np.linalg.norm(descend(setting, np.array(moments), lr, steps) - limit, 2, axis=(1, 2))

    population_error = float(errors_on([np.array([network.eye, network.view_moment, network.eye])])[0])
    errors = []
    with progress.task("Descending", len(sizes)) as task:
        for size in sizes:
            errors.append(errors_on([draw_moments(network, size) for _ in range(trials)]))
            task.advance()
    return SampleErrors(setting, prediction, sizes, np.array(errors), population_error)
