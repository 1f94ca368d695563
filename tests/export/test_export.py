import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import pytest
import tifffile
import timm
import torch
import torchvision
from forked import Python
from PIL import ExifTags, Image

import directcopy
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import save_encoder
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.export import to_torch

RGB, GREY = PixelFormat.plain(3), PixelFormat.plain(1)


def make_run(path, name, format=RGB, seed=0):
    """A run in which every weight matters: fresh networks have branches that are multiplied by zero."""
    torch.manual_seed(seed)
    backbone = build_backbone(name, format.channels, 32)
    for value in backbone.parameters():
        if value.ndim == 1:
            value.data.add_(0.2 * torch.randn_like(value))
    with torch.no_grad():
        for _ in range(30 if name == "tiny" else 3):  # it has no shortcuts to keep its signal alive
            backbone(torch.randn(2, format.channels, 32, 32))
    mean, std = (np.linspace(low, low + 0.1, format.channels).tolist() for low in (0.4, 0.2))
    path.mkdir(exist_ok=True)
    save_encoder(Encoder(backbone, name, 32, format, mean, std), path / "encoder.safetensors")
    RunFolder(path).record()
    return path


def smooth(width, height, bands, seed=0):
    """float32 (height, width, bands) in 0..1, with some grain."""
    random = np.random.default_rng(seed)
    planes = [
        Image.fromarray(random.random((5, 5), np.float32)).resize((width, height)) for _ in range(bands)
    ]
    return np.float32(np.dstack(planes) + random.normal(0, 0.05, (height, width, bands))).clip(0, 1)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")

    def picture(width, height, bands=3):
        return Image.fromarray(np.uint8(smooth(width, height, bands, seed=width) * 255).squeeze())

    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    picture(32, 32).save(folder / "exact.png")
    picture(20, 50).save(folder / "narrow.png")
    picture(60, 40, 1).save(folder / "grey.png")
    picture(61, 40, 4).save(folder / "transparent.png")
    picture(62, 40).quantize(16).save(folder / "palette.png")
    picture(200, 150).save(folder / "medium.jpg")
    picture(201, 150).save(folder / "medium-turned.jpg", exif=turned)
    picture(640, 480).save(folder / "large.jpg")
    picture(641, 480).save(folder / "large-turned.jpg", exif=turned)
    return sorted(folder.iterdir())


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", "test_resnet")


def assert_same_vectors(code, run, paths):
    names = {}
    exec(code, names)
    ours = directcopy.load(run).embed(paths)
    assert np.abs(ours[0] - ours[1]).max() > 1e-2
    np.testing.assert_allclose(names["embed"](paths), ours, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(names["embed"](paths[:1]), ours[:1], atol=1e-4, rtol=1e-4)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("format", "name", "pixels", "out"),
    [
        ("timm", "test_resnet.r160_in1k", RGB, "it's a földer"),
        ("timm", "test_vit", GREY, "v1.0/"),
        ("timm", "test_vit", RGB, "model.safetensors"),
        ("torchvision", "resnet18.a1_in1k", RGB, "model.pth"),
        ("torchvision", "resnet18", GREY, "folder"),
        ("torchvision", "resnet18-cifar", RGB, "model.pt"),
        ("onnx", "test_vit", RGB, "model.onnx"),
        ("onnx", "small-mirror", RGB, "model.onnx"),
        ("onnx", "small-depths", RGB, "model.onnx"),
    ],
)
def test_the_printed_lines_give_our_vectors_from_files(cli, tmp_path, pictures, format, name, pixels, out):
    run = make_run(tmp_path / "first", name, pixels).rename(tmp_path / "moved")
    done = cli("export", run, "--format", format, "--out", f"{tmp_path}/{out}")
    assert done.status == 0, done.err
    assert_same_vectors(done.out, run, pictures)


@pytest.mark.parametrize(
    ("pixels", "full", "dtype"),
    [
        (PixelFormat(1, False, ((0.01, 0.05),)), 4095, np.uint16),
        (PixelFormat(3, True, ((0.01, 0.05),) * 3), 4095, np.uint16),
        (PixelFormat(5, False, tuple((0.002 * band, 0.06) for band in range(5))), 4095, np.uint16),
        (PixelFormat(2, False, ((100.0, 900.0), (-50.0, 1000.0))), 1000, np.float32),
        (PixelFormat.plain(6), 255, np.uint8),
    ],
)
def test_the_printed_lines_read_deep_and_multiband_files(cli, tmp_path, pixels, full, dtype):
    run = make_run(tmp_path / "run", "test_resnet", pixels)
    first, second = ((smooth(50, 40, pixels.channels, seed) * full).astype(dtype) for seed in (1, 2))
    if dtype == np.float32:
        first[3, 4] = np.nan
    planar = {"planarconfig": "separate"} if pixels.channels > 1 else {}
    tifffile.imwrite(
        tmp_path / "a.tif", first.transpose(2, 0, 1).squeeze(), photometric="minisblack", **planar
    )
    np.save(tmp_path / "b.npy", second)
    paths = [tmp_path / "a.tif", tmp_path / "b.npy"]
    if pixels.channels in (1, 3):
        paths.append(tmp_path / "c.png")
        paths[-1].write_bytes(imagecodecs.png_encode(second[..., 0].copy()))
    result = cli("export", run, "--format", "timm", "--out", tmp_path / "out", "--json").json
    assert_same_vectors(result["code"], run, paths)
    record = json.loads(Path(result["files"][-1]).read_text())
    assert record["ranges"] == (pixels.ranges and [list(pair) for pair in pixels.ranges])


