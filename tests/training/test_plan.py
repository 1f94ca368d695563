import pytest
import torch

from directcopy.core.config.layers import Request, request, to_toml
from directcopy.training.plan import Facts, plan


def planned(images=50_000, side=32, device="cpu", processes=1, **asked):
    return plan(Request(asked), Facts(images, side, torch.device(device), processes))


def test_the_network_grows_with_the_budget_and_the_images():
    assert [planned(epochs=n).backbone for n in (1, 10)] == ["small-mirror", "medium-mirror"]
    assert planned(side=1000, epochs=10).backbone == "medium-mirror-64"
    assert planned(side=1000, epochs=10, size=32).backbone == "medium-mirror"
    assert planned(side=28, steps=1).size == 28


@pytest.mark.parametrize(
    ("asked", "size", "view_size", "crop_area"),
    [
        ({"side": 64}, 64, 32, (0.16, 0.72)),
        ({"side": 1000}, 96, 32, (0.07, 0.48)),
        ({"side": 1000, "view_size": 96}, 96, 96, (0.65, 1)),
        ({"side": 1000, "size": 240}, 240, 80, (0.07, 0.48)),
        ({"side": 1000, "size": (400, 20)}, (400, 20), (320, 16), (0.42, 1)),
        ({"side": 1000, "augment": {"crop_area": (0.5, 0.9)}}, 96, 32, (0.5, 0.9)),
        ({"side": 1000, "augment": {"preset": "symbols"}}, 64, 32, (0.5, 1)),
    ],
)
def test_larger_images_are_learned_from_patches(asked, size, view_size, crop_area):
    s = planned(steps=1, **asked)
    assert (s.size, s.view_size, s.augment.crop_area) == (size, view_size, crop_area)


@pytest.mark.parametrize(
    ("preset", "kind"), [("photos", "mirror"), ("symbols", "grid"), ("overhead", "depths")]
)
def test_features_keep_only_the_places_that_views_keep(preset, kind):
    assert planned(epochs=10, augment={"preset": preset}).backbone == f"medium-{kind}"


@pytest.mark.parametrize(("own", "expected"), [({}, (0.16, 0.72)), ({"crop_area": (0.3, 0.6)}, (0.3, 0.6))])
def test_another_size_over_a_runs_config_plans_its_patches_anew(tmp_path, own, expected):
    (tmp_path / "config.toml").write_text(to_toml(planned(side=1000, steps=1, augment=own)))
    again = plan(request(tmp_path / "config.toml", {"size": 64}), Facts(500, 1000, torch.device("cpu"), 1))
    assert again.augment.crop_area == expected


def test_muon_is_left_out_where_it_would_double_a_step():
    assert planned(backbone="resnet18").optimizer == "adamw"
    for change in ({"side": 96}, {"device": "cuda"}, {"lr": 0.02}):  # a given rate was meant for Muon
        assert planned(backbone="resnet18", **change).optimizer == "muon-all"
    assert planned(backbone="resnet18", recipe="paper-cifar10").optimizer == "sgd"


def test_a_small_collection_gets_a_shorter_default_budget():
    assert planned(images=20).minutes == 1
    assert planned(images=10**6).minutes == 10


def test_gpus_get_resnets():
    assert [planned(side=side, device="cuda").backbone for side in (32, 500)] == [
        "resnet18-cifar",
        "resnet18",
    ]


@pytest.mark.parametrize(
    ("images", "multiprocessors", "processes", "batch"),
    [(50_000, 28, 1, 64), (50_000, 132, 1, 256), (50_000, 132, 8, 2048), (800, 132, 1, 100)],
)
def test_the_batch_grows_with_the_gpus(images, multiprocessors, processes, batch):
    facts = Facts(images, 32, torch.device("cuda"), processes, multiprocessors=multiprocessors)
    assert plan(Request({}), facts).batch_size == batch


def test_pretrained_sizes():
    assert [planned(images=n, side=500, init="pretrained", steps=0).size for n in (2000, 20_000, 10**6)] == [
        224,
        96,
        64,
    ]


@pytest.mark.parametrize(("processes", "accumulate"), [(1, 128), (8, 16), (128, 1), (256, 1)])
def test_imagenets_batch_fits_any_number_of_gpus(processes, accumulate):
    s = planned(device="cuda", processes=processes, recipe="paper-imagenet")
    assert (s.batch_size, s.accumulate, s.view_size, s.stored_size) == (4096, accumulate, 224, 320)
