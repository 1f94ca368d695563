import numpy as np
import pytest
import timm
import torch
from scipy.linalg import eigh
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from directcopy import DirectSet
from directcopy.adapting import blend, fitting
from directcopy.adapting.features import Source, features_of
from directcopy.adapting.fitting import fit_adapter
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import load_encoder, save_encoder
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.networks.depths import Depths, Layout
from directcopy.method.adapter import AdapterConfig, CovarianceAccumulator, limit, solve
from directcopy.tasks.evaluate.few_labels import few_label_accuracy


def pairs(count=2000, shares=(0.95, 0.8, 0.7, 0.4, 0.1)):
    """Two views that have these shares of five directions in common, mixed and shifted."""
    rng, rho = np.random.default_rng(0), np.array(shares)
    common, mixing = rng.normal(size=(count, len(rho))) * rho**0.5, rng.normal(size=(len(rho),) * 2)
    return [
        torch.tensor((common + rng.normal(size=common.shape) * (1 - rho) ** 0.5) @ mixing + at)
        for at in (3, -5)
    ]


def moments(x, other, block=10**9):
    sums = CovarianceAccumulator(x.shape[1])
    for a, b in zip(x.split(block), other.split(block), strict=True):
        sums.add(a, b)
    return sums.moments()


@pytest.mark.parametrize(
    ("alpha", "eta", "gains"),
    [(1, 0.1, [0.910734, 0.803087, 0.707107, 0]), (1 / 8, 0.01, [0.778606, 0.384200, 0.220700, 0.019399])],
)
def test_the_limits_are_those_of_the_integrated_flow(alpha, eta, gains):
    np.testing.assert_allclose(limit(torch.tensor([0.95, 0.8, 0.7, 0.4]), alpha, eta), gains, atol=2e-6)


def test_streamed_sums_give_numpys_covariances_and_scipys_spectrum():
    x, other = pairs()
    found, both = moments(x, other, block=77), np.cov(np.c_[x, other].T, bias=True)
    np.testing.assert_allclose(found.C, (both[:5, :5] + both[5:, 5:]) / 2)
    np.testing.assert_allclose(found.shared, (both[:5, 5:] + both[5:, :5]) / 2)
    rho = solve(found, AdapterConfig(1, 0, kappa=0)).rho
    np.testing.assert_allclose(rho, eigh(found.shared, found.C, eigvals_only=True)[::-1])
    np.testing.assert_allclose(rho, [0.95, 0.8, 0.7, 0.4, 0.1], atol=0.04)


@pytest.mark.parametrize(("alpha", "eta", "survivors"), [(1, 0.1, 3), (0.5, 0.02, 4)])
def test_directset_trained_by_gradient_reaches_the_closed_form(alpha, eta, survivors):
    x, other = pairs(400)
    solution = solve(moments(x, other), AdapterConfig(alpha, eta, kappa=0))
    x, other = x - x.mean(0), other - other.mean(0)
    variances, axes = np.linalg.eigh(np.cov(torch.cat([x, other]).T, bias=True))
    whitening = torch.tensor(axes / variances**0.5 @ axes.T)
    views = torch.stack([x, other]) @ whitening

    W, predictor = (
        torch.eye(5, dtype=torch.float64, requires_grad=True),
        DirectSet(5, alpha, eps=0, mu=0, norm="none").double(),
    )
    sgd = torch.optim.SGD([W], lr=0.3, weight_decay=eta)
    for _ in range(2000):
        z = views @ W.T
        predictor.update(z)
        sgd.zero_grad()
        (0.5 * (predictor(z) - z.flip(0).detach()).square().sum(-1).mean()).backward()
        sgd.step()
    assert (solution.gains > 0).sum() == survivors
    torch.testing.assert_close(W.detach() @ whitening, solution.W, atol=1e-3, rtol=0)


def test_one_layer_holds_it_all_and_makes_few_labels_go_further(monkeypatch, all_draws):
    """Classes lie in 4 weak directions, and views differ in 60 strong ones: Theorem 3's case."""
    monkeypatch.setattr(fitting, "WIDTH", 64)
    rng, labels = np.random.default_rng(0), np.arange(600) % 4
    signal, mixing = np.eye(4)[labels] * 4 + rng.normal(size=(600, 4)) / 2, rng.normal(size=(64, 80))
    whole, view = (np.float32(np.c_[signal, 3 * rng.normal(size=(600, 60))] @ mixing + 7) for _ in range(2))
    fit = fit_adapter(whole, view[:300], np.arange(300), [30, 50], [1, 1], fitting.usual_strength(600))
    x = torch.from_numpy(whole)
    layer = blend.blended([torch.eye(30, 80), fit.weight], fit.sample, blend.Mixture(0.75))
    frozen, adapted = layer(x).detach().split([30, 64], dim=1)
    in_steps, own = (x - x.mean(0)) @ fit.basis @ fit.W.float().T, (x - x.mean(0))[:, :30]
    torch.testing.assert_close(
        adapted, in_steps / in_steps.norm() * 3 * (0.75 * 600) ** 0.5, atol=3e-3, rtol=0
    )
    torch.testing.assert_close(frozen, own / own.norm() * 3 * (0.25 * 600) ** 0.5, atol=1e-4, rtol=0)
    before, after = (
        np.mean(few_label_accuracy(each, torch.from_numpy(labels), np.arange(300), np.arange(300, 600))["1"])
        for each in (x, adapted)
    )
    assert after > before + 35


