import csv
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import directcopy
from directcopy.encoder.embedding import cache
from directcopy.encoder.file import save_encoder
from directcopy.tasks.drawing import sheet
from directcopy.vectors.neighbours import nearest

QUERY = "train/dog/03.png"


@pytest.fixture
def check(cli):
    """Search all of the data, and compare with scikit-learn on freshly embedded files."""

    def search(run, data):
        results = cli("similar", run, data, "--query", data / QUERY, "--top", 1000, "--json").json["results"]
        paths, found = zip(*((each["path"], each["similarity"]) for each in results), strict=True)
        assert sorted(data / path for path in paths) == sorted(data.rglob("*.png"))
        vectors = directcopy.load(run).embed([data / path for path in (QUERY, *paths)]).astype(float)
        np.testing.assert_allclose(found, cosine_similarity(vectors[:1], vectors[1:])[0], atol=2e-6)
        assert list(found) == sorted(found, reverse=True)
        return paths

    return search


def test_it_lists_the_exact_nearest(cli, check, run, data):
    paths = check(run, data)
    lines = cli("similar", run, data, "--query", data / QUERY).out.splitlines()
    assert lines[0] == f"1.0000  {QUERY}"
    assert [line.split()[1] for line in lines] == list(paths[:10])


def test_copies_come_in_the_order_of_the_data(check, run, data):
    for path in ("train/dog/zz.png", "test/cat/zz.png"):
        shutil.copy(data / QUERY, data / path)
    assert check(run, data)[:3] == ("test/cat/zz.png", QUERY, "train/dog/zz.png")


def test_only_new_pixels_are_embedded(check, run, data, tmp_path, embedded):
    check(run, data)
    assert sum(embedded) == 40
    data = data.rename(tmp_path / "elsewhere")
    check(shutil.copytree(run, tmp_path / "run"), data)
    assert sum(embedded) == 40
    Image.new("RGB", (32, 32), "red").save(data / "test/cat/00.png")
    Image.new("RGB", (32, 32), "blue").save(data / "test/cat/new.png")
    (data / "train/cat/05.png").unlink()
    check(run, data)
    assert sum(embedded) == 42


def test_a_run_trained_again_gets_new_vectors(check, run, data, tmp_path, embedded):
    run = shutil.copytree(run, tmp_path / "run")
    check(run, data)
    encoder = directcopy.load(run)
    next(encoder.parameters()).data.neg_()
    save_encoder(encoder, run / "encoder.safetensors")
    check(run, data)
    assert sum(embedded) == 80


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
@pytest.mark.parametrize("name", ["index", "records"])
def test_a_damaged_store_is_rebuilt(check, run, data, store, kept, name):
    check(run, data)
    (file,) = store.glob(f"*/{name}")
    os.truncate(file, int(file.stat().st_size * kept))
    check(run, data)


def test_the_least_used_entries_are_pruned(run, data, store, monkeypatch):
    monkeypatch.setattr(cache, "KEPT_ENTRIES", 2)

    def search(number):
        before, encoder = set(store.glob("*")), directcopy.load(run)
        next(encoder.parameters()).data += number
        directcopy.similar(encoder, data, data / QUERY)
        return set(store.iterdir()) - before

    (first,), (second,), foreign = search(0), search(1), store / "x"
    foreign.touch()
    for age, path in enumerate((foreign, first / "about.json", second / "about.json")):
        os.utime(path, (age, age))
    assert not search(0)
    (third,) = search(2)
    assert set(store.iterdir()) == {first, third, foreign}


def test_the_query_may_be_a_row_of_an_array(cli, run, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).integers(0, 256, (9, 32, 32, 3), np.uint8))
    words = ("similar", run, tmp_path / "a.npy", "--query", "a.npy#5", "--top", 1, "--json")
    assert cli(*words, "--sheet", tmp_path / "s.png").json == {
        "results": [{"path": "a.npy#5", "similarity": 1}]
    }


