"""Tables that directcopy wrote and people edited, and labels that are easy to misread."""

import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from directcopy import InputError
from directcopy.data import ReadOptions, open_collection
from directcopy.data.checksums import checksum
from directcopy.data.collection import concatenate
from directcopy.data.items import each


@pytest.fixture
def photos(tmp_path, make):
    make(tmp_path / "old/photos", *(f"{number}.png" for number in range(6)))
    return tmp_path / "old/photos"


def read(file, *lines, **options):
    file.write_text("\n".join(lines))
    return open_collection(file, **options)


def test_notes_follow_their_rows(photos, tmp_path):
    ours = read(photos / "a.csv", "path,label,chosen,drawn_from", "0.png,cat,audit,250", "1.png,,first,")
    theirs = read(photos / "b.csv", "path,label,drawn_from", "2.png,dog,31")
    assert not theirs.notes
    both = concatenate([theirs, ours]).select([2, 1, 0])
    assert {key: cells.tolist() for key, cells in both.notes.items()} == {
        "chosen": ["first", "audit", ""],
        "drawn_from": ["", "250", ""],
    }
    Image.effect_noise((32, 16), 60).save(photos / "0.png")
    tiles = open_collection(photos / "a.csv", reading=ReadOptions(tile=16))
    assert tiles.notes["chosen"].tolist() == ["audit", "audit", "first"]


@pytest.mark.parametrize(("true", "false"), [("true", "false"), ("WAHR", "FALSCH"), ("1", "0")])
def test_guesses_are_no_labels(photos, caplog, true, false):
    caplog.set_level(logging.INFO)
    found = read(
        photos / "classes.csv",
        "path,label,confidence,given,guess,chosen,p(cat),p(dog)",
        "0.png,cat,1,an unknown word for true,,first,1,0",
        f"1.png,cat,1,{false},cat,guess,1,0",
        f"2.png,dog,1,{false},cat,guess,1,0",
        f"3.png,cat,1,{true},cat,guess,1,0",
        f"4.png,,1,{false},cat,guess,1,0",
        f"5.png,3,1,{false},3.0,guess,1,0",
    )
    assert found.label_names() == ["cat", "", "dog", "cat", "", ""]
    assert found.notes["chosen"].tolist() == ["first", "guess", "corrected", "corrected", "guess", "guess"]
    assert [record.message[:17] for record in caplog.records] == ["Left out 2 labels"]


def test_a_table_without_the_guess_column_gives_only_its_given_rows(photos, caplog):
    header = "path,label,confidence,given,looks_like"
    found = read(photos / "classes.csv", header, "0.png,cat,1,VRAI,", "1.png,dog,1,FAUX,")
    assert found.label_names() == ["cat", ""]
    assert "set its `given` to true" in caplog.text


def test_labels_follow_their_images_and_no_others(photos, tmp_path, make, caplog):
    own = open_collection(photos)
    rows = [
        f"{path},cat,{photos},{checksum(item)}" for path, item in zip(own.paths, each(own.items), strict=True)
    ]
    (new := tmp_path / "new").mkdir()
    shutil.copy(photos / "1.png", new / "0.png")
    (photos / "0.png").unlink()
    assert read(new / "l.csv", "path,label,found_in,checksum", *rows).label_names() == ["", *["cat"] * 5]

    shutil.copy(photos / "2.png", photos / "0.png")
    open_collection(new / "l.csv")
    assert "1 image in" in caplog.text
    (photos / "0.png").unlink()
    caplog.clear()

    renamed = open_collection(photos.rename(tmp_path / "renamed"))
    make(new, *(f"photos/{number}.png" for number in range(6)))
    with pytest.raises(InputError, match="found_in column"):
        open_collection(new / "l.csv", beside=open_collection(new / "photos"))
    assert open_collection(new / "l.csv", beside=renamed).items["file"][1] == str(tmp_path / "renamed/1.png")
    assert open_collection(new / "l.csv", beside=renamed).notes["found_in"][1] == str(tmp_path / "renamed")
    assert "every label is wrong" not in caplog.text
    assert read(new / "l.csv", "path,label,found_in", f"1.png,cat,{photos}").label_names() == ["cat"]
    assert "every label is wrong" in caplog.text


