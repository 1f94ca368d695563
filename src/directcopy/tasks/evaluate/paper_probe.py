"""The authors' linear probe. It keeps its best *test* accuracy, so it serves only to compare with them."""

import torch
from torch import Tensor

from directcopy.tasks.evaluate.scores import percent
from directcopy.tasks.evaluate.splits import Split

EPOCHS, BATCH, LR, WEIGHT_DECAY = 50, 128, 3e-4, 1e-3


@torch.enable_grad()
def best_test_accuracy(x: Tensor, y: Tensor, split: Split) -> float:
    std, mean = torch.std_mean(x[split.known], dim=0, correction=0)
    known, test = ((x[rows] - mean) / std.where(std > 0, 1) for rows in (split.known, split.test))
    labels, best = y[split.known], 0.0
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layer = torch.nn.Linear(x.shape[1], int(y.max()) + 1).to(x.device)
        adam = torch.optim.Adam(layer.parameters(), LR, weight_decay=WEIGHT_DECAY)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(known)).to(x.device).split(BATCH):
                adam.zero_grad()
                torch.nn.functional.cross_entropy(layer(known[rows]), labels[rows]).backward()
                adam.step()
            best = max(best, percent(layer(test).argmax(1) == y[split.test]))
    return best
