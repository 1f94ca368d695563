"""The linear probe: multinomial logistic regression on standardised features."""

import torch
from torch import Tensor

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_CACHED_VALUES = 2**18  # for each thread


def _principal_axes(rows: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """Return variances, and their axes as columns. The weights lie in the span of the `whole` data."""
    span = None
    if whole and len(rows) < rows.shape[1]:
        span, within = torch.linalg.qr(rows.T)
        rows = within.T
    variances, axes = torch.linalg.eigh((rows.T @ rows).cpu().double() / len(rows))
    return variances.clamp(min=0).to(rows), axes.to(rows) if span is None else span @ axes.to(rows)


class LinearProbe:
    """Minimises mean cross-entropy + ½ · penalty · ‖W‖², by L-BFGS. Each fit starts from the last.

    It works along the features' principal axes, scaled by the curvature, and so needs tens of steps
    instead of thousands. The minimum is the same.
    """

    def __init__(self, features: Tensor, classes: int) -> None:
        sample = features[:: max(1, len(features) // 10_000)]
        self.mean = features.mean(0)  # torch's own `std` takes ten times as long down the rows
        squares = torch.stack([(block - self.mean).square_().sum(0) for block in features.split(1024)])
        self.std = (squares.sum(0) / len(features)).sqrt()
        self.std[features.amax(0) == features.amin(0)] = 0  # whatever the mean's rounding
        self.std[self.std <= 1e-6 * self.std.max()] = torch.inf  # a constant feature says nothing
        self.variances, self.axes = _principal_axes(self._standardise(sample), len(sample) == len(features))
        self.weight, self.bias = features.new_zeros(features.shape[1], classes), features.new_zeros(classes)

    def _standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.std)

    def fit(self, features: Tensor, labels: Tensor, penalty: float, tolerance: float = 1e-5) -> "LinearProbe":
        curvature = 0.5 / len(self.bias)
        scale = (curvature * self.variances + penalty).rsqrt()[:, None]
        theta, offset = self.axes.T @ self.weight / scale, self.bias * curvature**0.5
        # A block stays in the processor's cache for its second product, which halves the traffic to memory.
        cached = _CACHED_VALUES * torch.get_num_threads() // features.shape[1]
        step = max(64, cached) if features.is_cpu else len(features)
        blocks = [self._standardise(block) for block in features.split(step)]
        rows = torch.arange(step, device=labels.device)

        def settle() -> None:
            # With the narrow matrix first, MKL takes a third of the time.
            self.weight, self.bias = ((scale * theta).T @ self.axes.T).T, offset / curvature**0.5

        def objective() -> Tensor:
            settle()
            weight, bias = self.weight.T.contiguous(), self.bias[:, None]
            slope, pull, losses = torch.zeros_like(weight), torch.zeros_like(self.bias), []
            for x, y in zip(blocks, labels.split(step), strict=True):
                log_chances = torch.addmm(bias, weight, x.T).log_softmax(0)
                losses.append(-log_chances[y, rows[: len(y)]].sum())
                errors = log_chances.exp_()
                errors[y, rows[: len(y)]] -= 1
                slope.addmm_(errors, x)
                pull += errors.sum(1)
            theta.grad = scale * ((slope / len(labels) + penalty * weight) @ self.axes).T.contiguous()
            offset.grad = pull / len(labels) / curvature**0.5
            return 0.5 * penalty * self.weight.square().sum() + torch.stack(losses).sum() / len(labels)

        solver = torch.optim.LBFGS(
            [theta, offset],
            max_iter=100,
            history_size=10,
            tolerance_change=tolerance,
            line_search_fn="strong_wolfe",
        )
        solver.step(objective)
        settle()
        return self

    def scores(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, self._standardise(features), self.weight)

    def predict(self, features: Tensor) -> Tensor:
        return self.scores(features).argmax(1)
