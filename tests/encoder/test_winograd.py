import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from directcopy.encoder.networks import winograd
from directcopy.encoder.networks.backbones import build_backbone

CPU = torch.device("cpu")
needs_mkl = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@pytest.fixture
def sides(monkeypatch):
    """The side of each map that goes the fast way."""
    seen, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda x, w: seen.append(x.shape[-1]) or convolve(x, w))
    return seen


@pytest.mark.parametrize("side", range(1, 9))
def test_values_and_gradients_are_conv2ds(side):
    torch.manual_seed(side)
    x, weight = torch.randn(5, 7, side, side).requires_grad_(), torch.randn(6, 7, 3, 3).requires_grad_()
    found, exact = winograd.convolve(x, weight), conv2d(x.double(), weight.double(), padding=1)
    assert error(found, exact) < 1e-4
    upstream = torch.randn_like(found)
    gradients = (torch.autograd.grad((y * upstream).sum(), (x, weight)) for y in (found, exact))
    assert max(map(error, *gradients)) < 1e-4


@pytest.mark.parametrize("side", [1, 2])
def test_a_map_that_ends_as_one_position(side):
    x, weight = torch.randn(5, 7, side, side), torch.randn(6, 7, 3, 3)
    torch.testing.assert_close(winograd.to_one_position(x, weight), conv2d(x, weight, stride=side, padding=1))


@needs_mkl
@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("small", 16, [8, 8, 4]), ("small", 32, [8]), ("resnet18", 32, [8] * 4 + [4] * 3 + [2] * 3)],
)
def test_a_network_gives_the_same_features(sides, name, size, expected):
    torch.manual_seed(0)
    network, x = build_backbone(name, 3, size), torch.randn(32, 3, size, size)
    with winograd.fast_convolutions(CPU, torch.float32):
        found = network(x)
    assert error(found, network(x)) < 1e-3
    assert sides == expected


@pytest.mark.parametrize(
    "unusual",
    [
        {"bias": True},
        {"stride": 2},
        {"padding": 0},
        {"padding": (1, 0)},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 1)},
    ],
    ids=str,
)
def test_other_convolutions_are_left_alone(unusual):
    layer = nn.Conv2d(64, 64, **{"kernel_size": 3, "padding": 1, "bias": False} | unusual)
    x = torch.randn(32, 64, 4, 4)
    with winograd.fast_convolutions(CPU, torch.float32):
        found = layer(x)
    assert torch.equal(found, layer(x))


def test_bfloat16_would_round_too_much_and_is_left_alone(sides):
    with winograd.fast_convolutions(CPU, torch.bfloat16), torch.autocast("cpu", torch.bfloat16):
        nn.Conv2d(32, 32, 3, padding=1, bias=False)(torch.randn(32, 32, 4, 4))
    assert not sides
