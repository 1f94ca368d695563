"""An audit's figures stay true whatever a person does, on made-up vectors whose classes are known."""

import importlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, binomtest, chisquare

import directcopy
from directcopy.data.labels import ACCEPTED, AUDIT, CORRECTED, FIRST, LATER, Label, Labels, relabelled
from directcopy.encoder.embedding.embeddings import StoredRows
from directcopy.tasks.classify import selection, session
from directcopy.tasks.classify.acceptance import Candidates, accept
from directcopy.tasks.classify.audit import Population, next_images, read_audit
from directcopy.tasks.classify.audit_results import Outcomes

TRAIN, TEST, SHARES = 600, 3000, (0.35, 0.3, 0.15, 0.1, 0.1)


@pytest.fixture(scope="module")
def benchmark():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        return importlib.import_module("intervals")


@pytest.fixture(scope="module")
def splits(benchmark, tinted_run):
    """Five overlapping classes, of which a classifier gets about four images in five right."""
    rng, count, encoder = np.random.default_rng(0), TRAIN + TEST, directcopy.load(tinted_run)
    images = directcopy.embed(encoder, rng.integers(0, 256, (TRAIN, 8, 8, 3), np.uint8), quiet=True)
    images, classes = images.select(np.arange(count) % TRAIN), rng.choice(5, count, p=SHARES)
    vectors = (2.6 * np.eye(12)[classes] + rng.normal(size=(count, 12))).astype(np.float32)
    collection = replace(images.collection, labels=classes, classes=tuple("abcde"))
    stored = StoredRows(vectors.__getitem__, np.arange(count), (12,))
    whole = benchmark.Sample(encoder, replace(images, collection=collection, stored=stored))
    return whole.select(np.arange(TRAIN)), whole.select(np.arange(TRAIN, count))


@pytest.fixture(scope="module")
def world(benchmark, splits):
    return benchmark.World(*splits)


def coverage(benchmark, world, moves, repeats=20):
    tally = defaultdict(list)
    for seed in range(repeats):
        moves(user := benchmark.User(world, seed))
        benchmark.check(user, tally)
    return {kind: np.mean(values) for kind, values in tally.items()}


def test_any_moves_in_any_order_leave_every_interval_true(benchmark, splits, world):
    tally, worlds = defaultdict(list), (world, benchmark.World(benchmark.with_copies(splits[0]), splits[1]))
    for seed in range(10):
        benchmark.any_moves(benchmark.User(worlds[seed % 2], seed), tally)
    assert {kind: np.mean(tally[kind]) >= 0.9 for kind in benchmark.KINDS} == dict.fromkeys(
        benchmark.KINDS, True
    )


def test_rounds_of_picks_do_not_leave_the_audit_only_easy_images(benchmark, world):
    errors = []
    for seed in range(8):
        user = benchmark.User(world, seed)
        for _ in range(5):
            user.pick(50)
        user.audit(100)
        ((interval, truth),) = benchmark.shown(user, user.session.predictions())["new images"]
        errors.append(interval.value - 100 * truth)
    assert abs(np.mean(errors)) < 3.5


@pytest.mark.parametrize(
    "move",
    [
        "accept_one_class_where_right",
        "accept_one_class_unseen",
        "accept_what_looks_wrong",
        "delete_a_class",
        "merge_classes",
        "remove_the_hardest_labels",
    ],
)
def test_later_work_does_not_spoil_an_audit(benchmark, world, move):
    held = coverage(benchmark, world, lambda user: (user.pick(30), user.audit(100), getattr(user, move)()))
    assert min(held[kind] for kind in ("new images", "guesses", "shares", "recall", "baseline")) >= 0.85


