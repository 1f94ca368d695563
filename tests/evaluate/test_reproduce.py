import csv
import statistics
from types import SimpleNamespace

import pytest

from directcopy.core.config import layers
from directcopy.core.config.layers import Request, resolve
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.evaluate.studies import published, results
from directcopy.tasks.evaluate.studies.definitions import STUDIES
from directcopy.tasks.evaluate.studies.trial import PEEKING

SMALL = ("--backbone", "tiny", "--size", 16, "--batch-size", 16)


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("directcopy.tasks.evaluate.studies.study._TIMING_MINUTES", 0.001)


def table(folder):
    with (folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_study_runs_grows_and_is_not_repeated(cli, shapes, tmp_path):
    command = ("reproduce", "norm", "--data", shapes, "--out", tmp_path, *SMALL, "--steps", 3)
    first = cli(*command, "--seeds", 1)
    assert first.err.index("Expected time") < first.err.index("Run 1 of 3")
    written = (tmp_path / "norm=none-seed0/checkpoint.pt").stat().st_mtime_ns
    second = cli(*command, "--seeds", 2, "--json")
    assert "3 of 6 runs are left" in second.err
    assert len(second.json["results"]) == 6
    assert (tmp_path / "norm=none-seed0/checkpoint.pt").stat().st_mtime_ns == written
    assert 'norm = "frobenius"' in (tmp_path / "norm=frobenius-seed1/config.toml").read_text()

    scores = [float(row["linear"]) for row in table(tmp_path) if row["setting"] == "norm=none"]
    assert f"| norm=none | 2 | {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f} |" in (
        tmp_path / "results.md"
    ).read_text("utf-8")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert "lr was 0.02 and is now 0.5" in cli(*command, "--lr", 0.5).refusal
    assert "3 of 3 runs are left" in cli(*command, "--lr", 0.5, "--seeds", 1, "--overwrite").err
    assert not (tmp_path / "norm=none-seed1/result.json").exists()


def test_papers_epochs_and_probe(cli, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("directcopy.tasks.evaluate.studies.trial.PAPER_EPOCHS", (1, 2, 9))
    monkeypatch.setitem(STUDIES, "methods", {"linear": {"method": "linear"}})
    command = ("reproduce", "methods", "--data", shapes, *SMALL, "--seeds", 1, "--out")
    assert "peeks at the test set" in cli(*command, tmp_path / "long", "--epochs", 2, "--paper-probe").out
    assert "peeks" not in cli(*command, tmp_path / "short", "--epochs", 1).out
    (row,) = table(tmp_path / "long")
    assert row["linear_epoch2"] == row["linear"]
    assert row[f"{PEEKING}_epoch1"]
    assert "linear_epoch9" not in row
    snapshot = tmp_path / "long/linear-seed0/encoder-epoch1.safetensors"
    assert snapshot.read_bytes() == (tmp_path / "short/linear-seed0/encoder.safetensors").read_bytes()


def test_a_failed_run_is_a_result(cli, shapes, tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "eps", {"wild": {"lr": 1e30}, "sound": {"lr": 0.02}})
    command = ("reproduce", "eps", "--data", shapes, "--out", tmp_path, *SMALL, "--steps", 4, "--seeds", 1)
    assert cli(*command).status == 0
    assert [(row["status"], bool(row["linear"])) for row in table(tmp_path)] == [
        ("diverged", False),
        ("finished", True),
    ]
    assert "0 of 2 runs are left" in cli(*command).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method"], "Did you mean methods"),
        (["eps", "--eps", 1], "sets eps itself"),
        (["eps", "--seeds", 0], "--seeds"),
    ],
)
def test_refusals(cli, shapes, tmp_path, words, message):
    assert message in cli("reproduce", *words, "--data", shapes, "--out", tmp_path).refusal


def test_published_figures_stand_only_beside_their_own_setting(tmp_path):
    def cifar(path, images=50_000):
        return SimpleNamespace(paths=[path], classes=range(10), training=lambda: range(images))

    asked = {"recipe": "paper-cifar10", "epochs": 100, "seed": 3}
    assert not published.figures(Request(asked | {"backbone": "small"}), cifar("data_batch_1#0"))
    assert not published.figures(Request(asked), cifar("train/cat/0.jpg"))
    assert not published.figures(Request(asked), cifar("data_batch_1#0", 500))
    assert set(published.figures(Request(asked | {"lr": 0.02}), cifar("data_batch_1#0"))) == {"directcopy"}
    figures = published.figures(Request(asked), cifar("data_batch_1#0"))
    row = {
        "setting": "directpred",
        "seed": 3,
        "status": "finished",
        "epochs": 100.0,
        "linear": 80,
        "linear_epoch100": 80,
    }
    markdown = results.write(tmp_path, "methods", resolve(asked), ["directpred"], [row], figures).markdown
    assert "| 80.00 | 85.21 |" in markdown
    assert "88.88" not in markdown
    assert "Tian, Chen, Ganguli" in markdown


