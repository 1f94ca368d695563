import tomllib
from importlib.resources import files

import pytest

from directcopy import InputError
from directcopy.core.config.layers import request, resolve, to_toml
from directcopy.core.config.schema import flat


def settings(config=None, **flags):
    return request(config, flags).settings


def test_flags_beat_the_file_and_the_file_beats_the_recipe(tmp_path):
    path = tmp_path / "my.toml"
    path.write_text(
        '\ufeffrecipe = "paper-cifar10"\nlr = 0.5\neps = 0.7\nminutes = 3\n[augment]\nhue = 0.3\n', "utf-8"
    )
    s = settings(path, lr=0.25, steps=9)
    assert (s.lr, s.eps, s.tau, s.augment.hue, s.augment.grey) == (0.25, 0.7, 0.996, 0.3, 0.2)
    assert (s.steps, s.minutes, s.epochs) == (9, None, None)


@pytest.mark.parametrize(
    ("recipe", "lr", "eps", "backbone", "brightness"),
    [
        ("paper-cifar10", 0.02, 0.3, "resnet18-cifar", 0.4),
        ("paper-cifar100", 0.03, 0.3, "resnet18-cifar", 0.4),
        ("paper-stl10", 0.01, 0.2, "resnet18", 0.8),
    ],
)
def test_paper_recipes(recipe, lr, eps, backbone, brightness):
    s = settings(recipe=recipe)
    assert (s.lr, s.eps, s.backbone, s.augment.brightness) == (lr, eps, backbone, brightness)
    assert (s.batch_size, s.tau, s.mu, s.weight_decay, s.projector_dim) == (128, 0.996, 0.5, 4e-4, 128)
    assert (s.loss, s.views, s.set_first, s.output_norm, s.joint_views) == ("cosine", 2, False, False, False)
    assert (s.random_predictor, settings().random_predictor) == (True, False)
    pred = settings(recipe=recipe, method="directpred")
    assert (pred.mu, pred.eps) == (0.3, 0.1)
    assert settings(recipe=recipe, method="directpred", eps=0.5).eps == 0.5


def test_a_method_flag_gives_its_predictor_over_an_auto_runs_config(tmp_path):
    (tmp_path / "config.toml").write_text(to_toml(settings()))
    for method in ("directpred", "byol"):
        assert settings(tmp_path / "config.toml", method=method) == settings(method=method)


@pytest.mark.parametrize("flags", [{"loss": "unigrad"}, {"balance": 40}])
def test_unigrad_is_as_it_was_when_it_was_the_default(flags):
    s = settings(**flags)
    assert (s.loss, s.balance, s.norm, s.eps, s.mu, s.tau) == ("unigrad", 40, "none", 0, 0.2, 0)


@pytest.mark.parametrize(
    ("stored", "flags"),
    [({}, {"balance": 20}), ({}, {"loss": "unigrad"}), ({"loss": "unigrad"}, {"loss": "euclidean"})],
)
def test_the_other_loss_over_a_runs_config_brings_its_own_norm(tmp_path, stored, flags):
    (tmp_path / "config.toml").write_text(to_toml(settings(**stored)))
    assert settings(tmp_path / "config.toml", **flags) == settings(**flags)


def test_naming_a_method_under_auto_gives_its_predictor():
    assert (settings().loss, settings().norm, settings().eps, settings().tau) == (
        "euclidean",
        "spectral",
        0.1,
        0,
    )
    for flags in ({"method": "directcopy"}, {"eps": 0.2}, {"alpha": 2}, {"loss": "iso"}):
        assert (settings(**flags).loss, settings(**flags).norm) == ("iso", "spectral")
    assert settings(alpha=2).method == "directset"
    assert settings(recipe="paper-imagenet", tau=0).tau_final is None


@pytest.mark.parametrize(
    "recipe",
    [path.name.removesuffix(".toml") for path in (files("directcopy.core.config") / "recipes").iterdir()],
)
@pytest.mark.parametrize("method", [None, "directpred", "linear", "byol", "simsiam"])
def test_a_written_config_means_the_same(recipe, method):
    s = settings(recipe=recipe, method=method, augment="overhead")
    assert resolve(tomllib.loads(to_toml(s))) == s


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"batchsize": 3}, "Did you mean batch_size"),
        ({"hue": 0.1}, "Did you mean augment.hue"),
        ({"augment": {"hu": 0.1}}, "Did you mean augment.hue"),
        ({"augment": "photo"}, "Did you mean photos"),
        ({"recipe": "paper-cifar"}, "Did you mean paper-cifar10"),
        ({"tau": 1.5}, "tau cannot be 1.5"),
        ({"lr": float("nan")}, "finite"),
        ({"steps": 3, "minutes": 1}, "one budget"),
        ({"method": "directset"}, "--alpha"),
        ({"method": "directcopy", "alpha": 2}, "--method directset"),
        ({"method": "byol", "freq": 5}, "Leave freq out"),
        ({"method": "simsiam", "tau": 0.9}, "tau must be 0"),
        ({"augment": {"crop_area": [0.9, 0.2]}}, "smaller first"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(InputError, match=message):
        settings(**flags)


@pytest.fixture
def recorded(tmp_path):
    """The `config.toml` of a run with these flags."""

    def write(**flags):
        asked = request(None, flags)
        (tmp_path / "config.toml").write_text(to_toml(asked.settings, asked.planned))
        return tmp_path / "config.toml"

    return write


@pytest.mark.parametrize("recipe", ["auto", "paper-cifar10"])
@pytest.mark.parametrize("own", [{}, {"eps": 0.3}, {"lr": 0.02, "mu": 0.5}], ids=str)
@pytest.mark.parametrize(
    ("first", "then"), [("directcopy", "directpred"), ("directpred", "byol"), ("simsiam", "directcopy")]
)
def test_another_method_keeps_what_was_asked_for_and_plans_the_rest_anew(recorded, recipe, own, first, then):
    config = recorded(recipe=recipe, method=first, **own)
    assert settings(config) == settings(recipe=recipe, method=first, **own)
    assert settings(config, method=then) == settings(recipe=recipe, method=then, **own)


def test_a_planned_value_that_is_edited_counts_as_asked_for(recorded):
    config = recorded(recipe="paper-cifar10")
    config.write_text(config.read_text().replace("lr = 0.02", "lr = 0.5", 1))
    s = settings(config, method="directpred")
    assert (s.lr, s.eps) == (0.5, 0.1)


def test_other_flags_change_only_themselves_and_the_record_is_handed_on(recorded):
    config = recorded(seed=3, augment={"hue": 0.2})
    again = request(config, {"eps": 0.2, "init": "pretrained"})
    assert again.settings == settings(config).model_copy(update={"eps": 0.2, "init": "pretrained"})
    assert flat(again.settings).keys() - again.planned == {"seed", "augment.hue", "eps", "init"}
