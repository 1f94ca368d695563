import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet
from sklearn.metrics import adjusted_rand_score

import directcopy
from directcopy.tasks.drawing import sheet
from directcopy.tasks.explore import outlier_scores


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(path, rows, delimiter=",", encoding="utf-8"):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))


def truth(path):
    return path.split("/")[-2]


def fill(path, **saving):
    write(path, [row | {"label": truth(row["path"])} for row in read(path)], **saving)


@pytest.fixture
def data(tinted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(tinted / "train", tmp_path / "data")


@pytest.mark.parametrize(
    "saving", [{}, {"delimiter": ";", "encoding": "utf-8-sig"}, {"delimiter": "\t", "encoding": "utf-16"}]
)
def test_pick_label_classify_and_next_weeks_folder(cli, tinted_run, tinted, data, tmp_path, saving):
    todo = tmp_path / "lists" / "todo.csv"
    picked = cli("pick", tinted_run, data, "--count", 9, "--out", todo, "--json").json["paths"]
    assert [(row["path"], row["label"]) for row in read(todo)] == [(path, "") for path in picked]
    assert set(map(truth, picked)) == {"red", "green", "blue"}
    fill(todo, **saving)
    # The other folder has files of the very same names.
    for folder, count, given in ((data, 150, 9), (tinted / "test", 60, 0)):
        result = cli("classify", tinted_run, folder, "--labels", todo, "--out", "out.csv", "--json").json
        rows = read(tmp_path / "out.csv")
        assert [row["label"] for row in rows] == [truth(row["path"]) for row in rows]
        assert all(0.5 < float(row["confidence"]) <= 1 for row in rows)
        assert (len(rows), [row["given"] for row in rows].count("true")) == (count, given)
        assert (result["labelled"], result["expected_accuracy"], result["suspects"]) == (9, 100, [])


def test_a_half_filled_manifest_gives_the_next_round(cli, tinted_run, data, tmp_path):
    cli("pick", tinted_run, data, "--count", 12, "--out", "one.csv")
    rows = read(tmp_path / "one.csv")
    done = [row["path"] for row in rows if truth(row["path"]) != "blue"]
    write(tmp_path / "one.csv", [row | {"label": truth(row["path"]) * (row["path"] in done)} for row in rows])
    picked = cli(
        "pick", tinted_run, data, "--count", 4, "--labels", "one.csv", "--out", "two.csv", "--json"
    ).json["paths"]
    assert not set(picked) & set(done)
    assert truth(picked[0]) == "blue"
    fill(tmp_path / "two.csv")
    words = (
        "classify",
        tinted_run,
        data,
        "--labels",
        "one.csv",
        "--labels",
        "two.csv",
        "--out",
        "out.parquet",
        "--json",
    )
    assert cli(*words).json["class_counts"] == {"red": 50, "green": 50, "blue": 50}
    assert parquet.read_table("out.parquet").column_names[:3] == ["path", "label", "confidence"]


@pytest.mark.parametrize("form", ["folder", "zip", "array"])
def test_picks_can_be_listed_or_sorted_into_folders(tinted_run, data, tmp_path, form):
    files = sorted(data.rglob("*.png"))
    if form == "array":
        np.save(data := tmp_path / "x.npy", np.stack([Image.open(path) for path in files]))
    elif form == "zip":
        data = shutil.make_archive("packed", "zip", data)
    order = directcopy.embed(tinted_run, data).paths
    classes = dict(zip(order, (path.parent.name for path in files), strict=True))
    by_pixels = {Image.open(path).tobytes(): path.parent.name for path in files}
    directcopy.pick(tinted_run, data, 6, "todo.csv", copy_to="sort")
    for copy in list((tmp_path / "sort").iterdir()):
        (folder := tmp_path / "sort" / by_pixels[Image.open(copy).tobytes()]).mkdir(exist_ok=True)
        copy.rename(folder / copy.name)
    write(
        tmp_path / "todo.csv", [row | {"label": classes[row["path"]]} for row in read(tmp_path / "todo.csv")]
    )
    for labels in ("sort", "todo.csv"):
        found = directcopy.classify(tinted_run, data, labels)
        assert (found.labelled, found.labels) == (6, list(classes.values()))


def test_one_label_a_class_is_enough_and_a_bare_manifest_may_name_paths_within_the_data(
    tinted_run, data, tmp_path
):
    labels = {f"{name}/00.png": name for name in ("red", "green", "blue")}
    write(tmp_path / "bare.csv", [{"path": path, "label": name} for path, name in labels.items()])
    for given in (labels, "bare.csv"):
        found = directcopy.classify(tinted_run, data, given)
        assert found.labels == list(map(truth, found.paths))
        assert found.expected_accuracy is None


def test_wrong_labels_are_flagged_and_kept(cli, tinted_run, data, tmp_path):
    for name in ("03.png", "11.png"):
        (data / "red" / name).rename(data / "blue" / f"was-red-{name}")
    outcome = cli("classify", tinted_run, data, "--labels", data, "--out", "out.csv")
    assert "blue/was-red-03.png is labelled blue, but looks like red" in outcome.out
    flagged = {
        row["path"]: (row["label"], row["looks_like"])
        for row in read(tmp_path / "out.csv")
        if row["looks_like"]
    }
    assert flagged == dict.fromkeys(("blue/was-red-03.png", "blue/was-red-11.png"), ("blue", "red"))


def test_names_stay_text_and_come_back(cli, tinted_run, data, tmp_path):
    for old, new in (("red", "=1+1"), ("green", "@x")):
        (data / old).rename(data / new)
    cli("pick", tinted_run, data, "--count", 9, "--out", "todo.csv")
    assert {row["path"][0] for row in read(tmp_path / "todo.csv")} == {".", "b"}
    fill(tmp_path / "todo.csv")
    assert (
        cli("classify", tinted_run, data, "--labels", "todo.csv", "--out", "out.csv", "--json").json[
            "labelled"
        ]
        == 9
    )
    assert {row["label"] for row in read(tmp_path / "out.csv")} == {"'=1+1", "'@x", "blue"}
    again = directcopy.classify(tinted_run, data, "out.csv")
    assert set(again.labels) == {"=1+1", "@x", "blue"}


def test_no_command_replaces_labels_that_someone_filled_in(cli, tinted_run, data, tmp_path):
    picking = ("pick", tinted_run, data, "--count", 6, "--out")
    classifying = ("classify", tinted_run, data, "--labels", "todo.csv", "--out")
    assert cli(*picking, "todo.csv").status == cli(*picking, "todo.csv").status == 0
    fill(tmp_path / "todo.csv", delimiter=";")
    assert cli(*classifying, "out.csv").status == cli(*classifying, "out.csv").status == 0
    write(tmp_path / "out.csv", [row | {"label": "corrected"} for row in read(tmp_path / "out.csv")])
    others = [(name, tinted_run, data, "--out") for name in ("cluster", "duplicates", "outliers", "embed")]
    for name in ("todo.csv", "out.csv"):
        before = (tmp_path / name).read_bytes()
        for words in (picking, classifying, *others):
            assert "Name another file" in cli(*words, name).refusal
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["classify", "--labels", "one.csv"], "only the class red"),
        (["classify", "--labels", "blank.csv"], "no labels"),
        (["classify", "--labels", "nowhere.csv"], "None of the files"),
        (["pick", "--count", 151], "smaller --count"),
        (["pick", "--count", 0], "at least 1"),
        (["pick", "--count", 3, "--copy-to", "data/sort"], "lies in the data"),
        (["cluster", "--groups", 151], "fewer --groups"),
        (["cluster", "--sheet", "s.pdf"], ".png, .jpg or .jpeg"),
        (["outliers", "--normal", "bands.npy"], "5 bands"),
        (["duplicates", "--out", "out.txt"], ".csv or .parquet"),
    ],
)
def test_bad_input_is_refused_before_the_long_work(
    cli, tinted_run, data, tmp_path, monkeypatch, embedded, words, message
):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    (tmp_path / "one.csv").write_text("path,label\nred/00.png,red\nred/01.png,red\n")
    (tmp_path / "blank.csv").write_text("path,label\nred/00.png,\n")
    (tmp_path / "nowhere.csv").write_text("path,label\na.png,x\nb.png,y\n")
    np.save(tmp_path / "bands.npy", np.zeros((20, 8, 8, 5), np.uint8))
    assert message in cli(words[0], tinted_run, data, "--out", "out.csv", *words[1:]).refusal
    assert not embedded
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("flags", [[], ["--groups", 3]])
def test_groups_are_the_classes_and_the_sheet_has_a_row_for_each(cli, tinted_run, data, tmp_path, flags):
    for path in sorted((data / "green").iterdir())[30:]:
        path.unlink()
    result = cli("cluster", tinted_run, data, "--out", "out.csv", "--sheet", "s.png", *flags, "--json").json
    rows = read(tmp_path / "out.csv")
    assert adjusted_rand_score([truth(row["path"]) for row in rows], [row["group"] for row in rows]) == 1
    assert result["sizes"] == [50, 50, 30]
    drawn = np.asarray(Image.open("s.png"))
    for row, typical in enumerate(result["typical"]):
        top = sheet.GAP + row * (sheet.SIDE + sheet.GAP + sheet.CAPTION)
        assert ("red", "green", "blue")[drawn[top : top + sheet.SIDE].mean((0, 1)).argmax()] == truth(
            typical[0]
        )


