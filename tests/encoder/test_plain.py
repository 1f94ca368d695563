import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d

from directcopy.encoder.networks.backbones import build_backbone, trained_part

STORED = {
    "tiny": 854.146257,
    "small": 14622.6437,
    "medium": 31321.7935,
    "large": 54728.1199,
    "medium-64": 39099.4843,
    "large-64": 68818.6325,
    "small-grid": 953.721507,
    "medium-grid": 16675.5467,
    "large-grid": 26665.3063,
    "small-grid-64": 1800.57485,
    "medium-grid-64": 31275.2899,
    "large-grid-64": 49478.0672,
    "small-mirror": 763.959119,
    "medium-mirror": 13501.648,
    "small-depths": 1089.0059,
    "medium-depths": 15492.2779,
    "medium-mirror-64": 14966.9406,
    "medium-depths-64": 18946.2113,
}


def signature(network):
    def waves(like, pace):
        return (pace * torch.arange(like.numel(), dtype=torch.float64) ** 1.5).sin().view(like.shape)

    weights = network.double().eval().state_dict()
    network.load_state_dict({k: waves(v, len(k)) if v.ndim == 4 else v for k, v in weights.items()})
    features = network(waves(torch.empty(1, 3, 64, 64), 1))
    return (features * waves(features, 2).abs()).mean().item()


@pytest.mark.parametrize("size", [(8, 8), (28, 28), (32, 32), (37, 52)])
def test_the_grid_is_adaptive_pooling_of_the_last_map(size):
    torch.manual_seed(0)
    network, x = build_backbone("medium-grid", 3, 32).eval(), torch.randn(2, 3, *size)
    *layers, last = network.plain
    maps = torch.nn.Sequential(*layers)(x)
    cells = adaptive_avg_pool2d(maps[:, :128], 3).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(network(x), torch.cat([last(maps).mean((2, 3)), cells], dim=1))
    assert network(x).shape == (2, 2048)


def maps_of(name, size):
    torch.manual_seed(0)
    network, maps = build_backbone(name, 3, 32).eval(), [torch.randn(2, 3, *size)]
    for layer in network.plain:
        maps.append(layer(maps[-1]))
    return network(maps[0]), maps[1:-1], maps[-1].mean((2, 3))


@pytest.mark.parametrize("size", [(8, 8), (32, 32), (37, 52)])
def test_the_mirror_is_two_grids_folded_down_the_middle(size):
    features, maps, last = maps_of("medium-mirror", size)
    grids = [adaptive_avg_pool2d(each[:, :128], 3) for each in maps[-2:]]
    folded = [((each + each.flip(3)) / 2)[..., :2].permute(0, 2, 3, 1).flatten(1) for each in grids]
    torch.testing.assert_close(features, torch.cat([last, *folded], dim=1))
    assert features.shape == (2, 2432)


def test_depths_are_each_maps_mean_and_deviation():
    features, maps, last = maps_of("medium-depths-64", (64, 80))
    regions = [region for each in maps for region in (each.mean((2, 3)), each.std((2, 3), correction=0))]
    torch.testing.assert_close(features, torch.cat([last, *regions], dim=1), atol=1.1e-3, rtol=0)
    assert features.shape == (2, 1792)


def test_the_trained_part_holds_every_weight():
    network = build_backbone("small-grid", 3, 32)
    assert set(trained_part(network).parameters()) == set(network.parameters())


@pytest.mark.parametrize(("name", "expected"), STORED.items())
def test_a_name_keeps_its_network(name, expected):
    """A stored encoder is only a name and weights, so fixed weights must go on giving the same features."""
    assert signature(build_backbone(name, 3, 64)) == pytest.approx(expected, rel=1e-6)
