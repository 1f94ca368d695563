"""Which labels look wrong."""

import numpy as np

_FALSE_ALARMS = 0.03  # the share of a class's right labels that may be doubted
_FEWEST_OTHERS = 2  # labels that its class must have besides it
_LEAST_CONFIDENCE = 0.5


def doubted(held_out: np.ndarray, labels: np.ndarray, checkable: np.ndarray) -> np.ndarray:
    """Return, for each label, whether the others speak against it, given their probabilities `held_out`.

    The classifier must favour another class, and that is not enough: it errs too, and most of all on rare
    classes. So the label's probability must also be lower than for nearly all true members of its class.
    Every labelled image counts as such a member as far as its probability says.
    """
    support = held_out[np.arange(len(labels)), labels]
    is_doubted = checkable & (np.bincount(labels)[labels] > _FEWEST_OTHERS)
    is_doubted &= (held_out.argmax(1) != labels) & (held_out.max(1) > _LEAST_CONFIDENCE)
    for at in np.flatnonzero(is_doubted):
        members = held_out[:, labels[at]]
        is_doubted[at] = members[members <= support[at]].sum() < _FALSE_ALARMS * members.sum()
    return is_doubted  # type: ignore[no-any-return]
