"""What each study varies. It imports nothing slow, so that `--help` stays quick."""

from typing import Any

PAPER_SEEDS = 5
PAPER_EPOCHS = (100, 300, 500)

# Study -> name of a setting -> what it changes in the recipe. The paper names the things that its
# ablations vary; the values here lie around its own.
STUDIES: dict[str, dict[str, dict[str, Any]]] = {
    "methods": {
        "directcopy": {"method": "directcopy"},
        "directpred": {"method": "directpred"},
        "directpred-freq5": {"method": "directpred", "freq": 5},
        "linear": {"method": "linear"},
        "byol": {"method": "byol"},
    },
    "eps": {f"eps={eps:g}": {"eps": eps} for eps in (0.0, 0.1, 0.3, 1.0, 3.0)},
    "norm": {f"norm={norm}": {"norm": norm} for norm in ("spectral", "frobenius", "none")},
    "weight-decay": {f"weight-decay={eta:g}": {"weight_decay": eta} for eta in (0.0, 4e-4, 4e-3, 4e-2)},
    "alpha": {f"alpha={alpha:g}": {"method": "directset", "alpha": alpha} for alpha in (0.25, 0.5, 1.0, 2.0)},
}
