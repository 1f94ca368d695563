"""The benchmarks' bookkeeping. Nothing here is timed."""

import importlib
import json
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
from PIL import Image

TINY = {"backbone": "tiny", "steps": 2, "batch_size": 8, "report": False}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def raced(library, minutes, seconds, linear, megabytes=500):
    settings = {"minutes": minutes, "method": "byol"}
    names = ("stage", "library", "settings", "seconds", "linear", "megabytes")
    return dict(zip(names, ("race", library, settings, seconds, linear, megabytes), strict=True))


OURS = [raced("directcopy", *row) for row in [(0.5, 40, 60), (1, 70, 66), (5, 310, 72), (5, 312, 75, 600)]]


@pytest.mark.parametrize(
    ("peer", "ours", "theirs"),
    [
        ((50, 66), 70, 910),
        ((50, 63), (40 * 70) ** 0.5, 910),  # halfway between two budgets, in log time
        ((50, 55), 40, 910),  # never sooner than was measured
        ((67, 66), 70, 130),  # the peer's short run was as good as its long one
        ((50, 74), None, 910),  # one seed got there, but not their mean
    ],
)
def test_both_times_are_read_off_their_curves(script, peer, ours, theirs):
    peers = [raced("lightly", 2, 130, peer[0]), raced("lightly", 15, 910, peer[1])]
    found = script("race").verdict(OURS, peers, 5)
    assert found["our_seconds_to_match"] == (ours and round(ours, 1))
    assert (found["peer_seconds"], found["times_sooner"]) == (
        theirs,
        ours and round(theirs / round(ours, 3), 1),
    )
    assert (found["our_linear"], found["our_megabytes"]) == (73.5, 600)


def test_the_plot_shows_both_libraries(script, tmp_path):
    peer, plot = raced("lightly", 15, 910, 66), script("plot")
    record = {"machine": {"cores": 2, "processor": "$a$"}, "data": "x", "trials": [*OURS, peer]}
    plot.draw(record | {"summary": script("race").verdict(OURS, [peer], 5)}, tmp_path / "race.png")
    colours = {
        "#{:02x}{:02x}{:02x}".format(*c) for _, c in Image.open(tmp_path / "race.png").getcolors(10**6)
    }
    assert {plot.OURS, plot.PEER} <= colours


def test_a_trial_is_scored_recorded_and_not_run_twice(script, shapes, tmp_path, monkeypatch):
    trials = script("trials")
    with tarfile.open(tmp_path / "shapes.tar", "w") as archive:
        archive.add(shapes, "inner")
    data, path = trials.labelled_folder(tmp_path / "shapes.tar", tmp_path / "out"), tmp_path / "race.json"
    trial = trials.Trial("race", "directcopy", TINY, "validation")
    for image in (data / "test").rglob("*.png"):  # validation must not need them
        image.unlink()
    result = trials.Record(path, data, resume=False).run(trial, threads=1)
    assert (result["steps"], result["backbone"]) == (2, "tiny")
    assert 50 < result["linear"] <= 100
    assert json.loads(path.read_text())["trials"] == [result]
    monkeypatch.setattr(trials, "_train", None)
    assert trials.Record(path, data, resume=True).run(trial) == result


def test_peak_memory_counts_workers(script):
    worker = "import time; held = b'x' * 300_000_000; time.sleep(3)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {worker!r}])"
    assert 300e6 < script("trials").peak_memory(psutil.Popen([sys.executable, "-c", parent])) < 400e6
