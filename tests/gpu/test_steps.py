import pytest
import torch
from torch._dynamo.utils import counters

from directcopy.training.budget import Budget
from directcopy.training.compiling import warm_up

pytestmark = pytest.mark.gpu
PAPER = {"recipe": "paper-cifar10"}


@pytest.fixture(autouse=True)
def without_tf32():
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    yield
    torch.backends.cudnn.allow_tf32 = before


def weights(learner):
    return torch.cat([weight.detach().cpu().flatten() for weight in learner.model.online.parameters()])


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        ({}, 0.05),
        ({"optimizer": "adamw", "accumulate": 2}, 0.05),
        (PAPER, 0.02),
        (PAPER | {"method": "directpred"}, 0.02),
        ({"recipe": "paper-imagenet", "accumulate": 2, "augment": {"preset": "overhead"}}, 0.02),
        ({"compile": True}, 0.05),
        ({"compile": True, "method": "directpred", "freq": 2}, 0.05),
        (PAPER | {"compile": True, "method": "linear"}, 0.02),
        (PAPER | {"compile": True, "precision": "auto"}, 0.5),
        ({"cuda_graph": True}, 0.05),
        (PAPER | {"cuda_graph": True, "compile": True}, 0.02),
    ],
    ids=str,
)
def test_a_gpu_takes_the_cpus_steps(learning, gpu, flags, share):
    """The weights differ by less than a `share` of how far they have moved."""
    torch._dynamo.reset()
    counters.clear()
    (cpu, cpu_batches), (other, batches) = (
        learning(**flags | {"precision": "float32"}),
        learning(gpu, **flags),
    )
    start = weights(cpu)
    take_step = warm_up(other, Budget(other.settings, 64), batches[0])
    assert weights(other).equal(start)
    for step, spent in enumerate((0.95, 0.9, 0.8, 0.3)):  # a CUDA graph replays the last two, at other rates
        losses = take_step(batches[step], spent)[0].item(), cpu.step(cpu_batches[step], spent)[0].item()
        assert losses[0] == pytest.approx(losses[1], abs=0.05)
    assert (weights(other) - weights(cpu)).norm() < share * (weights(cpu) - start).norm()
    if gpu.startswith("cuda") and flags.get("cuda_graph"):
        assert take_step.graph
    if flags.get("compile") and gpu != "mps":  # the quiet ways back would hide a failure
        assert other.compiled
        assert counters["stats"]["unique_graphs"] == 1
        assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("flags", [{"precision": "auto"}, {"precision": "float16"}, PAPER], ids=str)
def test_a_step_never_waits_for_the_gpu(learning, cuda, flags):
    learner, batches = learning(cuda, **flags)
    learner.step(batches[0], 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _ = learner.step(batches[1], 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