def test_exact_copies_count_as_often_as_they_occur(benchmark, splits):
    train, test = splits
    heap = np.flatnonzero(train.truth == "e")[0].repeat(TRAIN // 2)
    user = benchmark.User(benchmark.World(train.select(np.concatenate([np.arange(TRAIN), heap])), test), 0)
    asked = user.session.audit(100)
    assert len(set(user.session.images.digests[list(asked)])) == 100
    user.audit(100)
    shares = user.session.predictions().estimate.shares
    for name, share in shares.items():
        assert share.low <= 100 * np.mean(user.truth == name) <= share.high < share.low + 14


def test_the_intervals_narrow_to_nothing_as_the_audit_nears_the_whole(benchmark, world):
    user, widths = benchmark.User(world, 0), []
    for count in (100, 300, 190, 10):
        user.audit(count)
        estimate = user.session.predictions().estimate
        figures = (estimate.shares["a"], estimate.recall["a"], estimate.baseline)
        widths.append([high - low for _, low, high in figures])
    assert (np.diff(widths, axis=0) < 0).all()
    assert (widths[-1], estimate.accuracy) == ([0, 0, 0], None)
    assert estimate.shares["a"].value == round(100 * np.mean(user.truth == "a"), 1)


def test_accepted_guesses_are_as_right_as_promised_and_a_small_audit_says_what_it_lacks(benchmark, world):
    tally = defaultdict(list)
    for seed in range(10):
        user = benchmark.User(world, seed)
        user.audit(20)
        too_few = user.session.predictions().accept(90)
        assert not too_few.accepted.any()
        user.audit(280)
        benchmark.check_acceptance(user, tally, 85)
        tally["more"].append(too_few.more or 0)
    assert np.mean(tally["accept"]) >= 0.9
    assert np.mean(tally["accepted"]) > 0.3
    assert 20 <= np.median(tally["more"]) <= 300
    assert user.session.predictions().accept(99.9).more is None


def test_a_classifier_that_knows_nothing_is_no_better_than_the_commonest_class(benchmark, world):
    verdicts = []
    for is_shuffled in (False, True):
        user = benchmark.User(world, 0)
        user.truth = user.rng.permutation(user.truth) if is_shuffled else user.truth
        user.audit(100)
        verdicts.append(user.session.predictions().estimate.beats_baseline)
    assert verdicts == [True, False]


def test_more_labels_help_while_they_are_few(benchmark, world):
    user, verdicts = benchmark.User(world, 0), []
    for count in (16, 450):
        user.audit(count)
        verdicts.append(user.session.predictions().more_labels.helps)
    assert verdicts == [True, False]


def test_a_table_without_positions_gives_a_true_figure_or_none(benchmark, world):
    user = benchmark.User(world, 0)
    user.pick(30)
    picks = user.session.labels
    drawn = user.rng.choice(user.session.offered(), 100, replace=False).tolist()
    labels = picks.changed({image: Label(user.truth[image], AUDIT, TRAIN - 30) for image in drawn})
    user.session.relabel(labels)
    figures = benchmark.shown(user, predictions := user.session.predictions())
    assert "new images" not in figures
    for (_, low, high), truth in figures["guesses"] + figures["shares"]:
        assert low <= 100 * truth <= high < low + 20

    hardest = sorted(drawn, key=predictions.confidence.__getitem__)[:30]
    later = {image: Label(user.truth[image], LATER) for image in user.session.offered()[:200].tolist()}
    for changes in (dict.fromkeys(hardest), later):
        user.session.relabel(labels.changed(changes))
        assert "since the audit was drawn" in user.session.predictions().no_estimate


def test_the_same_labels_give_the_same_unknown_images_and_seldom_a_new_fit(benchmark, splits, monkeypatch):
    fits, fit = [], session.fit_novelty_detector
    monkeypatch.setattr(session, "fit_novelty_detector", lambda *args: fits.append(args) or fit(*args))
    train = splits[0]
    labels, stepwise, at_once = (
        list(train.labels(range(300)).items()),
        train.of(train.session.images),
        train.of(train.session.images),
    )
    for count in (5, 30, *range(280, 301)):
        stepwise.session.relabel(Labels(dict(labels[:count])))
        unknown = stepwise.session.predictions().unknown
    assert len(fits) <= 12
    at_once.session.relabel(Labels(dict(labels[::-1])))
    np.testing.assert_array_equal(at_once.session.predictions().unknown, unknown)


def test_many_picks_never_compare_more_images_than_a_few_do(world, monkeypatch):
    sizes, gram = [], selection.gram
    monkeypatch.setattr(selection, "_MOST_CONSIDERED", 100)
    monkeypatch.setattr(selection, "gram", lambda points: sizes.append(len(points)) or gram(points))
    world.session.relabel(Labels())
    assert sorted(world.session.pick(TRAIN)) == list(range(TRAIN))
    assert max(sizes) == 100


def digests(count, seed=0):
    return np.random.default_rng(seed).integers(2**63, size=count).astype(np.uint64)


def answered(files, labels, count):
    asked = next_images(Population.of(files), labels, count)
    return labels | {image: label._replace(name="a") for image, label in asked.items()}


def test_every_file_is_as_likely_to_come_first_and_the_order_never_changes():
    copies = np.array([1, 1, 2, 6])
    first = [Population.of(digests(4, seed).repeat(copies)).order[0] for seed in range(1000)]
    assert chisquare(np.unique(first, return_counts=True)[1], 100 * copies).pvalue > 0.01
    assert Population.of(np.arange(8, dtype=np.uint64)).order.tolist() == [1, 2, 4, 0, 6, 7, 3, 5]


def test_an_audit_follows_its_images_and_counts_those_that_came_or_went():
    files = digests(1000)
    labels = answered(files, {}, 100)

    def after(rows, more=0):
        """Return the audit's answers and gaps, once the collection is these rows and `more` new files."""
        moved = {at: labels[row] for at, row in enumerate(rows) if row in labels}
        audit = read_audit(Population.of(np.concatenate([files[rows], digests(more, 1)])), moved)
        return audit.answered.sum(), (~audit.answered).sum() + audit.lost

    assert after(list(range(1000))[::-1]) == (100, 0)
    assert after([row for row in range(1000) if row not in list(labels)[:90:3]]) == (70, pytest.approx(27))
    assert after(list(range(500)))[1] < 10  # half has gone, but not for being in the audit
    assert after(list(range(1000)), more=250) == (pytest.approx(100, abs=10), pytest.approx(25, abs=12))


def test_an_audit_outlives_a_model_that_sees_other_pixels():
    labels = answered(digests(1000, 1), answered(digests(1000), {}, 100), 50)
    for image in list(labels)[10:20]:
        del labels[image]
    for seed in range(3):
        audit = read_audit(Population.of(digests(1000, seed)), labels)
        assert (audit.answered.sum(), len(audit.pictures), audit.lost) == (140, 140, 10)


def test_a_half_done_enlargement_does_not_widen_the_audit_and_skipped_images_can_be_left_out():
    population, labels = Population.of(files := digests(1000)), answered(digests(1000), {}, 100)
    more = next_images(population, labels, 100)
    labels |= {image: more[image]._replace(name="a" * (at % 5 == 4)) for at, image in enumerate(more)}
    assert len(read_audit(population, labels).pictures) == 100
    assert [label.position for label in next_images(population, labels, 2, skipped=False).values()] == [
        201,
        202,
    ]
    assert read_audit(population, answered(files, labels, 80)).answered.tolist() == [True] * 200


BLIND = Label("a", AUDIT, 500, position=7)


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (BLIND, Label("a", ACCEPTED), BLIND),
        (BLIND, Label("b", ACCEPTED), Label("b", ACCEPTED)),
        (BLIND, Label("b"), Label("b", CORRECTED)),
        (BLIND._replace(name=""), Label("a"), BLIND),
        (BLIND._replace(name=""), Label("a", ACCEPTED), Label("a", ACCEPTED)),
        (Label("b", ACCEPTED), BLIND, BLIND),
        (Label("b", FIRST), BLIND._replace(name=""), Label("b", FIRST, 500, position=7)),
    ],
)
def test_only_a_blind_answer_counts_in_an_audit(earlier, later, expected):
    assert relabelled(earlier, later) == expected


