"""What differs on Windows and macOS, as far as it can be imitated."""

import io
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import directcopy
from directcopy.cli import main
from directcopy.core import errors, files, shell
from directcopy.core.config.layers import request
from directcopy.encoder import runners
from directcopy.training import device_check

WORDS = ["plain.csv", "my photos", "R&D (old)", "it's", "it’s", "$HOME", "a`b", "a,b;c#d", "50%PATH%", "α 1"]


@pytest.mark.parametrize(
    ("kind", "word", "typed"),
    [
        ("cmd", r"C:\Users\Ana\run-1", r"C:\Users\Ana\run-1"),
        ("cmd", r"D:\R&D photos", r'"D:\R&D photos"'),
        ("cmd", "my photos\\", '"my photos/"'),
        ("cmd", "a%PATH%b", '"a"^%"PATH"^%"b"'),
        ("cmd", "a\\%b", '"a\\\\"^%"b"'),
        ("cmd", 'say "a"', '"say ""a"""'),
        ("cmd", "", '""'),
        ("powershell", r"\\server\c$\it's", r"'\\server\c$\it''s'"),
        ("powershell", "path=id,label=breed", "'path=id,label=breed'"),
    ],
)
def test_quotes_for_windows(monkeypatch, kind, word, typed):
    monkeypatch.setattr(shell, "user_shell", lambda: kind)
    assert shell.quote(word) == typed


