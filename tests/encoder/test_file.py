from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from directcopy import Classifier, InputError
from directcopy.core.outputs import Outputs
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.file import linear_layer, load_encoder
from directcopy.encoder.head_file import StoredHead, claim_head, kind_of, load_head, save_head
from directcopy.encoder.networks.backbones import build_backbone

TESTS = Path(__file__).parents[1]


@dataclass
class Counter:
    """A kind of head that the package has never heard of."""

    kind, version = "counter", 1
    width: int
    weight: torch.Tensor

    def stored(self):
        return StoredHead({"width": self.width}, {"weight": self.weight, "none": torch.empty(3, 0)})

    @classmethod
    def from_stored(cls, stored):
        return cls(stored.facts["width"], stored.tensors["weight"])


@pytest.fixture
def saved(tmp_path):
    backbone, format = build_backbone("tiny", 3, 16), PixelFormat.plain(3)
    traits = {"pretrained": True, "frozen_dim": 3, "precision": "auto"}
    encoder = Encoder(backbone, "tiny", (16, 12), format, [0.5] * 3, [0.25] * 3, **traits)
    encoder.adapter = linear_layer(torch.ones(5, encoder.dim), torch.ones(5))
    path = claim_head(outputs := Outputs(), tmp_path / "file.safetensors", "counter")
    save_head(outputs, path, encoder, Counter(77, torch.arange(600.0)))
    return path, encoder


def test_a_new_kind_of_head_is_saved_with_its_encoder(saved):
    path, encoder = saved
    loaded, head = load_encoder(path), load_head(path, Counter)
    assert (loaded.spec, content_key(loaded)) == (encoder.spec, content_key(encoder))
    assert (kind_of(path), head.width, head.weight.tolist()) == ("counter", 77, list(range(600)))
    with pytest.raises(InputError, match="holds a counter"):
        Classifier.load(path)
    with pytest.raises(InputError, match="--overwrite"):
        claim_head(Outputs(), path, "classifier")


def test_one_changed_byte_anywhere_is_refused(saved):
    path, content = saved[0], saved[0].read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    places = [*range(header, len(content), len(content) // 20), len(content) - 1, len(content) - 2500]
    for at in [*places, content.index(b": 77") + 2, content.index(b"0.25") + 2]:
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            load_head(path, Counter), load_encoder(path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("classify/stored/classifier-1", "classifier"),
        ("segment/stored/version-1", "segmenter"),
        ("encoder/stored/format-1/run/encoder", None),
    ],
)
def test_a_file_from_before_checksums_is_refused_if_its_second_half_is_zeros(tmp_path, name, kind):
    path = TESTS / f"{name}.safetensors"
    assert load_encoder(path).dim > 0
    assert kind_of(path) == kind
    content = path.read_bytes()
    (tmp_path / "copy").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match="damaged"):
        load_encoder(tmp_path / "copy")
