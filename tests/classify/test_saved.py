"""A saved classifier goes on learning, knows what it learned from, and knows its input."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

import directcopy
from directcopy import Classifier, InputError
from directcopy.encoder.head_file import load_head
from directcopy.tasks.classify.audit_results import Guesses
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.memory import remember
from directcopy.vectors import anchor_graph

KEPT, OLD = Path("kept.safetensors"), Path(__file__).parent / "stored/classifier-1.safetensors"


def wrong(result):
    pairs = zip(result.paths, result.labels, strict=True)
    return [path for path, label in pairs if not path.startswith((label, "foreign"))]


def test_corrections_and_a_new_class_add_to_what_it_knows(tinted_run, data, few, week2):
    directcopy.classify(tinted_run, data, few, save=KEPT)
    added = {f"foreign/{index}.png": "dots" for index in range(3)}
    second = directcopy.classify(KEPT, week2, added, save="second.safetensors")
    assert (second.classes, second.labelled, wrong(second)) == (["blue", "dots", "green", "red"], 15, [])
    assert second.labels.count("dots") == 5
    assert not wrong(directcopy.classify("second.safetensors", data))
    renamed = {path: "navy" for path in few if path.startswith("blue")}
    third = directcopy.classify("second.safetensors", data, renamed)
    assert (third.classes, third.labels.count("navy")) == (["dots", "green", "navy", "red"], 50)


def test_partial_fit_keeps_the_classes_and_their_type(tinted_run, data):
    files, y = np.array(sorted(data.rglob("*.png"))[::5]), np.repeat([10, 2, 7], 10)
    Classifier(tinted_run).fit(list(files[:20]), y[:20]).save(KEPT)
    grown = Classifier.load(KEPT).partial_fit(list(files[20:]), y[20:])
    assert grown.predict(list(files)).tolist() == y.tolist()


def test_an_older_file_refuses_to_lose_a_class(data):
    with pytest.raises(InputError, match="would lose"):
        directcopy.classify(OLD, data, {"red/00.png": "red", "blue/00.png": "x"}, save=KEPT)
    assert not KEPT.exists()


@pytest.mark.parametrize("starts", [(), (5,), (5, -4, -2)])
def test_the_memory_gives_back_vectors_and_labels_beyond_the_anchors(monkeypatch, starts):
    monkeypatch.setattr(anchor_graph, "MOST_ANCHORS", 40)
    x, rows = np.float32(np.random.default_rng(0).normal(3, 1, (100, 12))), np.arange(0, 100, 3)
    graph, numbers = anchor_graph.fit_anchor_graph(x, starts), np.arange(100)
    memory = remember(
        graph, rows, Guesses(rows % 2, np.ones(len(rows))), np.uint64(numbers), numbers, rows, rows % 2
    )
    images, labels = memory.digests.numpy(), memory.labels.numpy()
    np.testing.assert_allclose(
        memory.vectors([block.anchor_index for block in graph.blocks]), x[images], atol=0.005
    )
    assert sorted(images[labels >= 0]) == rows.tolist()
    assert (labels == images % 2)[labels >= 0].all()


def test_the_audit_that_it_learned_from_cannot_flatter_it(tinted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.save("noise.npy", rng.integers(256, size=(200, 4, 4, 3), dtype="u1").repeat(8, 1).repeat(8, 2))
    audit = directcopy.pick(tinted_run, "noise.npy", 40, audit=True).to_frame()
    audit["label"] = rng.choice(list("abcd"), 40)
    first = directcopy.classify(tinted_run, "noise.npy", audit, save=KEPT)
    again = directcopy.classify(KEPT, "noise.npy", audit)
    assert again.new_images.value == first.new_images.value < 45
    images = directcopy.embed(tinted_run, "noise.npy")
    head = load_head(KEPT, Head)
    learned = head.learned(images.digests, head.places(images.stored)).is_learned
    assert set(np.array(images.paths)[learned]) == set(audit["path"])


def test_an_unlike_batch_withdraws_the_accuracy_that_it_carries(tinted_run, data, few, week2, tmp_path):
    audit = directcopy.pick(tinted_run, data, 40, audit=True).to_frame()
    audit["label"] = audit["path"].str.split("/").str[0]
    first = directcopy.classify(tinted_run, data, [few, audit], save=KEPT)
    for alike in (week2, week2 / "red"):
        result = directcopy.classify(KEPT, alike)
        assert (result.unlike, result.new_images) == (False, first.new_images)
    soft = [Image.open(file).filter(ImageFilter.GaussianBlur(3)) for file in week2.glob("[rgb]*/*.png")]
    result = directcopy.classify(KEPT, soft)
    assert (result.unlike, result.new_images, result.expected_accuracy) == (True, None, None)
    assert Classifier.load(KEPT).unlike(soft)


def in_16_bits(folder, out, gains):
    for file, factor in zip(sorted(folder.glob("[rgb]*/*.png")), itertools.cycle(gains)):
        Path(out, file.parent.name).mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(Image.open(file)) * 40.0 * factor
        tifffile.imwrite(Path(out, file.parent.name, f"{file.stem}.tif"), np.uint16(pixels))
    return out


@pytest.mark.parametrize(("gain", "way"), [(2, "higher"), (0.5, "lower")])
def test_a_batch_that_is_partly_on_another_scale_gets_no_promise(tinted_run, data, week2, gain, way):
    audit = directcopy.pick(tinted_run, in_16_bits(data, "own", [1]), 60, audit=True).to_frame()
    audit["label"] = audit["path"].str.split("/").str[0]
    directcopy.classify(tinted_run, "own", audit, save=KEPT)
    assert directcopy.classify(KEPT, in_16_bits(week2, "same", [1]), accept=80).accepted.any()
    mixed = in_16_bits(week2, "mixed", [1, 1, 1, gain])
    result = directcopy.classify(KEPT, mixed, accept=80)
    assert (result.unlike, result.new_images, result.accepted.any()) == (True, None, False)
    assert way in load_head(KEPT, Head).input.mixture_fault(directcopy.embed(KEPT, mixed).collection)


def test_halved_images_that_have_no_label_are_named(cli, train_tiny, data):
    train_tiny(in_16_bits(data, "at1", [1]), "run", steps=1)
    for gain, is_named in ((1, False), (0.5, True)):
        folder = in_16_bits(data, f"at{gain}", [1, 1, 1, gain])
        labels = [f"{file},{file.parent.name}" for file in sorted(Path(folder).glob("*/*.tif"))[::8]]
        Path("l.csv").write_text("\n".join(["path,label", *labels]))
        said = cli("classify", "run", folder, "--labels", "l.csv", "--out", ".").err
        assert ("far lower values" in said) == is_named


@pytest.mark.parametrize("gain", [1, 2, 0.5])
def test_outliers_notices_another_scale_although_the_normal_images_vary_as_much(tinted_run, tmp_path, gain):
    rng = np.random.default_rng(0)
    for folder, factor in (("good", 1), ("batch", gain)):
        (tmp_path / folder).mkdir()
        for at, level in enumerate(factor * rng.permutation(np.geomspace(1000, 6000, 32))):
            tifffile.imwrite(
                tmp_path / f"{folder}/{at}.tif", np.uint16(level * rng.uniform(0.5, 1, (16, 16)))
            )
    why = directcopy.outliers(tinted_run, tmp_path / "batch", normal=tmp_path / "good").why_unlike
    assert f"usually {gain} times as high" in why if gain != 1 else not why


def test_outliers_says_first_that_a_batch_is_unlike_the_normal_images(cli, tinted_run, data, week2):
    words = ("--normal", data / "red", "--out", "odd.csv")
    assert not cli("outliers", tinted_run, week2 / "red", *words, "--json").json["unlike"]
    assert cli("outliers", tinted_run, week2 / "blue", *words, "--json").json["unlike"]
    printed = cli("outliers", tinted_run, week2 / "blue", *words).out
    assert printed.startswith("These images are unlike")
    assert "one normal image in twenty" not in printed


def stained(path, order=("DAPI", "GFP", "RFP"), microns=0.5, gain=1):
    """A specimen of 64 µm, whose left half has the first stain and whose right half the second."""
    side, rng = round(64 / microns), np.random.default_rng(len(str(path)))
    left = np.indices((side, side))[1] < side // 2
    stains = {"DAPI": np.where(left, 3000, 300), "GFP": np.where(left, 300, 3000)}
    grain = rng.normal(0, 30, (16, 16)).repeat(side // 16, 0).repeat(side // 16, 1)
    bands = np.uint16([gain * (stains.get(name, 500) + grain) for name in order])
    about = {
        "axes": "CYX",
        "Channel": {"Name": list(order)},
        "PhysicalSizeX": microns,
        "PhysicalSizeY": microns,
    }
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, bands, photometric="minisblack", ome=True, metadata=about)


@pytest.fixture
def of_stains(tmp_path, train_tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stained("own/a.ome.tif")
    train_tiny("own", tmp_path / "run", tile=32, steps=2, batch_size=8)
    labels = {f"a.ome.tif#x={x},y={y}": "ab"[x > 32] for x in (0, 96) for y in (0, 32, 64)}
    directcopy.classify("run", "own", labels, save=KEPT)
    return labels


def test_bands_are_reordered_and_tiles_scaled_where_the_files_say_how(of_stains):
    stained("new/b.ome.tif", order=("GFP", "RFP", "DAPI"), microns=0.25)
    stained("new/c.ome.tif", microns=1)
    result = directcopy.classify(KEPT, "new")
    assert result.labels == list("aabb") * 8
    assert {"b.ome.tif#x=192,y=64", "c.ome.tif#x=48,y=16"} <= set(result.paths)
    picks = directcopy.pick(KEPT, "new", 32, audit=True).to_frame()
    picks["label"] = picks["path"].map(dict(zip(result.paths, result.labels, strict=True)))
    assert directcopy.classify(KEPT, "new", picks).labelled == 32

    stained("own/b.ome.tif", order=("GFP", "DAPI", "RFP"), microns=0.25)
    assert directcopy.classify("run", "own", of_stains, tile=32).labels == list("aabb") * 8
    unusual = directcopy.outliers("run", "new", normal="own/a.ome.tif")
    assert len(unusual.paths) == 32

    for name, fault, message in (
        ("bright", {"gain": 2}, "another scale"),
        ("dim", {"gain": 0.5}, "another scale"),
        ("other", {"order": ("DAPI", "GFP", "Cy5")}, "has DAPI, GFP, Cy5"),
    ):
        stained(f"{name}/b.ome.tif", **fault)
        with pytest.raises(InputError, match=message):
            directcopy.classify(KEPT, name)
        with pytest.raises(InputError, match=message):
            directcopy.outliers("run", name, normal="own")
    stained("usual/b.ome.tif", gain=1.2)
    assert directcopy.classify(KEPT, "usual").labels == list("aabb") * 4
