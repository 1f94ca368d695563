import json
import shlex
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from safetensors.torch import save_file

from directcopy.cli import COMMANDS
from directcopy.data.digits import write_digits
from directcopy.encoder.versions import FORMAT_VERSION


@pytest.fixture(scope="module")
def run(train_tiny, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "run"
    train_tiny(shapes, folder)
    return folder


def test_help_imports_nothing_slow():
    script = f"""
import contextlib, sys
from directcopy.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
assert not {{"torch", "numpy", "pydantic", "rich"}} & set(sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert out.count("usage: directcopy") == len(COMMANDS) + 1


def test_a_short_seeded_demo_beats_its_start(cli, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("directcopy.data.digits.DRAWINGS", {"train": 1, "test": 1})
    monkeypatch.setattr(import_module("directcopy.tasks.report.report"), "MOST_QUICK_IMAGES", 100)
    result = cli("demo", "--out", tmp_path, "--steps", 200, "--json").json
    assert result["verdict"] == "better"
    assert result["trained"]["linear"] > result["start"]["linear"] + 10
    assert result["trained"]["knn"] > result["start"]["knn"] + 10
    assert "Training helped" in (tmp_path / "report.html").read_text("utf-8")
    assert "--overwrite" in cli("demo", "--out", tmp_path).refusal


def test_no_test_digit_is_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr("directcopy.data.digits.DRAWINGS", {"train": 1, "test": 1})
    write_digits(tmp_path)
    train, test = (
        {path.name[:4] for path in (tmp_path / split).glob("*/*.png")} for split in ("train", "test")
    )
    assert not train & test
    assert len(train | test) == 1797


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--minuts", 1], "Did you mean --minutes?"),
        (["--method", "directcopi"], "Did you mean directcopy?"),
        (["--backbone", "resnet19"], "Did you mean resnet1"),
        (["--backbone", "resnet18.nobody"], "Unknown backbone"),
        (["--backbone", "vgg11", "--size", 8], "larger --size"),
        (["--steps", -1], "steps cannot be -1"),
        (["--steps", "many"], "--steps"),
        (["--steps", 1, "--epochs", 1], "one budget"),
        (["--batch-size", 4, "--accumulate", 3], "--batch-size 6"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--config", "absent.toml"], "Cannot read the config file"),
        (["--init", "pretrained", "--backbone", "tiny"], "no pretrained weights"),
    ],
)
def test_bad_flags(cli, shapes, tmp_path, flags, message):
    assert message in cli("train", shapes, "--out", tmp_path / "run", *flags).refusal
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weightdecay = 1", "Did you mean weight_decay?"),
        ("lr = ", "not valid TOML"),
        ("mean = [0.5]", "3 channel"),
    ],
)
def test_bad_config(cli, shapes, tmp_path, text, message):
    (tmp_path / "my.toml").write_text(text)
    assert (
        message in cli("train", shapes, "--out", tmp_path / "run", "--config", tmp_path / "my.toml").refusal
    )


def test_bad_places(cli, shapes, tmp_path):
    assert "absent" in cli("train", tmp_path / "absent", "--out", tmp_path / "run").refusal
    (tmp_path / "empty").mkdir()
    assert "empty" in cli("train", tmp_path / "empty", "--out", tmp_path / "run").refusal
    shutil.copy(shapes / "test/down/0.png", tmp_path / "empty")
    assert "only one" in cli("train", tmp_path / "empty", "--out", tmp_path / "run").refusal
    assert "Cannot write" in cli("train", shapes, "--out", tmp_path / "empty/0.png").refusal
    assert not (tmp_path / "run").exists()


def test_eval(cli, run, shapes, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    result = cli("eval", moved, shapes, "--json").json
    assert result == cli("eval", run, shapes, "--json").json
    assert (result["train_images"], result["test_images"], result["test_split"]) == (64, 32, "given")
    assert list(result["trained"]["few_labels"]) == ["1", "5", "10"]
    assert list(result["start"]["per_class"]) == ["across", "down"]
    text = cli("eval", moved, shapes / "train").out
    assert "cross-validated in 5 folds" in text
    assert "Verdict: " in text


def test_partly_labelled_data_trains_on_all_and_scores_on_the_labelled(cli, train_tiny, shapes, tmp_path):
    data = shutil.copytree(shapes / "train", tmp_path / "data")
    rows = [
        f"{name}/{index}.png,{name if index < 10 else ''}"
        for name in ("across", "down")
        for index in range(32)
    ]
    (data / "list.csv").write_text("\n".join(["path,label", *rows]))
    train_tiny(data / "list.csv", tmp_path / "run")
    assert json.loads((tmp_path / "run/run.json").read_text())["images"] == 64
    result = cli("eval", tmp_path / "run", data / "list.csv", "--json").json
    assert (result["train_images"], result["test_images"]) == (16, 20)


def test_eval_needs_labels_and_a_run(cli, run, shapes, tmp_path):
    assert "no labels" in cli("eval", run, shapes / "train/down").refusal
    assert "no run folder" in cli("eval", tmp_path / "absent", shapes).refusal
    assert "holds no run" in cli("eval", tmp_path, shapes).refusal


@pytest.mark.parametrize("name", ["encoder.safetensors", "start.safetensors", "run.json"])
def test_a_damaged_run(cli, run, shapes, tmp_path, name):
    file = shutil.copytree(run, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:-50])
    assert f"{name} is damaged" in cli("eval", file.parent, shapes).refusal
    file.unlink()
    assert f"has no {name}" in cli("eval", file.parent, shapes).refusal


def test_a_newer_format_is_refused(cli, run, shapes, tmp_path):
    newer = shutil.copytree(run, tmp_path / "run")
    save_file({}, newer / "encoder.safetensors", {"format_version": str(FORMAT_VERSION + 1)})
    assert "Install a newer directcopy" in cli("eval", newer, shapes).refusal
    (newer / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert "Install a newer directcopy" in cli("train", shapes, "--out", newer, "--resume").refusal


def test_the_audit_that_classify_suggests_can_be_drawn(cli, tinted, tinted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audit.csv").write_text("path,label\nlast-week.png,red\n")
    said = cli("classify", tinted_run, tinted / "test", "--labels", tinted / "train", "--out", "a.csv").out
    (suggested,) = (shlex.split(line)[1:] for line in said.splitlines() if "--audit" in line)
    assert len(cli(*suggested, "--json").json["paths"]) == 60

    said = cli("classify", tinted_run, tinted / "test", "--labels", tinted / "test", "--out", "b.csv").out
    assert "Every image has a label" in said
    assert "--audit" not in said
