"""Tables that directcopy wrote and people edited, and labels that are easy to misread."""

import csv
import logging
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from directcopy import InputError
from directcopy.data import ReadOptions, open_collection
from directcopy.data.checksums import checksum
from directcopy.data.collection import concatenate
from directcopy.data.items import iter_items
from directcopy.data.labels import read_labels
from directcopy.data.tables.writing import write_table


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
        f"1.png,cat,1,{false},cat,Guess,1,0",
        f"2.png,dog,1,{false},cat,guess,1,0",
        f"3.png,cat,1,{true},cat,guess,1,0",
        f"4.png,,1,{false},cat,guess,1,0",
        f"5.png,3,1,{false},3.0,guess,1,0",
    )
    assert found.label_names() == ["cat", "", "dog", "cat", "", ""]
    assert found.notes["chosen"].tolist() == ["first", "guess", "corrected", "accepted", "guess", "guess"]
    assert [record.message[:17] for record in caplog.records] == ["Left out 2 labels"]


def test_a_table_without_the_guess_column_gives_only_its_given_rows(photos, caplog):
    header = "path,label,confidence,given,looks_like"
    found = read(photos / "classes.csv", header, "0.png,cat,1,VRAI,", "1.png,dog,1,FAUX,")
    assert found.label_names() == ["cat", ""]
    assert "set its `given` to true" in caplog.text


def test_labels_follow_their_images_and_no_others(photos, tmp_path, make, caplog):
    own = open_collection(photos)
    rows = [
        f"{path},cat,{photos},{checksum(item)}"
        for path, item in zip(own.paths, iter_items(own.items), strict=True)
    ]
    (new := tmp_path / "new").mkdir()
    shutil.copy(photos / "1.png", new / "0.png")
    (photos / "0.png").unlink()
    assert read(new / "l.csv", "path,label,found_in,checksum", *rows).label_names() == ["", *["cat"] * 5]

    shutil.copy(photos / "2.png", photos / "0.png")
    assert open_collection(new / "l.csv").label_names() == ["", *["cat"] * 5]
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


@pytest.mark.parametrize("column", ["set", "Subset", "usage", "split", "class", "file", "tile", "guess"])
def test_a_column_that_a_person_adds_to_our_table(photos, column):
    rows = [f"{n}.png,cat,first,{photos},{cell}" for n, cell in enumerate(["cat", "A3", "test tube"])]
    (photos / "l.csv").write_text("\n".join([f"path,label,chosen,found_in,{column}", *rows]))
    labelled = read_labels(photos / "l.csv", ReadOptions(), 3)
    assert (labelled.label_names(), labelled.splits.tolist()) == (["cat"] * 3, [""] * 3)


def test_a_column_called_set_holds_splits_only_if_it_names_them(photos):
    def splits(*cells):
        rows = [f"{number}.png,cat,{cell}" for number, cell in enumerate(cells)]
        return read(photos / "l.csv", "path,label,set", *rows).splits.tolist()

    assert (splits("A", "B"), splits("Train", "test")) == (["", ""], ["train", "test"])
    with pytest.raises(InputError, match="tset"):
        splits("train", "tset")


def test_cells_come_back_as_they_were_written(photos):
    cells = ["＋陽性", "-1", "-", "=A1", "'=A1", "@home"]
    numbers = ["-33.92", "+18,42", "-1.5e-3", "-5%", "-", "-1-2"]
    columns = {"path": [f"{n}.png" for n in range(6)], "label": cells, "note": cells, "lat": numbers}
    write_table(photos / "l.csv", columns)
    stored = list(csv.DictReader((photos / "l.csv").read_text("utf-8-sig").splitlines()))
    assert [row["lat"] for row in stored] == [*numbers[:-1], "'-1-2"]
    assert all(row["label"].startswith("'") for row in stored)
    images = open_collection(photos / "l.csv")
    assert (images.label_names(), images.column("note"), images.column("lat")) == (cells, cells, numbers)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        (["puma,true,,first", "fox,false,cat,guess"], [""] * 5 + ["puma", "fox"]),  # renamed, and corrected
        (["cat,true,,first"], ["puma"] * 5 + ["cat"]),  # the class is still there
        ([], ["puma"] * 5),  # nothing but corrections
        (["wolf,false,dog,guess"] * 5, [""] * 10),  # every class is renamed
    ],
)
def test_renaming_a_class_checks_none_of_its_guesses(photos, others, expected):
    rows = [f"{at}.png,{row}" for at, row in enumerate(["puma,false,cat,guess"] * 5 + others)]
    for at in range(len(rows)):
        (photos / f"{at}.png").write_bytes((photos / "0.png").read_bytes())
    assert read(photos / "l.csv", "path,label,given,guess,chosen", *rows).label_names() == expected