@pytest.mark.parametrize("source", ["folders", "array", "table", "pairs"])
def test_slips_in_class_names(tmp_path, make, caplog, source):
    names = ["Cat", "cat", "cat ", "cat, dog", "cat;dog", "cat|dog", "dog", "tench, Tinca"]
    made = make(tmp_path / "folders", *(f"{name}/0.png" for name in names))
    np.savez(tmp_path / "array.npz", x=list(made.values()), y=names)
    rows = [f'"folders/{name}/0.png","{name}"' for name in names]
    (tmp_path / "table.csv").write_text("\n".join(["path,label", *rows]))
    pairs = list(zip(made.values(), names, strict=True))
    found = open_collection(pairs if source == "pairs" else next(tmp_path.glob(f"{source}*")))
    assert sorted(found.label_names()) == ["", "", "", "Cat", "cat", "cat", "dog", "tench, Tinca"]
    assert found.classes == ("Cat", "cat", "dog", "tench, Tinca")
    assert [record.message[:22] for record in caplog.records] == [
        "The labels Cat and cat",
        "Left out 3 labels with",
    ]


def test_minus_one(photos, caplog):
    def names(*labels):
        rows = [f"{number}.png,{label}" for number, label in enumerate(labels)]
        return read(photos / "l.csv", "path,label", *rows).label_names()

    assert names(-2, -1, 0) == ["-2", "-1", "0"]
    assert names("'-1", -1, 0, 1) == ["-1", "-1", "0", "1"]
    assert not caplog.text
    assert names(-1, 0, 1) == ["", "0", "1"]
    assert "-1 is read as no label" in caplog.text


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-8-sig"])
def test_names_survive_excel(tmp_path, make, saved_as):
    make(tmp_path / "città", "Größe.jpg", "猫.jpg", "b.jpg")
    written = f"path,label,found_in\nGröße.jpg,cèpe,{tmp_path}/città\n猫.jpg,TYPED,{tmp_path}/città\n"
    edited = written.encode().decode("cp1252").replace("TYPED", "cèpe")
    (tmp_path / "l.csv").write_bytes(edited.encode(saved_as))
    found = open_collection(tmp_path / "l.csv")
    assert (found.paths, found.label_names()) == (["Größe.jpg", "猫.jpg"], ["cèpe", "cèpe"])


def test_a_name_that_is_garbled_on_disk_too(tmp_path, make):
    make(tmp_path, "GrÃ¶ÃŸe.jpg")
    assert read(tmp_path / "l.csv", "path,label", "GrÃ¶ÃŸe.jpg,cat").label_names() == ["cat"]


def test_pandas(photos, tmp_path, make, monkeypatch):
    pandas = pytest.importorskip("pandas")
    make(tmp_path, "0.png", "here.png")
    monkeypatch.chdir(tmp_path)
    frame = pandas.DataFrame(
        {"File": ["0.png", "here.png", photos / "1.png"], "label": [1, None, 2]}, [7, 3, 5]
    )
    found = open_collection(frame, beside=open_collection(photos))
    assert found.items["file"].tolist() == [
        str(photos / "0.png"),
        str(tmp_path / "here.png"),
        str(photos / "1.png"),
    ]
    assert found.label_names() == ["1", "", "2"]
    assert open_collection(frame.set_index("File")).items["file"][0] == str(tmp_path / "0.png")
    assert open_collection(frame["File"]).paths == ["0.png", "here.png", str(photos / "1.png")]
    ids = pandas.DataFrame({"id": [4, 2], "class": ["a", "b"]})
    assert open_collection(ids, beside=open_collection(photos)).paths == ["4.png", "2.png"]
