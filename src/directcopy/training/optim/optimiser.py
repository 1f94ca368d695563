"""The optimiser that the settings ask for, with its schedule and its loss scaling."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from directcopy.core.config.schema import Settings
from directcopy.core.process_group import add_up_all
from directcopy.training.optim import schedules
from directcopy.training.optim.lars import LARS
from directcopy.training.optim.muon import Muon

_ADAM_SHARE = 0.1  # of Muon's learning rate, for the parameters that Muon does not take
_BETAS = (0.9, 0.99)


def _for_muon(backbone: nn.Module, stem: bool) -> set[nn.Parameter]:
    """Return the weights for Muon: no bias, norm or depthwise layer, and the first layer only if `stem`."""
    first = [p for p in backbone.parameters() if p.ndim == 4][:1] if stem else []
    return {*first, *(p for p in backbone.parameters() if p.ndim > 1 and min(p.shape[:2]) > 3)}


class Optimiser:
    def __init__(self, model: nn.Module, backbone: nn.Module, s: Settings, precision: torch.dtype) -> None:
        self.settings = s
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.scaler = torch.amp.GradScaler(enabled=precision == torch.float16)
        lr = s.lr * (s.batch_size / 256 if s.lr_per_256 else 1)
        self._peak_lr = lr
        self.lr = 0.0  # of the last step, for the log
        self._device_rates: list[Tensor] = []  # for each group, if a CUDA graph reads them
        self._recording = False
        in_backbone = set(backbone.parameters())

        def groups(parameters: list[nn.Parameter], lr: float) -> list[dict[str, Any]]:
            kinds: dict[tuple[bool, bool], dict[str, Any]] = {}
            for p in parameters:
                inside, decays = p in in_backbone, s.optimizer == "sgd" or p.ndim > 1  # the paper decays all
                group = {"peak_lr": lr, "backbone": inside, "weight_decay": s.weight_decay * decays}
                kinds.setdefault((inside, decays), group | {"params": []})["params"].append(p)
            return list(kinds.values())

        self.parts: list[torch.optim.Optimizer]
        if s.optimizer == "sgd":
            self.parts = [torch.optim.SGD(groups(self.parameters, lr), lr, s.momentum, foreach=True)]
        elif s.optimizer == "lars":
            self.parts = [LARS(groups(self.parameters, lr), lr, s.momentum)]
        elif s.optimizer == "adamw":
            self.parts = [torch.optim.AdamW(groups(self.parameters, lr), lr, _BETAS, fused=True)]
        else:
            for_muon = _for_muon(backbone, stem=s.optimizer == "muon-all")
            matrices = [p for p in self.parameters if p in for_muon]
            others = [p for p in self.parameters if p not in for_muon]
            inner = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
            self.parts = [
                Muon(groups(matrices, lr), lr, s.momentum, s.weight_decay, inner),
                torch.optim.AdamW(groups(others, lr * _ADAM_SHARE), lr, _BETAS, fused=True),
            ]

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, spent: float) -> None:
        """Add up all processes' gradients, and step at the learning rate for this share of the budget."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        add_up_all(gradients)
        if self.scaler.is_enabled():
            self._unscale(gradients)
        if not self._recording:
            self.set_rates(spent)
        for part in self.parts:
            part.step()
            part.zero_grad()

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return [group for part in self.parts for group in part.param_groups]

    def set_rates(self, spent: float) -> None:
        factor = schedules.lr_factor(self.settings, spent)
        backbone = schedules.backbone_factor(self.settings, spent)
        self.lr = self._peak_lr * factor
        for group in self._groups:
            group["lr"] = group["peak_lr"] * factor * (backbone if group["backbone"] else 1)
        for rate, group in zip(self._device_rates, self._groups, strict=False):
            rate.fill_(group["lr"])

    @contextmanager
    def rates_on_device(self, spent: float) -> Iterator[None]:
        """Let a step that a CUDA graph records read its rates from tensors, which `set_rates` fills."""
        if not self._device_rates and self.settings.optimizer not in ("sgd", "lars"):
            self._device_rates = [torch.zeros((), device=self.parameters[0].device) for _ in self._groups]
        self.set_rates(spent)
        before = [dict(group) for group in self._groups]
        for rate, group in zip(self._device_rates, self._groups, strict=False):
            group |= {"lr": rate} | ({"capturable": rate.is_cuda} if "capturable" in group else {})
        self._recording = True
        try:
            yield
        finally:
            self._recording = False
            for group, stored in zip(self._groups, before, strict=True):
                group |= stored

    def _unscale(self, gradients: list[Tensor]) -> None:
        """Unscale the gradients, and zero them if they overflowed. Skipping the step would stall a GPU."""
        for part in self.parts:
            self.scaler.unscale_(part)
        self.scaler.update()
        overflowed = ~torch.stack(torch._foreach_norm(gradients)).sum().isfinite()
        for gradient in gradients:
            gradient.masked_fill_(overflowed, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, stored in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(stored)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
