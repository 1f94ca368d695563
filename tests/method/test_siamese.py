import numpy as np
import pytest
import torch
import torchvision

from directcopy.core.config.layers import request
from directcopy.encoder.networks.backbones import build_backbone, feature_width
from directcopy.encoder.networks.plain import NETWORKS
from directcopy.method import losses
from directcopy.method.siamese import Siamese


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def model_for(**flags):
    torch.manual_seed(0)
    settings = request(None, {"recipe": "paper-cifar10", "projector_dim": 8, **flags}).settings
    return Siamese(build_backbone("tiny", 3, 16), 64, settings)


@pytest.fixture
def outputs():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5))
    return rng.normal(size=(3, 7, 5)), rng.normal(size=(3, 7, 5)), root @ root.T


def test_the_papers_loss_over_both_view_orders():
    model, views = model_for(), torch.randn(2, 12, 3, 16, 16)
    model.predictor.update(torch.randn(20, 8))
    for weight in model.target.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    z1, z2, t1, t2 = (
        branch.projector(branch.backbone(view)).detach().numpy()
        for branch in (model.online, model.target)
        for view in views
    )
    W = model.predictor.weight.numpy()
    expected = np.mean([((unit(z @ W.T) - unit(t)) ** 2).sum(1) for z, t in ((z1, t2), (z2, t1))])
    assert model.loss(*model(views))[0].item() == pytest.approx(expected, rel=1e-4)


def test_each_view_predicts_the_mean_of_the_others(outputs):
    t = outputs[1]
    np.testing.assert_allclose(losses.mean_of_others(torch.tensor(t))[1], (unit(t[0]) + unit(t[2])) / 2)


def test_iso_gradient(outputs):
    z, t, W = outputs
    variable = torch.tensor(z, requires_grad=True)
    losses.iso_loss(variable, variable @ torch.tensor(W), torch.tensor(t)).backward()
    p = z @ W
    cosine = (unit(p) * unit(t)).sum(-1, keepdims=True)
    expected = -2 * (unit(t) - cosine * unit(p)) / np.linalg.norm(p, axis=-1, keepdims=True) / 21
    np.testing.assert_allclose(variable.grad, expected)


def test_the_euclidean_gradient_is_the_predictors_error(outputs):
    u, t, W = outputs
    variable = torch.tensor(u, requires_grad=True)
    losses.euclidean_loss(variable, variable @ torch.tensor(W), torch.tensor(t)).backward()
    np.testing.assert_allclose(variable.grad, 2 * (u @ W - t) / 21)


def test_the_default_recipe_predicts_with_the_papers_matrix():
    model = model_for(recipe="auto")
    z = torch.randn(4, 12, 8) * torch.arange(1, 9)
    variable, t = z.clone().requires_grad_(), losses.mean_of_others(z)
    model.loss(variable, t, set_first=True)[0].backward()
    u = unit(z.numpy())
    F = u.reshape(48, 8).T @ u.reshape(48, 8) / 48
    error = 2 * (u @ (F / np.linalg.norm(F, 2) + 0.1 * np.eye(8)) - t.numpy()) / 48
    expected = (error - u * (u * error).sum(-1, keepdims=True)) / np.linalg.norm(z, axis=-1, keepdims=True)
    np.testing.assert_allclose(variable.grad, expected, atol=1e-6)


def test_unigrad_gradient(outputs):
    u, t, F = outputs
    variable = torch.tensor(u, requires_grad=True)
    losses.unigrad_loss(variable, variable @ torch.tensor(F), torch.tensor(t), 20).backward()
    np.testing.assert_allclose(variable.grad, 2 * (-t + 20 * u @ F) / 21)


@pytest.mark.parametrize(
    ("flags", "learned"),
    [
        ({"method": "directcopy"}, False),
        ({"method": "directpred"}, False),
        ({"alpha": 2}, False),
        ({"loss": "iso"}, False),
        ({"recipe": "auto"}, False),
        ({"recipe": "auto", "loss": "unigrad"}, False),
        ({"method": "directpred", "freq": 5}, True),
        ({"method": "linear"}, True),
        ({"method": "byol"}, True),
        ({"method": "simsiam"}, True),
    ],
)
def test_gradients_reach_only_what_is_learned(flags, learned):
    model = model_for(**flags)
    model.loss(*model(torch.randn(2, 12, 3, 16, 16)))[0].backward()
    assert all(p.grad.abs().sum() > 0 for p in model.online.parameters())
    assert all((p.grad is not None) == learned for p in model.predictor.parameters())
    assert model.target is None or all(p.grad is None for p in model.target.parameters())


def test_the_online_network_as_target_passes_no_gradient():
    model, views = model_for(tau=0), torch.randn(2, 12, 3, 16, 16)
    twin = model_for(tau=0.9)  # whose target is a separate copy of the same weights
    for each in (model, twin):
        each.loss(*each(views))[0].backward()
    assert model.target is None
    for ours, theirs in zip(model.online.parameters(), twin.online.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_moving_average():
    model = model_for()
    online, target = next(model.online.parameters()), next(model.target.parameters())
    before = target.clone()
    online.data += 1
    model.update_target(0.9)
    torch.testing.assert_close(target.data, before + 0.1)


def test_cifar_resnet_is_torchvisions_with_another_stem():
    ours, theirs = build_backbone("resnet18-cifar", 3, 32).eval(), torchvision.models.resnet18().eval()
    theirs.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
    theirs.maxpool = theirs.fc = torch.nn.Identity()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("size", [8, 37])
def test_cpu_networks_take_any_size_and_band_count(name, size):
    assert feature_width(build_backbone(name, 13, size), name, 13, size) >= 64
