"""A plain PyTorch SimSiam loop, with DirectCopy in place of the learned predictor.

python examples/simsiam_loop.py --steps 300

Only the three marked lines are DirectCopy's. The images are scikit-learn's digits, so nothing is downloaded.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from torch import Tensor, nn
from torch.nn import functional

from directcopy import DirectCopy

WIDTH = 64


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def view(images: Tensor) -> Tensor:
    """Each image shifted, scaled and sheared a little, in its own way, with some noise."""
    affine = torch.eye(2, 3) + 0.4 * (torch.rand(len(images), 2, 3) - 0.5)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False) + 0.1 * torch.randn_like(images)


@torch.no_grad()
def accuracy(backbone: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Of the nearest neighbour among the first 50 images, in percent. Only this sees labels."""
    features = backbone.eval()(images)
    backbone.train()
    knn = KNeighborsClassifier(1, metric="cosine").fit(features[:50], labels[:50])
    return 100 * knn.score(features[50:], labels[50:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)
    backbone = nn.Sequential(
        block(1, 16, 1), block(16, 32, 2), block(32, WIDTH, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    projector = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH, affine=False))
    network = nn.Sequential(backbone, projector)
    predictor = DirectCopy(WIDTH)  # 1. It has nothing for the optimiser to train.
    optimiser = torch.optim.SGD(network.parameters(), lr=0.3, momentum=0.9, weight_decay=5e-4)

    print(f"accuracy before: {accuracy(backbone, images, labels):.1f}")
    for _ in range(steps):
        batch = images[torch.randint(len(images), (128,))]
        z1, z2 = network(view(batch)), network(view(batch))
        p1, p2 = predictor(z1), predictor(z2)  # 2. Call it like any predictor.
        agreement = functional.cosine_similarity(p1, z2.detach()) + functional.cosine_similarity(
            p2, z1.detach()
        )
        loss = -agreement.mean() / 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        predictor.update(z1, z2)  # 3. Set its weight from the outputs' correlation.
    print(f"accuracy after: {accuracy(backbone, images, labels):.1f}")


if __name__ == "__main__":
    main()
