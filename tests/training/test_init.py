import os
import pickle

import numpy as np
import pytest
import timm
import torch
import torchvision
from forked import Python

import directcopy
from directcopy import InputError
from directcopy.encoder.run_folder import RunFolder


@pytest.fixture(scope="module")
def hub_model():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


def test_no_steps_give_the_pretrained_network_untouched(hub_model, same_weights, shapes, tmp_path):
    encoder = directcopy.train(shapes, tmp_path, init="pretrained", steps=0, report=False, quiet=True)
    assert same_weights(encoder.backbone, hub_model)
    pixels = np.random.default_rng(0).integers(0, 256, (encoder.size, encoder.size, 3), dtype=np.uint8)
    config = hub_model.pretrained_cfg
    x = torchvision.transforms.Normalize(config["mean"], config["std"])(
        torch.tensor(pixels).permute(2, 0, 1) / 255
    )
    np.testing.assert_allclose(
        directcopy.load(tmp_path).embed(pixels), hub_model(x[None]).detach(), atol=1e-4
    )


def test_offline_the_message_says_what_to_download(shapes, tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    process = Python(
        "-m", "directcopy", "train", shapes, "--out", tmp_path / "run", "--init", "pretrained", env=env
    )
    err = process.communicate()[1]
    assert process.returncode == 2
    assert "huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in err
    assert "Traceback" not in err


def test_the_backbone_is_frozen_while_the_projector_warms_up(train_tiny, same_weights, shapes, tmp_path):
    given = train_tiny(shapes, tmp_path / "given", size=24)
    assert same_weights(given, train_tiny(shapes, tmp_path / "frozen", init=tmp_path / "given", frozen=0.9))
    adapted = train_tiny(shapes, tmp_path / "free", init=tmp_path / "given/encoder.safetensors", frozen=0.5)
    assert not same_weights(given, adapted)
    assert adapted.backbone[0][2].running_mean.equal(given.backbone[0][2].running_mean)
    assert same_weights(given, RunFolder(tmp_path / "free").start())
    assert adapted.preprocessing == given.preprocessing


def test_torchvisions_weights_load_and_grey_images_use_them(train_tiny, tmp_path):
    theirs = torchvision.models.resnet18()
    torch.save(theirs.state_dict(), tmp_path / "weights.pth")
    np.save(tmp_path / "grey.npy", np.random.default_rng(0).integers(0, 256, (8, 16, 16), dtype=np.uint8))
    encoder = train_tiny(
        tmp_path / "grey.npy", tmp_path / "run", backbone=None, init=tmp_path / "weights.pth", steps=0
    )
    assert encoder.backbone.conv1.weight.equal(theirs.conv1.weight)
    with pytest.raises(InputError, match="do not fit the backbone tiny"):
        train_tiny(tmp_path / "grey.npy", tmp_path / "other", init=tmp_path / "weights.pth")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_weights_file_runs_no_code(train_tiny, shapes, tmp_path):
    for content in (pickle.dumps(Touches(tmp_path / "ran"), 2), b"", b"some text, and no weights"):
        (tmp_path / "weights.pt").write_bytes(content)
        with pytest.raises(InputError, match="no plain weights"):
            train_tiny(shapes, tmp_path / "run", init=tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


def test_a_transformers_file_loads_at_another_size(train_tiny, shapes, tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "vit.pt")
    theirs = timm.create_model(
        "test_vit", pretrained=True, img_size=32, pretrained_cfg_overlay={"file": str(tmp_path / "vit.pt")}
    )
    ours = train_tiny(
        shapes, tmp_path / "run", backbone="test_vit", init=tmp_path / "vit.pt", size=32, steps=0
    )
    torch.testing.assert_close(ours.backbone.pos_embed, theirs.pos_embed)
    with pytest.raises(InputError, match="its run folder"):
        train_tiny(shapes, tmp_path / "next", init=tmp_path / "run/checkpoint.pt")


def test_a_network_of_fixed_size_trains_at_the_size_asked_for(train_tiny, shapes, tmp_path):
    encoder = train_tiny(shapes, tmp_path, backbone="test_vit", size=32)
    path = shapes / "test/down/0.png"
    np.testing.assert_allclose(directcopy.load(tmp_path).embed(path), encoder.embed(path), atol=1e-6)
