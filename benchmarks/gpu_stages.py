"""The short stages of `gpu.py`. Each runs as a `Job`, and begins anew if it was cut short."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from step import RECIPES, measure, predictor_against_eigh
from trials import HERE

import directcopy
from directcopy.core.device import autocast
from directcopy.encoder import pretrained
from directcopy.encoder.encoder import runner_of
from directcopy.encoder.run_folder import RunFolder

TINY = {"backbone": "tiny", "size": 16, "batch_size": 16, "stop_on_collapse": False}
_ADAPTED_IMAGES = {"train": 5000, "test": 2000}

Keep = Callable[..., None]


class Bench(NamedTuple):
    data: Path  # with train/<class>/ and test/<class>/
    out: Path
    device: torch.device
    tiny: bool
    cuda_graph: bool
    digits: bool  # whether the data is the demo's

    @property
    def settings(self) -> dict[str, Any]:
        shared = {"device": str(self.device), "report": False, "cuda_graph": self.cuda_graph}
        return shared | (TINY if self.tiny else {})


def auto(keep: Keep, bench: Bench) -> None:
    run, began = RunFolder(bench.out / "auto"), time.monotonic()
    own = {"minutes": 0.005 if bench.tiny else 1, "augment": "symbols" if bench.digits else None}
    directcopy.train(bench.data, run.path, overwrite=True, **bench.settings, **own)
    whole, s = time.monotonic() - began, run.settings()
    keep(
        backbone=s.backbone, batch_size=s.batch_size, whole_seconds=round(whole, 1), **run.about()["summary"]
    )
    found = directcopy.evaluate(run.path, bench.data, device=str(bench.device))
    keep(linear=found.trained.linear, knn=found.trained.knn, start=found.start.linear)


def adapt(keep: Keep, bench: Bench) -> None:
    """Against frozen DINOv2-S in `transformers`, in the same precision and with a worker for each core.

    Without the published weights, both get the same random ones: the times hold, and nothing is scored.
    """
    from adapt import accuracies

    size, on = 28 if bench.tiny else 224, {"device": str(bench.device), "quiet": True}
    with tempfile.TemporaryDirectory(dir=bench.out) as name:
        scratch = Path(name)
        model, real = _peer(scratch / "models" / pretrained.DINOV2)
        os.environ["DIRECTCOPY_CACHE"] = name  # it holds those weights, and no vector
        keep(weights="published" if real else "random, since the published ones are not on this machine")
        images = _sample(bench.data, scratch / "images")
        asked = {"from_": pretrained.DINOV2, "size": size, "steps": 0 if bench.tiny else None}
        seconds, encoder = _timed(lambda: directcopy.adapt(images, **asked, **on))
        keep(adapt_seconds=round(seconds, 1), adapted=encoder.adapter is not None)

        os.environ["DIRECTCOPY_CACHE"] = str(scratch / "empty")
        seconds, ours = _timed(lambda: directcopy.embed(encoder, images, **on))
        runner = runner_of(encoder)
        keep(images=len(ours), precision=runner.name, embed_images_per_second=round(len(ours) / seconds, 1))
        precision = torch.float32 if runner.dtype == torch.int8 else runner.dtype
        embed = partial(_peer_vectors, model.to(bench.device), size, precision)
        files = [images / path for path in ours.paths]
        embed(files[:2])  # ours is warm from adapting
        seconds, theirs = _timed(lambda: embed(files))
        keep(peer_images_per_second=round(len(files) / seconds, 1))
        if real:
            truth = np.array(ours.labels), np.array(ours.splits) == "train"
            keep(accuracy=accuracies(ours.vectors, encoder.spec.block_starts, *truth))
            keep(peer_accuracy=accuracies(theirs, (), *truth))


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def _sample(data: Path, folder: Path) -> Path:
    for split, most in _ADAPTED_IMAGES.items():
        files = sorted(data.glob(f"{split}/*/*"))
        for row in np.random.default_rng(0).permutation(len(files))[:most]:
            (copy := folder / files[row].relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(files[row].read_bytes())
    return folder


def _peer(folder: Path) -> tuple[Any, bool]:
    """DINOv2-S, and whether its weights are the published ones. It leaves them in `folder`."""
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    try:
        weights = pretrained.fetch(pretrained.DINOV2)
    except pretrained.NoWeights:
        torch.manual_seed(0)
        model = Dinov2Model(config).eval()
        model.save_pretrained(folder)
        return model, False
    config.save_pretrained(folder)
    (folder / "model.safetensors").symlink_to(weights.resolve())
    return Dinov2Model.from_pretrained(folder).eval(), True


@torch.inference_mode()
def _peer_vectors(model: Any, size: int, precision: torch.dtype, files: list[Path]) -> np.ndarray:
    on_gpu = model.device.type == "cuda"
    workers = min(cpu_count(), len(files) // 128) if on_gpu else 0
    loader = torch.utils.data.DataLoader(
        files,
        128,
        num_workers=workers,
        collate_fn=partial(_peer_pixels, size),
        pin_memory=on_gpu,
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,  # as in a script
    )
    with autocast(model.device, precision):
        rows = [model(pixels.to(model.device, non_blocking=on_gpu)).pooler_output for pixels in loader]
    return torch.cat(rows).float().cpu().numpy()


def _peer_pixels(size: int, files: list[Path]) -> torch.Tensor:
    """As the model's own preprocessor_config.json has it."""
    from transformers import BitImageProcessor

    processor = BitImageProcessor(
        size={"shortest_edge": size * 256 // 224},
        crop_size={"height": size, "width": size},
        image_mean=(0.485, 0.456, 0.406),
        image_std=(0.229, 0.224, 0.225),
    )
    return processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt").pixel_values


def tests(keep: Keep, bench: Bench) -> None:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests" / "gpu"]
    if bench.tiny:
        command += ["-k", "takes_the_cpus_steps and not compile"]
    elif find_spec("xdist"):
        command += ["--numprocesses", "auto", "--maxprocesses", "8"]
    subprocess.run(command, env=os.environ | {"DIRECTCOPY_TEST_DEVICE": str(bench.device)}, check=True)
    keep(passed=True)


def step(keep: Keep, bench: Bench) -> None:
    for name, (flags, rounds) in RECIPES.items():
        flags, rounds = (flags | TINY, 1) if bench.tiny else (flags, max(rounds, 10))
        keep(**{name: measure(str(bench.data / "train"), name, flags, rounds, bench.device)})
    if bench.device.type != "mps":  # which has none
        keep(eigh=predictor_against_eigh(bench.device, 32 if bench.tiny else 2048))
