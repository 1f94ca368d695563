"""`make bench-gpu`: its sizing on a simulated GPU, and its commands at a tiny size on the CPU."""

import importlib
import json
import math
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from forked import Python

import directcopy
from directcopy.core.config.layers import Request
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.evaluate.studies.trial import PEEKING, Trial

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
METHODS = ["directcopy", "directpred", "linear"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_later_commands_pay_for_their_own_start_and_scoring(script, monkeypatch):
    Lease = script("gpu_lease").Lease
    monkeypatch.setattr(Lease, "now", lambda _: 100)
    # The commands are 0 to 540, 560 to 1100, and 1120 to 1500.
    assert Lease(0, 540, 1500).training_seconds(40, 60) == (540 - 100 - 60) + (540 - 100) + (380 - 100)
    assert Lease(0, 540, 600).training_seconds(40, 60) == 380
    assert Lease(0, math.inf, 1500).training_seconds(40, 60) == 1340
    assert Lease(0, 540, math.inf).training_seconds(40, 60) == math.inf


@pytest.mark.parametrize(
    ("milliseconds", "finished", "commands"),
    [
        ((16.4, 17, 18), METHODS, 2),
        ((16.4, 20, 26), METHODS, 3),
        ((16.4, 24, 36), METHODS[:2], 3),
        ((16.4, 33, 49), METHODS[:1], 2),  # the GPU is full with one
        ((45, 45, 45), [], 3),  # compiling failed
    ],
)
def test_it_finishes_as_many_methods_as_the_lease_allows(
    script, monkeypatch, milliseconds, finished, commands
):
    """A step takes `milliseconds` with one, two and three methods. The first start takes 110 s."""
    paper, Lease = script("gpu_paper"), script("gpu_lease").Lease
    clock, epochs, jobs = SimpleNamespace(now=0), dict.fromkeys(METHODS, 0.0), []

    class Job:
        process = SimpleNamespace(exitcode=0)

        def __init__(self, file, work, trial, data, gauge):
            self.name, self.gauge, self.alive, self.scoring = trial.setting, gauge, True, 0
            self.ready = clock.now + (40 if clock.now else 110)
            jobs.append(self)

        def found(self):
            status = "finished" if epochs[self.name] == 100 else "stopped"
            return (
                {} if self.alive else {"status": status, "epochs": epochs[self.name], "scoring_seconds": 25}
            )

        def end(self):
            pass

    def a_second_passes(_):
        clock.now += 1
        begun = [job for job in jobs if job.alive and clock.now > job.ready]
        training = [job for job in begun if job.gauge.order == paper._GO and epochs[job.name] < 100]
        for job in begun:
            if job in training:
                steps = 1000 / milliseconds[len(training) - 1]
                job.gauge.epoch = epochs[job.name] = min(100, epochs[job.name] + steps * 128 / 50_000)
            elif job.gauge.order == paper._STOP or epochs[job.name] == 100:
                job.scoring += 1
                job.alive = job.scoring < 25

    monkeypatch.setattr(paper, "Job", Job)
    monkeypatch.setattr(paper, "time", SimpleNamespace(sleep=a_second_passes))
    monkeypatch.setattr(Lease, "now", lambda _: clock.now)
    trials, rows = [Trial(name, Request({"epochs": 100}), RunFolder(Path(name))) for name in METHODS], {}
    for _ in range(commands):
        lease = Lease(clock.now, 540, 1500)
        paper.SideBySide(trials, lease, rows, lambda: None).run(Path())
        assert clock.now <= lease.ends
        assert {name: rows[name]["epochs"] for name in METHODS} == epochs  # scored wherever they stopped
        clock.now += 10
    assert [name for name in METHODS if rows[name]["status"] == "finished"] == finished
    if finished:
        assert {rows[name]["status"] for name in METHODS[len(finished) :]} <= {"dropped"}
    else:
        assert 50 < min(epochs.values()) > max(epochs.values()) - 0.5


@pytest.fixture
def command(shapes, tmp_path):
    """Start a command, after the Python lines `first`. Its processes are forks, for speed."""
    started = []

    def start(*words, first="", data=shapes, env=()):
        code = f"""
import multiprocessing, sys
sys.path.insert(0, {str(BENCHMARKS)!r})
import gpu, gpu_lease, gpu_paper, gpu_stages
gpu_lease.processes = multiprocessing.get_context("fork")
{first}
sys.exit(gpu.main())
"""
        flags = ("--out", tmp_path, "--results", tmp_path / "results", "--device", "cpu", "--tiny")
        started.append(Python("-c", code, data, *flags, *words, env=env))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def results(tmp_path):
    def results(process, status):
        err = process.communicate()[1]
        assert process.returncode == status, err
        return json.loads((tmp_path / "results/gpu.json").read_text())

    return results


def test_the_paper_is_scored_when_stopped_and_goes_on_after_a_kill(command, results, shapes, tmp_path):
    words = ("--stage", "paper", "--epochs", 15, "--methods", "directpred", "linear")
    rows = results(command(*words, first="gpu_lease.Lease.left = lambda _: 40"), 75)["paper"]
    for name, row in rows.items():
        assert (row["status"], row["epochs"]) == ("stopped", 0.5)
        assert 50 <= row["linear"] <= 100
        assert (tmp_path / f"results/paper-{name}.jsonl").read_text().count("\n") == 2

    # One run is held just after a checkpoint, so that the kill surely finds it at work.
    hold = f"""
import time
from directcopy.training import checkpoint
def save(run, state, healthy, save=checkpoint.save):
    save(run, state, healthy)
    if state["step"] == 40:
        open({str(tmp_path / "held")!r}, "w").close()
        time.sleep(600)
checkpoint.save = save
"""
    killed = command(*words, first=hold)
    while not (tmp_path / "held").exists():
        assert killed.poll() is None, killed.communicate()
        time.sleep(0.02)
    workers = psutil.Process(killed.pid).children(recursive=True)
    killed.kill()
    assert {name: row["linear"] for name, row in results(killed, -signal.SIGKILL)["paper"].items()} == {
        name: row["linear"] for name, row in rows.items()
    }
    _, left = psutil.wait_procs(workers, timeout=5)
    assert workers
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)

    rows = results(command(*words), 0)["paper"]
    assert [(row["status"], row["steps"], row[PEEKING] >= 50) for row in rows.values()] == [
        ("finished", 60, True)
    ] * 2
    assert not any(key.startswith("published") for row in rows.values() for key in row)  # for 100 epochs
    run = tmp_path / "gpu/paper-directpred"
    directcopy.train(shapes, tmp_path / "whole", config=run / "config.toml")
    assert (run / "encoder.safetensors").read_bytes() == (tmp_path / "whole/encoder.safetensors").read_bytes()


