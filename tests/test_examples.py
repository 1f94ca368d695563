"""Every example runs: those of the docstrings, of the docs, and in examples/.

They run in one process, in a folder laid out like that of docs/guide.md, but with tiny images. A tiny network
stands in for DINOv2, and budgets are cut to a few steps. So figures that the docs show are not compared.
"""

import csv
import doctest
import re
import runpy
import shlex
import sys
import webbrowser
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image

import directcopy
import directcopy.theory
from directcopy.cli import COMMANDS, parser_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WALKS = ["docs/guide.md", "docs/python.md", "docs/paper.md"]
DOCUMENTED = {"directcopy": directcopy} | {
    name: getattr(module, name) for module in (directcopy, directcopy.theory) for name in module.__all__
}
TINTS = {"Forest": (0, 150, 0), "Highway": (150, 0, 0), "River": (0, 0, 150)}
TINY = {"backbone": "tiny", "steps": 2, "batch_size": 16, "report": False}
LITTLE = {
    "adapting.plan.VIEWS": 32,
    "tasks.evaluate.splits.CROSS_VALIDATED_BELOW": 0,
    "tasks.report.report._QUICK_MAP_POINTS": 12,
    "tasks.evaluate.studies.study._TIMING_MINUTES": 0.001,
}


def draw(file, label, rng, side=72):
    file.parent.mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(np.uint8(rng.integers(0, 100, (4, 4, 3)) + TINTS[label]))
    coarse.resize((side, side), Image.Resampling.BICUBIC).save(file, quality=95)


@pytest.fixture(scope="module")
def little_work():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LITTLE.items():
            module, _, constant = f"directcopy.{name}".rpartition(".")
            patch.setattr(import_module(module), constant, value)
        yield


@pytest.fixture(scope="module")
def world(tmp_path_factory, little_work):
    """What the examples take for granted. An existing path wins over a model's name, so none is fetched."""
    folder, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    for label in TINTS:
        for place, count in (("photos", 70), (f"labelled/{label}", 12), ("next-week", 4)):
            for index in range(count):
                draw(folder / place / f"{label}_{index}.jpg", label, rng)
    draw(folder / "new.jpg", "River", rng)
    for label in ("Forest", "River"):
        draw(folder / f"slides/{label}.png", label, rng, 48)
    marks = [f"{label}.png,{at},{at},{label}" for label in ("Forest", "River") for at in (5, 20, 40)]
    (folder / "clicks.csv").write_text("\n".join(["path,x,y,label", *marks]))

    photos, model = folder / "photos", folder / "facebook/dinov2-small"
    directcopy.train(photos, model, backbone="test_resnet", size=32, steps=0, report=False, quiet=True)
    directcopy.adapt(photos, folder / "run", from_=model, quiet=True)
    directcopy.classify(
        folder / "run", photos, folder / "labelled", save=folder / "land.safetensors", quiet=True
    )
    return folder


@pytest.fixture
def folder(world, tmp_path, monkeypatch):
    """A working folder of the test's own, in which nothing takes long or waits for a person."""
    for each in world.iterdir():
        (tmp_path / each.name).symlink_to(each)
    for name in ("benchmarks", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)

    def brief(function, **small):
        def call(*arguments, minutes=None, epochs=None, **keywords):
            return function(*arguments, **keywords | small)

        monkeypatch.setattr(directcopy, function.__name__, call, raising=False)

    def press_ctrl_c(seconds):
        raise KeyboardInterrupt

    brief(directcopy.train, **TINY)
    brief(directcopy.reproduce, **TINY, seeds=1)
    brief(directcopy.demo, steps=0)
    brief(directcopy.distil, from_="facebook/dinov2-small")
    monkeypatch.setattr(import_module("directcopy.tasks.fit.demo"), "_digits", lambda: world / "labelled")
    monkeypatch.setattr(import_module("directcopy.page.label"), "time", SimpleNamespace(sleep=press_ctrl_c))
    monkeypatch.setattr(webbrowser, "open", lambda address: None)
    yield tmp_path
    monkeypatch.undo()
    for name in ("train", "reproduce", "demo", "distil"):  # they are looked up on first use
        vars(directcopy).pop(name, None)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring(name, folder):
    example = doctest.DocTestParser().get_doctest(
        DOCUMENTED[name].__doc__, {"directcopy": directcopy}, name, None, None
    )
    said = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=said.append)
    assert attempted
    assert not failed, "".join(said)


def blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text("utf-8")) if token.type == "fence"]


