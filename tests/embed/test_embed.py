import csv
import errno
import os
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
import tifffile
import torch
from pyarrow import parquet

import directcopy
from directcopy.data import open_collection
from directcopy.data.tables.writing import WRITERS
from directcopy.encoder.embedding import loop
from directcopy.encoder.file import save_encoder
from directcopy.encoder.model import open_model

SUFFIXES = list(WRITERS)


def read(path):
    """The vectors and the columns of text, by each format's stock reader."""
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as file:
            return file["embeddings"], {key[:-1]: file[key].tolist() for key in file if key != "embeddings"}
    if path.suffix == ".parquet":
        columns = parquet.read_table(path).to_pydict()
        vectors = np.float32(columns.pop("embedding"))
        return vectors, {key: [text or "" for text in column] for key, column in columns.items()}
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    first = header.index("e0")
    return np.float32([row[first:] for row in rows]), {
        key: [row[at] for row in rows] for at, key in enumerate(header[:first])
    }


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_row_is_its_image_embedded_alone_even_after_a_skipped_file(cli, run, data, tmp_path, suffix):
    (data / "test/cat/01.png").write_text("no image")
    out = tmp_path / "new" / f"vectors{suffix}"
    result = cli("embed", run, data, "--out", out, "--json").json
    vectors, texts = read(out)

    expected = {path.relative_to(data).as_posix() for path in data.rglob("*.png")} - {"test/cat/01.png"}
    assert texts["path"] == sorted(expected)
    assert texts["split"] == [path.split("/")[0] for path in texts["path"]]
    assert texts["label"] == [path.split("/")[1] for path in texts["path"]]
    encoder = directcopy.load(run)
    alone = np.concatenate([encoder.embed(data / path) for path in texts["path"]])
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, alone, atol=1e-5)
    assert result == {"out": str(out), "images": 39, "dim": encoder.dim, "skipped": 1}


def test_cached_vectors_need_no_backbone_and_never_outlive_their_file(run, data, tmp_path, monkeypatch):
    from directcopy.encoder import file

    encoder, path, built = directcopy.load(run), tmp_path / "e.safetensors", []
    build = file.build_backbone
    monkeypatch.setattr(file, "build_backbone", lambda *given: built.append(given) or build(*given))
    encoder.adapter = file.linear_layer(torch.randn(5, encoder.dim), torch.randn(5))

    def builds():
        built.clear()
        found = directcopy.embed(path, data)
        np.testing.assert_allclose(found.vectors, encoder.embed([data / p for p in found.paths]), atol=1e-4)
        return len(built)

    save_encoder(encoder, path)
    assert (builds(), builds()) == (1, 0)
    shutil.copy(data / "test/cat/01.png", data / "test/cat/new.png")
    assert (builds(), builds()) == (1, 0)

    opened, stem = open_model(path), next(encoder.parameters())
    stem.data = stem.data.flip(1)  # the same numbers, in another order
    save_encoder(encoder, path)
    assert builds() == 1
    assert next(opened.encoder.parameters()).equal(stem.flip(1))


def test_the_formats_hold_the_very_same_numbers(cli, run, data, tmp_path):
    for suffix in SUFFIXES:
        assert cli("embed", run, data, "--out", tmp_path / f"v{suffix}").status == 0
        np.testing.assert_array_equal(read(tmp_path / f"v{suffix}")[0], read(tmp_path / "v.npz")[0])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_labels_are_given_only_where_known(cli, run, data, tmp_path, suffix):
    out = tmp_path / f"v{suffix}"
    cli("embed", run, data / "test/cat", "--out", out)
    assert list(read(out)[1]) == ["path"]
    (data / "list.csv").write_text("path,label\ntest/cat/00.png,a\ntest/cat/01.png,\ntest/dog/00.png,b\n")
    cli("embed", run, data / "list.csv", "--out", out)
    assert read(out)[1]["label"] == ["a", "", "b"]