def test_one_mistake_among_the_surest_guesses_does_not_block_all_the_others():
    confidence = np.linspace(0.999, 0.95, 100)
    guesses, none = np.ones(2000, bool), np.zeros(2000, bool)
    candidates = Candidates(np.linspace(0.999, 0.95, 2000), guesses, guesses, none, none)

    def accepted(mistakes):
        wrong = np.isin(np.arange(100), mistakes)
        return accept(90, Outcomes(confidence, ~wrong, wrong, np.ones(100), 0), candidates).accepted.mean()

    assert binom.cdf(1, 100, 0.1) < 0.001 < 0.05 < binom.cdf(5, 100, 0.1)
    assert (accepted([0]), accepted(range(5))) == (1, 0)


def test_the_shares_of_a_sample_hold_for_the_whole_collection(benchmark, world, monkeypatch):
    monkeypatch.setattr(benchmark, "SAMPLED", 125)  # nearly all of it is audited
    tally = defaultdict(list)
    for seed in range(10):
        benchmark.of_a_sample(world, seed, tally)
    assert min(np.mean(tally[kind]) for kind in ("shares", "recall", "baseline", "summary")) >= 0.9


def test_an_accuracy_allows_for_answers_that_sway_each_other_and_for_what_adapting_gained(benchmark, world):
    user = benchmark.User(world, 0)
    user.truth = user.rng.permutation(user.truth)  # so that the confidences foresee nothing
    user.audit(100)
    predictions = user.session.predictions()
    results, (value, low, high) = predictions.assessment.audit, predictions.estimate.new_images
    exact = binomtest(round(value), 100).proportion_ci()
    assert 1.15 < (high - low) / (100 * (exact.high - exact.low)) < 1.35
    outcomes = results.outcomes(results.guesses, results.guesses)
    plain, adapted = (results.new_images(outcomes, results.truth, np.arange(100), gain) for gain in (0, 0.2))
    assert np.subtract(plain, adapted) == pytest.approx([0, 2, 0])
