"""The brush, through the real server."""

import base64
import errno
import io

import numpy as np
import pytest
from PIL import Image

import directcopy

ACROSS = list(range(8, 56, 4))


@pytest.fixture
def halves(tmp_path, monkeypatch):
    """Red above and green below. The last image is of a colour between the two."""
    monkeypatch.setattr("directcopy.tasks.segment.space._POOL", 2000)
    (folder := tmp_path / "halves").mkdir()
    for index in range(4):
        pixels = np.where(np.arange(64)[:, None, None] < 20 + 6 * index, (190, 70, 60), (60, 150, 80))
        pixels = np.full_like(pixels, (125, 110, 70)) if index == 3 else pixels
        noise = np.random.default_rng(index).normal(0, 5, (64, 64, 3))
        Image.fromarray((pixels + noise).astype(np.uint8)).save(folder / f"{index}.png")
    return folder


def stroke(name, label, y, image=0):
    return {"id": name, "image": image, "label": label, "points": [[x, y] for x in ACROSS]}


def change(client, id, add=(), remove=()):
    return client.ask("brush/marks", {"id": id, "add": list(add), "remove": list(remove)})


def test_strokes_give_an_overlay_and_serve_segment_as_marks(start, halves, tinted_run, tmp_path):
    client = start(halves)
    asked = {"patch": client.ask("brush/start").json["patch"]}
    change(client, "1", [stroke("s1", "=sky", 6)])
    assert client.ask("brush/views/1/overlay", asked).json["picture"] is None
    change(client, "2", [stroke("s2", "+草", 50)])
    reply = client.ask("brush/views/1/overlay", asked).json
    assert reply["shares"]["=sky"] == pytest.approx(100 * 26 / 64, abs=3)
    layer = Image.open(io.BytesIO(base64.b64decode(reply["picture"].partition(",")[2])))
    assert "#" + bytes(layer.getpixel((9, 9))[:3]).hex() == client.ask("brush/start").json["colours"][0]
    assert client.ask("brush/doubt", asked | {"seen": [0]}).json == {"view": 3, "among": 3}

    assert "segmenter.safetensors" in client.ask("brush/export", asked).json["command"]
    for model, marks in (
        (tinted_run, client.folder / "marks.csv"),
        (client.folder / "segmenter.safetensors", None),
    ):
        found = directcopy.segment(model, halves, marks, tmp_path / "out", quiet=True)
        assert found.classes == ["=sky", "+草"]  # in the page's order
        assert found.pixels[2, 0] == pytest.approx(32 * 64, abs=130)


def test_a_renamed_class_keeps_its_place_and_so_its_colour(start, halves):
    client = start(halves)
    change(client, "1", [stroke("s1", "a", 6), stroke("s2", "b", 50)])
    assert change(client, "2", [stroke("s1", "c", 6)], ["s1"]).json["classes"] == ["c", "b"]
    assert client.rows("marks.csv")[0]["label"] == "c"


def test_no_stroke_is_lost(start, halves, monkeypatch):
    client = start(halves)
    change(client, "1", [stroke("s1", "a", 6), stroke("s2", "b", 50, image=3)])
    change(client, "2", remove=["s1"])
    change(client, "1", [stroke("s1", "a", 6)])  # sent again, by another tab
    before = (file := client.folder / "marks.csv").read_bytes()
    assert {row["stroke"] for row in client.rows("marks.csv")} == {"s2"}

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("directcopy.page.marks_file.write_table", full)
        assert change(client, "3", [stroke("s3", "a", 7)]).status == 503
    assert change(client, "4", [stroke("s4", "a", 64)]).status == 400
    assert change(client, "5", [stroke("s5", "NA", 5)]).status == 400
    assert file.read_bytes() == before

    # The marks of an image that is gone stay, and so does a column that someone adds.
    client.stop()
    (halves / "3.png").unlink()
    file.write_text(before.decode().replace("\n", ",note\n") + "0.png,1,2,typed,,,,mine\n")
    client = start(halves)
    assert [each["label"] for each in change(client, "3", [stroke("s3", "a", 7)]).json["strokes"]] == [
        "typed",
        "a",
    ]
    assert {(row["label"], row["note"]) for row in client.rows("marks.csv")} == {
        ("b", "note"),
        ("typed", "mine"),
        ("a", ""),
    }

    # An editor saves an old state.
    file.write_bytes(before)
    assert "marks-replaced-1.csv" in client.ask("brush/marks").json["notices"][-1]
    assert {row["label"] for row in client.rows("marks-replaced-1.csv")} == {"typed", "a"}
    file.write_text("path,x\n0.png,1\n")
    assert change(client, "6", [stroke("s6", "a", 7)]).status == 503
    assert file.read_text() == "path,x\n0.png,1\n"
