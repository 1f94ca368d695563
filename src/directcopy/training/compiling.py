"""Making the step fast before the clock starts: `torch.compile` where it pays, and a GPU's own tuning."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from directcopy.core import progress
from directcopy.core.process_group import world_size
from directcopy.training.batches import Chunk
from directcopy.training.budget import Budget
from directcopy.training.replay import Replay, can_replay
from directcopy.training.step import Learner

_WORTH_MINUTES, _WORTH_STEPS = 5, 20_000  # compiling takes a minute or so
_SLOW_STEPS = 3  # one to compile, and two to record a CUDA graph

Step = Callable[[list[Chunk], float], tuple[Tensor, Tensor]]


def warm_up(learner: Learner, budget: Budget, batch: list[Chunk]) -> Step:
    """Return the fastest function that takes a step. No weight changes meanwhile.

    If compiling fails, in the forward pass or the backward one, it is left out.
    """
    s, on_gpu = learner.settings, learner.device.type == "cuda"
    whole = s.cuda_graph and can_replay(learner)
    long = (s.minutes or 0) >= _WORTH_MINUTES or (budget.steps or 0) >= _WORTH_STEPS
    # Global batch norm talks to the other processes in every layer, which would cut the graph to pieces.
    if world_size() == 1 and (s.compile is True or (s.compile == "auto" and on_gpu and long)):
        # Where the whole step is no CUDA graph, the networks can be one: but it runs only once in a step.
        _compile(learner, graphs=on_gpu and not whole and s.accumulate == 1)
        try:
            with progress.task("Compiling", 1), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "TensorFloat32")  # F is to stay in float32
                learner.rehearse(batch, _SLOW_STEPS)
        except Exception as error:  # most often: no C++ compiler. A fault of the step itself comes again.
            progress.note(f"Going on without torch.compile ({type(error).__name__}).")
            learner.compiled = None
    if on_gpu and not learner.compiled:
        learner.rehearse(batch)
    return Replay(learner) if whole else learner.step


def _compile(learner: Learner, graphs: bool) -> None:
    compiled = torch.compile(learner.outputs, mode="reduce-overhead" if graphs else None, dynamic=False)

    def outputs(images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        if graphs:
            torch.compiler.cudagraph_mark_step_begin()
        return compiled(images, draws)

    learner.compiled = outputs
