"""One training step, the same for every method."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from directcopy.core.config.schema import Settings
from directcopy.core.device import autocast, lay_out, memory_format, pick_precision
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.networks.backbones import feature_width, random_backbone, trained_part
from directcopy.encoder.networks.winograd import fast_convolutions
from directcopy.method.siamese import Siamese
from directcopy.method.views.batch import make_views
from directcopy.training.batches import Chunk
from directcopy.training.global_norm import global_batch_norm
from directcopy.training.optim import schedules
from directcopy.training.optim.optimiser import Optimiser


class Learner:
    """Trains `encoder` in place."""

    def __init__(self, encoder: Encoder, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.precision = pick_precision(device, settings.precision)
        backbone = trained_part(encoder.backbone)
        width = feature_width(backbone, encoder.name, encoder.channels, encoder.size)
        random_target = settings.own_target and settings.averaged and settings.from_scratch
        second = trained_part(random_backbone(settings, encoder.channels)) if random_target else None
        self.model = Siamese(backbone, width, settings, second).to(device).train()
        lay_out(self.model)
        self.encoder = encoder.to(device)
        self.optimiser = Optimiser(self.model, backbone, settings, self.precision)
        self.compiled: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None  # `outputs`
        self.frozen: bool | None = None

    def views(self, images: Tensor, draws: Tensor) -> Tensor:
        s = self.settings
        return self.encoder.standardise(
            make_views(images, draws, s.augment, s.view_size, self.encoder.format.rgb)
        )

    def outputs(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Return z and t. Nearly all the work is here, and nothing that varies by step or waits for a GPU."""
        views = self.views(images, draws)
        with autocast(self.device, self.precision), fast_convolutions(self.device, self.precision):
            return self.model(views)  # type: ignore[no-any-return]

    def step(self, batch: list[Chunk], spent: float) -> tuple[Tensor, Tensor]:
        """Learn from a batch, with `spent` of the budget gone. Returns this process's loss and outputs."""
        s = self.settings
        self._freeze(spent < s.frozen)
        networks = self.outputs if self.frozen or not self.compiled else self.compiled
        losses: list[Tensor] = []
        outputs: list[Tensor] = []
        for chunk in batch:
            with global_batch_norm():
                z, t = networks(chunk.images, chunk.draws)
                loss, z = self.model.loss(z, t, s.set_first and not outputs)
            self.optimiser.backward(loss * (chunk.share * (s.views if s.sum_views else 1)))
            losses.append(loss.detach() * chunk.share)
            outputs.append(z)
        self.optimiser.step(spent)
        z = torch.cat(outputs, dim=1)
        if not s.set_first:
            self.model.correlation.update(z)
        self.model.update_target(schedules.tau(s, spent))
        return torch.stack(losses).sum(), z

    def rehearse(self, batch: list[Chunk], steps: int = 1) -> None:
        """Take steps and take them back. What a first step compiles, tunes or fails at happens here."""
        before = copy.deepcopy(self.state_dict())
        try:
            for _ in range(steps):
                self.step(batch, 1)
        finally:
            self.model.zero_grad()
            self.load_state_dict(before)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[list[Chunk]]) -> None:
        """Set the backbone's batch-norm statistics to those of these batches' views, and no weight.

        Random weights come with a mean of 0 and a variance of 1, and any step at all corrects those. That is
        worth several points of accuracy, which would pass for learning.
        """
        online = self.model.online
        momenta = {m: m.momentum for m in online.backbone.modules() if isinstance(m, _BatchNorm)}
        chunks = (chunk for batch in batches for chunk in batch) if momenta else ()
        for count, chunk in enumerate(chunks, 1):
            for layer in momenta:
                layer.momentum = 1 / count  # the plain mean over the chunks
            views = self.views(chunk.images, chunk.draws).flatten(0, 1)
            with global_batch_norm(), autocast(self.device, self.precision):
                online.backbone(views.contiguous(memory_format=memory_format(self.device)))
        for layer, momentum in momenta.items():
            layer.momentum = momentum

    def _freeze(self, frozen: bool) -> None:
        """Hold the backbone still, batch-norm statistics and all, or let it learn."""
        if frozen != self.frozen:
            self.frozen = frozen
            self.model.online.backbone.requires_grad_(not frozen)
            for branch in filter(None, (self.model.online, self.model.target)):
                branch.backbone.train(not (frozen or self.settings.frozen_statistics))

    def state_dict(self) -> dict[str, Any]:
        random = {"cpu": torch.get_rng_state()}  # for backbones with dropout; views have their own stream
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        return {"model": self.model.state_dict(), "optimiser": self.optimiser.state_dict(), "random": random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["random"]["cpu"])
        if self.device.type == "cuda" and "cuda" in state["random"]:
            torch.cuda.set_rng_state(state["random"]["cuda"], self.device)
