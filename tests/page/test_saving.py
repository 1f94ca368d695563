"""No label is lost: not by a kill, a full disk, an editor or a second start."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import directcopy
from directcopy.data import ReadOptions, open_collection
from directcopy.data.labels import read_labels
from directcopy.tasks.segment.clicks import read_clicks


def test_a_killed_command_has_saved_what_it_confirmed(start, client_of, cli, few, tinted_run, tmp_path):
    words = ["label", tinted_run, few, "--out", tmp_path / "project", "--no-browser"]
    command = [sys.executable, "-m", "directcopy", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = client_of(process.stdout.readline().removesuffix("\n"), tmp_path / "project")
            while "project" not in client.ask("start").json:
                time.sleep(0.05)
            assert "Another `directcopy label` is using" in cli(*words).refusal
            assert client.label("red", 8, 9).status == client.label("empty").status == 200
            assert client.label("", 0).status == 200
            assert client.label(None, 9).status == 200
        finally:
            process.kill()
        assert process.stdout.read() == ""
    again = start(few)
    assert again.labels() == {8: "red", 0: ""}
    assert list(again.classes()) == ["red", "empty"]
    assert sorted(dict(again.ask("picks?count=50").json)) == [1, 2, 3, 4, 5, 6, 7, 9, 10, 11]


def test_it_opens_the_browser_and_ctrl_c_ends_it_well(cli, client_of, few, tinted_run, tmp_path, monkeypatch):
    opened = []

    def browse(address):
        opened.append(address)
        try:
            client = client_of(address, tmp_path)
            while "project" not in client.ask("start").json:
                time.sleep(0.05)
            client.label("red", 8)
            client.paint("sky", 0, [[1, 1]])
        finally:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

    monkeypatch.setattr(webbrowser, "open", browse)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = cli("label", tinted_run, few, "--out", tmp_path / "project", "--json")
    signal.signal(signal.SIGINT, before)
    assert outcome.json == {"address": opened[0], "out": str(tmp_path / "project")}
    assert "holds 1 label and 1 stroke." in outcome.err


def rewrite(file, change):
    file.write_text(change(file.read_text("utf-8-sig")), "utf-8-sig")


def test_a_full_disk_refuses_an_edit_and_keeps_the_rest(start, few, full_disk):
    client = start(few)
    client.label("red", 8)
    edit = {"id": "once", "items": [[{"class": ""}, client.ask("ids").json[:1]]]}
    with full_disk():
        reply = client.edit(**edit)
    assert (reply.status, b"Make room" in reply.body) == (503, True)
    assert (client.labels(), client.on_disk()) == ({8: "red"}, {"red0.png": "red"})
    assert client.edit(**edit).status == 200
    client.label("navy", 0)
    assert client.edit(**edit).status == 200  # as a second tab would send it again
    assert client.on_disk() == {"red0.png": "red", "blue0.png": "navy"}


def test_a_table_that_a_spreadsheet_holds_stops_no_work(start, few, monkeypatch):
    def held(*_):
        raise PermissionError(13, "Access is denied")

    client = start(few)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", held)
        assert "Close it in your spreadsheet" in client.label("red", 8).json["problems"][0]
    assert (client.changes()["problems"], client.on_disk()) == ([], {"red0.png": "red"})


def test_a_stale_sheet_that_is_saved_while_stopped_changes_only_its_own_edits(start, few):
    client = start(few)
    client.label("red", 8, 9, 10, 11)
    header, *rows, _ = (file := client.folder / "labels.csv").read_text().splitlines()
    client.label("blue", 0, 1, 10)
    client.change_class("red", name="scarlet")
    client.stop()
    rows[:2] = rows[0].replace('"red"', '"rust"'), rows[1].replace('"red"', '"scarlet;blue"')
    file.write_text("\n".join([header, *rows]))
    client = start(few)
    assert client.labels() == {0: "blue", 1: "blue", 8: "rust", 9: "", 10: "blue"}
    assert client.on_disk()["red1.png"] == "scarlet;blue"
    (report,) = (client := start(few)).changes()["reports"]  # nobody has seen it yet
    assert "changed 2 labels and removed 1 label. “scarlet;blue” cannot be a class" in report["text"]
    assert report["examples"][0] == "red0.png: scarlet → rust"
    assert client.edit(undoes=report["id"]).json["reports"] == []
    assert client.labels() == dict.fromkeys([0, 1, 10], "blue") | dict.fromkeys([8, 9, 11], "scarlet")
    assert list(client.classes()) == ["scarlet", "blue"]


def test_a_persons_own_columns_stay_as_they_typed_them(start, few, tinted_run):
    client = start(few)
    client.label("007", 8), client.label("blue", 0)
    header, first, second = (file := client.folder / "labels.csv").read_text().splitlines()
    first = first.replace('"007"', "7")  # as a spreadsheet saves it
    file.write_text(f"{header},set,Position,set,\n{first},B,-33.92,=1+1,Größe\n{second},,,,\n", "utf-8")
    client.change_class("007", deleted=True)
    client.edit(undoes=client.latest)
    client = start(few)
    assert client.labels() == {8: "007", 0: "blue"}
    assert list(client.rows()[0].values())[-5:-1] == ["B", "-33.92", "=1+1", "Größe"]
    assert directcopy.classify(tinted_run, few, file, quiet=True).labelled == 2


def test_each_copy_of_an_image_keeps_its_own_notes_when_one_moves(start, few):
    shutil.copy(few / "red0.png", few / "twin.png")
    (client := start(few)).label("red", 8)
    header, first, second = (file := client.folder / "labels.csv").read_text().splitlines()
    for note in ("seen", "seen again"):
        file.write_text(f"{header},note\n{first},original\n{second},{note}\n")
        client = start(few)
        with suppress(FileNotFoundError):
            (few / "twin.png").rename(few / "z.png")
    assert {row["path"]: row["note"] for row in client.rows()} == {
        "red0.png": "original",
        "z.png": "seen again",
    }


def test_a_row_that_is_typed_or_copied_finds_its_image_now_or_later(start, few):
    client = start(few)
    client.label("red", 8)
    copied = (file := client.folder / "labels.csv").read_text().splitlines()[1].replace("red0", "red1")
    rewrite(file, lambda text: f"{text}{copied}\ngreen0,green\n../few/green1.png,green\nlate.png,green\n")
    assert client.labels() == {8: "red", 9: "red", 4: "green", 5: "green"}
    assert client.on_disk()["late.png"] == "green"
    (few / "blue0.png").rename(few / "late.png")
    client = start(few)
    assert (client.path(7), client.labels()[7], len(client.rows())) == ("late.png", "green", 5)


def test_a_table_that_cannot_be_read_is_left_alone_until_it_is_mended(start, few):
    client = start(few)
    client.label("red", 8)
    sound = (file := client.folder / "labels.csv").read_text().replace('"red"', '"rust"')
    guesses = sound.replace('"later"', '"guess"')
    for image, broken in enumerate((sound + "a," * 20, sound.replace('"path"', '"where"'), guesses)):
        file.write_text(broken)
        assert "cannot be taken in" in client.label("blue", image).json["problems"][0]
    client = start(few)
    assert file.read_text() == guesses
    file.write_text(sound)
    assert client.labels() == {8: "rust", 0: "blue", 1: "blue", 2: "blue"}


def test_the_log_and_the_tables_each_bring_back_the_other(start, few):
    client = start(few)
    client.label("red", 8)
    client.paint("gone", 0, [[1, 1]]), client.paint("sky", 0, [[2, 3]])
    client.change_class("gone", "marks", deleted=True)
    shutil.rmtree(client.folder)
    assert ["written again" in notice for notice in client.changes()["notices"]] == [True] * 3
    client.label("blue", 0)
    client.stop()
    with sqlite3.connect(log := client.folder / "project.sqlite") as database:
        assert database.execute("SELECT count(*) FROM entries WHERE kind = 'marks'").fetchone() == (3,)
        with pytest.raises(sqlite3.IntegrityError):
            database.execute("DELETE FROM entries")
    database.close()
    log.write_bytes(b"damaged" * 999)
    with pytest.raises(directcopy.InputError, match="Move it out"):
        start(few)
    log.unlink()
    client = start(few)
    assert (client.labels(), client.classes("marks")["sky"]["value"]) == ({8: "red", 0: "blue"}, 1)


def test_a_replaced_image_is_neither_shown_for_the_old_one_nor_given_its_label(start, few, tinted_run):
    client = start(few)
    client.label("red", 8, 9), client.label("blue", 0)
    Image.open(few / "green0.png").rotate(90).save(few / "red0.png")
    (few / "red1.png").write_bytes((few / "red1.png").read_bytes())
    assert [client.ask(f"images/{image}/picture?side=64").status for image in (8, 9)] == [410, 200]
    client = start(few)
    assert client.labels() == {9: "red", 0: "blue"}
    assert "1 missing or changed image, such as red0.png" in client.changes()["notices"][0]
    client.label("green", 8)
    result = directcopy.classify(tinted_run, few, client.folder / "labels.csv", quiet=True)
    assert (result.labelled, result.labels[8]) == (3, "green")


def test_it_starts_with_every_labelled_image_gone_and_with_a_thousand_lone_classes(start, few, tmp_path):
    start(few).label("red", 8)
    images = np.random.default_rng(0).integers(0, 256, (1001, 8, 8, 3), np.uint8)
    (moved := few.rename(tmp_path / "moved")), np.save(other := tmp_path / "other.npy", images)
    client = start(other)
    assert client.labels() == {}
    ids = client.ask("ids").json
    client.edit(uses={i: {"name": f"id {i}"} for i in ids}, items=[[{"class": i}, [i]] for i in ids])
    assert len(set(start(other).labels().values())) == 1001
    other.unlink()
    assert start(moved).labels() == {8: "red"}


def test_a_project_from_before_the_log_opens_whole(start, tmp_path):
    """Its images have moved since, and one is missing at first."""
    stored = Path(__file__).parent / "stored/tables-only"
    photos = shutil.copytree(stored / "photos", tmp_path / "pictures")
    shutil.copytree(stored / "project", tmp_path / "project")
    rewrite(tmp_path / "project/labels.csv", lambda text: text.replace('"note"', '"position"'))  # ours now
    (photos / "red1.png").rename(tmp_path / "away.png")
    client = start(photos)
    assert client.changes()["reports"] == []
    assert client.labels() == {4: "red", 5: "red", 0: "＋陽性", 1: "＋陽性", 2: ""}
    (tmp_path / "away.png").rename(photos / "red1.png")
    client = start(photos, labels={"red3.png": "red"})  # which was brought in then, and cleared
    assert {name: own["key"] for name, own in client.classes().items()} == {
        "red": "1",
        "empty": "2",
        "＋陽性": "3",
    }
    columns = ("label", "chosen", "drawn_from", "my position")
    assert {row["path"]: tuple(map(row.get, columns)) for row in client.rows()} == {
        "red0.png": ("red", "first", "", "seen twice"),
        "red1.png": ("red", "first", "", ""),
        "red2.png": ("red", "later", "", ""),
        "blue0.png": ("'＋陽性", "audit", "5", ""),
        "blue1.png": ("'＋陽性", "corrected", "", ""),
        "blue2.png": ("", "later", "", ""),
    }
    assert client.labels()[5] == "red"
    columns = ("path", "x", "y", "label", "value", "stroke")
    assert [" ".join(map(row.get, columns)) for row in client.rows("marks.csv")] == [
        "blue0.png 1 2 sky 0 s1",
        "blue0.png 3 2 sky 0 s1",
        "red1.png 5 20 earth 1 s2",
        "red1.png 7 21 earth 1 s2",
    ]
    assert client.project.painting().strokes[1].image == client.ask("ids").json[5]


def test_a_label_that_is_confirmed_no_longer_looks_wrong(one_wrong, start):
    client, wrong = one_wrong
    assert [image for image, _ in client.ask("answers").json["suspects"]] == [wrong]
    client.label("green", wrong, confirmed=True)
    client = start()
    assert (client.labels()[wrong], client.ask("answers").json["suspects"]) == ("green", [])


def test_an_audits_answer_outlasts_a_rename_but_not_a_correction(start, few):
    client = start(few)
    client.label("red", 8, 9, 10, chosen="audit", drawn_from=12, position=3)
    client.change_class("red", name="rust")
    client.label("blue", 9, chosen="accepted")
    rewrite(client.folder / "labels.csv", lambda text: text.replace('red2.png","rust', 'red2.png","blue'))
    client.changes()
    assert [(row["chosen"], row["position"]) for row in client.rows()] == [
        ("audit", "3"),
        ("accepted", ""),
        ("corrected", ""),
    ]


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
    assert "differ on 1 image" in client.changes()["notices"][-1]


def test_a_tiles_label_follows_its_file_and_is_never_taken_for_a_larger_tiles(start, few):
    client = start(few, tile=16)
    image = next(image for image in range(48) if client.path(image) == "red0.png#x=16,y=0")
    client.label("red", image), client.paint("sky", 8, [[20, 3]])
    with pytest.raises(directcopy.InputError, match="Add --tile 16"):
        start(few, tile=32)
    (few / "red0.png").rename(few / "a.png")
    client = start(few, tile=16)
    assert (client.labels(), client.on_disk()) == ({1: "red"}, {"a.png#x=16,y=0": "red"})
    assert client.rows("marks.csv")[0]["path"] == "a.png"


def test_an_image_outside_the_data_or_excluded_from_it_keeps_its_label(
    start, few, tinted, tinted_run, tmp_path
):
    (table := tmp_path / "given.csv").write_text(f"path,label\n{tinted / 'test/green/00.png'},green\n")
    start(few, labels=table).label("red", 8)
    client = start(few, exclude="red*")
    assert (client.project.session.count, sorted(client.labels().values())) == (8, ["green", "red"])
    assert client.changes()["notices"] == []
    assert directcopy.classify(tinted_run, few, client.folder / "labels.csv", quiet=True).labelled == 2


def test_a_name_comes_back_as_it_was_or_is_not_given(start, few):
    good = ["猫", "عِقاب", "=1+1", "-1", 'a "b", c', "＋陽性", "'=x", "None", "007", "A", "a", "می\u200cرود"]
    bad = ["NA", "null", "1.0", "[1]", " x", "a\nb", "A;a", "x" * 101, "GrÃ¶ÃŸe", "\u202ex"]
    client = start(few)
    assert not any(client.label(name, image).json["remarks"] for image, name in enumerate(good))
    assert [client.change_class("None", name=name).status for name in bad] == [400] * len(bad)
    assert not any(row["label"].startswith("=") for row in client.rows())
    client.stop()
    (client.folder / "project.sqlite").unlink()
    client = start(few)
    assert client.labels() == dict(enumerate(good))
    assert "It is called “Class 13”" in client.label("N/A", 0).json["remarks"][0]
    assert client.labels()[0] == "Class 13"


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
        return real(data, out, from_=tinted_run, **options | {"size": 32})  # as DINOv2 makes 98 of 100

    monkeypatch.setattr(module, "adapt", adapt)
    client = start(few, None, show=addresses.append, size=30)
    assert (client.folder / "run/encoder.safetensors").exists()
    client.label("red", 8)
    client = start(few, None, size=30)
    assert (client.labels(), client.project.session.spec.size) == ({8: "red"}, 32)
    assert [(each["heading"], each["task"]["share"]) for each in seen] == [
        ("Adapting a model to your images", 0.25)
    ]


def with_a_keyword(file, keyword="holiday"):
    text = PngInfo()
    text.add_text("Keywords", keyword)
    with Image.open(file) as picture:
        picture.copy().save(file, pnginfo=text)


@pytest.mark.parametrize("options", [{}, {"tile": 16}])
def test_a_picture_that_is_saved_again_with_a_keyword_keeps_its_work(start, few, options):
    client, tiles = start(few, **options), 4 if options else 1
    old_ids = client.ask("ids").json
    client.label("red", 8 * tiles, 9 * tiles), client.paint("sky", 8, [[2, 3]])
    stale, original = (file := client.folder / "labels.csv").read_text(), (few / "red0.png").read_bytes()
    with_a_keyword(few / "red0.png")
    client = start(few, **options)
    assert (client.labels(), client.changes()["notices"]) == ({8 * tiles: "red", 9 * tiles: "red"}, [])
    assert [stroke.image for stroke in client.project.painting().strokes] == [
        client.project.catalog("marks").ids[8]
    ]
    file.write_text(stale.replace('"red"', '"rust"', 1))
    assert client.labels() == {8 * tiles: "rust", 9 * tiles: "red"}
    client.edit(uses={"c": {"name": "ruby"}}, items=[[{"class": "c"}, [old_ids[8 * tiles]]]])  # left unsaved
    assert client.labels()[8 * tiles] == "ruby"
    (few / "red0.png").write_bytes(original)
    client = start(few, **options)
    assert (client.labels(), len(client.rows())) == ({8 * tiles: "ruby", 9 * tiles: "red"}, 2)
    if not options:
        with_a_keyword((few / "red1.png").rename(few / "z.png"))
        assert start(few).on_disk() == {"red0.png": "ruby", "z.png": "red"}


@pytest.mark.parametrize("options", [{}, {"resize": "crop", "size": 48}, {"tile": 16}])
def test_other_commands_keep_a_label_through_new_metadata_but_not_new_pixels(start, few, tinted_run, options):
    client, tiles = start(few, **options), 4 if "tile" in options else 1
    client.label("blue", 0), client.label("red", 8 * tiles, 9 * tiles), client.paint("a", 8, [[2, 3]])
    client.paint("b", 0, [[2, 3]]), client.paint("b", 9, [[2, 3]]), client.stop()
    with_a_keyword(few / "red0.png")
    Image.open(few / "red1.png").rotate(90).save(few / "red1.png")
    reading = ReadOptions(tile=options.get("tile", 0))
    labelled = read_labels(client.folder / "labels.csv", reading, 3)
    named = {
        path[:4]: name for path, name in zip(labelled.paths, labelled.label_names(), strict=True) if name
    }
    assert named == {"blue": "blue", "red0": "red"}
    if not options:
        marks = read_clicks(client.folder / "marks.csv", open_collection(few))
        assert marks.classes == ["a", "b"]


def test_unsaved_work_finds_a_picture_that_was_saved_again_and_waits_for_a_missing_one(start, few):
    ids = start(few).ask("ids").json
    with_a_keyword(few / "blue0.png"), (few / "red3.png").unlink()
    client = start(few)
    reply = client.edit(uses={"c": {"name": "odd"}}, items=[[{"class": "c"}, [ids[0], ids[11]]]])
    assert (client.labels(), client.on_disk()) == ({0: "odd"}, {"blue0.png": "odd", "red3.png": "odd"})
    assert reply.json["remarks"][0].startswith("red3.png is missing")


def test_a_change_of_key_in_another_tab_does_not_block_an_undo(start, few):
    def classes():
        return {name: own["key"] for name, own in client.classes().items()}

    client = start(few)
    client.label("red", 8), client.label("slip", 0)
    slip, _ = client.latest, client.change_class("red", name="rust")
    rename, _ = client.latest, client.change_class("rust", key="2")
    rekey, _ = client.latest, client.edit(undoes=rename)
    assert classes() == {"red": "2", "slip": "1"}
    client.edit(undoes=slip), client.edit(undoes=rekey)
    assert (classes(), client.labels()) == ({"red": "1"}, {8: "red"})


def test_an_old_table_that_disagrees_on_copies_loses_no_label(start, few, tmp_path):
    for name in ("twin.png", "triplet.png"):
        shutil.copy(few / "red0.png", few / name)
    shutil.copy(few / "blue0.png", few / "sky.png")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/labels.csv").write_text(
        "path,label,chosen,drawn_from\nred0.png,red,first,\ntwin.png,rust,later,\ntriplet.png,,later,\n"
        "blue0.png,blue,audit,15\nsky.png,blue,later,\n"
    )
    assert "such as red0.png" in start(few).changes()["notices"][0]
    assert [(name, own["key"]) for name, own in start(few).classes().items()] == [
        ("blue", "1"),
        ("red", "2"),
        ("rust", "3"),
    ]
    columns = ("label", "chosen", "other label")
    assert {row["path"]: tuple(map(row.get, columns)) for row in start(few).rows()} == {
        "red0.png": ("rust", "later", "red"),
        "twin.png": ("rust", "later", ""),
        "triplet.png": ("rust", "later", ""),
        "blue0.png": ("blue", "audit", ""),
        "sky.png": ("blue", "audit", ""),
    }


@pytest.mark.parametrize("kept", [2, -1])
def test_a_stale_sheet_that_has_lost_its_version_undoes_no_work(start, few, kept):
    def save(rows):
        file.write_text("".join(",".join(row[:kept]) + "\n" for row in rows))

    client = start(few)
    client.label("red", 8, 9, 10, 11), client.label("blue", 0, 1)
    file = client.folder / "labels.csv"
    rows = [line.split(",") for line in file.read_text().splitlines()]
    client.label("green", 4, 5, 9), client.label(None, 1), client.change_class("red", name="scarlet")
    rows[1][1] = "rust"
    save(rows)
    meant = {0: "blue", 4: "green", 5: "green", 8: "rust", 9: "green", 10: "scarlet", 11: "scarlet"}
    assert client.labels() == meant
    client.label("ruby", 8)
    save(rows)  # it is still open
    assert client.labels() == (meant := meant | {8: "ruby"})
    save([line.split(",") for line in file.read_text().replace("ruby", "rust").splitlines()])
    assert client.labels() == meant | {8: "rust"}  # this one was not stale, though it looks like the last


def test_a_stale_sheet_of_marks_that_has_lost_its_version_brings_no_stroke_back(start, few):
    client = start(few)
    for x in range(4):
        client.paint("sky", 0, [[x, 1]])
    stale, last = (file := client.folder / "marks.csv").read_text(), client.latest
    client.edit("marks", undoes=last), client.paint("earth", 1, [[5, 5]])
    file.write_text(re.sub("version_[0-9a-f]+", "my notes", stale))
    client.changes("marks")
    assert [stroke.points[0][0] for stroke in client.project.painting().strokes] == [0, 1, 2, 5]


def test_a_stray_tile_in_the_table_does_not_keep_the_project_from_starting(start, few):
    client = start(few, tile=16)
    client.label("red", 32, 33)
    rewrite(client.folder / "labels.csv", lambda text: text + '"blue0.png#x=0,y=0","blue","","17"\n')
    client.changes()
    assert "17" in {row["tile"] for row in client.rows()}
    assert start(few, tile=16).labels() == {32: "red", 33: "red"}


def test_a_saved_classifier_goes_on_learning_on_the_page(start, few, tinted, tinted_run, tmp_path):
    def exported():
        assert client.ask("export", {}).status == 200
        return list(directcopy.classify(client.folder / "classifier.safetensors", few, quiet=True).labels)

    known = {f"train/{name}/{at:02}.png": name for name in ("blue", "red") for at in range(3, 9)}
    directcopy.classify(tinted_run, tinted, known, save=(model := tmp_path / "m.safetensors"), quiet=True)
    client = start(few, model)
    assert (list(client.classes()), client.labels(), len(client.ask("ids").json)) == (["blue", "red"], {}, 12)
    assert max(dict(client.ask("picks?count=50").json)) < 12
    client.label("green", 4, 5, 6), client.change_class("red", name="rust"), client.paint("sky", 0, [[1, 1]])
    client = start(few, model)
    assert (list(client.classes()), len(client.rows())) == (["blue", "rust", "green"], 3)
    assert exported() == ["blue"] * 4 + ["green"] * 4 + ["rust"] * 4
    client.change_class("blue", deleted=True)
    assert client.ask("answers").json["classes"] == ["green", "rust"]
    client.edit(undoes=client.latest), client.label("rust", 3), client.label(None, 3)
    assert exported()[:4] == ["blue"] * 4


def test_a_classifier_that_remembers_no_labels_loses_no_class_unasked(start, few):
    client = start(few, Path(__file__).parents[1] / "classify/stored/classifier-1.safetensors")
    known = list(client.classes())
    client.label("new", 0), client.label("newer", 8)
    for name in known:
        assert f"knows the class “{name}”" in client.ask("export", {}).body.decode()
        client.change_class(name, deleted=True)
    assert (len(known) > 1, client.ask("export", {}).status) == (True, 200)
