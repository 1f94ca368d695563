import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch

import directcopy
from directcopy.data import PixelFormat
from directcopy.encoder import runners
from directcopy.encoder.encoder import Encoder, as_input, content_key, runner_of, with_precision
from directcopy.encoder.networks.packed import PackedLayers

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)


@pytest.fixture
def vit():
    """Wide enough for its linear layers to be packed."""
    torch.manual_seed(0)
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 128, "depth": 2, "num_heads": 2, "num_classes": 0}
    network = timm.models.VisionTransformer(**shape)
    for name, weight in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    return Encoder(network, "vit", 32, PixelFormat.plain(3), [0.5] * 3, [0.25] * 3).eval()


def plainly(encoder):
    return encoder(as_input(IMAGES, encoder)).detach().numpy()


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("float32", 0, 1e-5), ("bfloat16", 1e-4, 0.02), ("int8", 1e-4, 0.02)]
)
def test_each_runner_agrees_with_plain_torch(vit, precision, least, most):
    encoder, expected = with_precision(vit, precision), plainly(vit)
    if runner_of(encoder).name != precision:
        pytest.skip(f"this CPU has no {precision}")
    found = encoder.embed(IMAGES)
    assert least <= np.linalg.norm(found - expected) / np.linalg.norm(expected) < most
    np.testing.assert_allclose(encoder.embed(IMAGES[2]), found[2:3], atol=most)
    assert pickle.loads(pickle.dumps(encoder)).spec.precision == precision


def test_int8_does_not_overflow_on_the_largest_inputs_and_weights():
    if torch.int8 not in runners._packed_dtypes():
        pytest.skip("this CPU has no int8")
    weight = torch.nn.Parameter(torch.ones(128, 128) * torch.tensor([1.0, -1]).repeat(64)[:, None])
    x = torch.zeros(1, 16, 128).index_fill(1, torch.tensor([2]), 1)
    with torch.no_grad(), PackedLayers(torch.float32, int8=True):
        found = torch.nn.functional.linear(x, weight, None)
    torch.testing.assert_close(found, x @ weight.T, atol=0, rtol=0.01)


@pytest.mark.parametrize("through_data", [False, True])
def test_weights_that_change_are_converted_and_hashed_again(vit, through_data):
    before, key, weight = vit.embed(IMAGES), content_key(vit), vit.backbone.blocks[0].mlp.fc1.weight
    with torch.no_grad():
        (weight.data if through_data else weight).mul_(3)
    assert np.abs(plainly(vit) - before).max() > 0.01
    np.testing.assert_allclose(vit.embed(IMAGES), plainly(vit), atol=1e-5)
    assert content_key(vit) != key


def test_the_cache_tells_runners_apart(vit, embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path))
    exact, fast, again = (
        directcopy.embed(vit, IMAGES, precision=each).vectors for each in (None, "bfloat16", "float32")
    )
    assert sum(embedded) == 12
    assert np.array_equal(exact, again)
    assert not np.allclose(exact, fast, atol=1e-4)
    with pytest.raises(directcopy.InputError, match="Choose from: auto"):
        directcopy.embed(vit, IMAGES, precision="half")


def test_a_runner_that_disagrees_gives_way_to_float32_aloud(vit, caplog):
    with torch.no_grad():  # in bfloat16, this drowns what the patches hold
        vit.backbone.patch_embed.proj.bias += 1000
    found = directcopy.embed(vit, IMAGES, precision="bfloat16", quiet=True).vectors
    assert "So float32 is used" in caplog.text
    np.testing.assert_allclose(found, plainly(vit), atol=1e-3)


@pytest.mark.parametrize(
    ("has", "chosen"),
    [
        ({"avx512_bf16": True, "avx512_vnni": True, "amx_bf16": True}, "bfloat16"),
        ({"avx512_vnni": True, "cpu_name": "Intel Xeon"}, "int8"),
        ({}, "int8"),
        ({"avx2": False}, "float32"),
    ],
)
def test_auto_follows_the_hardware(vit, monkeypatch, has, chosen):
    monkeypatch.setattr(runners, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True} | has)
    assert runner_of(with_precision(vit, "auto")).name == chosen


def test_threads_may_embed_and_read_at_once(vit):
    stored, expected = directcopy.embed(vit.train(), IMAGES).stored, plainly(vit)

    def both(row):
        return [vit.embed(IMAGES[row]), *(stored[row : row + 1] for _ in range(50))]

    with ThreadPoolExecutor(4) as threads:
        for row, found in enumerate(threads.map(both, range(6))):
            np.testing.assert_allclose(np.concatenate(found), expected[[row] * 51], atol=1e-5)
    assert all(part.training for part in vit.modules())


@pytest.mark.parametrize(("threads", "streams"), [(1, 1), (3, 3), (12, 6)])
def test_streams_share_the_threads_and_keep_the_images_in_order(vit, threads, streams):
    encoder, before, seen = with_precision(vit, "bfloat16"), torch.get_num_threads(), []
    expected = np.concatenate([encoder.embed(image) for image in IMAGES])
    vit.backbone.register_forward_pre_hook(lambda _, x: seen.append((len(x[0]), torch.get_num_threads())))
    try:
        torch.set_num_threads(threads)
        found = encoder.embed(IMAGES)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert seen == [(6 // streams, threads // streams)] * streams
    np.testing.assert_allclose(found, expected, atol=0.05)
