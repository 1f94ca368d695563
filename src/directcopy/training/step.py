"""One training step, the same for every method."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from directcopy.augment.views import make_views
from directcopy.config.schema import Settings
from directcopy.encoder.encoder import Encoder
from directcopy.nn.backbones import feature_width, trained_part
from directcopy.nn.global_norm import global_batch_norm
from directcopy.nn.siamese import Siamese
from directcopy.nn.winograd import fast_convolutions
from directcopy.optim import schedules
from directcopy.optim.optimiser import Optimiser
from directcopy.runtime.device import autocast, pick_precision
from directcopy.training.batches import Chunk


class Learner:
    """Trains `encoder` in place."""

    def __init__(self, encoder: Encoder, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.precision = pick_precision(device, settings.precision)
        backbone = trained_part(encoder.backbone)
        width = feature_width(backbone, encoder.name, encoder.channels, encoder.size)
        self.model = Siamese(backbone, width, settings).to(device).train()
        self.encoder = encoder.to(device)
        self.optimiser = Optimiser(self.model, backbone, settings, self.precision)
        self.loss_of: Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]] = self.forward  # or compiled
        self.compiling = False  # whether the last step went on that, and so says nothing of the speed
        self.frozen: bool | None = None

    def views(self, images: Tensor, draws: Tensor) -> Tensor:
        s = self.settings
        return self.encoder.standardise(
            make_views(images, draws, s.augment, s.view_size, self.encoder.format.rgb)
        )

    def forward(self, images: Tensor, draws: Tensor, set_first: bool) -> tuple[Tensor, Tensor]:
        views = self.views(images, draws)
        with autocast(self.device, self.precision), fast_convolutions(self.device, self.precision):
            return self.model(views, set_first)  # type: ignore[no-any-return]

    def step(self, batch: list[Chunk], spent: float) -> tuple[Tensor, Tensor]:
        """Learn from a batch, with `spent` of the budget gone. Returns this process's loss and outputs."""
        s = self.settings
        self._freeze(spent < s.frozen)
        losses: list[Tensor] = []
        outputs: list[Tensor] = []
        for chunk in batch:
            with global_batch_norm():
                loss, z = self.loss_of(chunk.images, chunk.draws, s.set_first and not outputs)
            self.optimiser.backward(loss * chunk.share)
            losses.append(loss.detach() * chunk.share)
            outputs.append(z)
        self.optimiser.step(spent)
        z = torch.cat(outputs, dim=1)
        if not s.set_first:
            self.model.correlation.update(z)
        self.model.update_target(schedules.tau(s, spent))
        return torch.stack(losses).sum(), z

    def _freeze(self, frozen: bool) -> None:
        """Hold the backbone still, batch-norm statistics and all, or let it go."""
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
