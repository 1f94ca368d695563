"""Fine-tune an export as a classifier, with stock timm and no directcopy.

directcopy export run --format timm --out exported
python examples/finetune_export.py exported labelled/

`labelled/` holds `<class>/<image>`. This is for an encoder of ordinary 8-bit images, colour or grey.
"""

import argparse

import timm
import torch
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="the folder that `export --format timm` wrote")
    parser.add_argument("labelled", help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--lr", type=float, default=3e-4)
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
    batches = DataLoader(train, min(args.batch_size, len(train)), shuffle=True, drop_last=True)

    optimiser = torch.optim.AdamW(model.parameters(), args.lr)
    for epoch in range(1, args.epochs + 1):
        model.train()
        for x, y in batches:
            loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            hits = [
                model(x.to(device)).argmax(1).cpu() == y for x, y in DataLoader(held_out, args.batch_size)
            ]
        print(f"epoch {epoch}: held-out accuracy {100 * torch.cat(hits).float().mean():.1f}")
    torch.save({"classes": images.classes, "state_dict": model.cpu().state_dict()}, args.out)


if __name__ == "__main__":
    main()
