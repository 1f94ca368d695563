import gc
import json
import os
import tarfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import directcopy
from directcopy.cli import main
from directcopy.tasks.evaluate.few_labels import DRAWS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


# torch leaves a million objects, and a full collection visits them all. Only the young ones are collected.
gc.set_threshold(20_000, 10, 1000)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests never touch the user's pixel cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIRECTCOPY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_planned_training():
    """`adapt` trains its networks only where a test gives `steps`, or lowers this limit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("directcopy.adapting.plan._LEAST_TRAINING_MINUTES", np.inf)
        yield


@pytest.fixture(autouse=True, scope="session")
def two_draws():
    """Every evaluation and report fits a classifier for each draw of labels, and few tests read those."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("directcopy.tasks.evaluate.few_labels.DRAWS", 2)
        yield


@pytest.fixture
def all_draws(monkeypatch):
    monkeypatch.setattr("directcopy.tasks.evaluate.few_labels.DRAWS", DRAWS)


@pytest.fixture(scope="session")
def shared_data():
    if "DIRECTCOPY_TEST_DATA" not in os.environ:
        pytest.skip("DIRECTCOPY_TEST_DATA does not name the folder of real test images")
    return Path(os.environ["DIRECTCOPY_TEST_DATA"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one message of a command that refused its input."""
        assert self.status == 2, self.err
        assert self.out == ""
        assert self.err.count("error: ") == 1
        return self.err[self.err.index("error: ") :]


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """`{train,test}/{across,down}/*.png`: 64 + 32 noisy stripes of 16 pixels. Read-only by agreement."""
    folder, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for split, count in (("train", 32), ("test", 16)):
        for name in ("across", "down"):
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                wave = np.sin(np.arange(16) * rng.uniform(0.5, 1.5) + rng.uniform(0, 6))[:, None, None]
                pixels = rng.uniform(80, 170, 3) + 50 * wave + rng.normal(0, 12, (16, 16, 3))
                pixels = pixels if name == "across" else pixels.transpose(1, 0, 2)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                    folder / split / name / f"{index}.png"
                )
    return folder


@pytest.fixture(scope="session")
def train_tiny():
    """`directcopy.train` at a size that takes a moment."""

    def train(data, out, **settings):
        budget = {} if {"epochs", "minutes"} & settings.keys() else {"steps": 4}
        small = {"backbone": "tiny", "batch_size": 16, "projector_hidden": 32, "projector_dim": 16}
        return directcopy.train(data, out, **{"quiet": True, "report": False, **small, **budget, **settings})

    return train


@pytest.fixture(scope="session")
def same_weights():
    def same(first, second):
        a, b = first.state_dict(), second.state_dict()
        return a.keys() == b.keys() and all(a[key].equal(b[key]) for key in a)

    return same


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch of DATA that went through a network."""
    from directcopy.encoder.embedding import loop

    sizes, encode = [], loop.encode
    monkeypatch.setattr(loop, "encode", lambda encoder, x: sizes.append(len(x)) or encode(encoder, x))
    return sizes


@pytest.fixture(scope="session")
def dinov2():
    """Its name, once its weights are on this machine."""
    from directcopy.encoder.pretrained import DINOV2, NoWeights, fetch

    try:
        fetch(DINOV2)
    except NoWeights as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    return DINOV2


@pytest.fixture(scope="session")
def unpack(shared_data, tmp_path_factory):
    """The first `count` training images of each class of a real collection, as `<class>/<image>`."""

    def some(name, count):
        folder, taken = tmp_path_factory.mktemp(name), Counter()
        with tarfile.open(next((shared_data / "collections").glob(f"{name}.tar*"))) as archive:
            for member in archive:
                parts = Path(member.name).parts
                if member.isfile() and parts[-3:-2] == ("train",) and taken[parts[-2]] < count:
                    taken[parts[-2]] += 1
                    (folder / parts[-2]).mkdir(exist_ok=True)
                    (folder / parts[-2] / parts[-1]).write_bytes(archive.extractfile(member).read())
        return folder

    return some


@pytest.fixture(scope="session")
def tinted(tmp_path_factory):
    """`{train,test}/{red,green,blue}/*.png`: 150 + 60 textures of 32 pixels. Read-only by agreement."""
    folder, rng = tmp_path_factory.mktemp("tinted"), np.random.default_rng(0)
    for split, count in (("train", 50), ("test", 20)):
        for name, tint in zip(("red", "green", "blue"), 0.5 + 0.5 * np.eye(3), strict=True):
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                coarse = Image.fromarray((rng.uniform(60, 250, (6, 6, 1)) * tint).astype(np.uint8))
                coarse.resize((32, 32), Image.Resampling.BICUBIC).save(
                    folder / split / name / f"{index:02}.png"
                )
    return folder


@pytest.fixture(scope="session")
def tinted_run(tinted, tmp_path_factory):
    """An untrained network, which tells those classes apart by their colour."""
    folder = tmp_path_factory.mktemp("tinted_run") / "run"
    directcopy.train(
        tinted, folder, backbone="tiny", steps=0, frozen_statistics=True, report=False, quiet=True
    )
    return folder


@pytest.fixture
def learning(shapes):
    """A small `Learner` and its `Batches`."""
    import torch

    from directcopy.core.config.layers import request
    from directcopy.core.process_group import ProcessGroup
    from directcopy.data import PixelFormat, load_pixels, open_collection
    from directcopy.encoder.encoder import Encoder
    from directcopy.encoder.networks.backbones import build_backbone
    from directcopy.training.batches import Batches
    from directcopy.training.step import Learner

    RGB = PixelFormat.plain(3)
    pixels = load_pixels(open_collection(shapes).training(), 16, RGB)

    def make(device="cpu", network="tiny", **flags):
        torch.manual_seed(0)
        small = {
            "stored_size": 16,
            "view_size": 16,
            "batch_size": 24,
            "projector_dim": 16,
            "precision": "float32",
            "steps": 9,
        }
        s, device = request(None, small | {"backbone": network} | flags).settings, torch.device(device)
        encoder = Encoder(build_backbone(network, 3, 16), network, 16, RGB, [0.5] * 3, [0.25] * 3)
        return Learner(encoder, s, device), Batches(pixels, s, device, ProcessGroup())

    return make
