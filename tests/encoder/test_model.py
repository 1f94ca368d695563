import pickle

import numpy as np
import pytest

import directcopy
from directcopy.encoder import pretrained
from directcopy.encoder.encoder import content_key
from directcopy.encoder.model import open_model
from directcopy.encoder.networks.backbones import build_backbone

RESNET = "timm/test_resnet.r160_in1k"
IMAGES = np.random.default_rng(0).integers(0, 256, (100, 8, 8, 3), np.uint8)


@pytest.fixture(autouse=True)
def random_weights(monkeypatch):
    monkeypatch.setattr("directcopy.adapting.features.fetch", lambda _: None)
    monkeypatch.setattr(
        pretrained, "pretrained_backbone", lambda _, *shape: build_backbone("test_resnet", *shape)
    )


@pytest.mark.parametrize("images", [100, 10], ids=["adapted", "left alone"])
@pytest.mark.parametrize(("given", "taken"), [(35, 32), ((50, 35), (48, 32))])
def test_a_run_takes_the_size_that_it_was_first_given(tmp_path, images, given, taken):
    encoder = directcopy.adapt(IMAGES[:images], tmp_path, from_=RESNET, size=given, quiet=True)
    assert encoder.size == open_model(RESNET, size=given).encoder.size == taken
    for model in (tmp_path, tmp_path / "encoder.safetensors", encoder):
        assert content_key(open_model(model, size=given).encoder) == content_key(encoder)
    if encoder.adapter:
        with pytest.raises(directcopy.InputError, match="fits no other size"):
            open_model(tmp_path, size=64)


def test_every_encoder_can_be_pickled_with_its_start(tinted_run, train_tiny, tmp_path):
    adapted = directcopy.adapt(IMAGES, tmp_path / "adapted", from_=RESNET, size=32, quiet=True)
    encoders = [
        adapted,
        directcopy.adapt(IMAGES, from_=directcopy.load(tinted_run, precision="bfloat16"), quiet=True),
        train_tiny(IMAGES, None),
        train_tiny(IMAGES, tmp_path / "trained"),
        directcopy.load(RESNET, precision="auto"),
        directcopy.load(adapted, precision="float32"),
        directcopy.load(tinted_run),
        directcopy.load(tinted_run, precision="bfloat16"),
        open_model(tinted_run, size=48, resize="pad", precision="auto").encoder,
    ]
    for encoder in encoders:
        unused, vectors = pickle.dumps(encoder), encoder.embed(IMAGES[:2])
        for copy in map(pickle.loads, (unused, pickle.dumps(encoder))):
            np.testing.assert_array_equal(copy.embed(IMAGES[:2]), vectors)
            assert not encoder.load_start or copy.load_start().spec == encoder.load_start().spec
    assert (copy.load_start().size, copy.load_start().spec.precision) == (48, "auto")