def test_the_published_figures_stand_beside_100_epochs(script):
    trials = [
        SimpleNamespace(setting=name, result=lambda _: {"epochs": 100.001, "linear": 1}) for name in METHODS
    ]
    rows = [script("gpu_paper")._row(trial, True) for trial in trials]
    assert [row["published_on_the_original_cifar10"] for row in rows] == [84.6, 85.21, 84.49]


def test_every_stage_runs_none_runs_twice_and_a_failure_stops_no_other(command, results, tinted, tmp_path):
    first = """
import os, pytest, subprocess
from directcopy.encoder import pretrained
def absent(model, find=pretrained._find):
    if not pretrained._manual_copy(model).is_file():
        raise pretrained.NoWeights
    return find(model)
pretrained._find = absent
def run(words, env, check):  # spares a new interpreter
    os.environ.update(env)
    assert pytest.main([*map(str, words[3:]), "-p", "no:cacheprovider"]) == 0
gpu_stages.subprocess = type("", (), {"run": run})
def train(keep, trial, *rest, train=gpu_paper._train):
    if trial.setting == "linear":
        raise RuntimeError("out of luck")
    train(keep, trial, *rest)
gpu_paper._train = train
"""
    words = ("--epochs", 1, "--methods", "directcopy", "linear")
    found = results(command(*words, first=first, data=tinted), 1)
    assert found["paper"]["linear"] == {"status": "failed", "error": "RuntimeError: out of luck"}
    assert found["paper"]["directcopy"]["linear"] > 90
    assert found["auto"]["steps"] > 0
    assert found["auto"]["linear"] > 50
    adapt = found["adapt"]
    assert (adapt["weights"].split(",")[0], adapt["adapted"], adapt["images"]) == ("random", True, 210)
    assert min(adapt["embed_images_per_second"], adapt["peer_images_per_second"]) > 0
    assert not {"accuracy", "peer_accuracy"} & adapt.keys()
    assert found["tests"] == {"status": "finished", "passed": True}
    assert "ms a step" in found["step"]["paper-cifar10"]
    assert results(command(*words, first="gpu.Job = gpu_paper.Job = None", data=tinted), 1) == found


def test_a_stage_that_outlasts_the_command_is_ended_and_keeps_what_it_found(command, results, tmp_path):
    first = f"""
import os, time
gpu_stages.auto = lambda keep, bench: (keep(steps=7), time.sleep(600))
gpu_lease.Lease.left = lambda _: 0 if os.path.exists({str(tmp_path / "gpu/auto.json")!r}) else 540
"""
    assert results(command("--stage", "auto", first=first), 75)["auto"] == {"status": "stopped", "steps": 7}
