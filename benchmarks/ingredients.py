"""What each ingredient of `auto` is worth: leave it out, train for the same time, and score again.

python benchmarks/ingredients.py cifar10    # about 10 minutes on two cores

Each training has one core. Scores come from the validation split, so this can be used to choose settings.

That split has 10,000 training images, and each half is scored by a probe fitted on the other. With `--minutes
0.5`, `auto` takes 235 steps and scores 64.3, 64.7 and 64.0 for three seeds. Changes under a point are noise:

    no training                                          −8.4
    the paper's loss                                     −5.0
    views at full size (53 steps)                        −4.1
    F updated after the step                             −2.9
    AdamW throughout                                     −2.9
    small-grid: the grid of one layer                    −1.6
    --method directcopy: a target network, the iso loss  −1.3
    UniGrad, which has no predictor                      +0.4

The next ideas do not pay. Short runs took 500 steps on one core, where `auto` scores 67.5. Long runs took ten
minutes on Zen 5, with a probe fitted on 40,000 training images, where it scores 81.5. Each change is a mean
over three seeds, or is for seed 0 if starred:

                                                         short   long
    α = ½                                                 +0.1   −0.4*
    weights averaged over the last steps                   0.0   −0.1
    the same at a constant learning rate                  +0.1
    8 views of 12 pixels, in batches of 56                −0.6   −1.0*
    16 views of a quarter of the image, as in EMP-SSL     −1.1
    features averaged over 14 patches, as in EMP-SSL             +0.2
    features averaged with the mirror image's                    +0.5

The patches take over four times the arithmetic to embed. With the mirror image, the encoder can no longer
tell b from d: accuracy on digits and their mirror images falls from 98% to 52%.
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
