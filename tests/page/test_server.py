"""What the server answers, and to whom."""

import http.client
import io
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.stats import binomtest

import directcopy
from directcopy.page.guard import MOST_BYTES
from directcopy.tasks.classify.tables import classes_table


def pixels(reply):
    assert reply.status == 200, reply.body
    return np.asarray(Image.open(io.BytesIO(reply.body)))


def test_only_its_own_page_is_answered(start, few):
    client = start(few)
    address = urlsplit(client.address)
    root, edit = (
        f"http://{address.netloc}",
        {"id": "1", "kind": "labels", "items": [[{"class": ""}, client.ask("ids").json]]},
    )
    assert address.hostname == "127.0.0.1"
    for route in ("", "static/main.js", "ids", "images/0/picture?side=64"):
        assert client.ask(route).status == 200
        assert client.ask(f"{root}/{route}").status == 403
        assert client.ask(f"{root}/{'0' * 32}/{route}").status == 403
    for headers in (
        {"Host": "example.com"},
        {"Host": f"127.0.0.1.example.com:{address.port}"},
        {"Origin": "http://example.com"},
        {"Origin": f"http://127.0.0.1:{address.port + 1}"},
        {"Origin": "null"},
    ):
        assert client.ask("edits?kind=labels&since=0", edit, headers).status == 403
    assert client.labels() == {}
    tunnelled = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.ask("edits?kind=labels&since=0", edit, tunnelled).status == 200
    assert urlsplit(start(few).address).path != address.path


def test_it_listens_on_the_loopback_address_only(start, few):
    import psutil

    port = urlsplit(start(few).address).port
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.ip for each in listening if each.port == port] == ["127.0.0.1"]


def test_bad_requests_are_refused_and_change_nothing(start, few):
    client = start(few)
    for route in ("images/12", "images/-1", "images/red0.png/picture?side=64", "static/../routes.py"):
        assert client.ask(route).status == 404
    assert client.ask("images/0/surroundings").status == 404
    for route in ("images/0/picture?side=99999", "images/0/picture", "picks?count=0", "audit?count=x"):
        assert client.ask(route).status == 400
    assert client.ask("edits?kind=labels&since=0", b"{").status == 400
    first = client.ask("ids").json[0]
    for label, images in (
        ({"class": ""}, [first, "unseen"]),
        ({"class": ""}, [0]),
        ({"class": "c"}, [first]),
    ):
        assert client.edit(items=[[label, images]]).status == 400
    assert b"different labels" in client.ask("export", {}).body

    address = urlsplit(client.address)
    for header, status in (
        (("Content-Length", MOST_BYTES + 1), 413),
        (("Transfer-Encoding", "chunked"), 411),
    ):
        connection = http.client.HTTPConnection(address.netloc)
        connection.putrequest("POST", f"{address.path}edits")
        connection.putheader(*header)
        connection.endheaders()  # the answer comes before any of the body
        assert connection.getresponse().status == status
        connection.close()
    assert client.labels() == client.on_disk() == {}


def test_a_picture_is_its_file_and_a_vanished_one_says_so(start, few):
    client = start(few)
    about = {"path": "green1.png", "width": 32, "height": 32, "is_tile": False, "is_box": False}
    assert client.ask("images/5").json == about
    assert np.array_equal(pixels(client.ask("images/5/picture?side=128")), Image.open(few / "green1.png"))
    assert pixels(client.ask("images/5/picture?side=16")).shape == (16, 16, 3)
    (few / "green1.png").unlink()
    (few / "green2.png").write_bytes(b"no image")
    for image, name in ((5, b"green1.png"), (6, b"green2.png")):
        reply = client.ask(f"images/{image}/picture?side=128")
        assert (reply.status, reply.body[: len(name)]) == (410, name)


def test_a_tile_of_a_deep_multiband_image_shows_in_its_surroundings(start, tmp_path):
    """Its bands rise to the right, downwards and to the left, over a twentieth of the 16-bit range."""
    y, x = np.mgrid[:160, :160]
    bands = 1000 + 20 * np.stack([x, x * 0 + 7, y, y, 159 - x], axis=2) + (x + y)[..., None] % 3
    (data := tmp_path / "scene").mkdir()
    tifffile.imwrite(data / "a.tif", bands.astype(np.uint16), photometric="minisblack", planarconfig="contig")
    run = tmp_path / "run"
    directcopy.train(data, run, backbone="tiny", steps=0, tile=32, batch_size=8, report=False, quiet=True)
    client = start(data, run)
    image = next(each for each in range(25) if client.path(each) == "a.tif#x=96,y=32")
    tile = pixels(client.ask(f"images/{image}/picture?side=128"))
    assert tile.shape == (32, 32, 3)
    assert tile.mean((0, 1)) == pytest.approx(np.array([112, 48, 48]) * 255 / 160, abs=6)
    around = pixels(client.ask(f"images/{image}/surroundings")).astype(int)
    assert around.shape == (1200, 1200, 3)
    assert around[600, 600] == pytest.approx(tile[16, 16], abs=6)
    assert around[200, 1000] == pytest.approx(np.array([144, 16, 16]) * 255 / 160, abs=8)
    assert around[600, 397].min() > 230  # the frame


