import numpy as np
import pytest
import torch
from PIL import Image

import directcopy
from directcopy import InputError
from directcopy.core.config.layers import Request
from directcopy.encoder import pretrained
from directcopy.encoder.networks.winograd import frozen_convolutions
from directcopy.training.plan import Facts, plan
from directcopy.training.start import InitialWeights


@pytest.mark.parametrize("size", [224, 98])
def test_dinov2_is_that_of_transformers(dinov2, size):
    from transformers import Dinov2Model

    coarse = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    pixels = np.asarray(Image.fromarray(coarse).resize((size, size)))
    x = (torch.tensor(pixels) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        theirs = Dinov2Model.from_pretrained(dinov2)(x.permute(2, 0, 1)[None]).pooler_output
    ours = directcopy.load(dinov2) if size == 224 else pretrained.pretrained_encoder(dinov2, size)
    np.testing.assert_allclose(ours.embed(pixels), theirs, atol=1e-4)


def test_a_name_serves_in_place_of_a_run(cli, dinov2, shapes, tmp_path):
    query = shapes / "test/down/3.png"
    (best,) = cli("similar", dinov2, query, "--query", query, "--json").json["results"]
    assert best == {"path": "3.png", "similarity": 1}
    encoder = directcopy.train(shapes, init=dinov2, size=28, steps=0, quiet=True)
    expected = pretrained.pretrained_encoder(dinov2, 28)
    np.testing.assert_array_equal(encoder.embed(query), expected.embed(query))


def test_int8_is_smaller_and_its_check_bounds_it(dinov2, unpack, tmp_path, monkeypatch):
    encoder, data = pretrained.pretrained_encoder(dinov2, 56), unpack("flowers", 2)
    encoder.backbone.blocks = encoder.backbone.blocks[:2]
    done = directcopy.export(encoder, tmp_path / "m.onnx", format="onnx", int8=True, labels=data, quiet=True)
    assert 1e-6 < done.difference < 0.1
    assert (tmp_path / "m.onnx").stat().st_size < 2 * sum(each.numel() for each in encoder.parameters())
    monkeypatch.setattr("directcopy.tasks.export.checking.LOWEST_INT8_COSINE", 1)
    with pytest.raises(RuntimeError, match="Leave --int8 out"):
        directcopy.export(encoder, tmp_path / "other.onnx", format="onnx", int8=True, quiet=True)
    assert not (tmp_path / "other.onnx").exists()


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("dinov2-small", "facebook/dinov2-small"),
        ("timm/resnet18.a1_in1", "timm/resnet18.a1_in1k"),
        ("resnet18.a1_1k", "resnet18.a1_in1k"),
    ],
)
def test_an_unknown_name_gets_the_nearest(cli, shapes, tmp_path, name, meant):
    assert f"Did you mean {meant}?" in cli("embed", name, shapes, "--out", tmp_path / "v.npz").refusal
    assert f"Did you mean {meant}?" in cli("train", shapes, "--out", tmp_path / "run", "--init", name).refusal


def test_a_file_that_is_fetched_by_hand_serves_any_number_of_bands(dinov2, tmp_path, monkeypatch):
    downloaded = pretrained.fetch(pretrained.RESNET)
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(
        "huggingface_hub.get_hf_file_metadata", lambda *_: (_ for _ in ()).throw(ConnectionError)
    )
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 6), np.uint8)
    place = tmp_path / "models/timm/resnet18.a1_in1k/model.safetensors"
    with pytest.raises(InputError, match=f"save it as {place}"):
        directcopy.train(images, init="pretrained", steps=0, quiet=True)
    place.parent.mkdir(parents=True)
    place.symlink_to(downloaded)
    stem = directcopy.train(images, init="pretrained", steps=0, quiet=True).backbone.conv1.weight
    torch.testing.assert_close(stem[:, 3:], directcopy.load(pretrained.RESNET).backbone.conv1.weight / 2)


@pytest.mark.parametrize(("height", "width"), [(3, 3), (7, 7), (14, 9)])
def test_tiled_convolutions_are_torchs(height, width):
    layer, x = torch.nn.Conv2d(128, 160, 3, padding=1, bias=False), torch.randn(2, 128, height, width)
    with torch.no_grad(), frozen_convolutions(torch.device("cpu"), 224):
        found = layer(x)
    torch.testing.assert_close(found.double(), layer.double()(x.double()), atol=3e-5, rtol=0)


def test_fine_tuning_follows_the_budget_and_the_memory(monkeypatch, caplog):
    monkeypatch.setattr("directcopy.training.fine_tuning.cpu_count", lambda: 2)

    def planned(model=None, **asked):
        start = InitialWeights(from_hub=True, model=model)
        s = plan(Request({"init": "pretrained", **asked}), Facts(2000, 500, torch.device("cpu"), 1, start))
        return s.size, s.batch_size

    brief, long = planned(minutes=5), planned(minutes=500)
    assert brief[0] < long[0] == 224
    assert long[1] < 64  # which would take 4 GB
    assert planned(minutes=5, size=160, batch_size=8) == (160, 8)
    size, _ = planned(pretrained.DINOV2, minutes=5)
    assert (size % 14, size < brief[0]) == (0, True)
    assert not caplog.text
    planned(minutes=0.2)
    assert "too few to learn much" in caplog.text