def test_a_vector_of_zeros_is_like_nothing():
    vectors = np.float32([[0, 0], [3, 4], [-1, 0]])
    similarity, rows = nearest(vectors, np.float32([[2, 0], [0, 0]]), 3)
    assert np.take_along_axis(similarity, rows.argsort(), 1).round(12).tolist() == [[0, 0.6, -1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--query", "notes.png"], "notes.png is not an image"),
        (["--query", "absent.png"], "absent.png does not exist"),
        (["--query", "data"], "data cannot be opened"),
        (["--query", "bands.tif"], "bands.tif has 5 bands"),
        (["--top", "0"], "at least 1"),
        (["--sheet", "s.pdf"], ".png, .jpg or .jpeg"),
        (["--sheet", "notes.png/s.png"], "Cannot write"),
        (["--sheet", f"data/{QUERY}"], "is read by this command"),
        (["--sheet", "data/test/cat/00.png"], "not as directcopy wrote it"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, run, data, tmp_path, monkeypatch, embedded, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.png").write_text("no image")
    tifffile.imwrite("bands.tif", np.zeros((32, 32, 5), np.uint8), planarconfig="contig")
    assert words in cli("similar", run, data, "--query", data / QUERY, *flags).refusal
    assert not embedded


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg"])
def test_the_sheet_shows_the_matches_in_order_and_is_no_match_itself(cli, run, tmp_path, name):
    data = tmp_path / "plain"
    data.mkdir()
    colours = {f"{index}\n{'é' * 60}.png": (35 * index, 250 - 30 * index, 40) for index in range(8)}
    for path, colour in colours.items():
        Image.new("RGB", (64, 32), colour).save(data / path)
    query = list(colours)[4]
    words = ("similar", run, data, "--query", data / query, "--sheet", data / name)
    assert len(cli(*words).out.splitlines()) == 8
    shown = [query, *(each["path"] for each in cli(*words, "--json").json["results"])]
    assert len(shown) == 9
    with Image.open(data / name) as image:
        for index, path in enumerate(shown):
            row, column = divmod(index, sheet.COLUMNS)
            x = sheet.GAP + column * (sheet.SIDE + sheet.GAP) + sheet.SIDE // 2
            top = sheet.GAP + row * (sheet.SIDE + sheet.GAP + sheet.CAPTION)
            np.testing.assert_allclose(image.getpixel((x, top + sheet.SIDE // 2)), colours[path], atol=3)
            assert min(image.getpixel((x, top + sheet.SIDE // 8))) > 220  # a wide image stays wide


def test_the_sheet_replaces_no_image_that_the_data_knows_by_another_name(cli, run, data, tmp_path):
    for name in ("linked", "listed"):
        (tmp_path / name).mkdir()
    (tmp_path / "linked/cat").symlink_to(data / "test/cat")
    (tmp_path / "listed/a.csv").write_text("path\n../data/test/cat/00.png\n../data/test/cat/01.png\n")
    for source in ("linked", "listed/a.csv"):
        flags = ("--query", data / QUERY, "--sheet", data / "test/cat/00.png")
        assert "not as directcopy wrote it" in cli("similar", run, tmp_path / source, *flags).refusal


def test_several_queries_search_by_their_mean(cli, run, data, tmp_path):
    embedded = directcopy.embed(run, data, quiet=True)
    vectors = embedded.vectors / np.linalg.norm(embedded.vectors, axis=1, keepdims=True)
    mean = vectors[[0, -1]].mean(0)
    cosines = vectors @ mean / np.linalg.norm(mean)
    queries = ("--query", embedded.paths[0], "--query", embedded.paths[-1])
    results = cli("similar", run, data, *queries, "--out", tmp_path / "like.csv", "--json").json["results"]
    np.testing.assert_allclose(
        [each["similarity"] for each in results], np.sort(cosines)[::-1][:10], atol=1e-5
    )
    with (tmp_path / "like.csv").open() as table:
        assert [row["path"] for row in csv.DictReader(table)] == [each["path"] for each in results]
