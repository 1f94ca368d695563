import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from directcopy.core.config.layers import resolve
from directcopy.method.views import draws
from directcopy.method.views.batch import make_views

PAPER = resolve({"recipe": "paper-imagenet"}).augment


def test_copies_of_one_image_get_different_views():
    copies = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8).expand(8, -1, -1, -1)
    drawn = torch.from_numpy(draws.draw(PAPER, 0, 0, 2, np.ones(8), 16))
    assert len(make_views(copies, drawn, PAPER, 16, True).flatten(0, 1).unique(dim=0)) == 16


def test_draws_follow_seed_and_step():
    a, again, step, seed = (
        draws.draw(PAPER, *key, 2, np.ones(8), 32) for key in ((0, 0), (0, 0), (0, 1), (1, 0))
    )
    assert np.array_equal(a, again)
    assert not np.array_equal(a, step)
    assert not np.array_equal(a, seed)


@pytest.mark.parametrize(("height", "width"), [(400, 400), (300, 500), (900, 200)])
def test_crops_are_distributed_as_torchvisions(height, width):
    torch.manual_seed(0)
    image = torch.empty(1, height, width)
    theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    ours = draws.draw(PAPER, 0, 0, 2, np.full(750, width / height), 1000)[..., draws.BOX].reshape(-1, 4)
    assert ours.min() >= 0
    assert (ours[:, :2] + ours[:, 2:]).max() <= 1000
    for mine, other in zip(
        ours.T.astype(float) / 1000, (theirs / [height, width, height, width]).T, strict=True
    ):
        assert ks_2samp(mine.round(2), other.round(2)).statistic < 0.07


def test_byols_views_are_asymmetric():
    drawn = draws.draw(PAPER, 0, 0, 2, np.ones(8000), 32)
    assert (drawn[..., draws.SIGMA] > 0).mean(1) == pytest.approx([1, 0.1], abs=0.015)
    assert drawn[..., draws.SOLARISE].mean(1) == pytest.approx([0, 0.2], abs=0.015)
    assert drawn[..., draws.GREY].mean(1) == pytest.approx([0.2, 0.2], abs=0.015)
    assert drawn[..., draws.FLIPS].mean((0, 1)) == pytest.approx([0, 0.5], abs=0.015)


def test_the_four_jitters_come_in_every_order():
    drawn = draws.draw(PAPER, 0, 0, 2, np.ones(4000), 32).reshape(-1, draws.WIDTH)
    tones = drawn[drawn[:, draws.HUE] != 0, draws.TONES].reshape(-1, 6, 3)
    assert len(tones) / 8000 == pytest.approx(0.8, abs=0.02)
    assert (tones != 1).sum(2).max() == 1  # one thing to a pass
    places = np.column_stack([(tones != 1).argmax(1), np.full(len(tones), 2.5)])
    orders, counts = np.unique(places.argsort(1), axis=0, return_counts=True)
    assert len(orders) == 24
    assert counts.min() > 0.75 * counts.mean()
    assert np.abs(tones - 1).max((0, 1)) == pytest.approx([0.4, 0.4, 0.2], abs=0.01)


@pytest.mark.parametrize(
    ("preset", "never", "sometimes"),
    [
        ("photos", [4, draws.ANGLE], [5, draws.HUE, draws.GREY]),
        ("overhead", [], [4, 5, draws.ANGLE]),
        ("symbols", [4, 5, draws.ANGLE], [draws.HUE]),
        ("colour", [draws.HUE, draws.GREY], [5]),
    ],
)
def test_presets(preset, never, sometimes):
    drawn = draws.draw(resolve({"augment": {"preset": preset}}).augment, 0, 0, 2, np.ones(200), 32)
    assert not drawn[..., never].any()
    assert drawn[..., sometimes].any((0, 1)).all()
