"""Whether one classifier beats another by more than the luck of the test images."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

Verdict = Literal["better", "same", "worse"]

SIGNIFICANCE = 0.05


class Comparison(NamedTuple):
    verdict: Verdict
    gain: float  # in points
    margin: float  # of the gain, at 95%
    p_value: float


def compare(right_after: np.ndarray, right_before: np.ndarray, groups: np.ndarray) -> Comparison:
    """Compare two classifiers by which images each got right. The images of one group are one observation.

    Were the two equally good, each group's net gain would be as likely to have the other sign. The p-value
    counts over all those signs. With one image to a group, that is McNemar's exact test.
    """
    differences, members = right_after.astype(int) - right_before, np.unique(groups, return_inverse=True)[1]
    gains, gain = np.bincount(members, differences).astype(int), float(differences.mean())
    chances = np.ones(1)  # of each total that the gains of more than one image could add to the losing side
    for size in np.abs(gains[np.abs(gains) > 1]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    losing, singles = min(gains[gains > 0].sum(), -gains[gains < 0].sum()), int((np.abs(gains) == 1).sum())
    room = losing - np.arange(min(len(chances), losing + 1))
    p_value = min(1.0, 2 * float(chances[: len(room)] @ bdtr(room.clip(max=singles), singles, 0.5)))
    margin = 1.0
    if (count := len(gains)) > 1:
        error = np.std(gains - gain * np.bincount(members), ddof=1) * count**0.5 / len(members)
        margin = min(margin, float(stdtrit(count - 1, 1 - SIGNIFICANCE / 2) * error))
    verdict: Verdict = "same" if p_value >= SIGNIFICANCE else "better" if gain > 0 else "worse"
    return Comparison(verdict, round(100 * gain, 2), round(100 * margin, 2), p_value)
