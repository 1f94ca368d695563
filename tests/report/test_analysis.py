import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import NearestNeighbors

from directcopy.data import Pixels
from directcopy.report import charts, curves, search
from directcopy.report.atlas import draw_atlas
from directcopy.report.duplicates import duplicate_groups
from directcopy.report.neighbours import before_and_after
from directcopy.report.pictures import data_uri
from directcopy.report.tsne import tsne


def as_pixels(images, labels=None):
    count = len(images)
    labels = np.full(count, -1) if labels is None else labels
    digests = np.array([hash(image.tobytes()) for image in images])
    paths, classes = list(map(str, range(count))), tuple("abcdef")
    return Pixels(images, paths, labels, np.full(count, ""), classes, np.ones(count), digests)


def clusters(count, width=20):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 6
    return (3 * rng.normal(size=(6, width))[labels] + rng.normal(size=(count, width))).astype("f4"), labels


@pytest.mark.parametrize("count", [2, 7, 64, 700])
def test_search_agrees_with_scikit_learn_even_when_all_point_one_way(count):
    x = clusters(count)[0] + 300
    reference = NearestNeighbors(n_neighbors=min(5, count - 1), metric="cosine").fit(x.astype("f8"))
    distance, rows = reference.kneighbors()
    found = search.nearest(x, 5)
    np.testing.assert_array_equal(found.rows, rows)
    np.testing.assert_allclose(1 - found.similarity, distance, rtol=1e-6)


def test_the_shortcut_finds_the_neighbours_and_reports_true_similarities(monkeypatch):
    x = (np.random.default_rng(0).normal(size=(1500, 300)) / np.arange(1, 301)).astype("f4")
    x[1:101] = x[101:201] * np.random.default_rng(1).uniform(0.8, 1.2, (100, 300))
    x[0, :150] = 0  # an outlier, wholly outside the principal axes
    exact = search.nearest(x, 5)
    monkeypatch.setattr(search, "EXACT_MULTIPLICATIONS", 0)
    found = search.nearest(x, 5)
    assert (found.rows[:, :, None] == exact.rows[:, None]).any(2).mean() > 0.9
    assert found.rows[1:101, 0].tolist() == list(range(101, 201))
    cosine = (search.unit(x)[found.rows] * search.unit(x)[:, None]).sum(2)
    np.testing.assert_allclose(found.similarity, cosine, atol=1e-6)
    assert found.similarity[0, 0] <= exact.similarity[0, 0] < 0.3


def test_the_shortcut_survives_features_that_are_all_equal(monkeypatch):
    monkeypatch.setattr(search, "EXACT_MULTIPLICATIONS", 0)
    found = search.nearest(np.ones((300, 8), "f4"), 5)
    assert (found.similarity == 1).all()
    assert (found.rows != np.arange(300)[:, None]).all()


def test_the_map_is_as_faithful_as_scikit_learns():
    x = search.unit(clusters(150)[0]).numpy()
    reference = trustworthiness(x, TSNE(random_state=0).fit_transform(x))
    assert trustworthiness(x, tsne(x)) > reference - 0.01


def test_tiles_keep_their_images_and_classes_lie_together():
    x, labels = clusters(120)
    atlas = draw_atlas(
        SimpleNamespace(pixels=as_pixels(np.zeros((120, 8, 8, 1), "u1"), labels), trained=x), 90
    )
    places = np.array([(tile.x, tile.y) for tile in atlas.tiles])
    own = labels[[int(tile.image.path) for tile in atlas.tiles]]
    assert [tile.colour for tile in atlas.tiles] == [atlas.legend["abcdef"[label]] for label in own]
    centres = np.array([places[own == label].mean(0) for label in range(6)])
    assert (np.square(places[:, None] - centres).sum(2).argmin(1) == own).all()


def test_before_and_after_are_not_swapped():
    x, labels = clusters(60)
    start = np.random.default_rng(1).normal(size=x.shape)
    pixels = as_pixels(np.zeros((60, 8, 8, 1), "u1"), labels)
    found = before_and_after(SimpleNamespace(pixels=pixels, trained=x, start=start))
    for query in found.queries:
        assert {image.label for image in query.after} == {query.image.label}
        assert len({image.label for image in query.before}) > 1
    assert 80 < found.changed < 100


def test_a_shared_vignette_makes_no_copies():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:64, :64]
    frames = np.tile(220 - ((x - 32) ** 2 + (y - 32) ** 2) / 12, (41, 1, 1))
    for frame in frames:
        for row, column in rng.uniform(8, 56, (3, 2)):
            frame -= 25 * np.exp(-((x - column) ** 2 + (y - row) ** 2) / 12)
    frames[40] = frames[3] + rng.normal(size=(64, 64))
    assert duplicate_groups(as_pixels(frames.round().astype("u1")[..., None])) == [[3, 40]]


def test_a_crowd_of_lookalikes_is_no_group_but_a_crowd_of_copies_is():
    rng = np.random.default_rng(0)
    shapes = rng.uniform(60, 200, (42, 16, 16, 1))
    lookalikes = shapes[40] + 4.5 * rng.normal(size=(30, 16, 16, 1))
    copies = shapes[41] + rng.normal(size=(30, 16, 16, 1))
    images = np.concatenate([copies, lookalikes, shapes[:40]]).round().astype("u1")
    assert duplicate_groups(as_pixels(images)) == [list(range(30))]


def test_thumbnails_show_the_first_middle_and_last_band():
    uri = data_uri(np.broadcast_to(np.arange(13, dtype="u1"), (8, 8, 13)))
    assert Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).getpixel((0, 0)) == (0, 6, 12)


def test_a_long_history_is_thinned_but_keeps_its_spike():
    metrics = [{"step": step, "loss": 1.0} for step in range(1, 50_001)]
    metrics[12_344]["loss"], metrics[-1]["loss"] = 5.0, None
    chart = curves.history_chart(metrics, "loss", "loss")
    points = chart.lines[0].points
    assert len(points) < 700
    x, y = min(points, key=lambda point: point[1])
    assert (y, "5") in chart.y_ticks
    assert (x - charts.LEFT) / (charts.RIGHT - charts.LEFT) == pytest.approx(12_345 / 50_000, abs=1e-3)


@pytest.mark.parametrize("values", [[0.0], [-1.0, -1.0], [1e-9, 3e-9], [-25.0, 1e30]])
def test_any_history_stays_inside_its_frame(values):
    chart = curves.history_chart([{"step": 1 + at, "loss": v} for at, v in enumerate(values)], "loss", "loss")
    assert (
        float(chart.y_ticks[0][1]) <= min(values) <= max(values) <= float(chart.y_ticks[-1][1]) * (1 + 1e-9)
    )
    assert len({text for _, text in chart.y_ticks}) == len(chart.y_ticks) >= 2
