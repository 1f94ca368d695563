"""`torch.compile` for the step, where it pays, with a quiet way back where it fails."""

import torch
from torch import Tensor

from directcopy import progress
from directcopy.runtime.group import world_size
from directcopy.training.budget import Budget
from directcopy.training.step import Learner

_WORTH_MINUTES, _WORTH_STEPS = 5, 20_000  # compiling takes a minute or so
_SLOW_STEPS = 3  # one to compile, and two to record a CUDA graph


def maybe_compile(learner: Learner, budget: Budget) -> None:
    s, on_gpu = learner.settings, learner.device.type == "cuda"
    long = (s.minutes or 0) >= _WORTH_MINUTES or (budget.steps or 0) >= _WORTH_STEPS
    # Global batch norm talks to the other processes in every layer, which would cut the graph to pieces.
    if world_size() > 1 or not (s.compile is True or (s.compile == "auto" and on_gpu and long)):
        return
    # A CUDA graph reuses its output memory, so it cannot run twice before the optimiser steps.
    graphs = on_gpu and s.accumulate == 1
    compiled = torch.compile(learner.forward, mode="reduce-overhead" if graphs else None, dynamic=False)

    calls = 0

    def loss_of(images: Tensor, draws: Tensor, set_first: bool) -> tuple[Tensor, Tensor]:
        nonlocal calls
        # The first step and a frozen start differ from the rest, and are not worth a graph.
        if learner.model.correlation.phase < 0 or learner.frozen:
            return learner.forward(images, draws, set_first)
        calls += 1
        learner.compiling = calls <= _SLOW_STEPS * s.accumulate
        try:
            if graphs:
                torch.compiler.cudagraph_mark_step_begin()
            return compiled(images, draws, set_first)
        except torch._dynamo.exc.TorchDynamoException as error:  # most often: no C++ compiler
            progress.note(f"Going on without torch.compile ({type(error).__name__}).")
            learner.loss_of, learner.compiling = learner.forward, False
            return learner.forward(images, draws, set_first)

    learner.loss_of = loss_of