@pytest.mark.parametrize(("kind", "program"), [("posix", "sh"), ("powershell", "pwsh"), ("cmd", "cmd")])
def test_a_real_shell_hands_the_words_back(monkeypatch, tmp_path, kind, program):
    if not shutil.which(program) or (kind == "posix" and sys.platform == "win32"):
        pytest.skip(f"{program} is not installed")
    monkeypatch.setattr(shell, "user_shell", lambda: kind)
    (script := tmp_path / "say it.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = shell.command_line(sys.executable, script, *WORDS)
    printed = subprocess.check_output(line if kind == "cmd" else [program, "-c", line], shell=kind == "cmd")
    assert json.loads(printed) == WORDS


@pytest.mark.parametrize(
    ("parents", "kind"), [("directcopy.exe PowerShell.EXE cmd.exe", "powershell"), ("explorer.exe", "cmd")]
)
def test_the_nearest_shell_among_the_parents_counts(monkeypatch, parents, kind):
    processes = [SimpleNamespace(name=name.__str__) for name in parents.split()]
    monkeypatch.setattr("psutil.Process.parents", lambda _: processes)
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.user_shell.__wrapped__() == kind


@pytest.mark.parametrize(("chosen", "alpha"), [("", "α".encode()), ("cp1252", rb"\u03b1")])
def test_help_goes_into_a_pipe_of_windows_1252(monkeypatch, chosen, alpha):
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    assert alpha in pipe.getvalue()


def test_a_config_that_powershell_wrote_is_read(tmp_path):
    (tmp_path / "my.toml").write_bytes("\ufeff# α\r\nlr = 0.5\r\n".encode("utf-16-le"))
    assert request(tmp_path / "my.toml", {}).settings.lr == 0.5


def test_an_exports_script_needs_no_redirect(cli, tinted, tinted_run, tmp_path):
    script, image = tmp_path / "model.py", tinted / "test/red/00.png"
    words = ("export", tinted_run, "--format", "onnx", "--out", tmp_path / "α é.onnx", "--script", script)
    script.write_text("mine")
    assert "--overwrite" in cli(*words).refusal
    assert "model.py" in cli(*words, "--overwrite").out
    vectors = runpy.run_path(str(script))["embed"]([image])
    np.testing.assert_allclose(vectors, directcopy.load(tinted_run).embed([image]), atol=1e-4)


@pytest.fixture
def held(monkeypatch, tmp_path):
    """A table that Windows refuses to have written or replaced, as many times as `refusals` says."""
    table, state = tmp_path / "groups.csv", SimpleNamespace(refusals=10**9)
    table.write_text("old")

    def refusing(method, target):
        def call(*arguments, **options):
            if target(*arguments) and state.refusals:
                state.refusals -= 1
                raise PermissionError(13, "Permission denied")
            return method(*arguments, **options)

        return call

    monkeypatch.setattr(files, "_WINDOWS", True)
    monkeypatch.setattr(files, "_WAITS", (0, 0, 0))
    monkeypatch.setattr(Path, "open", refusing(Path.open, lambda *given: given[:2] == (table, "rb+")))
    monkeypatch.setattr(Path, "replace", refusing(Path.replace, lambda _, to: to == table))
    return table, state


def test_a_table_that_excel_holds_is_refused_before_the_work(cli, held, tinted, tinted_run, embedded):
    assert "such as Excel" in cli("cluster", tinted_run, tinted, "--out", held[0], "--overwrite").refusal
    assert not embedded


def test_a_file_that_is_held_only_for_a_moment_is_replaced(held):
    table, state = held
    with pytest.raises(PermissionError, match=r"groups\.csv\. Another program"):
        files.write_text(table, "new")
    assert (table.read_text(), list(table.parent.iterdir())) == ("old", [table])
    state.refusals = 2
    files.write_text(table, "new")
    assert table.read_text() == "new"


def lacking(*_):
    raise NotImplementedError("The operator is not implemented for MPS")


FAULTS = {"": lambda value: value, "cosine": lambda value: value.flip(-1), "not implemented": lacking}


@pytest.fixture
def untried(monkeypatch):
    for module in ("encoder.runners", "encoder.encoder", "training.run"):
        monkeypatch.setattr(f"directcopy.{module}.is_untried", lambda _: True)


@pytest.mark.parametrize("fault", FAULTS)
def test_an_untried_device_embeds_only_if_it_agrees_with_the_cpu(
    request, tinted, tinted_run, monkeypatch, caplog, tmp_path, fault
):
    images = sorted(tinted.glob("test/red/0*.png"))
    expected, run = directcopy.load(tinted_run).embed(images), runners.Runner._run
    request.getfixturevalue("untried")
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path))
    monkeypatch.setattr(
        runners.Runner, "_run", lambda self, f: FAULTS["" if self.on_cpu else fault](run(self, f))
    )
    np.testing.assert_allclose(directcopy.embed(tinted_run, images, quiet=True).vectors, expected, atol=1e-5)
    assert fault in caplog.text
    assert ("by the CPU is used" in caplog.text) == bool(fault)


def test_the_cpu_gets_a_copy_of_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.ones(tensor.shape))
    elsewhere = torch.empty(2, device="meta")
    with runners._OnCpu():
        total = torch.add(torch.cat([elsewhere]), other=elsewhere)
    assert total.tolist() == [2, 2]


@pytest.mark.parametrize("fault", FAULTS)
def test_an_untried_device_trains_only_if_it_agrees_with_the_cpu(
    request, shapes, train_tiny, same_weights, monkeypatch, caplog, fault
):
    expected, gradient = train_tiny(shapes, None, steps=1), device_check._gradient
    request.getfixturevalue("untried")
    faults = iter([FAULTS[""], FAULTS[fault]])
    monkeypatch.setattr(device_check, "_gradient", lambda *given: next(faults)(gradient(*given)))
    assert same_weights(train_tiny(shapes, None, steps=1), expected)
    assert fault in caplog.text
    assert ("So the CPU is used" in caplog.text) == bool(fault)


def test_the_advice_to_install_an_extra_suits_an_environment_without_pip(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    monkeypatch.setattr(sys, "executable", "python-of-uv")
    with pytest.raises(errors.InputError, match=r'uv pip install --python python-of-uv "\.\[onnx\]"'):
        errors.import_extra("no_such_package", "onnx", "Exporting")
