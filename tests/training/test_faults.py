"""Runs and images that must not be lost, and requests that cannot work."""

import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import directcopy
from directcopy import InputError
from directcopy.core import device
from directcopy.core.config.layers import resolve
from directcopy.core.files import write_text
from directcopy.encoder.networks.backbones import build_backbone, feature_width
from directcopy.training import health
from directcopy.training.step import Learner


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_overwrite_keeps_the_old_run_until_the_new_one_has_taken_a_step(
    shapes, train_tiny, tmp_path, monkeypatch
):
    train_tiny(shapes, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="epochs cannot be"):
        train_tiny(shapes, tmp_path, overwrite=True, epochs=1e308)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", lambda *_: torch.empty(2**60))
        with pytest.raises(InputError, match="too little memory"):
            train_tiny(shapes, tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    train_tiny(shapes, tmp_path, overwrite=True)
    assert contents(tmp_path)["encoder.safetensors"] == before["encoder.safetensors"]


def test_what_cannot_fit_is_refused_before_it_starts(cli, shapes, tmp_path, monkeypatch):
    command = ("train", shapes, "--out", tmp_path / "run", "--steps", 1)
    assert "each of the 64 images 15,625 times" in cli(*command, "--batch-size", 10**6).refusal
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=3 * 10**9))
    assert "needs more than" in cli(*command, "--size", 1024).refusal
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("blank", "message"), [(False, "identical to"), (True, "blank")])
def test_degenerate_data_is_named(train_tiny, caplog, blank, message):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (100, 16, 16, 3), "u1")
    dull = rng.integers(0, 3, images.shape, "u1") if blank else np.repeat(images[:1], 100, axis=0)
    with pytest.raises(InputError, match=message):
        train_tiny(np.concatenate([dull[:95], images[95:]]), None)
    train_tiny(np.concatenate([dull[:50], images[50:]]), None)
    assert message in caplog.text
    assert message in directcopy.check(np.concatenate([dull[:50], images[50:]]), quiet=True).warnings[0]


def test_a_collapse_on_degenerate_data_blames_the_data(train_tiny, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), "u1")
    images[:80] = 0
    monkeypatch.setattr(health, "COLLAPSED_SPREAD", 2)
    with pytest.raises(
        directcopy.CollapseError, match=r"likely cause is the data\. 80% of the images are blank"
    ):
        train_tiny(images, None)


def test_the_papers_early_dip_in_rank_is_no_collapse():
    """The readings are of paper-cifar10 on a GPU, which went on to a rank of 39."""
    s, dip = resolve({"recipe": "paper-cifar10"}), health.HealthSample(0.03, 0.14, 2.8, {})
    monitor = health.Monitor(s, 50_000)
    assert not any(monitor.observe(step, dip, False) for step in range(50, 4000, 50))
    assert any(monitor.observe(step, dip, False) for step in range(9000, 9300, 50))


@pytest.mark.parametrize(
    "command", [("report", "--out", "a.html"), ("export", "--format", "onnx", "--out", "a.onnx")]
)
def test_a_full_disk_names_the_file_and_the_fix(cli, tinted_run, tmp_path, monkeypatch, command):
    def full(descriptor):
        if str(tmp_path) in os.path.realpath(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr("directcopy.tasks.report.report._page", lambda *_, **__: "a page")
    done = cli(command[0], tinted_run, *command[1:-1], tmp_path / command[-1])
    assert done.status == 1
    assert f"Cannot write {tmp_path / command[-1]}: No space left on device. Make room" in done.err
    assert not list(tmp_path.iterdir())


def test_a_killed_writers_partial_files_go_and_a_live_ones_stay(tmp_path):
    (dead := subprocess.Popen([sys.executable, "-c", ""])).wait()
    (tmp_path / f".partial-{dead.pid}-stage").mkdir()
    for pid in (dead.pid, os.getppid()):
        (tmp_path / f".partial-{pid}-a.csv").touch()
    write_text(tmp_path / "b.csv", "")
    assert {path.name for path in tmp_path.iterdir()} == {"b.csv", f".partial-{os.getppid()}-a.csv"}


def test_progress_shows_every_step(shapes, train_tiny, monkeypatch):
    shown = []
    monkeypatch.setattr(
        "directcopy.core.progress.Task.update", lambda task, *_: shown.append(task.status[:6])
    )
    train_tiny(shapes, None, steps=7)
    assert [each for each in shown if each] == [f"step {step}" for step in range(1, 8)]


def test_a_predictor_that_is_never_updated_says_so(recwarn):
    forgotten, updated, z = (
        directcopy.DirectCopy(4),
        directcopy.DirectCopy(4),
        torch.randn(8, 4, requires_grad=True),
    )
    for _ in range(20):
        updated(z)
        updated.update(z)
    assert not recwarn
    for _ in range(20):
        forgotten(z)
    assert ["`update` has never been called" in str(each.message) for each in recwarn] == [True]


def test_no_convolution_is_channels_last_where_that_is_unsafe(learning, monkeypatch):
    assert device.memory_format(torch.device("mps")) == torch.contiguous_format
    for module in ("core.device", "method.siamese", "encoder.encoder", "training.step"):
        monkeypatch.setattr(f"directcopy.{module}.memory_format", lambda _: torch.contiguous_format)
    monkeypatch.setattr("directcopy.training.step.fast_convolutions", lambda *_: torch.enable_grad())
    (learner, batches), plain = learning(recipe="paper-cifar10"), []
    for layer in learner.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, inputs: plain.append(inputs[0].is_contiguous()))
    learner.calibrate([batches[0]])
    learner.step(batches[0], 0.5)
    learner.encoder.embed(np.zeros((2, 16, 16, 3), "u1"))
    assert plain == [True] * 30


def test_the_width_is_probed_on_the_weights_device_and_in_their_type():
    assert feature_width(build_backbone("tiny", 3, 16).to("meta", torch.bfloat16), "tiny", 3, 16) == 64


def test_a_card_too_old_for_this_torch(monkeypatch, caplog):
    facts = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_90", "compute_90"]}
    for name, value in (facts | {"get_device_capability": (6, 1), "get_device_name": "GTX 1080"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert device.pick_device().type == "cpu"
    assert "GTX 1080 has compute capability 6.1, and this torch needs 7.5" in caplog.text
    with pytest.raises(InputError, match="older CUDA"):
        device.pick_device("cuda")
