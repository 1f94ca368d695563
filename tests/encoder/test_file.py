import torch
from safetensors import safe_open

from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.file import EXTRA, load_encoder, save_encoder
from directcopy.encoder.networks.backbones import build_backbone


def test_the_file_keeps_the_spec_and_extras_are_passed_over(tmp_path):
    backbone, format = build_backbone("tiny", 3, 16), PixelFormat.plain(3)
    traits = {"pretrained": True, "frozen_dim": 3, "precision": "auto"}
    encoder = Encoder(backbone, "tiny", (16, 12), format, [0.5] * 3, [0.25] * 3, **traits)
    save_encoder(encoder, tmp_path / "file", {f"{EXTRA}w": torch.ones(2)}, {f"{EXTRA}classes": ["a"]})
    loaded = load_encoder(tmp_path / "file")
    assert (loaded.spec, content_key(loaded)) == (encoder.spec, content_key(encoder))
    with safe_open(tmp_path / "file", "pt") as file:
        assert file.get_tensor(f"{EXTRA}w").tolist() == [1, 1]
        assert file.metadata()[f"{EXTRA}classes"] == '["a"]'
