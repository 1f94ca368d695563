import errno
import json
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import directcopy
from directcopy import InputError
from directcopy.core.config.layers import request
from directcopy.core.errors import RunError
from directcopy.encoder.run_folder import RunFolder
from directcopy.training.run import train_run

SMALL = {"backbone": "tiny", "batch_size": 16, "size": 16, "projector_dim": 16, "steps": 12, "log_every": 2}


def logged(run):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [(row["step"], row["loss"], row["effective_rank"]) for row in rows]


def last_logged(run):
    return (
        max((row["step"] for row in RunFolder(run).metrics()), default=0)
        if (run / "metrics.jsonl").exists()
        else 0
    )


def assert_same_run(a, b):
    assert (a / "encoder.safetensors").read_bytes() == (b / "encoder.safetensors").read_bytes()
    assert logged(a) == logged(b)
    first, second = (torch.load(run / "checkpoint.pt", weights_only=True)["model"] for run in (a, b))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def cut_short(data, out, after, **flags):
    def watcher(before, epoch, encoder):
        if round(epoch * 4) == after:
            raise SystemExit

    with pytest.raises(SystemExit):
        train_run(data, out, request(None, SMALL | {"checkpoint_every": 5} | flags), watcher=watcher)


def test_killed_at_random_moments_it_ends_bit_identical(start, finish, until, tmp_path):
    whole, broken, flags = tmp_path / "whole", tmp_path / "broken", ("--steps", 150, "--method", "directcopy")
    unbroken, rng = start(whole, *flags), random.Random(0)
    for moment in ("starting", "saving", "any", "any"):
        reached = last_logged(broken)
        process = start(broken, *flags, "--checkpoint-every", 4, "--resume")
        if moment == "starting":
            until((broken / "config.toml").exists, process)
        else:
            until(lambda: last_logged(broken) > reached + 8, process)  # noqa: B023
        if moment == "saving":
            until(lambda: any(broken.glob(".partial-*checkpoint.pt")), process)
        time.sleep(rng.uniform(0, 0.05) if moment == "any" else 0)
        process.kill()
        finish(process, -signal.SIGKILL)
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9')
    assert "resuming after step" in finish(start(broken, "--resume"))[1]
    finish(unbroken)
    assert_same_run(whole, broken)
    assert not list(broken.glob(".partial-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_live_run_is_locked_and_saves_when_asked_to_stop(
    cli, start, finish, until, shapes, tmp_path, number
):
    run = tmp_path / "run"
    process = start(run, "--minutes", 10, fresh=number == signal.SIGINT)
    until(lambda: last_logged(run) > 3, process)
    assert "is training in" in cli("train", shapes, "--out", run, "--overwrite").refusal
    process.send_signal(number)
    _, err = finish(process, 1)
    step = torch.load(run / "checkpoint.pt", weights_only=True)["step"]
    assert step >= last_logged(run)
    assert f"Stopped at step {step:,}. Add --resume" in err
    assert "Traceback" not in err


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"recipe": "paper-cifar10", "method": "directpred", "freq": 3},
        {"recipe": "paper-imagenet", "accumulate": 2, "projector_hidden": 32, "projector_dim": 300},
        {"method": "byol", "optimizer": "adamw", "frozen": 0.6},
    ],
    ids=str,
)
def test_every_kind_of_state_resumes_in_a_moved_folder(shapes, tmp_path, flags):
    train_run(shapes, tmp_path / "whole", request(None, SMALL | flags))
    cut_short(shapes, tmp_path / "cut", after=9, **flags)
    moved = (tmp_path / "cut").rename(tmp_path / "moved")
    train_run(shutil.copytree(shapes, tmp_path / "data"), moved, request(None, {}), resume=True)
    assert_same_run(tmp_path / "whole", moved)


