"""The paper's CIFAR recipe in float64, where rounding cannot hide a difference."""

import socket

import numpy as np
import pytest
import torch
import torchvision
from forked import Python
from torch import nn
from torch.nn.functional import normalize

from directcopy.core.config.layers import resolve
from directcopy.encoder.networks.backbones import random_backbone
from directcopy.encoder.run_folder import RunFolder
from directcopy.method.siamese import build_predictor

RECIPE = {
    "network": "resnet18-cifar",
    "recipe": "paper-cifar10",
    "batch_size": 4,
    "view_size": 12,
    "projector_dim": 128,
}


def three_steps(learner, batches):
    learner.model.double()
    learner.encoder.double()
    for step in range(3):
        learner.step(batches[step], step / 3)
    return learner.model


def flat(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def network_like(branch):
    """torchvision's ResNet-18 with the CIFAR stem, and the projector, with the weights of `branch`."""
    backbone = torchvision.models.resnet18()
    backbone.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    backbone.maxpool = backbone.fc = nn.Identity()
    projector = nn.Sequential(
        nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512, affine=False), nn.ReLU(), nn.Linear(512, 128)
    )
    backbone.load_state_dict(branch.backbone.state_dict())
    projector.load_state_dict(branch.projector.state_dict())
    return nn.Sequential(backbone, projector).double()


def the_papers_loop(online, target, W_p, pairs, lr=0.02, decay=4e-4, tau=0.996, mu=0.5, eps=0.3):
    identity = torch.eye(128, dtype=torch.float64)
    F, velocities = None, [torch.zeros_like(w) for w in online.parameters()]
    for x1, x2 in pairs:
        z1, z2, t1, t2 = online(x1), online(x2), target(x1).detach(), target(x2).detach()
        loss = sum(
            (normalize(z @ W_p.T) - normalize(t)).square().sum(1).mean() for z, t in ((z1, t2), (z2, t1))
        )
        gradients = torch.autograd.grad(loss, list(online.parameters()))
        with torch.no_grad():
            for w, w_a, v, g in zip(
                online.parameters(), target.parameters(), velocities, gradients, strict=True
            ):
                v.copy_(0.9 * v + g + decay * w)
                w -= lr * v
                w_a.copy_(tau * w_a + (1 - tau) * w)
            z = torch.cat([z1, z2])
            F = z.T @ z / len(z) if F is None else mu * F + (1 - mu) * z.T @ z / len(z)
            W_p = F / torch.linalg.eigvalsh(F)[-1] + eps * identity
    return W_p


def test_three_steps_are_those_of_a_loop_written_from_the_paper(learning):
    learner, batches = learning(**RECIPE)
    online, target = network_like(learner.model.online), network_like(learner.model.target)
    start = flat(online)
    assert abs(np.corrcoef(start[:1728], flat(target)[:1728])[0, 1]) < 0.1  # the two stems are unrelated
    first = learner.model.predictor.weight.data.double()
    assert first.std().item() == pytest.approx(nn.Linear(128, 128).weight.std().item(), rel=0.03)
    assert first.abs().max() <= 128**-0.5
    ours = three_steps(learner, batches)
    pairs = [learner.views(*batches[step][0][:2]) for step in range(3)]
    W_p = the_papers_loop(online, target, first, pairs)
    moved = (flat(online) - start).norm()
    assert (flat(ours.online) - flat(online)).norm() < 1e-9 * moved
    assert (flat(ours.target) - flat(target)).norm() < 1e-9 * moved
    torch.testing.assert_close(ours.predictor.weight.data, W_p, rtol=0, atol=1e-9)


def test_two_processes_take_the_steps_of_one(learning, tmp_path):
    learner, batches = learning(**RECIPE)
    start = flat(learner.model.online).double()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torch.save((learner, batches.pixels, port), tmp_path / "job.pt")
    workers = [Python("-c", WORKER, tmp_path, rank) for rank in range(2)]
    alone = three_steps(learner, batches)
    assert [(worker.communicate(), worker.returncode)[1] for worker in workers] == [0, 0]
    together = torch.load(tmp_path / "model.pt", weights_only=False)
    assert (flat(together.online) - flat(alone.online)).norm() < 1e-9 * (flat(alone.online) - start).norm()
    torch.testing.assert_close(together.state_dict(), alone.state_dict(), rtol=1e-7, atol=1e-9)


WORKER = """
import sys, torch
from directcopy.core.process_group import join
from directcopy.training.batches import Batches

folder, rank = sys.argv[1], int(sys.argv[2])
learner, pixels, port = torch.load(f"{folder}/job.pt", weights_only=False)
torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
batches = Batches(pixels, learner.settings, learner.device, join(learner.device))
learner.model.double()
learner.encoder.double()
for step in range(3):
    learner.step(batches[step], step / 3)
if rank == 0:
    torch.save(learner.model, f"{folder}/model.pt")
"""


def test_stl10_is_as_the_authors_ran_it(train_tiny, shapes, tmp_path):
    s = resolve({"recipe": "paper-stl10"})
    ours, theirs = random_backbone(s, 3).state_dict(), torchvision.models.resnet18().state_dict()
    for name, value in ours.items():
        if value.ndim == 4:
            assert value.std().item() == pytest.approx(theirs[name].std().item(), rel=0.05)
        else:
            assert value.equal(theirs[name])
    assert s.augment.blur == (1, 1)
    encoder = train_tiny(shapes, tmp_path, recipe="paper-stl10", size=16, steps=0)
    x = torch.rand(2, 3, 16, 16)
    assert encoder.standardise(x).equal(x)


@pytest.mark.parametrize("recipe", ["paper-cifar10", "paper-stl10"])
def test_methods_with_tians_figures_get_that_learning_rate(recipe):
    for flags in ({"method": "directpred"}, {"method": "directpred", "freq": 5}, {"method": "linear"}):
        assert resolve({"recipe": recipe} | flags).lr == 0.03
    assert resolve({"recipe": recipe}).lr < 0.03


def test_a_run_from_before_these_settings_averages_its_views(train_tiny, shapes, tmp_path):
    train_tiny(shapes, tmp_path, recipe="paper-cifar10", size=16, steps=0)
    lines = (tmp_path / "config.toml").read_text().splitlines()
    new = ("sum_views", "own_target", "random_predictor", "zero_init_last")
    (tmp_path / "config.toml").write_text("\n".join(line for line in lines if not line.startswith(new)))
    s = RunFolder(tmp_path).settings()
    assert [getattr(s, name) for name in new] == [False, False, False, True]
    assert build_predictor(s).weight.equal(torch.eye(16))
