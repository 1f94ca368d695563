"""Intervals from labels that are no audit."""

import numpy as np
import pytest
from scipy.stats import binomtest

from directcopy.tasks.classify.estimates import Checked, NoEstimate, from_labels, wilson


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (88, 100)])
def test_wilsons_interval_is_scipys(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson(right / count, count) == pytest.approx(expected, abs=1e-4)


def checked(labels, right, groups=None, confidence=0.9):
    labels = np.array(labels)
    groups = np.arange(len(labels)) if groups is None else groups
    guesses = np.where(right, labels, labels + 1)
    return Checked(labels, guesses, np.full(len(labels), confidence), groups, np.bincount(labels)[labels] > 1)


def test_the_tiles_of_a_file_are_one_observation():
    labels, right = np.arange(240) % 2, np.arange(240) % 10 > 0
    alone = from_labels(checked(labels, right), np.array([0.5, 0.5]), 0.9)
    in_files = from_labels(checked(labels, right, np.arange(240) // 12), np.array([0.5, 0.5]), 0.9)
    assert alone == pytest.approx((90, *(100 * np.array(wilson(0.9, 240)))), abs=0.06)
    assert in_files == pytest.approx((90, *(100 * np.array(wilson(0.9, 20)))), abs=0.06)


def test_even_labels_of_uneven_classes_are_counted_both_ways():
    labels = np.arange(200) // 100
    right = (labels == 0) | (np.arange(200) % 2 == 0)  # all of the large class, and half of the rare one
    found = from_labels(checked(labels, right), np.array([0.95, 0.05]), 0.9)
    assert found.low < 75 < 97.5 < found.high


@pytest.mark.parametrize(
    ("labels", "confidence", "reason"),
    [
        ([0] * 20 + [1] * 20 + list(range(2, 10)), 0.9, "only one label"),
        (list(range(10)) * 20, 0.6, "easier than the others"),
        ([0, 0, 1, 1], 0.9, "too few"),
    ],
)
def test_labels_that_cannot_tell_give_no_figure(labels, confidence, reason):
    shares = np.full(max(labels) + 1, 1 / (max(labels) + 1))
    with pytest.raises(NoEstimate, match=reason):
        from_labels(checked(labels, np.ones(len(labels), bool)), shares, confidence)
