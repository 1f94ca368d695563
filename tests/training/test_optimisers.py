import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from directcopy.core.config.layers import resolve
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.training.optim import schedules
from directcopy.training.optim.lars import LARS
from directcopy.training.optim.muon import Muon, _updates, orthogonalise
from directcopy.training.optim.optimiser import Optimiser


def test_lars_by_hand():
    w, b = torch.nn.Parameter(torch.tensor([[3.0, 4.0]])), torch.nn.Parameter(torch.tensor([2.0]))
    lars = LARS([w, b], lr=10, momentum=0.9, weight_decay=0.5, trust=0.01)
    w.grad, b.grad = torch.tensor([[4.5, -10.0]]), torch.tensor([0.01])
    lars.step()
    # g = (4.5, -10) + 0.5 (3, 4) = (6, -8), whose length is 10. ‖w‖ = 5, so m = 0.01 · 5/10 · g.
    assert w.tolist()[0] == pytest.approx([3 - 0.3, 4 + 0.4])
    assert b.item() == pytest.approx(2 - 0.1)  # no decay, no trust ratio
    w.grad = -0.5 * w.detach()  # now g = 0, and only the momentum moves it
    lars.step()
    assert w.tolist()[0] == pytest.approx([2.7 - 0.27, 4.4 + 0.36])
    assert b.item() == pytest.approx(1.9 - 0.19)


def test_lars_moves_a_layer_that_starts_at_zero():
    w = torch.nn.Parameter(torch.zeros(1, 2))
    w.grad = torch.ones(1, 2)
    LARS([w], lr=0.1).step()
    assert w.tolist()[0] == pytest.approx([-0.1, -0.1])


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (40, 4, 1, 1), (5, 9)])
def test_muon_against_an_svd(shape):
    torch.manual_seed(0)
    w = torch.nn.Parameter(torch.randn(shape))
    w.grad, before = torch.randn(shape), w.detach().clone()
    Muon([w], lr=0.1, momentum=0.9, weight_decay=0.5, precision=torch.float32).step()
    left, values, right = np.linalg.svd(w.grad.flatten(1).numpy(), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    step = 0.1 * max(1, len(left) / right.shape[1]) ** 0.5 * (left * values) @ right
    np.testing.assert_allclose(w.detach().flatten(1), 0.95 * before.flatten(1).numpy() - step, atol=1e-5)


def test_imagenet_schedules():
    s = resolve({"recipe": "paper-imagenet"})
    assert [schedules.lr_factor(s, epoch / 100) for epoch in (0, 5, 10, 55, 100)] == pytest.approx(
        [0, 0.5, 1, 0.5, 0]
    )
    assert [schedules.tau(s, epoch / 100) for epoch in (0, 50, 100)] == pytest.approx([0.99, 0.995, 1])


def test_cifar_schedules_are_constant():
    s = resolve({"recipe": "paper-cifar10"})
    assert {(schedules.lr_factor(s, spent), schedules.tau(s, spent)) for spent in (0, 0.3, 1)} == {(1, 0.996)}


@pytest.mark.parametrize("decay", [0, 1, 4])
def test_muon_in_bfloat16_is_near_float64_however_uneven_the_gradient(decay):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, 64, dtype=torch.float64))[0] for n in (64, 300))
    gradient = left * torch.arange(1, 65) ** -float(decay) @ right.T[None]
    exact = orthogonalise(gradient, 3)
    assert (orthogonalise(gradient.bfloat16(), 3) - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize(("name", "layers"), [("muon", [1, 2, 3, 4]), ("muon-all", [0, 1, 2, 3, 4])])
def test_which_layers_muon_takes(name, layers):
    backbone = build_backbone("tiny", 3, 16)
    muon = Optimiser(backbone, backbone, resolve({"optimizer": name}), torch.float32).parts[0]
    assert set(muon.param_groups[0]["params"]) == {backbone[i][0].weight for i in layers}


def test_stacked_matrices_get_the_updates_that_each_would_alone():
    torch.manual_seed(0)
    directions = [torch.randn(shape) for shape in [(8, 3, 3, 3), (8, 8, 3, 3), (40, 8, 1, 1), (5, 9), (9, 5)]]
    torch.testing.assert_close(*(_updates(directions, torch.float32, stacked) for stacked in (True, False)))


def test_muon_launches_few_operations_off_the_cpu():
    class Count(TorchDispatchMode):
        launches = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.launches += not func.is_view and func is not torch.ops.aten._unsafe_view.default
            return func(*args, **(kwargs or {}))

    backbone = build_backbone("resnet18-cifar", 3, 32).to("meta", memory_format=torch.channels_last)
    weights = [w for w in backbone.parameters() if w.ndim > 1]
    for w in weights:
        w.grad = torch.empty_like(w)
    muon = Muon(weights, 0.1, 0.9, 0.01, torch.bfloat16)
    muon.step()
    with Count() as count:
        muon.step()
    assert 20 < count.launches < 150  # one by one it is 440
