"""What each ingredient of `auto` is worth: leave it out, train for the same time, and score again.

python benchmarks/ingredients.py cifar10    # about 15 minutes on two cores

Each training has one core. Scores come from the validation split, so this can be used to choose settings.
"""

import argparse
import statistics
from pathlib import Path

from trials import HERE, Record, Trial, labelled_folder

SEEDS = 3
INSTEAD = {
    "DirectCopy's own predictor and loss": {"method": "directcopy", "loss": "cosine"},
    "DirectCopy's own predictor, IsoLoss": {"method": "directcopy"},
    "F updated after the step": {"set_first": False},
    "a moving-average target": {"tau": 0.95},
    "no batch norm on the output": {"output_norm": False},
    "the network `small`, which has no grid": {"backbone": "small"},
    "views at full size": {"view_size": 32},
    "two views": {"views": 2},
    "one pass for each view": {"joint_views": False},
    "AdamW for the first layer": {"optimizer": "muon"},
    "AdamW throughout": {"optimizer": "adamw", "lr": 4e-3, "weight_decay": 0.05},
    "a constant learning rate": {"schedule": "constant"},
    "batches of 256": {"batch_size": 256},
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
        Trial("ingredients", "directcopy", shared | c, "validation") for c in changes
    )
    whole = [result["linear"] for result in results[:SEEDS]]
    print("| instead | steps | linear | change |\n| --- | ---: | ---: | ---: |")
    print(f"| `auto` | {results[0]['steps']} | {', '.join(f'{each:.1f}' for each in whole)} | |")
    for name, result in zip(INSTEAD, results[SEEDS:], strict=True):
        change = result["linear"] - statistics.mean(whole)
        print(f"| {name} | {result['steps']} | {result['linear']:.1f} | {change:+.1f} |")