def test_neighbours_give_the_covariances_of_the_ends_of_a_walk():
    rng = np.random.default_rng(0)
    x, links = rng.normal(size=(6, 3)) + 5, rng.random((6, 6))
    graph = (links + links.T) / (2 * links.sum())
    step = graph / graph.sum(1, keepdims=True)
    chances = 0.3 * graph + 0.7 * graph @ step
    expected = np.cov(np.c_[x.repeat(6, 0), np.tile(x, (6, 1))].T, aweights=chances.ravel(), bias=True)
    found = fitting.neighbour_moments(torch.from_numpy(x), csr_array(graph))
    np.testing.assert_allclose(found.C, expected[:3, :3])
    np.testing.assert_allclose(found.shared, expected[:3, 3:])


@pytest.mark.parametrize("scale", [0, 50])
def test_the_average_gives_the_inner_products_of_both_adapters_side_by_side(scale):
    x, first, second = torch.randn(3, 8, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a, b, found = (x @ W.T for W in (first, second, fitting.averaged(first, scale * second, 0.25, x)))
    both = torch.cat([a / a.norm() * 0.75**0.5, bool(scale) * b / b.norm() * 0.25**0.5], 1)
    torch.testing.assert_close(found @ found.T, 8 * both @ both.T)


def test_the_models_own_neighbours_keep_what_the_adapter_alone_would_drop(all_draws):
    """The model's output knows the class but is noisy. An earlier layer knows the background, exactly."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 4
    backgrounds = 3 * np.eye(16)[rng.integers(16, size=600)] + rng.normal(size=(600, 16)) / 20
    whole, view = (
        np.float32(np.c_[np.eye(16)[labels] * 3 + rng.normal(size=(600, 16)), backgrounds]) for _ in range(2)
    )
    fit = fit_adapter(whole, view, np.arange(600), [16, 16], [1, 1], fitting.usual_strength(600))
    x, y = torch.from_numpy(whole) @ fit.basis, torch.from_numpy(labels)
    alone, both = (
        np.mean(few_label_accuracy(x @ W.float().T, y, np.arange(300), np.arange(300, 600))["5"])
        for W in (fit.solution.W, fit.W)
    )
    assert both > alone + 10


def test_cross_validation_is_that_of_scikit_learn():
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    x = rng.normal(size=(30, 8)) + np.eye(8)[labels]
    unit, targets = x / np.linalg.norm(x, axis=1, keepdims=True), np.eye(3)[labels]
    expected = cross_val_predict(Ridge(fit_intercept=False), unit, targets, cv=30).argmax(1) == labels
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(blend.cross_validated(torch.from_numpy(x), labels), expected)


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("test_vit", "blocks.{}"),
        ("test_resnet", "layer{}"),
        ("test_convnext", "stages.{}"),
        ("densenet121", "features.denseblock{}"),
    ],
)
def test_depths_are_the_layers_own_outputs_and_later_ones_are_not_run(name, layer):
    network = timm.create_model(name, num_classes=0, **({"img_size": 64} if "vit" in name else {})).eval()
    x, seen = torch.rand(2, 3, 64, 64), {}
    for index in (1, 2, 3):
        network.get_submodule(layer.format(index)).register_forward_hook(
            lambda _, __, y, at=index: seen.update({at: y})
        )
    with torch.no_grad():
        network((x - 0.5) / 0.25)
        expected = seen[2] if "vit" not in name else network.norm(seen[2])
        if "dense" in name:
            expected = network.features.transition2.norm(expected)
        seen.clear()
        found = Depths(network, Layout(name, 64, 3, [0.5] * 3, [0.25] * 3, [2, 3]), 64).regions(x)
    assert 3 not in seen
    if "vit" in name:
        wanted = [expected[:, 0], expected[:, 1:].mean(1), expected[:, 1:].std(1, correction=0)]
        torch.testing.assert_close(found[3:], wanted)
    else:
        torch.testing.assert_close(found[1], (seen[2] if "dense" in name else expected).mean((2, 3)))


@pytest.mark.parametrize(
    ("name", "has_depths"),
    [
        ("test_vit", True),
        ("test_vit3", True),  # it pools by attention
        ("test_convnext", True),
        ("test_efficientnet", True),  # a further convolution follows its last stage
        ("hrnet_w18_small", True),
        ("vit_relpos_small_patch16_224", True),  # it has no class token
        ("coat_lite_tiny", True),  # its blocks share weights
        ("tiny", False),
    ],
)
def test_the_first_piece_is_any_networks_own_output_and_it_loads_again(name, has_depths, tmp_path):
    network = build_backbone(name, 3, 64)
    plain = Encoder(network, name, 64, PixelFormat.plain(3), [0.5] * 3, [0.25] * 3).eval()
    features = features_of([Source(name, plain.format, "float32", plain)], None, torch.device("cpu"))
    assert has_depths == (len(features.widths) > 1)
    save_encoder(features.encoder, tmp_path / "file")
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    found = load_encoder(tmp_path / "file").embed(images)
    np.testing.assert_allclose(found[:, : features.widths[0]], plain.embed(images), atol=1e-4)
