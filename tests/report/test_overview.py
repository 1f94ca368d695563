import numpy as np
import pytest
import torch
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import NearestNeighbors

from directcopy.tasks.explore.duplicates.search import find_lookalikes
from directcopy.tasks.report.overview import before_and_after, draw_map
from directcopy.vectors import neighbours
from directcopy.vectors.arrays import unit
from directcopy.vectors.tsne import tsne


def duplicate_groups(images):
    x = torch.from_numpy(images).permute(0, 3, 1, 2)
    sketches = torch.nn.functional.interpolate(x, 16, mode="bilinear", antialias=True).numpy()
    return find_lookalikes(sketches, np.array([hash(image.tobytes()) for image in images])).groups


def clusters(count, width=20):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 6
    return (3 * rng.normal(size=(6, width))[labels] + rng.normal(size=(count, width))).astype("f4"), labels


@pytest.mark.parametrize("count", [2, 7, 64, 700])
def test_search_agrees_with_scikit_learn_even_when_all_point_one_way(count):
    x = clusters(count)[0] + 300
    reference = NearestNeighbors(n_neighbors=min(5, count - 1), metric="cosine").fit(x.astype("f8"))
    distance, rows = reference.kneighbors()
    found = neighbours.nearest_others(x, 5)
    np.testing.assert_array_equal(found.rows, rows)
    np.testing.assert_allclose(1 - found.similarity, distance, rtol=1e-6)


def test_the_shortcut_finds_the_neighbours_and_reports_true_similarities(monkeypatch):
    x = (np.random.default_rng(0).normal(size=(1500, 300)) / np.arange(1, 301)).astype("f4")
    x[1:101] = x[101:201] * np.random.default_rng(1).uniform(0.8, 1.2, (100, 300))
    x[0, :150] = 0  # an outlier, wholly outside the principal axes
    exact = neighbours.nearest_others(x, 5)
    monkeypatch.setattr(neighbours, "EXACT_MULTIPLICATIONS", 0)
    found = neighbours.nearest_others(x, 5)
    assert (found.rows[:, :, None] == exact.rows[:, None]).any(2).mean() > 0.9
    assert found.rows[1:101, 0].tolist() == list(range(101, 201))
    cosine = (unit(x)[found.rows] * unit(x)[:, None]).sum(2)
    np.testing.assert_allclose(found.similarity, cosine, atol=1e-6)
    np.testing.assert_array_equal(neighbours.nearest_others(x, 5).rows, found.rows)
    assert found.similarity[0, 0] - 1e-6 <= exact.similarity[0, 0] < 0.3


def test_the_shortcut_survives_features_that_are_all_equal(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_MULTIPLICATIONS", 0)
    found = neighbours.nearest_others(np.ones((300, 8), "f4"), 5)
    assert (found.similarity == 1).all()
    assert (found.rows != np.arange(300)[:, None]).all()


def test_the_map_is_as_faithful_as_scikit_learns():
    x = unit(clusters(150)[0]).numpy()
    reference = trustworthiness(x, TSNE(random_state=0).fit_transform(x))
    assert trustworthiness(x, tsne(x)) > reference - 0.01


def test_classes_lie_together_on_the_map():
    x, labels = clusters(120)
    shown = draw_map(x, 90).shown
    places, own = np.array(list(shown)), labels[list(shown.values())]
    centres = np.array([places[own == label].mean(0) for label in range(6)])
    assert (np.square(places[:, None] - centres).sum(2).argmin(1) == own).all()


def test_before_and_after_are_not_swapped():
    x, labels = clusters(60)
    found = before_and_after(x, np.random.default_rng(1).normal(size=x.shape))
    for query, before, after in zip(found.queries, found.before, found.after, strict=True):
        assert set(labels[after]) == {labels[query]}
        assert len(set(labels[before])) > 1
    assert 80 < found.changed < 100


def test_a_shared_vignette_makes_no_copies():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:64, :64]
    frames = np.tile(220 - ((x - 32) ** 2 + (y - 32) ** 2) / 12, (41, 1, 1))
    for frame in frames:
        for row, column in rng.uniform(8, 56, (3, 2)):
            frame -= 25 * np.exp(-((x - column) ** 2 + (y - row) ** 2) / 12)
    frames[40] = frames[3] + rng.normal(size=(64, 64))
    assert duplicate_groups(frames.round().astype("u1")[..., None]) == [[3, 40]]


def test_a_crowd_of_lookalikes_is_no_group_but_a_crowd_of_copies_is():
    rng = np.random.default_rng(0)
    shapes = rng.uniform(60, 200, (42, 16, 16, 1))
    lookalikes = shapes[40] + 4.5 * rng.normal(size=(30, 16, 16, 1))
    copies = shapes[41] + rng.normal(size=(30, 16, 16, 1))
    images = np.concatenate([copies, lookalikes, shapes[:40]]).round().astype("u1")
    assert duplicate_groups(images) == [list(range(30))]