def commands(block):
    """The words of each directcopy command in a shell block, with the output that is shown under it."""
    if block.info == "console":
        shown = [part.partition("\n")[::2] for part in re.split(r"^\$ ", block.content, flags=re.M)]
    else:
        shown = [(line, "") for line in block.content.splitlines() if block.info == "sh"]
    for line, output in shown:
        if line.startswith("directcopy "):
            yield shlex.split(line.partition(" > ")[0], comments=True)[1:], output


def test_every_command_in_the_docs_has_such_flags():
    written = [words for page in PAGES for block in blocks(page) for words, _ in commands(block)]
    assert len(written) > 30
    for words in written:
        parser_for(words).parse_args(words)


def fill_in(table):
    with Path(table).open(newline="", encoding="utf-8-sig") as file:
        rows = [row | {"label": row["path"].split("_")[0]} for row in csv.DictReader(file)]
    with Path(table).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def command(cli, monkeypatch):
    """Run a command as its reader would, and see that `--help` names every key that `--json` would print."""
    for name in COMMANDS.keys() - {"label", "theory"}:
        module = import_module(f"directcopy.cli.{name}")

        def run(args, module=module, run=module.run):
            result = run(args)
            assert set(result.data) <= set(re.findall(r"\w+", module.JSON_KEYS))
            return result

        monkeypatch.setattr(module, "run", run)

    def follow(words, shown):
        words = ["labelled" if word == "cifar10" else word for word in words]
        if words[0] == "train":
            at = words.index("--epochs")
            words[at : at + 2] = ["--steps", "2", "--backbone", "tiny", "--batch-size", "16"]
        outcome = cli(*words)
        assert outcome.status == 0, outcome.err
        if words[0] == "pick":
            fill_in(words[words.index("--out") + 1])
        if words[0] == "theory":
            assert set(shown.splitlines()) - {"..."} <= set(outcome.out.splitlines())

    return follow


@pytest.mark.parametrize("page", WALKS)
def test_a_page_can_be_followed_from_top_to_bottom(page, folder, command):
    for name in ("run", "land.safetensors"):  # a reader makes these
        Path(name).unlink()
    names, steps = {}, 0
    for block in blocks(ROOT / page):
        for words, shown in commands(block):
            command(words, shown)
            steps += 1
        if block.info in ("python", "pycon"):
            exec(
                doctest.script_from_examples(block.content) if ">>>" in block.content else block.content,
                names,
            )
            steps += 1
    assert steps > 1


@pytest.fixture
def script(folder, monkeypatch, capsys):
    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo_goes_from_images_to_classes_with_proof(script, world, monkeypatch):
    for file in (world / "photos").iterdir():
        place = Path("sorted", file.name.split("_")[0])
        place.mkdir(parents=True, exist_ok=True)
        (place / file.name).symlink_to(file)
    monkeypatch.setattr(
        import_module("directcopy.tasks.fit.adapt"), "DINOV2", str(world / "facebook/dinov2-small")
    )
    said = script("images_to_classes.py", "sorted")
    assert "accuracy on new images" in said
    assert float(re.search(r"([\d.]+)% of the \d+ guesses are right", said)[1]) > 90


def test_the_demo_draws_digits_under_names_that_tell_no_class(tmp_path):
    truth = runpy.run_path(str(ROOT / "examples/images_to_classes.py"))["draw_digits"](tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == truth.keys()
    assert set(truth.values()) == set("0123456789")


def test_the_sample_of_eurosat_has_no_image_twice(script, tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    monkeypatch.chdir(tmp_path / "new")
    for label in TINTS:  # where torchvision finds them, it downloads nothing
        (place := Path("eurosat/2750", label)).mkdir(parents=True)
        for index in range(1000):
            (place / f"{label}_{index}.jpg").touch()
    script("get_eurosat.py")
    copies = [file for name in ("photos", "labelled", "next-week") for file in Path(name).rglob("*.jpg")]
    assert len({file.name for file in copies}) == len(copies) == 2800
    assert all(file.name.startswith(file.parent.name) for file in Path("labelled").glob("*/*"))
    with pytest.raises(SystemExit, match="exists already"):
        script("get_eurosat.py")


def test_the_simsiam_loop_learns(script):
    said = script("simsiam_loop.py", "--steps", 100)
    before, after = (float(line.split()[-1]) for line in said.splitlines())
    assert after > before + 5


def test_an_export_of_dinov2_is_fine_tuned(dinov2, unpack, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    directcopy.export(dinov2, "exported", format="timm", size=42, quiet=True)
    monkeypatch.setattr(sys, "argv", ["", "exported", str(unpack("eurosat", 12)), "--epochs", "1"])
    runpy.run_path(str(ROOT / "examples/finetune_export.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 40  # chance is 10
    assert len(torch.load("classifier.pt")["classes"]) == 10
