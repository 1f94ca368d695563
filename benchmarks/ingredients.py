"""What each ingredient of `auto` is worth: leave it out, train for the same time, and score again.

python benchmarks/ingredients.py cifar10    # about 10 minutes on two cores

Each training has one core. Scores come from the validation split, so this can be used to choose settings.
"""

import argparse
import statistics
from pathlib import Path

from trials import HERE, Record, Trial, labelled_folder

from directcopy.core.config.layers import merge

SEEDS = 3
INSTEAD = {
    "no training": {"steps": 0},
    "UniGrad, which has no predictor": {"loss": "unigrad"},
    "the paper's loss": {"loss": "cosine", "tau": 0},
    "`--method directcopy`: a target network, and the iso loss": {"method": "directcopy"},
    "α = ½": {"loss": "euclidean", "method": "directpred"},
    "F updated after the step": {"set_first": False},
    "`small-grid`: the grid of one layer": {"backbone": "small-grid"},
    "views at full size": {"view_size": 32},
    "AdamW throughout": {"optimizer": "adamw", "lr": 4e-3, "weight_decay": 0.05},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder or a tar file")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--resume", action="store_true", help="keep the trials that are already done")
    args = parser.parse_args()
    record = Record(args.out / "ingredients.json", labelled_folder(args.data, args.out), args.resume)
    shared = {"minutes": args.minutes, "report": False, "stop_on_collapse": False}
    changes = [*({"seed": seed} for seed in range(SEEDS)), *INSTEAD.values()]
    results = record.side_by_side(
        Trial("ingredients", "directcopy", merge(shared, c), "validation") for c in changes
    )
    whole = [result["linear"] for result in results[:SEEDS]]
    print("| instead | steps | linear | change |\n| --- | ---: | ---: | ---: |")
    print(f"| `auto` | {results[0]['steps']} | {', '.join(f'{each:.1f}' for each in whole)} | |")
    for name, result in zip(INSTEAD, results[SEEDS:], strict=True):
        change = result["linear"] - statistics.mean(whole)
        print(f"| {name} | {result['steps']} | {result['linear']:.1f} | {change:+.1f} |")
