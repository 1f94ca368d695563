"""The classifier on made-up vectors, whose right answers are known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.preprocessing import normalize

from directcopy.method.ridge import Problem, fit_ridge
from directcopy.tasks.classify import fitting
from directcopy.tasks.classify.confidence import distant_share
from directcopy.tasks.classify.novelty import fit_novelty_detector
from directcopy.tasks.classify.selection import facility_location
from directcopy.tasks.explore.duplicates import search
from directcopy.vectors.anchor_graph import fit_anchor_graph, locate
from directcopy.vectors.arrays import gram


def blobs(y, apart, width=12, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(y), width))
    return np.float32(noise + apart * np.eye(y.max() + 1, width)[y])


def chances(graph, fit):
    return fit.weights.logits(graph.places(slice(None))).softmax(1).numpy()


@pytest.mark.parametrize("width", [3, 12, 40])  # fewer features than a group, than the labels, and more
def test_weights_and_left_out_scores_are_scikit_learns(width):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(30, width)), np.eye(3)[np.arange(30) % 3], rng.uniform(0.5, 2, 30)
    problem = Problem(torch.tensor(y), torch.tensor(weights), torch.arange(30).split(6))
    found = fit_ridge(torch.tensor(x).float(), problem, 0.3)

    def fitted(rows):
        return Ridge(0.3, fit_intercept=False).fit(x[rows], y[rows], weights[rows])

    np.testing.assert_allclose(found.weight, fitted(slice(None)).coef_.T, atol=1e-4)
    for scores, groups in ((found.held_out, np.arange(30) // 6), (found.alone, np.arange(30))):
        for kept, left_out in LeaveOneGroupOut().split(x, groups=groups):
            np.testing.assert_allclose(scores[left_out], fitted(kept).predict(x[left_out]), atol=1e-3)


def test_the_gram_matrix_is_whole_across_its_blocks():
    x = np.random.default_rng(0).normal(size=(600, 3))
    np.testing.assert_allclose(gram(torch.tensor(x)), x @ x.T, atol=1e-12)


def test_sifting_first_loses_no_near_copy(monkeypatch):
    rng = np.random.default_rng(0)
    originals = rng.uniform(40, 215, (150, 1, 16, 16))
    noisy = originals + rng.normal(size=originals.shape) * np.linspace(0, 15, 150)[:, None, None, None]
    sketches, digests = np.uint8(np.concatenate([originals, noisy]).clip(0, 255)), np.arange(300)
    sifted = search.near_copies(sketches, digests)
    monkeypatch.setattr(search, "_MOST_SIFTED", 0)
    np.testing.assert_array_equal(sifted, search.near_copies(sketches, digests))
    assert 50 < (sifted[:150] == sifted[150:]).sum() < 150


@pytest.mark.parametrize("apart", [1.2, 2.5])
def test_confidence_is_the_chance_of_being_right(apart):
    y = np.arange(2000) % 4
    graph = fit_anchor_graph(blobs(y, apart))
    found = chances(graph, fitting.fit(graph, np.arange(200), y[:200]))[200:]
    assert found.max(1).mean() == pytest.approx((found.argmax(1) == y[200:]).mean(), abs=0.05)


@pytest.mark.parametrize(("classes", "rows"), [(40, 50), (10, 20)])
def test_confidence_holds_from_few_picks_and_with_classes_that_have_none(classes, rows):
    y, gaps = np.random.default_rng(0).integers(classes, size=1200), []
    graph = fit_anchor_graph(blobs(y, 6, 64))
    for seed in range(5):  # with 10 classes, only half have labels
        among = np.flatnonzero(y < (classes if classes > 10 else 5))
        labelled = np.random.default_rng(seed).choice(among, rows, replace=False)
        names, numbers = np.unique(y[labelled], return_inverse=True)
        given = chances(graph, fitting.fit(graph, labelled, numbers, picked=True))
        right = names[given.argmax(1)] == y
        assert right.mean() < 0.8
        assert right[given.max(1) > 0.97].sum() >= 0.9 * (given.max(1) > 0.97).sum()
        gaps.append(given.max(1).mean() - right.mean())
    assert abs(np.mean(gaps)) < 0.1


def test_calibrating_keeps_the_classes_in_order():
    y = np.arange(600) % 6
    graph = fit_anchor_graph(blobs(y, 8))
    plain, calibrated = (
        fitting.fit(graph, np.arange(30), y[:30], calibrated=flag).weights.logits(graph.places(slice(None)))
        for flag in (False, True)
    )
    assert calibrated.softmax(1).topk(2).indices.equal(plain.topk(2).indices)


def test_coin_flips_give_little_confidence():
    graph, rng = fit_anchor_graph(blobs(np.arange(600) % 6, 4)), np.random.default_rng(0)
    fits = (
        fitting.fit(graph, rng.choice(600, 10, replace=False), rng.permutation(10) % 2) for _ in range(20)
    )
    assert np.mean([chances(graph, fit).max(1).mean() for fit in fits]) < 0.68


@pytest.mark.parametrize("telling", ["frozen", "adapted"])
def test_the_labels_choose_the_block_that_tells_the_classes_apart(telling):
    y = np.arange(600) % 3
    blocks = [blobs(y, 2.5), blobs(y, 0, seed=1)]
    graph = fit_anchor_graph(np.hstack(blocks if telling == "frozen" else blocks[::-1]), [12])
    fit = fitting.fit(graph, np.arange(30), y[:30])
    assert (fit.settings.blend < 0.35) if telling == "frozen" else (fit.settings.blend > 0.6)


@pytest.mark.parametrize("telling", range(4))
def test_a_trained_block_counts_as_far_as_the_labels_vouch_for_it(telling):
    y = np.arange(600) % 3
    blocks = [blobs(y, 2.5 * (at == telling), seed=at) for at in range(4)]
    graph = fit_anchor_graph(np.hstack(blocks), [12, -24, -12])
    fit = fitting.fit(graph, np.arange(90), y[:90])
    shares = np.reshape(fit.settings.shares(4), (4, 2)).sum(1)
    assert shares.sum() == pytest.approx(1)
    assert (shares[2:] > 0.3).tolist() == [telling == 2, telling == 3]
    assert np.mean(fit.weights.logits(graph.places(slice(None))).argmax(1).numpy() == y) > 0.75


def test_with_one_label_a_class_the_blend_stays_near_a_half():
    y = np.arange(300) % 3
    graph = fit_anchor_graph(np.hstack([blobs(y, 3), blobs(y, 0, seed=1)]), [12])
    assert fitting.fit(graph, np.arange(3), y[:3]).settings.blend == pytest.approx(0.45, abs=0.1)


def test_many_small_classes_fare_no_worse_than_by_plain_ridge():
    y, results = np.arange(45 * 14) % 45, []
    for seed in range(5):
        graph, points = fit_anchor_graph(x := blobs(y, 3.5, 64, seed)), normalize(x - x.mean(0))
        ours = chances(graph, fitting.fit(graph, np.arange(225), y[:225]))
        plain = Ridge(1).fit(points[:225], np.eye(45)[y[:225]]).predict(points)
        results.append([(each.argmax(1) == y)[225:].mean() for each in (ours, plain)])
    ours, plain = np.mean(results, 0)
    assert ours > plain - 0.01 > 0.5


def test_a_rare_class_is_found_and_its_labels_are_not_doubted():
    y = (np.arange(2000) % 20 == 0).astype(int)
    graph = fit_anchor_graph(blobs(y, 2.5))
    fit = fitting.fit(graph, np.arange(400), y[:400])
    guesses = chances(graph, fit).argmax(1)
    assert guesses[y == 1].mean() > 0.7
    assert guesses.mean() < 0.08
    assert fit.is_doubted[y[:400] == 1].sum() <= 2


def test_a_later_image_gets_the_answer_that_it_would_have_had_in_the_collection():
    y = np.arange(400) % 4
    graph = fit_anchor_graph(x := blobs(y, 2, width=600))  # wide enough to be cut down to its main axes
    fit = fitting.fit(graph, np.arange(20), y[:20])
    later = fit.weights.logits(locate([block.anchor_index for block in graph.blocks], x[77:78]))
    np.testing.assert_allclose(later.softmax(1), chances(graph, fit)[77:78], atol=1e-4)


def test_a_batch_of_foreign_images_does_not_vouch_for_itself():
    y = np.concatenate([np.arange(900) % 3, np.full(100, 3)])
    graph = fit_anchor_graph(blobs(y, 12, width=32))
    novelty = fit_novelty_detector(graph, np.arange(30), np.arange(1000)).novelty(graph.places(slice(None)))
    assert (novelty[900:] > 1).all()
    assert (novelty[:900] > 1).float().mean() < 0.05


def test_picks_reach_small_classes_that_chance_would_miss():
    y = np.repeat(np.arange(8), [500, 300, 150, 10, 10, 10, 10, 10])
    picked = facility_location(
        fit_anchor_graph(blobs(y, 15)), np.arange(1000), np.ones(1000), 14, np.arange(0), seed=0
    )
    assert len(set(picked)) == 14
    assert set(y[picked]) == set(range(8))


@pytest.mark.parametrize("labelled", [20, 10, 5])
def test_the_distance_from_a_label_tells_the_share_of_classes_that_have_none(labelled):
    rng, classes = np.random.default_rng(0), np.arange(600) % 20
    points = torch.nn.functional.normalize(torch.tensor(np.eye(40)[classes] + rng.normal(0, 0.1, (600, 40))))
    rows = np.flatnonzero(classes[:100] < labelled)
    share = distant_share(points[rows], torch.tensor(classes[rows]), torch.tensor(rows), points[100:])
    assert share == pytest.approx(1 - labelled / 20, abs=0.1)
