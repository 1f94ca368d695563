"""The brush, through the real server."""

import base64
import io
import shlex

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


def line(y):
    return [[x, y] for x in ACROSS]


def test_a_class_keeps_its_colour_and_value_in_the_overlay_and_in_masks(start, halves, tinted_run, tmp_path):
    client = start(halves)
    asked = {"patch": client.ask("brush/start").json["patch"]}
    client.paint("slip", 1, line(9)), client.paint("a", 0, line(6))
    client.change_class("slip", "marks", deleted=True)
    assert client.ask("brush/views/1/overlay", asked).json["picture"] is None
    client.paint("+草", 0, line(50))
    client.change_class("a", "marks", name="=sky")
    (halves / "0.png").rename(halves / "00.png")
    client = start(halves)
    reply = client.ask("brush/views/1/overlay", asked).json
    assert reply["shares"]["=sky"] == pytest.approx(100 * 26 / 64, abs=3)
    layer = Image.open(io.BytesIO(base64.b64decode(reply["picture"].partition(",")[2])))
    colour = client.ask("brush/start").json["colours"][1]
    assert "#" + bytes(layer.getpixel((9, 9))[:3]).hex() == colour
    assert client.ask("brush/doubt", asked | {"seen": [0]}).json == {"view": 3, "among": 3}

    assert client.ask("brush/export", asked).status == 200
    for out, model, marks in (
        (tmp_path / "fitted", tinted_run, client.folder / "marks.csv"),
        (tmp_path / "saved", client.folder / "segmenter.safetensors", None),
    ):
        result = directcopy.segment(model, halves, marks, out, quiet=True)
        assert result.classes == ["=sky", "+草"]
        assert result.pixels[2, 0] == pytest.approx(32 * 64, abs=130)
        mask = Image.open(out / "masks/2.png")
        assert (mask.getpixel((9, 9)), mask.getpixel((9, 60))) == (1, 2)
        assert "#" + bytes(mask.convert("RGB").getpixel((9, 9))).hex() == colour


def test_typed_marks_and_a_persons_columns_stay(start, halves):
    client = start(halves)
    client.paint("a", 0, [[1, 2], [3, 4]])
    header, first, second = (file := client.folder / "marks.csv").read_text().splitlines()
    typed = ["1.png,5,6,b", "1.png,900,6,b", "1.png,7,8,N/A"]
    file.write_text("\n".join([f"{header},depth", f"{first},-3.5", f"{second},", *typed]))
    client.change_class("a", "marks", deleted=True)
    assert "added 3 strokes" in client.edit("marks", undoes=client.latest).json["reports"][0]["text"]
    assert [(row["x"], row["label"], row["depth"]) for row in client.rows("marks.csv")] == [
        ("1", "a", "-3.5"), ("3", "a", ""), ("5", "b", ""), ("900", "b", ""), ("7", "N/A", "")
    ]  # fmt: skip
    patch = client.ask("brush/start").json["patch"]
    assert list(client.ask("brush/views/0/overlay", {"patch": patch}).json["shares"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("", {"exclude": ["-*", "3.*"], "tile": 32, "overlap": 0.5, "size": 32}),
        ("", {"include": "[01].png", "resize": "pad", "precision": "float32"}),
        ("list.csv", {"columns": "path=the scan"}),
        ("stack.tif", {"planes": "each"}),
        ("film.avi", {"every": 1}),
    ],
)
def test_the_exported_command_segments_the_images_that_the_brush_shows(start, halves, cli, source, flags):
    frames = [Image.open(halves / f"{index}.png") for index in range(3)]
    frames[0].save(halves / "-x.png")
    if source == "list.csv":
        (halves / source).write_text("file,the scan\n3.png,0.png\n2.png,1.png\n")
    elif source == "stack.tif":
        frames[0].save(halves / source, save_all=True, append_images=frames[1:])
    elif source:
        av = pytest.importorskip("av")
        with av.open(halves / source, "w") as film:
            stream = film.add_stream("png", 2, width=64, height=64, pix_fmt="rgb24")
            for frame in [*map(av.VideoFrame.from_image, frames), None]:
                film.mux(stream.encode(frame))
    client = start(halves / source, **flags)
    client.paint("sky", 0, line(6)), client.paint("grass", 0, line(50))
    shown = [image["name"] for image in client.ask("brush/images").json]
    command = client.ask("brush/export", {"patch": client.ask("brush/start").json["patch"]}).json["command"]
    assert cli(*shlex.split(command)[1:]).status == 0
    assert list(dict.fromkeys(row["path"] for row in client.rows("segmented/areas.csv"))) == shown
    assert len(shown) in (2, 3)


def test_export_loses_no_class_of_a_saved_segmenter(start, halves, cli, tmp_path):
    client = start(halves)
    asked = {"patch": client.ask("brush/start").json["patch"]}
    client.paint("sky", 0, line(6)), client.paint("grass", 0, line(50))
    client.ask("brush/export", asked)
    client.stop()
    client = start(halves, client.folder.rename(tmp_path / "earlier") / "segmenter.safetensors")
    client.paint("sky", 1, line(6)), client.paint("mud", 3, line(30))
    refusal, _, command = client.ask("brush/export", asked).body.decode().partition(": directcopy ")
    assert "knows the class “grass”" in refusal
    assert cli(*shlex.split(command)).status == 0
    result = directcopy.segment(
        client.folder / "segmenter.safetensors", halves, out=tmp_path / "m", quiet=True
    )
    assert result.classes == ["sky", "grass", "mud"]