def test_an_audit_answer_stays_one_unless_it_takes_the_guess(photos):
    rows = ["0.png,cat,false,,audit", "1.png,cat,true,dog,audit", "2.png,dog,true,dog,audit"]
    images = read(photos / "l.csv", "path,label,given,guess,chosen", *rows)
    assert images.label_names() == ["cat", "cat", "dog"]
    assert images.notes["chosen"].tolist() == ["audit", "audit", "accepted"]


@pytest.mark.parametrize(
    ("written", "meant", "remark"),
    [
        (["-", "1+", "2+"], ["-", "1+", "2+"], ""),
        (["-", "±"], ["-", "±"], ""),
        (["'-", "-", "weak"], ["-", "-", "weak"], ""),
        (["-", "cat", "dog"], ["", "cat", "dog"], "The label - is read as no label: 1 row"),
        (["null", "cat", "null"], ["", "cat", ""], "null is read as no label: 2 rows"),
        (["a b", "a  b", "a\u2009b", "a\u200b b"], ["a b"] * 4, ""),
        (["x\u2013ray", "x-ray", "it\u2019s", "it's"], ["x-ray", "x-ray", "it's", "it's"], ""),
        (["a\xa0b", "c"], ["a\xa0b", "c"], ""),
        (["cat", "\u0441at"], ["cat", "\u0441at"], "count as two classes"),
        (["01", "1"], ["01", "1"], "01 and 1 count as two classes"),
        (["1-2", "04-Mar"], ["1-2", "04-Mar"], "04-Mar looks like a date"),
    ],
)
def test_names_that_are_easy_to_misread(photos, caplog, written, meant, remark):
    caplog.set_level(logging.INFO)
    rows = [f"{number}.png,{name}" for number, name in enumerate(written)]
    (photos / "l.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    assert open_collection(photos / "l.csv").label_names() == meant
    assert remark in caplog.text if remark else not caplog.text


def test_numbers_that_a_spreadsheet_respelt_between_rounds(photos):
    rounds = [{"0.png": "1.50", "1.png": "007"}, {"2.png": "1.5", "3.png": 7, "4.png": "70"}]
    labelled = read_labels(rounds, ReadOptions(), 3, open_collection(photos))
    assert labelled.label_names() == ["1.50", "007", "1.50", "007", "70"]
    assert sorted(labelled.classes) == ["007", "1.50", "70"]


def test_the_columns_of_data(tmp_path, make):
    make(tmp_path, "a/0.png", "b.png")
    Image.effect_noise((16, 8), 60).save(tmp_path / "a/0.png")
    (tmp_path / "metadata.csv").write_text("file_name,label,Patient ID\na/0.png,cat,7\nb.png,,9")
    for data in (tmp_path, tmp_path / "metadata.csv"):
        tiles = open_collection(data, reading=ReadOptions(tile=8)).select([2, 0, 1])
        assert tiles.titles() == ["label", "Patient ID"]
        assert tiles.column("patient_id") == ["9", "7", "7"]
        assert tiles.column("file") == ["b.png", "a/0.png", "a/0.png"]
        assert tiles.column("folder") == [".", "a", "a"]
    with pytest.raises(InputError, match="Name one of label, Patient ID, file, folder"):
        tiles.column("site")
    image = (tmp_path / "b.png").read_bytes()
    parquet.write_table(pa.table({"image": [image] * 2, "site": [3, None]}), tmp_path / "p.parquet")
    rows = open_collection(tmp_path / "p.parquet")
    assert (rows.column("site"), rows.column("file")) == (["3", ""], ["p.parquet"] * 2)