def test_a_box_shows_in_its_surroundings_and_keeps_its_label_outside_a_sample(start, tinted_run, tmp_path):
    y, x = np.mgrid[:250, :250]
    Image.fromarray(np.stack([x, y, x * y % 7], axis=2).astype(np.uint8)).save(tmp_path / "a.png")
    rows = [f"a.png,{left},100,{left + 22},110" for left in range(0, 200, 10)]
    (data := tmp_path / "boxes.csv").write_text("\n".join(["path,left,top,right,bottom", *rows]))
    client = start(data, tinted_run)
    assert client.path(10) == "a.png#x=100,y=100,w=22,h=10"
    around = pixels(client.ask("images/10/surroundings")).astype(int)  # from 36 to 186, enlarged 8 times
    assert around[[20, 552], [20, 600], :2] == pytest.approx(np.array([[38, 38], [111, 105]]), abs=4)
    assert min(around[y, x].min() for y, x in ((552, 509), (552, 691), (509, 600), (595, 600))) > 230
    client.label("left", *range(10))
    client.label("right", *range(10, 20))
    client.stop()
    assert len(start(data, tinted_run, sample=8).project.session.labels) == 20


def test_export_gives_what_classify_gives_from_the_labels(start, tinted, tinted_run, cli):
    client = start()
    for image, _ in client.ask("picks?count=12").json:
        client.label(client.path(image).split("/")[1], image)
    command = client.ask("export", {}).json["command"].split()
    rows = client.rows("classes.csv")
    assert len(rows) == 210
    assert all(row["label"] == row["path"].split("/")[1] for row in rows)
    again = directcopy.classify(tinted_run, tinted, client.folder / "labels.csv", quiet=True)
    assert (again.labelled, again.labels) == (12, [row["label"] for row in rows])
    assert command[3:5] == ["NEW_IMAGES", "--out"]
    for batch in ("test", "train", "test"):
        counts = cli(*command[1:3], tinted / batch, *command[4:], "--json").json["class_counts"]
    assert counts == {"red": 20, "green": 20, "blue": 20}
    assert len(list((client.folder / "batches").iterdir())) == 3
    assert (
        "--overwrite"
        in cli(
            "classify",
            tinted_run,
            tinted,
            "--labels",
            tinted / "train",
            "--out",
            client.folder / "labels.csv",
        ).refusal
    )

    assert client.ask("export", {}).status == 200
    table = client.folder / "classes.csv"
    table.write_text(typed := table.read_text().replace('"red"', '"rust"', 1))
    assert b"--overwrite" in client.ask("export", {}).body
    assert table.read_text() == typed
    assert start(overwrite=True).ask("export", {}).status == 200
    assert client.rows("classes.csv") == rows


def test_both_exported_files_come_from_the_same_labels(start, few, monkeypatch):
    def labelling_meanwhile(*arguments, **options):
        client.label("green", 4, 5)
        return classes_table(*arguments, **options)

    client = start(few)
    client.label("red", 8), client.label("blue", 0)
    monkeypatch.setattr("directcopy.page.exporting.classes_table", labelling_meanwhile)
    assert client.ask("export", {}).status == 200
    saved = directcopy.classify(client.folder / "classifier.safetensors", few, quiet=True)
    assert {row["label"] for row in client.rows("classes.csv")} == set(saved.classes) == {"red", "blue"}


def test_a_copy_of_a_labelled_image_is_guessed_as_it_is_exported(start, few):
    (few / "twin.png").write_bytes((few / "red0.png").read_bytes())
    client = start(few)
    client.label("blue", 0, 1, 2, 8)  # the other labels take red0.png for red
    client.label("red", 9, 10, 11)
    answers = client.ask("answers").json
    client.ask("export", {})
    assert answers["classes"][answers["guesses"][12]] == client.rows("classes.csv")[12]["label"] == "blue"


def test_a_confusion_has_the_interval_of_its_share(start):
    client = start(
        labels={f"train/{name}/0{at}.png": name for name in ("red", "green", "blue") for at in (0, 1)}
    )
    sample = client.ask("audit?count=20").json
    names = [client.path(image).split("/")[1] for image, _ in sample]
    names[names.index("red")] = "blue"
    for name, (image, origin) in zip(names, sample, strict=True):
        client.label(name, image, **origin)
    wilson = binomtest(1, 20).proportion_ci(method="wilson")
    expected = pytest.approx([5, 100 * wilson.low, 100 * wilson.high], abs=0.06)
    assert client.ask("estimate").json["confusions"] == [["blue", "red", 1, expected]]


def test_bad_input_gets_one_message_before_any_address(cli, few, tinted_run, tmp_path):
    out = ("--out", tmp_path / "project", "--no-browser")
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port} is in use" in cli("label", tinted_run, few, *out, "--port", port).refusal
    assert "--port must be" in cli("label", tinted_run, few, *out, "--port", 70000).refusal
    assert "no run folder" in cli("label", tmp_path / "nothing", few, *out).refusal
    for model in ([tinted_run], []):
        assert "absent" in cli("label", *model, tmp_path / "absent", *out).refusal
    assert not (tmp_path / "project").exists()
