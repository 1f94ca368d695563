"""Train with lightly's dataset, transforms, heads and losses, and save the encoder in our format.

python benchmarks/peer.py cifar10/train run '{"method": "simclr", "backbone": "resnet18", "minutes": 1}'

It is a plain loop without Lightning, and is given channels-last and the same precision as ours.
"""

import copy
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from lightly import transforms
from lightly.data import LightlyDataset
from lightly.loss import NegativeCosineSimilarity, NTXentLoss
from lightly.models.modules import heads
from lightly.models.utils import deactivate_requires_grad, update_momentum
from lightly.transforms.multi_view_transform import MultiViewTransform
from lightly.transforms.utils import IMAGENET_NORMALIZE
from torch import Tensor, nn

from directcopy.core.device import autocast, pick_device, pick_precision
from directcopy.encoder.networks.backbones import build_backbone, feature_width, trained_part

WARMUP = 0.05


@dataclass(frozen=True)
class Setting:
    method: str
    backbone: str
    minutes: float
    optimizer: str = "sgd"
    lr: float = 0.06
    batch_size: int = 64
    size: int = 32
    view_size: int = 32
    temperature: float = 0.5
    workers: int = 0
    threads: int | None = None
    seed: int = 0
    device: str = "auto"


def transform_for(s: Setting) -> MultiViewTransform:
    """As lightly advises for small images: no blur, and half of SimCLR's colour jitter."""
    shared = {"input_size": s.view_size, "gaussian_blur": 0, "min_scale": 0.2}
    if s.method == "byol":
        return transforms.BYOLTransform(
            transforms.BYOLView1Transform(**shared), transforms.BYOLView2Transform(**shared)
        )
    if s.method == "simsiam":
        return transforms.SimSiamTransform(**shared)
    return transforms.SimCLRTransform(**shared, cj_strength=0.5)


class Model(nn.Module):
    def __init__(self, backbone: nn.Module, s: Setting) -> None:
        super().__init__()
        self.method, trained = s.method, trained_part(backbone)
        width = feature_width(trained, s.backbone, 3, s.view_size)
        self.criterion = NTXentLoss(s.temperature) if s.method == "simclr" else NegativeCosineSimilarity()
        if s.method == "byol":
            self.online = nn.Sequential(trained, heads.BYOLProjectionHead(width, 1024, 256))
            self.predictor = heads.BYOLPredictionHead(256, 1024, 256)
            self.target = copy.deepcopy(self.online)
            deactivate_requires_grad(self.target)
        elif s.method == "simsiam":
            self.online = nn.Sequential(trained, heads.SimSiamProjectionHead(width, 512, 128))
            self.predictor = heads.SimSiamPredictionHead(128, 64, 128)
        else:
            self.online = nn.Sequential(trained, heads.SimCLRProjectionHead(width, 512, 128))

    def forward(self, views: list[Tensor]) -> Tensor:
        z = [self.online(x) for x in views]
        if self.method == "simclr":
            return self.criterion(*z)
        if self.method == "byol":
            update_momentum(self.online, self.target, 0.99)
            targets = [self.target(x) for x in views]
        else:
            targets = [each.detach() for each in z]
        return sum(self.criterion(self.predictor(a), b) for a, b in zip(z, targets[::-1], strict=True)) / 2


def endless_views(data: str, s: Setting, device: torch.device) -> Iterator[list[Tensor]]:
    loader = torch.utils.data.DataLoader(
        LightlyDataset(data, transform=transform_for(s)),
        s.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=s.workers,
        persistent_workers=s.workers > 0,
        pin_memory=device.type == "cuda",
    )
    while True:
        for views, *_ in loader:
            yield [x.to(device, memory_format=torch.channels_last, non_blocking=True) for x in views]


def train(data: str, backbone: nn.Module, s: Setting) -> dict[str, float]:
    device = pick_device(s.device)
    precision, model = pick_precision(device), Model(backbone, s)
    model.to(device, memory_format=torch.channels_last)
    learned = [p for p in model.parameters() if p.requires_grad]
    if s.optimizer == "sgd":
        optimiser = torch.optim.SGD(learned, s.lr, momentum=0.9, weight_decay=5e-4, fused=True)
    else:
        optimiser = torch.optim.AdamW(learned, s.lr, weight_decay=0.05, fused=True)
    scaler = torch.amp.GradScaler(enabled=precision == torch.float16)
    batches = endless_views(data, s, device)
    views, steps, began = next(batches), 0, time.monotonic()
    while (spent := (time.monotonic() - began) / (60 * s.minutes)) < 1:
        decay = (1 + math.cos(math.pi * max(0, spent - WARMUP) / (1 - WARMUP))) / 2
        optimiser.param_groups[0]["lr"] = s.lr * min(spent / WARMUP, decay)
        with autocast(device, precision):
            loss = model(views)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        views, steps = next(batches), steps + 1
    return {"steps": steps, "images_per_second": round(steps * s.batch_size / (time.monotonic() - began), 1)}


def save(backbone: nn.Module, s: Setting, run: Path) -> None:
    # Imported late, so that our libraries add nothing to lightly's memory while it trains.
    from directcopy.data import PixelFormat
    from directcopy.encoder.encoder import Encoder
    from directcopy.encoder.file import save_encoder

    encoder = Encoder(backbone.cpu(), s.backbone, s.size, PixelFormat.plain(3), **IMAGENET_NORMALIZE)
    run.mkdir(parents=True, exist_ok=True)
    save_encoder(encoder, run / "encoder.safetensors")


if __name__ == "__main__":
    data, out, setting = sys.argv[1], Path(sys.argv[2]), Setting(**json.loads(sys.argv[3]))
    if setting.threads:
        torch.set_num_threads(setting.threads)
    torch.manual_seed(setting.seed)
    network = build_backbone(setting.backbone, 3, setting.size)
    summary = train(data, network, setting)
    save(network, setting, out)
    print(json.dumps(summary))