def test_no_name_becomes_a_formula_and_paths_still_open(cli, run, data, tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "＝1", 'a",=1', "a\n=1"]
    for index, name in enumerate(names):
        (tmp_path / "odd" / name).mkdir(parents=True)
        shutil.copy(data / f"train/cat/{index:02}.png", tmp_path / "odd" / name)
    cli("embed", run, tmp_path / "odd", "--out", tmp_path / "v.csv")
    _, texts = read(tmp_path / "v.csv")
    assert {cell[0] for cell in texts["path"]} == {".", "a"}
    assert {cell[0] for cell in texts["label"]} == {"'", "a"}
    assert {tmp_path / "odd" / path for path in texts["path"]} == set((tmp_path / "odd").rglob("*.png"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_name_that_is_not_unicode(cli, run, data, tmp_path, suffix):
    name = os.fsdecode(b"\xff.png")
    (data / "test/cat/00.png").rename(data / "test/cat" / name)
    cli("embed", run, data / "test/cat", "--out", tmp_path / f"v{suffix}")
    assert read(tmp_path / f"v{suffix}")[1]["path"][-1] == (name if suffix == ".npz" else "\\udcff.png")


@pytest.mark.parametrize(
    ("out", "words"),
    [("v.txt", ".npz, .parquet or .csv"), ("file/v.npz", "Cannot write"), ("folder.npz", "is a folder")],
)
def test_a_bad_output_is_refused_before_any_work(cli, run, data, tmp_path, embedded, out, words):
    (tmp_path / "file").touch()
    (tmp_path / "folder.npz").mkdir()
    assert words in cli("embed", run, data, "--out", tmp_path / out).refusal
    assert not embedded
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "file", "folder.npz"]


def test_a_disk_that_is_too_small_is_refused(cli, run, data, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "v.npz needs about" in cli("embed", run, data, "--out", tmp_path / "v.npz").refusal


def test_bad_data_and_devices_are_refused(cli, run, data, tmp_path):
    words = ("embed", run, data, "--out", tmp_path / "v.npz")
    assert "no device 'cuda:99'" in cli(*words, "--device", "cuda:99").refusal
    (data / "test/cat/01.png").write_text("no image")
    assert "test/cat/01.png is not an image" in cli(*words, "--strict").refusal
    tifffile.imwrite(data / "test/cat/bands.tif", np.zeros((32, 32, 5), np.uint8), planarconfig="contig")
    assert "bands.tif has 5 bands" in cli(*words).refusal
    assert list(tmp_path.iterdir()) == [data]


def test_a_diverged_encoder_is_refused(cli, run, data, tmp_path):
    encoder = directcopy.load(run)
    next(encoder.parameters()).data.fill_(float("nan"))
    save_encoder(encoder, shutil.copytree(run, tmp_path / "run") / "encoder.safetensors")
    assert "not finite" in cli("embed", tmp_path / "run", data, "--out", tmp_path / "v.npz").refusal


def test_the_data_is_never_overwritten(cli, run, tmp_path):
    file = tmp_path / "arrays" / "train.npz"
    file.parent.mkdir()
    np.savez_compressed(file, images=np.zeros((5, 32, 32, 3), np.uint8))
    before = file.read_bytes()
    for data in (file, file.parent):
        assert "Name another file" in cli("embed", run, data, "--out", file, "--overwrite").refusal
    assert file.read_bytes() == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_earlier_output_among_the_images_is_replaced(cli, run, data, suffix):
    words = ("embed", run, data, "--out", data / f"v{suffix}", "--strict", "--json")
    assert cli(*words).json == cli(*words).json


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_half_way_keeps_the_earlier_file(cli, run, data, tmp_path, monkeypatch, suffix):
    written = []

    def fail_late(vectors, judging):
        written.append(len(vectors))
        if sum(written) > 30:
            raise OSError(errno.ENOSPC, "No space left on device")
        return vectors

    monkeypatch.setattr(loop, "_finite", fail_late)
    out = tmp_path / f"v{suffix}"
    out.write_text("earlier")
    assert cli("embed", run, data, "--out", out, "--overwrite").status == 1
    assert out.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {data, out}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_writers_do_not_gather_the_blocks(tmp_path, suffix):
    def many():
        for _ in range(40):
            yield np.ones((500, 64), np.float32)

    texts = {"path": ["a.png"] * 20_000}
    with (tmp_path / "v").open("wb") as file:
        tracemalloc.start()
        WRITERS[suffix].write(file, texts, 64, many())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20_000 * 64 * 4 / 3


def test_cached_vectors_do_not_stay_in_memory(run, tmp_path):
    encoder = directcopy.load(run)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 256, (1500, 8, 8, 3), np.uint8))
    found = loop.embed(encoder, open_collection(tmp_path / "x.npy"))
    tracemalloc.start()
    assert sum(map(len, found.stored.blocks())) == 1500
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.vectors.nbytes / 10