def test_cropped_mirrored_and_resized_copies_are_found_and_nothing_else(cli, dinov2, unpack, tmp_path):
    from directcopy.encoder.pretrained import RESNET, pretrained_encoder

    data, expected = unpack("flowers", 8), {}
    changes = [
        lambda image: image.resize((image.width // 2, image.height // 2)),
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.crop((20, 5, image.width - 12, image.height - 30)).resize((500, 400)),
        lambda image: image.crop((0, 18, image.width - 40, image.height)).transpose(
            Image.Transpose.FLIP_LEFT_RIGHT
        ),
    ]
    for at, path in enumerate(sorted(data.rglob("*.jpg"))[::5]):
        changes[at % 4](Image.open(path)).save(data / f"copy-{at}.jpg", quality=50)
        expected[path.relative_to(data).as_posix()] = [(f"copy-{at}.jpg", at % 4 > 1)]
    before = {path: path.read_bytes() for path in data.rglob("*.jpg")}
    found = directcopy.duplicates(pretrained_encoder(RESNET, 96), data, tmp_path / "out.csv")
    assert {
        keep.path: [(each.path, each.cropped) for each in others] for keep, *others in found.groups
    } == expected
    for row in read(tmp_path / "out.csv"):
        assert (int(row["width"]), int(row["height"])) == Image.open(data / row["path"]).size
        assert (int(row["bytes"]), row["keep"] == "true") == (
            len(before[data / row["path"]]),
            row["path"] in expected,
        )
    assert before == {path: path.read_bytes() for path in data.rglob("*.jpg")}


@pytest.mark.parametrize("count", [1, 150])
def test_no_copies_give_an_empty_table(cli, tinted_run, data, tmp_path, count):
    source = data if count > 1 else data / "red/00.png"
    assert cli("duplicates", tinted_run, source, "--out", "out.csv", "--json").json["groups"] == 0
    assert (tmp_path / "out.csv").read_text().startswith('"path","group","keep"')


def test_outliers_come_first_even_if_they_have_copies(cli, tinted_run, data, tmp_path):
    for index in range(8):
        Image.new("RGB", (32, 32), "yellow").save(data / f"blank-{index}.png")
    assert cli("outliers", tinted_run, data, "--out", "out.csv").status == 0
    rows = read(tmp_path / "out.csv")
    assert {row["path"] for row in rows[:8]} == {f"blank-{index}.png" for index in range(8)}
    assert (len(rows), float(rows[79]["score"])) == (158, pytest.approx(1, abs=0.05))


def test_normal_images_give_the_threshold(tinted_run, tinted):
    found = directcopy.outliers(tinted_run, tinted / "test", normal=tinted / "train/red")
    assert set(map(truth, found.paths[:40])) == {"green", "blue"}
    assert 40 <= len(found.unusual) <= 44


def test_one_normal_image_in_twenty_is_over_the_threshold_whether_it_was_given_or_is_new():
    x, digests = np.random.default_rng(0).normal(size=(3400, 300)).astype("f4"), np.arange(3400)
    scores, threshold = outlier_scores.against_normal(x, digests, x[:400], digests[:400])
    assert (scores[:400] > threshold).mean() == pytest.approx(0.05, abs=0.005)
    assert (scores[400:] > threshold).mean() == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize(
    ("title", "label", "encoding"),
    [("label", "正常", "shift_jis"), ("label", "cèpe", "mac_roman"), ("species", "x", "utf-8")],
)
def test_labels_are_safe_however_they_were_saved(cli, tinted_run, data, tmp_path, title, label, encoding):
    write(tmp_path / "todo.csv", [{"path": "red/00.png", title: label, "found_in": data}], encoding=encoding)
    assert "holds labels" in cli("pick", tinted_run, data, "--count", 3, "--out", "todo.csv").refusal


def test_labels_never_attach_in_silence_to_other_images_of_the_same_names(cli, tinted_run, data, tmp_path):
    swapped = shutil.copytree(data, tmp_path / "week2")
    for old, new in (("red", "was"), ("blue", "red"), ("was", "blue")):
        (swapped / old).rename(swapped / new)
    directcopy.classify(tinted_run, data, data, "classes.csv")
    found = directcopy.classify(tinted_run, swapped, "classes.csv")
    assert dict(zip(found.paths, found.labels, strict=True))["red/00.png"] == "blue"
    words = ("classify", tinted_run, swapped, "--out", "out.csv", "--labels")
    write(
        tmp_path / "bare.csv",
        [{"path": row["path"], "label": row["label"]} for row in read(tmp_path / "classes.csv")],
    )
    assert "taken for the images of those names" in cli(*words, "bare.csv").err
    data.rename(tmp_path / "elsewhere")
    assert "found by their checksums" in cli(*words, "classes.csv").err
    assert {row["path"]: row["label"] for row in read(tmp_path / "out.csv")}["red/00.png"] == "blue"
    shutil.rmtree(swapped / "red"), shutil.rmtree(swapped / "blue")
    assert "is not there now" in cli(*words, "classes.csv").refusal


def test_lost_and_misspelt_labels_are_named(cli, tinted_run, data, tmp_path):
    (data / "one.csv").write_text("path,label\nred/00.png,red\ngreen/00.png,green\nblue/gone.png,blue\n")
    (data / "two.csv").write_text("path,label\ngreen/01.png,Green\n")
    words = ("classify", tinted_run, data / "red", "--out", "out.csv", "--labels", data / "one.csv")
    said = cli(*words, "--labels", data / "two.csv").err
    assert "such as blue/gone.png. No image is left of: blue." in said
    assert "Green and green count as two classes" in said
    assert "blue/gone.png is missing" in cli(*words, "--strict").refusal


def test_images_that_only_look_blank_are_no_copies(tmp_path):
    counts = np.random.default_rng(0).integers(0, 900, (20, 16, 16, 1), np.uint16)
    encoder = directcopy.train(counts, backbone="tiny", steps=0, quiet=True)
    found = directcopy.duplicates(encoder, np.concatenate([counts, counts[:1]]) + 2000)
    assert [[each.path for each in group] for group in found.groups] == [["0", "20"]]
    directcopy.report(encoder, np.concatenate([counts, counts[:1]]) + 2000, tmp_path / "page.html")
    assert "2 show the same picture as another, in 1 group" in (tmp_path / "page.html").read_text("utf-8")
