import copy

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from directcopy.config.layers import request
from directcopy.data import PixelFormat, load_pixels, open_collection
from directcopy.encoder.encoder import Encoder
from directcopy.nn.backbones import build_backbone
from directcopy.runtime.device import tune_process
from directcopy.runtime.group import ProcessGroup
from directcopy.training.batches import Batches
from directcopy.training.budget import Budget
from directcopy.training.compiling import maybe_compile
from directcopy.training.step import Learner

RGB = PixelFormat.plain(3)


@pytest.fixture
def make(shapes):
    pixels = load_pixels(open_collection(shapes).training(), 16, RGB)

    def make(device="cpu", **flags):
        torch.manual_seed(0)
        small = {
            "stored_size": 16,
            "view_size": 16,
            "batch_size": 24,
            "projector_dim": 16,
            "precision": "float32",
            "steps": 9,
        }
        s, device = request(None, small | flags).settings, torch.device(device)
        encoder = Encoder(build_backbone("tiny", 3, 16), "tiny", 16, RGB, [0.5] * 3, [0.25] * 3)
        return Learner(encoder, s, device), Batches(pixels, s, device, ProcessGroup())

    return make


def test_each_epoch_shows_each_image_once(make):
    rows = np.concatenate([make()[1].rows(step) for step in range(8)]).reshape(3, 64)
    assert (np.sort(rows) == np.arange(64)).all()
    assert len(np.unique(rows, axis=0)) == 3


def test_the_papers_order_of_things(make):
    """SGD with decay on everything; then F from the outputs before the step; then the target."""
    learner, batches = make(recipe="paper-cifar10", weight_decay=0.1)
    before = copy.deepcopy(learner.model)
    loss, z = before(learner.views(*batches[0][0][:2]))
    loss.backward()
    learner.step(batches[0], 0.5)
    for old, new, target in zip(
        *(m.parameters() for m in (before.online, learner.model.online, learner.model.target)), strict=True
    ):
        torch.testing.assert_close(new.data, (old - 0.02 * (old.grad + 0.1 * old)).data)
        torch.testing.assert_close(target.data, (0.996 * old + 0.004 * new).data)
    torch.testing.assert_close(learner.model.predictor.F, z.flatten(0, 1).T @ z.flatten(0, 1) / 48)


def test_accumulation_is_the_same_step_but_for_batch_norm(make):
    states = []
    for accumulate in (1, 5):  # uneven chunks
        learner, batches = make(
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


@pytest.mark.parametrize("flags", [{}, {"method": "directcopy"}, {"recipe": "paper-imagenet"}], ids=str)
def test_the_step_traces_as_one_graph(make, flags):
    """`fullgraph` fails on any break, which is also where a GPU would have to wait for the host."""
    torch._dynamo.reset()
    (eager, batches), (traced, _), graphs = make(**flags), make(**flags), []
    for step in range(3):
        if step == 1:
            traced.loss_of = torch.compile(
                traced.forward, fullgraph=True, backend=lambda g, _: graphs.append(g) or g
            )
        torch.testing.assert_close(traced.step(batches[step], 0.5), eager.step(batches[step], 0.5))
    assert len(graphs) == 1


def test_a_traced_backward_pass_and_the_writes_to_f_survive_in_bfloat16(make):
    """What a GPU compiles, short of generating its kernels."""
    torch._dynamo.reset()
    (eager, batches), (traced, _) = make(precision="bfloat16"), make(precision="bfloat16")
    for step in range(3):
        if step == 1:
            traced.loss_of = torch.compile(traced.forward, fullgraph=True, backend="aot_eager")
        before = traced.model.predictor.weight.clone()
        assert traced.step(batches[step], 0.5)[0].item() == pytest.approx(
            eager.step(batches[step], 0.5)[0].item(), abs=0.02
        )
    change = (eager.model.predictor.weight - before).norm()
    assert (eager.model.predictor.weight - traced.model.predictor.weight).norm() < 0.2 * change


def test_loss_scaling_changes_no_step_and_survives_an_overflow(make):
    (plain, batches), (scaled, _) = make(recipe="paper-cifar10"), make(recipe="paper-cifar10")
    scaled.optimiser.scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for each in (plain, scaled):
        each.step(batches[0], 0.5)
    torch.testing.assert_close(scaled.model.state_dict(), plain.model.state_dict())
    scaled.optimiser.parameters[0].register_hook(lambda gradient: gradient * torch.inf)
    scaled.step(batches[1], 0.5)
    assert all(p.isfinite().all() for p in scaled.model.parameters())
    assert scaled.optimiser.scaler.get_scale() == 512


def test_without_a_compiler_training_goes_on(make, monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    torch._dynamo.reset()
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=broken))
    (eager, batches), (learner, _) = make(), make(compile=True)
    maybe_compile(learner, Budget(learner.settings, 64))
    assert learner.loss_of != learner.forward
    for step in range(3):
        torch.testing.assert_close(learner.step(batches[step], 0.5), eager.step(batches[step], 0.5))


def test_bfloat16_keeps_f_in_float32(make):
    (exact, batches), (mixed, _) = make(), make(precision="bfloat16")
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


GPU = "cuda:0" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


@pytest.mark.gpu
@pytest.mark.skipif(not GPU, reason="there is no CUDA or MPS device")
@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"recipe": "paper-cifar10", "method": "directpred"},
        {"compile": True},
        {"compile": True, "precision": "auto"},
    ],
    ids=str,
)
def test_a_gpu_takes_the_cpus_steps(make, flags):
    torch._dynamo.reset()
    counters.clear()
    (cpu, cpu_batches), (gpu, gpu_batches) = make(**flags | {"precision": "float32"}), make(GPU, **flags)
    maybe_compile(gpu, Budget(gpu.settings, 64))
    for step in range(5):
        assert gpu.step(gpu_batches[step], 0.5)[0].item() == pytest.approx(
            cpu.step(cpu_batches[step], 0.5)[0].item(), abs=0.05
        )
    if flags.get("compile") and GPU != "mps":  # the quiet ways back would hide a failure
        assert gpu.loss_of != gpu.forward
        assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_step_never_waits_for_the_gpu(make, precision):
    learner, batches = make("cuda:0", precision=precision)
    learner.step(batches[0], 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _ = learner.step(batches[1], 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
