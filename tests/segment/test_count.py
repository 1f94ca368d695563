"""`count` on drawn discs, whose places, classes and sizes are known."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import directcopy
from directcopy.data import open_collection
from directcopy.tasks.segment.objects import counter
from directcopy.tasks.segment.objects.corrections import Corrections, Objects
from directcopy.tasks.segment.objects.marks import read_object_marks

KINDS = {"large": (44, (50, 60, 200)), "usual": (24, (200, 50, 50))}
EDGES = ["left", "top", "right", "bottom"]


def draw(file, seed, columns=4, rows=4, share=0.7):
    """A disc in some of the cells of a lattice, and a large one in the second."""
    rng, objects = np.random.default_rng(seed), []
    picture = Image.fromarray(rng.normal(150, 4, (56 * rows, 56 * columns, 3)).astype(np.uint8))
    for at in range(columns * rows):
        if rng.random() < share or (at == 1 and share):
            label = "large" if at == 1 else "usual"
            (width, colour), (y, x) = (
                KINDS[label],
                np.multiply(divmod(at, columns), 56) + rng.integers(23, 34, 2),
            )
            ImageDraw.Draw(picture).circle((x, y), width / 2, colour)
            objects.append((file.name, x, y, *np.add([x, y], [[-width // 2], [width // 2]]).flat, label))
    picture.save(file)
    return pd.DataFrame(objects, columns=["path", "x", "y", *EDGES, "label"])


def require_same(found, truth):
    found = found.dropna(subset="x")
    assert found.groupby("path").size().to_dict() == truth.groupby("path").size().to_dict()
    for true in truth.itertuples():
        own = found[found.path == true.path]
        nearest = own.iloc[np.hypot(own.x - true.x, own.y - true.y).argmin()]
        assert np.hypot(nearest.x - true.x, nearest.y - true.y) < 10
        assert nearest.label == true.label
        assert nearest.right - nearest.left == pytest.approx(true.right - true.left, rel=0.3)


@pytest.fixture(scope="module")
def world(tmp_path_factory, tinted_run):
    folder = tmp_path_factory.mktemp("counted")
    (folder / "images").mkdir()
    truth = pd.concat([draw(folder / f"images/{seed}.png", seed) for seed in range(4)])
    draw(folder / "images/empty.png", 9, share=0)
    clicks = truth[truth.path < "2"][["path", "x", "y", "label"]]
    saved = folder / "counter.safetensors"
    result = directcopy.count(tinted_run, folder / "images", clicks, folder / "out", save=saved, quiet=True)
    return folder, truth, clicks, result


def test_clicks_give_every_object_its_class_and_its_box(world):
    folder, truth, _, result = world
    require_same(pd.read_csv(folder / "out/objects.csv"), truth)
    counts = pd.read_csv(folder / "out/counts.csv").set_index(["path", "label"])["count"].to_dict()
    assert counts == truth.groupby(["path", "label"]).size().to_dict() | {("empty.png", k): 0 for k in KINDS}
    assert result.counts.ravel().tolist() == list(counts.values())
    assert not result.partly_marked
    assert len(list(folder.glob("out/overlays/*.jpg"))) == 5


def test_the_objects_are_data_whose_labels_are_only_guesses(world):
    folder, truth, _, _ = world
    boxes = open_collection(folder / "out/objects.csv")
    assert (len(boxes), boxes.empty.paths, len(boxes.labelled())) == (len(truth), ["empty.png"], 0)
    marks = read_object_marks(folder / "out/objects.csv", open_collection(folder / "images"))
    assert sum(len(image.x) for image in marks.images) == len(truth)
    assert (marks.classes, len(marks.images), marks.have_guesses) == (list(KINDS), 5, True)


def test_blank_labels_are_a_class_and_double_clicks_count_once(world):
    folder, _, clicks, _ = world
    clicks = clicks.assign(label=clicks.label.replace("usual", ""))
    twice = pd.concat([clicks.assign(x=clicks.x + 1, y=clicks.y - 2), clicks])
    marks = read_object_marks(twice, open_collection(folder / "images"))
    assert marks.classes == ["large", "object"]
    read = [
        (x - 0.5, label) for image in marks.images for x, label in zip(image.x, image.labels, strict=True)
    ]
    assert read == list(zip(clicks.x, clicks.label == "", strict=True))


def test_results_among_the_images_are_no_images(world, tmp_path):
    shutil.copytree(world[0] / "images", tmp_path, dirs_exist_ok=True)
    shutil.copytree(world[0] / "out", tmp_path / "project/counted")
    assert len(open_collection(tmp_path)) == 5


def test_a_large_image_has_no_object_twice_and_joins_the_earlier_rows(world, tmp_path, monkeypatch, cli):
    folder, truth, _, _ = world
    monkeypatch.setattr(counter, "_BLOCK", 11)
    large, saved = draw(tmp_path / "large.png", 5, 11, 9), folder / "counter.safetensors"
    for data in (folder / "images", tmp_path / "large.png"):
        assert not cli("count", saved, data, "--out", tmp_path / "out", "--json").json["unlike"]
    require_same(pd.read_csv(tmp_path / "out/objects.csv"), pd.concat([truth, large]))


def test_a_stopped_run_lists_what_it_finished_and_goes_on(world, tmp_path, monkeypatch):
    folder, truth, _, _ = world
    asked, find = [], counter.Counter.find

    def stopping(self, patches, raster):
        asked.append(raster.name)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return find(self, patches, raster)

    monkeypatch.setattr(counter.Counter, "find", stopping)
    words = folder / "counter.safetensors", folder / "images", None, tmp_path
    with pytest.raises(KeyboardInterrupt):
        directcopy.count(*words, quiet=True)
    require_same(pd.read_csv(tmp_path / "objects.csv"), truth[truth.path < "2"])
    require_same(directcopy.count(*words, quiet=True).to_frame(), truth)
    assert asked[2:] == ["2.png", "2.png", "3.png", "empty.png"]


def test_a_saved_counter_knows_unlike_images(world, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 90, (224, 224, 3), np.uint8)).save(
        tmp_path / "a.png"
    )
    saved = world[0] / "counter.safetensors"
    assert directcopy.count(saved, tmp_path / "a.png", out=tmp_path / "out", quiet=True).unlike
    assert pd.read_csv(tmp_path / "out/counts.csv").unlike.all()
    with pytest.raises(directcopy.InputError, match="marks no object"):
        open_collection(tmp_path / "out/objects.csv")


def test_a_partly_clicked_image_is_noticed_unless_a_rectangle_says_so(world, tinted_run, tmp_path):
    folder, truth, clicks, _ = world
    upper = clicks[(clicks.path == "0.png") | (clicks.y < 56)]
    area = pd.DataFrame([("1.png", 0, 0, 224, 56, "(Area)")], columns=["path", *EDGES, "label"])
    unseen = pd.concat([clicks, pd.DataFrame({"path": ["2.png", "empty.png"]})])
    for marks, noticed in ((upper, ["1.png"]), (pd.concat([upper, area]), []), (unseen, ["2.png"])):
        result = directcopy.count(tinted_run, folder / "images", marks, tmp_path, quiet=True)
        assert result.partly_marked == noticed
        require_same(result.to_frame(), truth)


def test_marks_overrule_the_counter_in_their_image_also_when_it_is_saved(world, tinted_run, tmp_path):
    folder, truth, clicks, _ = world
    own = truth[truth.path == "2.png"]
    dropped, renamed, *rest = own[own.label == "usual"].itertuples()
    marks = pd.DataFrame(
        [(dropped.x, dropped.y, "(none)"), (renamed.x, renamed.y, "large"), (112, 112, "usual")],
        columns=["x", "y", "label"],
    )
    areas = pd.DataFrame(
        [("1.png", 0, 0, 224, 224, "(area)"), ("2.png", 0, 0, 2, 2, "(area)")],
        columns=["path", *EDGES, "label"],
    )
    fewer = clicks[clicks.duplicated("path", keep="last")]  # each image lacks its last click
    marks = pd.concat([fewer, marks.assign(path="2.png"), areas])
    saved = tmp_path / "counter.safetensors"
    first = directcopy.count(tinted_run, folder / "images", marks, tmp_path / "a", save=saved, quiet=True)
    assert first.counts[:2].sum(1).tolist() == (clicks.groupby("path").size() - [0, 1]).tolist()
    assert first.counts[2].tolist() == [2, len(rest) + 1]
    assert (112, 112, 1) in first.to_frame()[["x", "y", "confidence"]].itertuples(index=False, name=None)
    shutil.copy(folder / "images/2.png", tmp_path / "moved.png")
    again = directcopy.count(saved, tmp_path / "moved.png", out=tmp_path / "b", quiet=True)
    assert again.counts.tolist() == [first.counts[2].tolist()]


def test_a_click_at_the_rim_of_another_object_does_not_take_its_box():
    found = Objects(*map(np.array, ([50], [50], [[20, 20, 80, 80]], [0], [0.9])))
    corrections = Corrections([[70.5, 50.5, 1, 0, 0], [52.5, 50.5, 0, 0, 0]], [], [])
    objects = corrections.applied(found, np.array([[40, 40], [11, 11]]), (100, 100))
    assert objects.edges.tolist() == [[20, 20, 80, 80], [65, 45, 76, 56]]


def test_boxes_need_no_labels_and_come_in_other_formats(world, tinted_run, tmp_path):
    folder, truth, _, _ = world
    boxes = truth[truth.path < "2"]
    coco = {
        "images": [{"id": at, "file_name": f"images/{at}.png", "width": 224, "height": 224} for at in (0, 1)],
        "categories": [{"id": 1, "name": "object"}],
        "annotations": [
            {"image_id": int(b.path[0]), "category_id": 1, "bbox": [b.left, b.top, *[b.right - b.left] * 2]}
            for b in boxes.itertuples()
        ],
    }
    (folder / "boxes.json").write_text(json.dumps(coco))
    for marks in (boxes[["path", *EDGES]], folder / "boxes.json"):
        result = directcopy.count(tinted_run, folder / "images", marks, tmp_path, width=34, quiet=True)
        require_same(result.to_frame(), truth.assign(label="object"))


@pytest.mark.parametrize(
    ("table", "flags", "said"),
    [
        ("path,x,y\n0.png,5,900", "", "outside 0.png"),
        ("path,x,y\n0.png,0.5,0.25", "", "--units fraction"),
        (" ,Label,X,Y,Counter\n1,0.png,5,5,0", "", "--columns path=Label,x=X,y=Y,label=Counter"),
        ("path,x,y\n0.png,5,", "", "Give a number"),
        ("path,x,y\n0.png,,", "", "marks no object"),
        ("path,x,y\ngone.png,5,5", "", "gone.png, which was not found"),
        ("path,x,y,label\n0.png,5,5,(area)", "", "no rectangle"),
        ("path,x,y,w,h\n0.png,150,150,20,20", "", "--columns left=x,top=y,width=w,height=h"),
        ("path,xmin,ymin,xmax,ymax\n0.png,150,150,170,170", "", "--columns left=xmin"),
        ("path,left,top,right,bottom\n0.png,150,150,300,170", "", "reaches outside"),
        ("path,left,top,right,bottom\n0.png,0.1,0.1,0.3,0.3", "", "fractions"),
        ("path,x,y,label,stroke\n0.png,150,150,a,s1", "", "strokes of the brush"),
        ("path,x,y\n0.png,150,150", "--width 0", "--width cannot be"),
    ],
)
def test_bad_marks_are_refused_before_the_work(world, tinted_run, cli, tmp_path, table, flags, said):
    (marks := tmp_path / "marks.csv").write_text(table)
    words = "count", tinted_run, world[0] / "images", "--marks", marks, "--out", tmp_path / "out"
    assert said in cli(*words, *flags.split()).refusal
    assert not list(tmp_path.rglob("*.jpg"))


def test_other_results_in_the_folder_are_not_lost(world, tinted_run, cli):
    folder, _, clicks, _ = world
    before = (folder / "out/objects.csv").read_bytes()
    clicks = clicks.assign(path="images/" + clicks.path)
    clicks.to_csv(folder / "images.csv", index=False)
    clicks.assign(label="other").to_csv(folder / "other.csv", index=False)
    words = tinted_run, folder / "images/3.png", "--out", folder / "out", "--marks"
    assert "other classes" in cli("count", *words, folder / "other.csv").refusal
    assert "another command" in cli("segment", *words, folder / "images.csv").refusal
    assert "a model's guesses" in cli("segment", *words, folder / "out/objects.csv").refusal
    assert (folder / "out/objects.csv").read_bytes() == before