def test_onnx_is_quiet_and_names_no_local_path(tmp_path, pictures):
    run, out = make_run(tmp_path / "run", "tiny"), tmp_path / "m.onnx"
    process = Python("-m", "directcopy", "export", run, "--format", "onnx", "--out", out, "--json")
    printed, err = process.communicate()
    assert [line.split()[0] for line in err.splitlines() if line] == ["Translating", "Wrote", "In"]
    assert process.returncode == 0
    result = json.loads(printed)
    assert result["files"] == [str(out), f"{out}.preprocessing.json"]
    onnx.checker.check_model(out)
    assert b".py" not in onnx.load(out).graph.node[0].SerializeToString()
    assert sys.prefix.encode() not in out.read_bytes()
    assert_same_vectors(result["code"], run, pictures)


def test_timms_own_transform_is_our_preprocessing(cli, run, tmp_path, pictures):
    cli("export", run, "--format", "timm", "--out", tmp_path / "out")
    model = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    (path,) = (path for path in pictures if path.name == "narrow.png")
    with Image.open(path) as image, torch.no_grad():
        np.testing.assert_allclose(model(transform(image)[None]), directcopy.load(run).embed(path), atol=1e-4)


@pytest.mark.parametrize("name", to_torch.SHARED)
def test_the_shared_resnets_have_the_same_layers(name):
    def layers(model):
        return {
            key: (part.weight.shape, part.stride, part.padding, part.groups)
            for key, part in model.named_modules()
            if isinstance(part, torch.nn.Conv2d)
        }

    with torch.device("meta"):
        assert layers(timm.create_model(name)) == layers(torchvision.models.get_model(name))


@pytest.mark.parametrize(
    ("format", "name", "out", "words"),
    [
        ("timm", "tiny", "new/out", "Use --format onnx"),
        ("torchvision", "tiny", "new/out", "Use --format onnx"),
        ("torchvision", "test_vit", "new/out", "Use --format timm or --format onnx"),
        ("onnx", "tiny", "new/model.pt", "End the name with .onnx"),
        ("onnx", "tiny", "mine/config.json/model.onnx", "Cannot write"),
        ("onnx", "tiny", "mine/config.json/deeper/model.onnx", "Cannot write"),
        ("timm", "test_resnet", "mine", "config.json exists"),
        ("timm", "test_resnet", "run/encoder.safetensors", "run's own files"),
        ("timm", "test_resnet", "run/checkpoint.pt", "run's own files"),
    ],
)
def test_a_refusal_changes_nothing(cli, tmp_path, format, name, out, words):
    run = make_run(tmp_path / "run", name)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.json").write_text("{}")
    before = contents(tmp_path)
    assert words in cli("export", run, "--format", format, "--out", tmp_path / out).refusal
    assert contents(tmp_path) == before


def test_a_missing_extra_is_named(cli, run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert '".[onnx]"' in cli("export", run, "--format", "onnx", "--out", tmp_path / "m.onnx").refusal


def test_an_earlier_export_is_replaced_unless_it_was_changed(cli, run, tmp_path, pictures):
    words = ("export", run, "--format", "timm", "--out", tmp_path / "out")
    cli(*words)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    make_run(run, "test_vit")
    assert_same_vectors(cli(*words).out, run, pictures)
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    (tmp_path / "out" / "model.safetensors").write_text("fine-tuned")
    assert "model.safetensors exists" in cli(*words).refusal


@pytest.mark.parametrize(
    ("fault", "words"), [("value", "differ"), ("nan", "differ"), ("key", "does not load")]
)
def test_a_failed_check_leaves_nothing_and_keeps_an_earlier_export(
    cli, run, tmp_path, monkeypatch, fault, words
):
    assert cli("export", run, "--format", "timm", "--out", tmp_path / "earlier").status == 0
    write = to_torch.write_weights

    def write_badly(encoder, path):
        other = directcopy.load(run)
        if fault == "key":
            del other.backbone.bn1
        else:
            other.backbone.bn1.bias.data += 0.01 if fault == "value" else np.nan
        write(other, path)

    monkeypatch.setattr(to_torch, "write_weights", write_badly)
    before = contents(tmp_path)
    for out in ("earlier", "new/deeper"):
        done = cli("export", run, "--format", "timm", "--out", tmp_path / out)
        assert (done.status, done.out) == (1, "")
        assert words in done.err
        assert contents(tmp_path) == before