def test_other_settings_or_data_are_named(cli, shapes, tmp_path):
    run, data = tmp_path / "run", shutil.copytree(shapes, tmp_path / "data")
    cut_short(data, run, after=7)
    before = (run / "checkpoint.pt").read_bytes()
    assert "lr was 0.04 and is now 0.5" in cli("train", data, "--out", run, "--resume", "--lr", 0.5).refusal
    assert (
        "augment.preset was 'photos'"
        in cli("train", data, "--out", run, "--resume", "--augment", "symbols").refusal
    )
    shutil.copy(data / "test/down/0.png", data / "train/down/0.png")
    assert "other pixels" in cli("train", data, "--out", run, "--resume").refusal
    (data / "train/down/0.png").unlink()
    assert "had 64 images and there are now 63" in cli("train", data, "--out", run, "--resume").refusal
    assert (run / "checkpoint.pt").read_bytes() == before
    (run / "checkpoint.pt").write_bytes(before[:1000])
    assert "damaged" in cli("train", shapes, "--out", run, "--resume").refusal
    (run / "checkpoint.pt").unlink()
    assert "no checkpoint.pt" in cli("train", shapes, "--out", run, "--resume").refusal


def test_a_full_disk_leaves_the_last_checkpoint_whole(shapes, tmp_path, monkeypatch):
    cut_short(shapes, tmp_path, after=7)
    before, write = (tmp_path / "checkpoint.pt").read_bytes(), Path.write_bytes

    def half(path, content):
        if path.name.endswith("checkpoint.pt"):
            write(path, content[:1000])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half)
        with pytest.raises(RunError, match="No space left"):
            train_run(shapes, tmp_path, request(None, {}), resume=True)
    assert (tmp_path / "checkpoint.pt").read_bytes() == before
    assert not list(tmp_path.glob(".partial-*"))
    assert train_run(shapes, tmp_path, request(None, {}), resume=True).summary["steps"] == 12


def test_a_run_killed_before_its_first_checkpoint_keeps_its_settings(shapes, tmp_path):
    train_run(shapes, tmp_path / "whole", request(None, SMALL | {"seed": 5}))
    early = shutil.copytree(tmp_path / "whole", tmp_path / "early")
    for name in ("checkpoint.pt", "encoder.safetensors", "metrics.jsonl"):
        (early / name).unlink()
    train_run(shapes, early, request(None, {}), resume=True)
    assert_same_run(tmp_path / "whole", early)


def test_resuming_drops_the_verdict_on_the_older_weights(cli, shapes, tmp_path):
    cut_short(shapes, tmp_path, after=7)
    assert "has not finished" in cli("eval", tmp_path, shapes).err
    assert (tmp_path / "eval.json").exists()
    train_run(shapes, tmp_path, request(None, {"accumulate": 2}), resume=True)
    assert not (tmp_path / "eval.json").exists()
    assert RunFolder(tmp_path).settings().accumulate == 2


def test_resuming_a_finished_run_changes_nothing(train_tiny, same_weights, shapes, tmp_path):
    first, rows = train_tiny(shapes, tmp_path), logged(tmp_path)
    assert same_weights(first, directcopy.train(shapes, tmp_path, resume=True, quiet=True))
    assert logged(tmp_path) == rows
    with pytest.raises(InputError, match="one of them"):
        train_tiny(shapes, tmp_path, resume=True, overwrite=True)


def test_a_grid_network_resumes_exactly_and_can_start_another_run(shapes, tmp_path):
    grid = {"backbone": "small-grid", "steps": 7, "report": False}
    train_run(shapes, tmp_path / "whole", request(None, SMALL | grid))
    cut_short(shapes, tmp_path / "cut", 6, **grid)
    resumed = directcopy.train(shapes, tmp_path / "cut", resume=True, quiet=True)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    onward = directcopy.train(
        shapes, tmp_path / "on", init=tmp_path / "cut", steps=3, report=False, quiet=True
    )
    assert (onward.name, onward.dim) == ("small-grid", 2048)
    assert not any(map(torch.equal, onward.parameters(), resumed.parameters()))