def test_a_study_of_auto_keeps_the_network_and_optimiser_that_it_began_with(
    cli, shapes, tmp_path, monkeypatch
):
    monkeypatch.setitem(STUDIES, "eps", {"one": {"eps": 0.1}})
    recipe = layers._recipe({}) | {"optimizer": "muon"}
    command = ("reproduce", "eps", "--data", shapes, "--out", tmp_path, "--recipe", "auto", "--steps", 1)
    with monkeypatch.context() as earlier:
        earlier.setattr("directcopy.training.plan._backbone", lambda *_: "tiny")
        earlier.setattr(layers, "_recipe", lambda _: dict(recipe))
        assert cli(*command, "--seeds", 1).status == 0
    assert cli(*command, "--seeds", 2).status == 0
    later = (tmp_path / "one-seed1/config.toml").read_text()
    assert 'backbone = "tiny"' in later
    assert 'optimizer = "muon"' in later


@pytest.mark.parametrize(("change", "loss"), [({"eps": 0.2}, "iso"), ({"weight_decay": 0.1}, "unigrad")])
def test_a_study_from_when_unigrad_was_the_default_goes_on(cli, shapes, tmp_path, monkeypatch, change, loss):
    monkeypatch.setitem(STUDIES, "eps", {"one": change})
    command = ("reproduce", "eps", "--data", shapes, "--out", tmp_path, "--recipe", "auto", "--steps", 1)
    recipe = layers._recipe({})
    recipe |= recipe["variant"]["unigrad"]
    recipe["variant"]["predictor"] |= {"norm": "spectral", "eps": 0.1}
    with monkeypatch.context() as earlier:
        earlier.setattr(layers, "_recipe", lambda _: dict(recipe))
        assert cli(*command, "--backbone", "tiny", "--seeds", 1).status == 0
    assert cli(*command, "--backbone", "tiny", "--seeds", 2).status == 0
    assert f'loss = "{loss}"' in (tmp_path / "one-seed1/config.toml").read_text()


def test_a_study_that_averaged_its_views_goes_on_so(cli, shapes, tmp_path, monkeypatch):
    """As formats 1 and 2 left it: with no word of `sum_views`, no record, and one rate for all methods."""
    command = (
        "reproduce",
        "methods",
        "--data",
        shapes,
        "--out",
        tmp_path,
        *SMALL,
        "--steps",
        0,
        "--seeds",
        1,
    )
    recipe, newer = layers._recipe({"recipe": "paper-cifar10"}), ("sum_views", "own_target", "asked")
    with monkeypatch.context() as earlier:
        earlier.setitem(STUDIES, "methods", {"directcopy": {"method": "directcopy"}})
        earlier.setattr(layers, "_recipe", lambda _: {k: v for k, v in recipe.items() if k not in newer})
        assert cli(*command).status == 0
    study = RunFolder(tmp_path)
    study.write_json("study.json", {k: v for k, v in study.read_json("study.json").items() if k not in newer})
    monkeypatch.setitem(STUDIES, "methods", {name: {"method": name} for name in ("directcopy", "directpred")})
    assert "began with: sum_views = False, own_target = False." in cli(*command).err
    s = RunFolder(tmp_path / "directpred-seed0").settings()
    assert (s.sum_views, s.own_target, s.lr, s.eps, s.mu) == (False, False, 0.02, 0.1, 0.3)


def test_a_study_outlives_any_default_but_not_a_flag(cli, shapes, tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "eps", {"one": {"weight_decay": 0.1}})
    command = ("reproduce", "eps", "--data", shapes, "--out", tmp_path, *SMALL, "--recipe", "auto")
    assert cli(*command, "--steps", 0, "--seeds", 1).status == 0
    recipe = layers._recipe({}) | {"eps": 0.7, "projector_dim": 8}
    monkeypatch.setattr(layers, "_recipe", lambda _: dict(recipe))
    STUDIES["eps"]["two"] = {"weight_decay": 0.2}
    assert "steps was 0 and is now None" in cli(*command).refusal
    assert cli(*command, "--steps", 0, "--seeds", 2).status == 0
    first, last = (RunFolder(tmp_path / name) for name in ("one-seed0", "two-seed1"))
    assert last.settings() == first.settings().model_copy(update={"seed": 1, "weight_decay": 0.2})
    assert last.planned() == first.planned() > {"eps", "mean", "view_size"}
    assert not last.planned() & {"backbone", "steps", "seed", "weight_decay"}
