from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from directcopy import InputError
from directcopy.core.progress import Task
from directcopy.tasks.evaluate import knn
from directcopy.tasks.evaluate.few_labels import few_label_accuracy
from directcopy.tasks.evaluate.knn import knn_predict
from directcopy.tasks.evaluate.linear import LinearProbe
from directcopy.tasks.evaluate.paper_probe import best_test_accuracy
from directcopy.tasks.evaluate.scores import STAGES, linear_test, score
from directcopy.tasks.evaluate.splits import Split, make_splits
from directcopy.vectors.paired_test import compare

X, Y = load_digits(return_X_y=True)
x, y = torch.tensor(X, dtype=torch.float32), torch.tensor(Y)
SPLIT = Split(np.arange(1000), np.arange(1000, 1200), np.arange(1200, len(Y)), drawn=False)
CPU = torch.device("cpu")


@pytest.mark.parametrize("k", [1, 20, 200])
def test_knn_is_scikit_learns(k):
    theirs = KNeighborsClassifier(k, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    ours = knn_predict(x[:1200], y[:1200], x[1200:], [k])[0]
    assert np.array_equal(ours, theirs.fit(X[:1200], Y[:1200]).predict(X[1200:]))


def test_knn_in_low_precision_tells_nearly_equal_features_apart(monkeypatch):
    exact = knn_predict(x[:1200] + 300, y[:1200], x[1200:] + 300, [1])
    monkeypatch.setattr("directcopy.tasks.evaluate.knn._EXACT_UP_TO", 0)
    monkeypatch.setattr("directcopy.vectors.neighbours.pick_precision", lambda _: torch.bfloat16)
    assert (knn_predict(x[:1200] + 300, y[:1200], x[1200:] + 300, [1]) == exact).float().mean() > 0.99


@pytest.mark.parametrize(
    ("noise", "shift", "shortened"), [(0.05, 0, True), (0.05, 300, True), (30, 0, False)]
)
def test_knn_takes_a_shortlist_only_where_it_finds_the_true_neighbours(monkeypatch, noise, shift, shortened):
    rng = np.random.default_rng(0)
    wide = X @ rng.normal(size=(64, 700)) / 8 + noise * rng.normal(size=(len(X), 700)) + shift
    wide = torch.tensor(wide, dtype=torch.float32)
    monkeypatch.setattr(knn, "_is_long", lambda *_: True)
    assert (knn._by_shortlist(wide[:1200], wide[1200:], 20) is not None) == shortened
    ours = knn_predict(wide[:1200], y[:1200], wide[1200:], [20, 1])
    for k, found in zip((20, 1), ours, strict=True):
        theirs = KNeighborsClassifier(k, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
        assert np.array_equal(found, theirs.fit(wide[:1200].double(), Y[:1200]).predict(wide[1200:].double()))


def test_progress_moves_within_one_encoders_probes():
    seen = []
    score(x.numpy(), Y, "0123456789", [SPLIT], CPU, Task("", STAGES, lambda task: seen.append(task.done)))
    assert seen[:3] == [1, 2, 3]
    assert seen[-1] == STAGES


@pytest.mark.parametrize(("n", "penalty"), [(1200, 1e-1), (1200, 1e-3), (40, 1e-1)])  # 40 < the 64 features
def test_linear_probe_is_scikit_learns(n, penalty):
    scaled = StandardScaler().fit(X[:n]).transform(X)
    scaled[:, X[:n].std(0) == 0] = 0
    theirs = LogisticRegression(C=1 / (n * penalty), tol=1e-8, max_iter=2000).fit(scaled[:n], Y[:n])
    ours = LinearProbe(x[:n], 10).fit(x[:n], y[:n], penalty)
    assert (
        np.abs(ours.scores(x[1200:]).softmax(1).numpy() - theirs.predict_proba(scaled[1200:])).mean() < 1e-3
    )
    assert (ours.predict(x[1200:]).numpy() == theirs.predict(scaled[1200:])).mean() > 0.99


def test_more_labels_help_and_counts_beyond_the_data_are_left_out(all_draws):
    curve = few_label_accuracy(x, y, np.arange(200), SPLIT.test)
    assert list(curve) == ["1", "5", "10"]
    assert 40 < np.mean(curve["1"]) < np.mean(curve["5"]) < np.mean(curve["10"])
    assert np.std(curve["1"]) > np.std(curve["10"]) > 0


def test_test_labels_choose_nothing():
    wrong = y.clone()
    wrong[SPLIT.test] = (wrong[SPLIT.test] + 1) % 10
    first, second = (score(x.numpy(), each.numpy(), "0123456789", [SPLIT], CPU)[0] for each in (y, wrong))
    assert first.chosen == second.chosen
    assert first.linear > 90 > 10 > second.linear


def test_balanced_accuracy():
    split = SPLIT._replace(test=np.array([row for row in SPLIT.test if Y[row] == 3 or row % 4 == 0]))
    summary = score(x.numpy(), Y, "0123456789", [split], CPU)[0]
    expected = 100 * balanced_accuracy_score(Y[split.test], linear_test(x, y, split)[0])
    assert summary.balanced == pytest.approx(expected, abs=0.02)
    assert summary.balanced != summary.linear


def test_constant_features_score_chance():
    assert score(np.ones((len(Y), 8), np.float32), Y, "0123456789", [SPLIT], CPU)[0].linear < 12


def test_the_papers_probe_learns():
    assert 75 < best_test_accuracy(x, y, SPLIT) < 100


@pytest.mark.parametrize(
    ("won", "lost", "verdict"),
    [(0, 0, "same"), (5, 0, "same"), (6, 0, "better"), (110, 90, "same"), (70, 130, "worse")],
)
def test_verdict(won, lost, verdict):
    trained = np.array([True] * won + [False] * lost + [True] * 50)
    start = np.array([False] * won + [True] * lost + [True] * 50)
    result = compare(trained, start, np.arange(len(start)))
    assert result.verdict == verdict
    assert result.p_value == pytest.approx(binomtest(won, won + lost).pvalue if won + lost else 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_p_value_counts_every_way_to_swap_whole_groups(seed):
    rng = np.random.default_rng(seed)
    after, before, groups = rng.random(40) < 0.7, rng.random(40) < 0.5, rng.integers(11, size=40)
    gains = [(after.astype(int) - before)[groups == group].sum() for group in range(11)]
    totals = np.array(list(product((-1, 1), repeat=11))) @ gains
    assert compare(after, before, groups).p_value == pytest.approx(np.mean(abs(totals) >= abs(sum(gains))))


def test_equal_encoders_on_six_files_of_200_tiles_are_seldom_told_apart():
    rng, files, results = np.random.default_rng(0), np.arange(1200) // 200, []
    for _ in range(400):
        after, before = rng.random((2, 1200)) < rng.uniform(0.65, 0.95, (2, 6))[:, files]
        results.append([compare(after, before, groups) for groups in (files, np.arange(1200))])
    by_file, by_tile = zip(*results, strict=True)
    assert np.mean([result.verdict != "same" for result in by_file]) < 0.06
    assert np.mean([result.verdict != "same" for result in by_tile]) > 0.4
    assert np.mean([abs(result.gain) <= result.margin for result in by_file]) > 0.92
    assert compare(*(rng.random((2, 1200)) < [[0.9], [0.7]]), files).verdict == "better"


def test_drawn_split_is_stratified_and_keeps_copies_together():
    labels = np.array([0] * 1000 + [1] * 200 + [-1] * 30 + [2])
    digests = np.arange(len(labels), dtype=np.uint64) // 2
    (split,) = make_splits(labels, np.full(len(labels), ""), digests)
    assert split.drawn
    assert np.bincount(labels[split.test]).tolist() == [200, 40]
    assert sorted([*split.train, *split.val, *split.test]) == np.flatnonzero(labels >= 0).tolist()
    assert not set(digests[split.test]) & set(digests[split.known])


@pytest.mark.parametrize(
    ("names", "tested"),
    [
        (["train", "val", "test"], "test"),
        (["train", "train", "val"], "val"),
        (["val", "val", "test"], "test"),
    ],
)
def test_given_splits_are_kept(names, tested):
    splits = np.repeat(names, 20)
    (split,) = make_splits(np.arange(60) % 2, splits, np.arange(60))
    assert split.test.tolist() == np.flatnonzero(splits == tested).tolist()
    assert len(split.val) > 0
    assert sorted(split.known) == list(range(40))


def test_one_image_per_class_cannot_be_scored():
    with pytest.raises(InputError, match="too few"):
        make_splits(np.arange(3), np.full(3, ""), np.arange(3))


def test_few_labels_take_turns_and_a_mixed_group_stays_whole():
    labels, groups = np.array([0, 1] * 24 + [2]), np.arange(49) // 4
    folds = make_splits(labels, np.full(49, ""), groups)
    assert len(folds) == 5
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(48))  # class 2 has one image
    for fold in folds:
        assert sorted([*fold.known, *fold.test]) == list(range(49))
        assert not set(groups[fold.test]) & set(groups[fold.known])
