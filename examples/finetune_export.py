"""Fine-tune an export as a classifier, with stock timm and no directcopy.

directcopy export run --format timm --out exported
python examples/finetune_export.py exported labelled/

`labelled/` holds `<class>/<image>`. This is for an encoder of ordinary 8-bit images, colour or grey.

The new last layer is fitted first, to the frozen features, and then the whole network follows at a low rate
(Kumar et al. 2022). Behind a random last layer, the first gradients would wreck a model such as DINOv2.
The stage that does best on a held-out fifth of the images is saved.
"""

import argparse

import timm
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder


def fit_last_layer(model: torch.nn.Module, batches: DataLoader, device: str) -> None:
    """Fit the classifier by logistic regression, with the rest of the network frozen."""
    model.eval()
    with torch.no_grad():
        pairs = [
            (model.forward_head(model.forward_features(x.to(device)), pre_logits=True), y) for x, y in batches
        ]
    features, labels = (torch.cat(part).to(device) for part in zip(*pairs, strict=True))
    layer, penalty = model.get_classifier(), 1e-4 * features.var(0).sum()
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = cross_entropy(layer(features), labels) + penalty * layer.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)


@torch.no_grad()
def accuracy(model: torch.nn.Module, batches: DataLoader, device: str) -> float:
    hits = [model(x.to(device)).argmax(1).cpu() == y for x, y in batches]
    return 100 * torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="the folder that `export --format timm` wrote")
    parser.add_argument("labelled", help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument(
        "--lr", type=float, default=1e-5, help="the peak rate; a CNN can take ten times as much"
    )
    parser.add_argument("--out", default="classifier.pt")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = ImageFolder(args.labelled)
    model = timm.create_model(f"local-dir:{args.export}", pretrained=True, num_classes=len(images.classes))
    model.to(device)

    # The export carries the encoder's size, resizing, mean and std.
    config = timm.data.resolve_model_data_config(model)
    transform, mode = timm.data.create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB"
    images.transform = lambda image: transform(image.convert(mode))
    train, held_out = random_split(images, [0.8, 0.2])
    batches, tests = DataLoader(train, args.batch_size, shuffle=True), DataLoader(held_out, args.batch_size)

    fit_last_layer(model, batches, device)
    best = -1.0

    def keep_if_best(stage: str) -> None:
        """From few labels, the last layer alone may be best. Choosing so flatters its accuracy a little."""
        nonlocal best
        score = accuracy(model, tests, device)
        print(f"{stage}: held-out accuracy {score:.1f}")
        if score > best:
            best, weights = score, {name: value.cpu() for name, value in model.state_dict().items()}
            torch.save({"classes": images.classes, "state_dict": weights}, args.out)

    keep_if_best("last layer alone")

    # The model stays in eval mode, so that batch norm keeps the statistics that the last layer was fitted to.
    optimiser = torch.optim.AdamW(model.parameters(), args.lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, args.lr, max(4, args.epochs * len(batches)))
    for epoch in range(1, args.epochs + 1):
        for x, y in batches:
            optimiser.zero_grad()
            cross_entropy(model(x.to(device)), y.to(device)).backward()
            optimiser.step()
            schedule.step()
        keep_if_best(f"epoch {epoch}")


if __name__ == "__main__":
    main()
