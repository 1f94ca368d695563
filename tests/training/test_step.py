import copy
import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from functorch.compile import nop
from torch._dynamo.backends.common import aot_autograd

from directcopy.core.device import tune_process
from directcopy.training.budget import Budget
from directcopy.training.compiling import warm_up


def test_each_epoch_shows_each_image_once(learning):
    rows = np.concatenate([learning()[1].rows(step) for step in range(8)]).reshape(3, 64)
    assert (np.sort(rows) == np.arange(64)).all()
    assert len(np.unique(rows, axis=0)) == 3


def test_the_papers_order_of_things(learning):
    """SGD with decay on everything; then F from the outputs before the step; then the target."""
    learner, batches = learning(recipe="paper-cifar10", weight_decay=0.1)
    before = copy.deepcopy(learner.model)
    loss, z = before.loss(*before(learner.views(*batches[0][0][:2])))
    (2 * loss).backward()
    learner.step(batches[0], 0.5)
    branches = (before.online, learner.model.online, before.target, learner.model.target)
    for old, new, old_target, target in zip(*(each.parameters() for each in branches), strict=True):
        torch.testing.assert_close(new.data, (old - 0.02 * (old.grad + 0.1 * old)).data)
        torch.testing.assert_close(target.data, (0.996 * old_target + 0.004 * new).data)
    torch.testing.assert_close(learner.model.predictor.F, z.flatten(0, 1).T @ z.flatten(0, 1) / 48)


def test_accumulation_is_the_same_step_but_for_batch_norm(learning):
    states = []
    for accumulate in (1, 5):  # uneven chunks
        learner, batches = learning(
            recipe="paper-imagenet",
            accumulate=accumulate,
            frozen_statistics=True,
            lr=20,
            augment={"blur_kernel": 3},
        )
        learner.model.eval()
        for step in range(3):
            learner.step(batches[step], 0.3)
        states.append(learner.model.state_dict())
    torch.testing.assert_close(*states, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "flags", [{}, {"method": "directpred"}, {"freq": 3}, {"recipe": "paper-imagenet"}], ids=str
)
def test_the_networks_compile_once_as_one_graph_without_eigh(learning, monkeypatch, flags):
    """`fullgraph` fails on any break, which is also where a GPU would have to wait for the host."""
    torch._dynamo.reset()
    (eager, batches), (traced, _), graphs = learning(**flags), learning(compile=True, **flags), []
    compile = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function))
    warm_up(traced, Budget(traced.settings, 64), batches[0])
    for step in range(5):
        losses = [each.step(batches[step], 0.5)[0].item() for each in (traced, eager)]
        assert losses[0] == pytest.approx(losses[1], abs=0.01)
    assert traced.compiled
    assert len(graphs) == 1
    assert "linalg_eigh" not in graphs[0].code


def test_a_traced_backward_pass_and_the_writes_to_f_survive_in_bfloat16(learning):
    """What a GPU compiles, short of generating its kernels."""
    torch._dynamo.reset()
    (eager, batches), (traced, _) = learning(precision="bfloat16"), learning(precision="bfloat16")
    for step in range(3):
        if step == 1:
            traced.compiled = torch.compile(traced.outputs, fullgraph=True, backend="aot_eager")
        before = traced.model.predictor.weight.clone()
        assert traced.step(batches[step], 0.5)[0].item() == pytest.approx(
            eager.step(batches[step], 0.5)[0].item(), abs=0.02
        )
    change = (eager.model.predictor.weight - before).norm()
    assert (eager.model.predictor.weight - traced.model.predictor.weight).norm() < 0.2 * change


def test_loss_scaling_changes_no_step_and_survives_an_overflow(learning):
    (plain, batches), (scaled, _) = learning(recipe="paper-cifar10"), learning(recipe="paper-cifar10")
    scaled.optimiser.scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for each in (plain, scaled):
        each.step(batches[0], 0.5)
    torch.testing.assert_close(scaled.model.state_dict(), plain.model.state_dict())
    scaled.optimiser.parameters[0].register_hook(lambda gradient: gradient * torch.inf)
    scaled.step(batches[1], 0.5)
    assert all(p.isfinite().all() for p in scaled.model.parameters())
    assert scaled.optimiser.scaler.get_scale() == 512


@pytest.mark.parametrize("stage", ["fw_compiler", "bw_compiler"])
def test_training_goes_on_unchanged_whichever_pass_fails_to_compile(learning, monkeypatch, stage):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    torch._dynamo.reset()
    backend = aot_autograd(**{"fw_compiler": nop, "bw_compiler": nop, stage: broken})
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=backend))
    (eager, batches), (learner, _) = learning(), learning(compile=True)
    warm_up(learner, Budget(learner.settings, 64), batches[0])
    assert learner.compiled is None
    for step in range(3):
        for each in (learner, eager):
            each.step(batches[step], 0.5)
    torch.testing.assert_close(learner.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("flags", [{"freq": 2}, {"recipe": "paper-cifar10"}, {"frozen": 0.4}], ids=str)
def test_a_rehearsal_leaves_no_trace(learning, flags):
    (plain, batches), (rehearsed, _) = learning(**flags), learning(**flags)
    for step in range(3):
        rehearsed.rehearse(batches[5], 2)
        for each in (plain, rehearsed):
            each.step(batches[step], step / 3)
    torch.testing.assert_close(rehearsed.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


def test_batches_go_with_their_last_reference(learning):
    """On a GPU they hold all the pixels, so they must not wait for the garbage collector."""
    gc.disable()
    try:
        batches = learning()[1]
        batches[0]
        alive = weakref.ref(batches)
        del batches
        assert alive() is None
    finally:
        gc.enable()


def test_bfloat16_keeps_f_in_float32(learning):
    (exact, batches), (mixed, _) = learning(), learning(precision="bfloat16")
    losses = [each.step(batches[0], 0.5)[0].item() for each in (exact, mixed)]
    assert 0 < abs(losses[0] - losses[1]) < 0.05
    assert mixed.model.predictor.F.dtype == torch.float32


def test_threads_stay_within_the_cores_that_may_be_used(monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes the least of this and a container's quota
    torch.set_num_threads(4)
    tune_process(torch.device("cpu"))
    tuned = torch.get_num_threads()
    torch.set_num_threads(threads)
    assert tuned == 1


@pytest.mark.parametrize("flags", [{}, {"optimizer": "adamw"}, {"recipe": "paper-cifar10"}], ids=str)
def test_rates_in_tensors_give_the_same_step_and_leave_no_trace_in_a_checkpoint(learning, flags):
    (plain, batches), (recorded, _) = learning(**flags), learning(**flags)
    plain.step(batches[0], 0.7)
    with recorded.optimiser.rates_on_device(0.7):
        recorded.step(batches[0], 0.2)  # the rate is the tensors', as in a replayed step
    torch.testing.assert_close(recorded.model.state_dict(), plain.model.state_dict())
    groups = (
        [part["param_groups"] for part in each.optimiser.state_dict()["parts"]] for each in (recorded, plain)
    )
    assert next(groups) == next(groups)
