"""No label is lost: not by a kill, a full disk, an editor or a second start."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import webbrowser

import pytest

import directcopy


def test_a_killed_command_has_saved_what_it_confirmed(start, client_of, cli, few, tinted_run, tmp_path):
    words = ["label", tinted_run, few, "--out", tmp_path / "project", "--no-browser"]
    command = [sys.executable, "-m", "directcopy", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = client_of(process.stdout.readline().removesuffix("\n"), tmp_path / "project")
            while "project" not in client.ask("start").json:
                time.sleep(0.05)
            assert "Another `directcopy label` is using" in cli(*words).refusal
            assert client.label("red", 8, 9, classes=["red", "empty"]).status == 200
            assert client.label("", 0).status == 200
            assert client.label(None, 9).status == 200
        finally:
            process.kill()
        assert process.stdout.read() == ""
    again = start(few)
    assert again.labels() == {8: "red", 0: ""}
    assert again.ask("labels").json["classes"] == ["red", "empty"]
    assert sorted(again.ask("picks?count=50").json["images"]) == [1, 2, 3, 4, 5, 6, 7, 9, 10, 11]


def test_it_opens_the_browser_and_ctrl_c_ends_it_well(cli, client_of, few, tinted_run, tmp_path, monkeypatch):
    opened = []

    def browse(address):
        opened.append(address)
        try:
            client = client_of(address, tmp_path)
            while client.label("red", 8).status == 503:
                time.sleep(0.05)
        finally:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

    monkeypatch.setattr(webbrowser, "open", browse)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = cli("label", tinted_run, few, "--out", tmp_path / "project", "--json")
    signal.signal(signal.SIGINT, before)
    assert outcome.json == {"address": opened[0], "out": str(tmp_path / "project")}
    assert "holds 1 label." in outcome.err


def test_a_full_disk_refuses_an_edit_and_keeps_the_rest(start, few, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    client = start(few)
    client.label("red", 8)
    edit = {"id": "once", "labels": [{"label": {"name": "blue"}, "images": [0]}]}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        reply = client.ask("edits", edit)
    assert (reply.status, b"No space left" in reply.body) == (503, True)
    assert (client.labels(), client.on_disk()) == ({8: "red"}, {"red0.png": "red"})
    assert client.ask("edits", edit).status == 200
    client.label("navy", 0)
    assert client.ask("edits", edit).status == 200  # as a second tab would send it again
    assert client.on_disk() == {"red0.png": "red", "blue0.png": "navy"}


def test_an_edit_of_the_file_is_taken_in_and_never_overwritten(start, few):
    client = start(few)
    client.label("red", 8, 9, 10)
    file = client.folder / "labels.csv"
    header, first, second, _ = file.read_text().replace('"', "").replace(",", ";").splitlines()
    saved_by_excel = [f"{header};note", f"{first.replace(';red;', ';rust;')};Größe", f"{second};"]
    file.write_text("\r\n".join(saved_by_excel), encoding="utf-8-sig")
    assert "labels-replaced" in client.label("blue", 0).json["notices"][-1]
    assert client.on_disk() == {"red0.png": "rust", "red1.png": "red", "blue0.png": "blue"}
    client.label("red", 8)
    assert [row["note"] for row in client.rows()] == ["Größe", "", ""]
    replaced = client.rows(next(client.folder.glob("labels-replaced*")).name)
    assert {row["path"]: row["label"] for row in replaced} == {"red0.png": "red", "red2.png": "red"}

    with file.open("a", encoding="utf-8") as appended:
        for path in ("green0.png", "gren1.png"):
            print(path, "green", *[""] * (len(client.rows()[0]) - 2), sep=",", file=appended)
    client.label(None, 4)
    assert client.on_disk()["gren1.png"] == "green"  # a slip can still be mended
    assert "green0.png" not in client.on_disk()

    sound = file.read_text()
    for broken in (sound + "a,b,c,d,e,f,g,h,i,j,k,l\n", sound.replace('"path"', '"where"'), ""):
        file.write_text(broken)
        assert client.label("blue", 1).status == 503
        assert file.read_text() == broken
    file.write_text(sound)
    assert client.label("blue", 1).status == 200
    file.unlink()
    client.label("blue", 2)
    assert len(client.on_disk()) == 6


def test_a_deleted_file_is_written_again(start, few):
    client = start(few)
    client.label("red", 8)
    (client.folder / "labels.csv").unlink()
    assert "written again" in client.ask("status").json["notices"][0]
    assert client.on_disk() == {"red0.png": "red"}


def test_the_label_of_a_missing_image_waits_for_it(start, few, tmp_path):
    start(few).label("red", 8, 9)
    (few / "red0.png").rename(tmp_path / "away.png")
    client = start(few)
    assert client.labels() == {8: "red"}
    client.label("blue", 0)
    client.stop()
    (tmp_path / "away.png").rename(few / "red0.png")
    assert start(few.rename(tmp_path / "moved")).labels() == {0: "blue", 8: "red", 9: "red"}


def test_labels_from_elsewhere_come_in_once_and_undo_no_work(start, few, tinted, tmp_path):
    sorted_by_hand = tmp_path / "sorted"
    for name, source in (
        ("red", few / "red0.png"),
        ("blue", few / "blue0.png"),
        ("green", tinted / "test/green/00.png"),
    ):
        (sorted_by_hand / name).mkdir(parents=True)
        shutil.copy(source, sorted_by_hand / name)
    client = start(few, labels=sorted_by_hand)
    assert client.labels() == {8: "red", 0: "blue", 12: "green"}
    assert client.ask("images/12/picture?side=64").status == 200
    client.label("rust", 8)
    client.label(None, 0)
    assert start(few, labels=sorted_by_hand).labels() == {8: "rust", 12: "green"}
    client = start(few, labels={"red0.png": "red", "red1.png": "red"})
    assert client.labels() == {8: "rust", 9: "red", 12: "green"}
    assert "differ on 1 image" in client.ask("status").json["notices"][-1]


def test_a_name_is_refused_or_comes_back_as_it_was(start, few):
    good = ["猫", "عِقاب", "=1+1", "-1", 'a "b", c', "<b>", "#1", "None", "007", "A", "a", "می\u200cرود"]
    bad = ["NA", "null", "1.0", "[1]", "'=x", " x", "a\nb", "A;a", "x" * 101, "GrÃ¶ÃŸe", "\u202ex"]
    client = start(few)
    assert [client.label(name, image).status for image, name in enumerate(good)] == [200] * len(good)
    assert [client.label(name, 0).status for name in bad] == [400] * len(bad)
    assert not any(row["label"].startswith("=") for row in client.rows())
    assert start(few).labels() == dict(enumerate(good))


@pytest.mark.parametrize("name", ["=cmd.png", ' a,b".png', "Größe 猫.png", os.fsdecode(b"\xff.png")])
def test_a_label_finds_its_file_again_whatever_the_name(start, few, name):
    (few / "red0.png").rename(few / name)
    client = start(few)
    image = list(client.project.session.images.paths).index(name)
    client.label("odd", image)
    client = start(few)
    client.label("blue", 2)
    assert client.labels() == {image: "odd", 2: "blue"}
    assert len(client.rows()) == 2


def test_the_project_may_lie_in_the_data(start, few, tinted_run, tmp_path):
    data = few.rename(tmp_path / "data")
    (data / "project").mkdir()
    (tmp_path / "project").symlink_to(data / "project")
    client = start(data)
    client.label("red", 8), client.label("blue", 0)
    assert client.ask("export", {}).status == 200
    client = start(data)
    assert (client.project.session.count, client.labels()) == (12, {8: "red", 0: "blue"})


def test_with_no_model_it_adapts_once_and_the_page_sees_the_progress(
    start, client_of, few, tinted_run, monkeypatch
):
    from directcopy.tasks.fit import adapt as module

    real, addresses, seen = module.adapt, [], []

    def adapt(data, out, **options):
        with directcopy.core.progress.task("Fitting", 4) as task:
            task.advance()
            seen.append(json.loads(client_of(addresses[-1], None).ask("start").body))
        return real(data, out, from_=tinted_run, **options)

    monkeypatch.setattr(module, "adapt", adapt)
    client = start(few, None, show=addresses.append, size=32)
    assert (client.folder / "run/encoder.safetensors").exists()
    client.label("red", 8)
    assert start(few, None, size=32).labels() == {8: "red"}
    assert [(each["heading"], each["task"]["share"]) for each in seen] == [
        ("Adapting a model to your images", 0.25)
    ]
