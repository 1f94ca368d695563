"""The examples, run as scripts at a tiny size."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import directcopy

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    def run(name, *words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        capsys.readouterr()
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def folder(tmp_path):
    """Two classes that differ in colour."""
    random = np.random.default_rng(0)
    for name, tint in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(20):
            coarse = Image.fromarray(np.uint8(random.integers(0, 100, (4, 4, 3)) + tint))
            coarse.resize((32, 32)).save(tmp_path / "photos" / name / f"{index}.png")
    return tmp_path / "photos"


def test_own_folder_finds_a_planted_copy(example, folder):
    shutil.copy(folder / "red/7.png", folder / "red/copy.png")
    (folder / "red/._7.png").write_text("a Mac's litter")
    (folder / "blue/empty.jpg").touch()
    count, pair = example("own_folder.py", folder, "--minutes", 0.005, "--backbone", "tiny")
    assert count.startswith("41 vectors")
    assert str(folder / "red/7.png") in pair
    assert str(folder / "red/copy.png") in pair


def test_the_simsiam_loop_learns(example):
    before, after = (float(line.split()[-1]) for line in example("simsiam_loop.py", "--steps", 100))
    assert after > before + 5


def test_an_export_is_fine_tuned(example, cli, folder, tmp_path):
    directcopy.train(
        folder, tmp_path / "run", backbone="test_resnet", size=32, steps=0, report=False, quiet=True
    )
    assert cli("export", tmp_path / "run", "--format", "timm", "--out", tmp_path / "exported").status == 0
    lines = example("finetune_export.py", "exported", folder, "--epochs", 8, "--batch-size", 8, "--lr", 3e-3)
    assert lines[-1] == "epoch 8: held-out accuracy 100.0"
    assert torch.load(tmp_path / "classifier.pt")["classes"] == ["blue", "red"]
