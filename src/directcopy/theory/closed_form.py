"""Where the flow ends, from the equation of one eigenvalue. Nothing here is simulated.

With L layers, an eigenvalue λ of W and the predictor's eigenvalue p = m |λ|^{2α} + ε obey

    dλ/dt = L λ ( |λ|^{2−2/L} p (1 − c p) − η )

where c = 1 on S and 1 + σ² on B, and m = c^α in appendix B.4, else 1. The first term in the brackets,
the *gain*, rises to one peak and then falls for ever, so it meets η at most twice: at λ₋ and λ₊.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy.optimize import brentq

from directcopy.theory.setting import Setting, regime_of


class Basin(NamedTuple):
    """Says that every start above `edge` ends at `limit`. An edge of 0 means that there is no bad basin."""

    edge: float  # λ₋
    limit: float  # λ₊


class Eigenvalue:
    """The eigenvalue of W on S (c = 1) or on B (c = 1 + σ²). Computed in u = |λ|^{2α}."""

    def __init__(self, setting: Setting, c: float) -> None:
        self.setting, self.c = setting, c
        self.m = c**setting.alpha if setting.augmented else 1.0
        self.q = (setting.layers - 1) / (setting.alpha * setting.layers)  # appendix C's k − 1

    def _gain(self, u: float) -> float:
        p = self.m * u + self.setting.eps
        return u**self.q * p * (1 - self.c * p)

    def _peak(self) -> float:
        """Return the u of the largest gain, whose p is the larger root of c (q+2) p² − (q+1+2cε) p + ε."""
        eps = self.setting.eps
        a, b = self.c * (self.q + 2), self.q + 1 + 2 * self.c * eps
        p = (b + math.sqrt(max(b * b - 4 * a * eps, 0))) / (2 * a)
        return max(p - eps, 0) / self.m

    def velocity(self, value: float) -> float:
        """Return dλ/dt at λ = value."""
        s = self.setting
        return s.layers * value * (self._gain(abs(value) ** (2 * s.alpha)) - s.eta)

    def critical_decay(self) -> float:
        """Return the η above which every start decays to zero."""
        return self._gain(self._peak())

    def basin(self) -> Basin | None:
        """Return the good basin, or None if zero is the only fixed point."""
        if self.setting.eta > self.critical_decay():
            return None
        low, high = self._shallow_roots() if self.setting.layers == 1 else self._deep_roots()
        if high <= 0:
            return None
        power = 1 / (2 * self.setting.alpha)
        return Basin(max(low, 0.0) ** power, high**power)

    def _shallow_roots(self) -> tuple[float, float]:
        """Return u at λ₋ and λ₊ by Theorem 1: p = (1 ± √(1 − 4cη)) / 2c."""
        root = math.sqrt(max(1 - 4 * self.c * self.setting.eta, 0))
        low, high = (((1 + sign * root) / (2 * self.c) - self.setting.eps) / self.m for sign in (-1, 1))
        return low, high

    def _deep_roots(self) -> tuple[float, float]:
        """Find u at λ₋ and λ₊ by a search on each side of the peak, since no formula exists."""
        eta, peak = self.setting.eta, self._peak()

        def root(low: float, high: float) -> float:
            return brentq(lambda u: self._gain(u) - eta, low, high, xtol=1e-300, maxiter=5000)

        far = 1 / (self.c * self.m)
        while self._gain(far) >= eta:
            far *= 2
        return root(0, peak) if eta > 0 else 0.0, root(peak, far)

    def limit(self) -> float:
        """Return λ(∞), starting from δ."""
        delta, basin = self.setting.delta, self.basin()
        if basin is None or delta == 0 or abs(delta) < basin.edge:
            return 0.0
        return math.copysign(basin.edge if abs(delta) == basin.edge else basin.limit, delta)


def eigenvalues(setting: Setting) -> tuple[Eigenvalue, Eigenvalue]:
    """Return the eigenvalue on S, and the one on B."""
    return Eigenvalue(setting, 1.0), Eigenvalue(setting, 1.0 + setting.sigma2)


@dataclass(frozen=True)
class Prediction:
    """Where the flow ends according to the closed form: at W = λ_S P_S + λ_B P_B.

    Attributes:
        lambda_s, lambda_b: The eigenvalue of W on the signal S, and on the nuisance B.
        regime: "projection onto S", "nuisance kept" or "collapse".
        window: The lowest and the highest weight decay at which B dies from every start and S can survive.

    Example:
        >>> from directcopy.theory import Setting, predict
        >>> predict(Setting(sigma2=1)).window
        (0.125, 0.25)
    """

    lambda_s: float
    lambda_b: float
    regime: str
    window: tuple[float, float]


def predict(setting: Setting) -> Prediction:
    """Find where the flow ends by Theorem 1, extended to ε, deep networks, appendix B.4 and every η and δ.

    Args:
        setting: The model.

    Returns:
        The `Prediction`.

    Example:
        >>> from directcopy.theory import Setting, predict
        >>> round(predict(Setting(alpha=0.5)).lambda_s, 4)
        0.8162
    """
    on_s, on_b = eigenvalues(setting)
    lambda_s, lambda_b = on_s.limit(), on_b.limit()
    window = on_b.critical_decay(), on_s.critical_decay()
    return Prediction(lambda_s, lambda_b, regime_of(lambda_s != 0, lambda_b != 0), window)
