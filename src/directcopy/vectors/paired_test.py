"""Whether one encoder beats another by more than the luck of the test set."""

from typing import Any, Literal

import numpy as np
from scipy.special import bdtr

Verdict = Literal["better", "same", "worse"]

SIGNIFICANCE = 0.05


def compare(trained: np.ndarray, start: np.ndarray) -> dict[str, Any]:
    """From which test images each got right: McNemar's exact test, and the gain with its 95% margin."""
    won, lost = int((trained & ~start).sum()), int((start & ~trained).sum())
    p_value = min(1.0, 2 * float(bdtr(min(won, lost), won + lost, 0.5))) if won + lost else 1.0
    difference = trained.astype(float) - start
    return {
        "verdict": "same" if p_value >= SIGNIFICANCE else "better" if won > lost else "worse",
        "gain": round(100 * float(difference.mean()), 2),
        "margin": round(196 * float(difference.std()) / len(difference) ** 0.5, 2),
        "p_value": p_value,
    }
