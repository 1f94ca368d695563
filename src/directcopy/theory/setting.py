"""The numbers that define the linear model, and the names of its outcomes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from directcopy.core.errors import InputError

PROJECTION = "projection onto S"
NUISANCE = "nuisance kept"
COLLAPSE = "collapse"
UNSETTLED = "not settled"

LARGEST = 1e6  # of any coefficient: keeps the powers in dW/dt inside float64


def regime_of(keeps_s: bool, keeps_b: bool) -> str:
    if keeps_b:
        return NUISANCE
    return PROJECTION if keeps_s else COLLAPSE


def require_number(name: str, value: float, low: float, high: float) -> None:
    """Refuse anything outside [low, high], NaN included."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}. Give a number from {low:g} to {high:g}.")


def require_count(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}. Give a whole number from {low:,} to {high:,}.")


def sample_sizes(sizes: Sequence[int], high: int) -> list[int]:
    """Check the sizes, and return the distinct ones in rising order."""
    for size in sizes:
        require_count("samples", size, 1, high)
    return sorted(set(sizes))


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The paper's linear model: a network that is one matrix W, on inputs x ~ N(0, I).

    The input space is split into a signal S and a nuisance B. A view of x adds noise on B only. A value out
    of range raises `directcopy.InputError`.

    Attributes:
        alpha: α in the predictor F^α + ε I, from 0.01 to 100. 1 is DirectCopy, and 0.5 is DirectPred.
        eta: The weight decay η, within ±10⁶.
        sigma2: The variance σ² of the noise on B, from 0 to 10⁶.
        delta: W starts at δ I, with δ within ±10⁶.
        eps: ε, from 0 to 10⁶.
        layers: W is a product of this many matrices, up to 16, as in the paper's appendix C. Each starts at
            the same size and decays with η.
        augmented: Take F = W (I + σ² P_B) Wᵀ, as in appendix B.4, instead of W Wᵀ. P_B projects onto B.
        dim, rank: The dimensions of the input, up to 512, and of S, which must be smaller.

    Example:
        >>> from directcopy.theory import Setting, predict
        >>> predict(Setting(eta=0.3)).regime
        'collapse'
    """

    alpha: float = 1.0
    eta: float = 0.15
    sigma2: float = 1.0
    delta: float = 0.8
    eps: float = 0.0
    layers: int = 1
    augmented: bool = False
    dim: int = 6
    rank: int = 3

    def __post_init__(self) -> None:
        if isinstance(self.alpha, Real) and self.alpha <= 0:
            raise InputError(
                f"alpha is {self.alpha!r}, but the power of F must be positive. "
                "Use 1 for DirectCopy or 0.5 for DirectPred."
            )
        if isinstance(self.sigma2, Real) and self.sigma2 < 0:
            raise InputError(f"sigma2 is {self.sigma2!r}, but a variance cannot be negative. Give 0 or more.")
        # The limits are (1/2α)-th powers: below α = 0.01 they cannot be told from zero.
        require_number("alpha", self.alpha, 0.01, 100)
        require_number("eta", self.eta, -LARGEST, LARGEST)
        require_number("sigma2", self.sigma2, 0, LARGEST)
        require_number("delta", self.delta, -LARGEST, LARGEST)
        require_number("eps", self.eps, 0, LARGEST)
        require_count("layers", self.layers, 1, 16)
        require_count("dim", self.dim, 2, 512)
        if isinstance(self.rank, Integral) and self.rank >= self.dim:
            raise InputError(
                f"rank is {self.rank} and dim is {self.dim}, which leaves no nuisance subspace. "
                "Make rank smaller than dim."
            )
        require_count("rank", self.rank, 1, self.dim - 1)
        for name, size in (("delta", abs(self.delta)), ("sigma2", self.augmented * math.sqrt(self.sigma2))):
            if size > 1 and 2 * self.alpha * math.log10(size) > 24:
                raise InputError(
                    f"With alpha = {self.alpha:g} and {name} = {getattr(self, name):g} the predictor starts "
                    f"too large to integrate. Make alpha or {name} smaller in size."
                )
