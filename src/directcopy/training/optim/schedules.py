"""Schedules, as functions of the share of the budget that is spent, from 0 to 1."""

import math

from directcopy.core.config.schema import Settings


def lr_factor(s: Settings, spent: float) -> float:
    """Return the share of the peak learning rate: a linear warm-up, and then the decay."""
    if spent < s.warmup:
        return spent / s.warmup
    decay = (min(spent, 1) - s.warmup) / (1 - s.warmup)
    return {"constant": 1, "linear": 1 - decay, "cosine": (1 + math.cos(math.pi * decay)) / 2}[s.schedule]


def backbone_factor(s: Settings, spent: float) -> float:
    """Return the backbone's share of the learning rate. After a frozen start it warms up anew."""
    if not s.frozen:
        return s.backbone_lr_scale
    return s.backbone_lr_scale * min(1, max(0, spent - s.frozen) / max(s.warmup, 1e-9))


def tau(s: Settings, spent: float) -> float:
    if s.tau_final is None:
        return s.tau
    return s.tau_final - (s.tau_final - s.tau) * (1 + math.cos(math.pi * min(spent, 1))) / 2
