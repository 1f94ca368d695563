import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import onnxruntime
import pytest
import torch

import directcopy
from directcopy import InputError
from directcopy.adapting import blend, features, fitting, pairs, plan
from directcopy.adapting import run as recipe
from directcopy.adapting.options import Options
from directcopy.core.process_group import ALONE
from directcopy.data import PixelFormat, cache, open_collection
from directcopy.encoder import pretrained
from directcopy.encoder.embedding import loop
from directcopy.encoder.encoder import Encoder, content_key, parts_of, with_adapter
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.fit import adapt as api
from directcopy.tasks.fit import networks
from directcopy.training.run import Outcome


@pytest.fixture(autouse=True, scope="module")
def little_work():
    small = {
        "adapting.fitting.WIDTH": 96,
        "adapting.fitting.TRAINED_WIDTH": 16,
        "adapting.plan.VIEWS": 64,
        "training.run._CALIBRATION_IMAGES": 32,
        "tasks.report.report._QUICK_MAP_POINTS": 12,
        "tasks.report.report._MAP_POINTS": 12,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in small.items():
            patch.setattr(f"directcopy.{name}", value)
        yield


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(api, "write_adapted_report", lambda *_: None)


@pytest.fixture(scope="module")
def models(tinted, tinted_run, tmp_path_factory):
    """A transformer, which gives several depths, and one of our own networks, at another size."""
    vit = tmp_path_factory.mktemp("models") / "vit"
    directcopy.train(tinted, vit, backbone="test_vit", size=48, steps=0, report=False, quiet=True)
    return [vit, tinted_run]


@pytest.fixture(scope="module")
def run(tinted, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted") / "run"
    directcopy.adapt(tinted, folder, from_=models, steps=2, quiet=True)
    return folder


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("no_report")
def test_the_run_holds_the_frozen_output_beside_the_adapted_one(cli, run, tinted, models, tmp_path):
    words = ("adapt", tinted, "--out", tmp_path / "run", "--from", models[0], "--from", models[1])
    outcome = cli(*words, "--steps", 2, "--json")
    result = outcome.json
    assert {"model", "size", "images", "seconds", "agreement", "candidates"} <= set(result)
    (chosen,) = result["candidates"]
    assert (result["images"], chosen["chosen"], result["adapted"]) == (150, True, True)
    assert chosen["name"].endswith(" + small-grid at 32 px" * 2)
    assert chosen["name"].partition(" + small")[0] in outcome.err
    assert content_key(directcopy.load(tmp_path / "run")) == content_key(directcopy.load(run))
    assert "--overwrite" in cli(*words).refusal

    encoder = directcopy.load(run)
    assert content_key(encoder) != content_key(with_adapter(encoder, None))
    assert RunFolder(run).start().adapter is None
    found = directcopy.embed(run, tinted)
    np.testing.assert_allclose(
        found.vectors, encoder.embed([tinted / path for path in found.paths]), atol=1e-4
    )
    own, block = directcopy.embed(models[0], tinted).vectors, found.vectors[:, : encoder.spec.frozen_dim]
    own, block = own - own.mean(0), block - block.mean(0)
    np.testing.assert_allclose(block / block.std(), own / own.std(), atol=1e-3)
    assert (encoder.spec.precision, encoder.spec.pretrained) == ("auto", False)
    variances = [block.var(0).sum() for block in np.split(found.vectors, encoder.spec.block_starts, axis=1)]
    np.testing.assert_allclose(variances / sum(variances), blend.USUAL.shares, rtol=0.2)


def test_without_labels_neither_names_nor_test_images_count(tinted, models, tmp_path):
    for index, path in enumerate(sorted((tinted / "train").rglob("*.png"))):
        shutil.copy(path, tmp_path / f"{index:03}.png")
    first, second = (directcopy.adapt(data, from_=models[1], quiet=True) for data in (tinted, tmp_path))
    assert content_key(first) == content_key(second)


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_labels_never_include_the_images_that_eval_scores(tinted, models, tmp_path, monkeypatch, held_out):
    data, seen = shutil.copytree(tinted, tmp_path / "data"), []
    (data / "test").rename(data / held_out)
    distinct = recipe.distinct
    monkeypatch.setattr(recipe, "distinct", lambda c, *a: seen.append(c.paths) or distinct(c, *a))
    directcopy.adapt(data, from_=models[1], labels=data, quiet=True)
    assert (len(seen[-1]), {path.split("/")[0] for path in seen[-1]}) == (150, {"train"})


def test_labels_change_the_blend(cli, tmp_path):
    """The classes differ in brightness, which views change, so the adapter drops it."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    colours = rng.uniform(-50, 50, (200, 3))
    colours += 120 + 10 * labels[:, None] - colours.mean(1, keepdims=True)
    np.savez(
        tmp_path / "x.npz", images=np.uint8(colours[:, None, None] + np.zeros((16, 16, 1))), labels=labels
    )
    directcopy.train(
        tmp_path / "x.npz", tmp_path / "model", backbone="tiny", steps=0, report=False, quiet=True
    )
    words = ("adapt", tmp_path / "x.npz", "--from", tmp_path / "model", "--alpha", 0.01, "--json", "--out")
    result = cli(*words, tmp_path / "run", "--labels", tmp_path / "x.npz").json
    (chosen,) = (each for each in result["candidates"] if each["chosen"])
    assert chosen["name"] == "90% frozen, 10% adapted"
    assert chosen["score"] > result["candidates"][2]["score"]
    assert "What was tried" in (tmp_path / "run/report.html").read_text("utf-8")
    assert cli(*words, tmp_path / "plain").status == 0
    for run, share in (("run", 0.1), ("plain", 0.5)):
        vectors = directcopy.embed(tmp_path / run, tmp_path / "x.npz").vectors
        assert vectors[:, 64:].var(0).sum() / vectors.var(0).sum() == pytest.approx(share, abs=0.01)


@pytest.fixture
def adapt_by_a_clock(monkeypatch, tmp_path, no_report):
    """`adapt` on a machine that is expected to embed an image of 160 pixels in a second.

    The clock says how long that takes in truth, and nothing else takes any time.
    """
    forward = Encoder.features
    monkeypatch.setattr(plan, "VIEWS", 256)
    monkeypatch.setattr(features, "fetch", lambda _: None)
    monkeypatch.setattr(
        pretrained, "pretrained_backbone", lambda _, *shape: build_backbone("test_resnet", *shape)
    )
    monkeypatch.setattr(recipe, "seconds_per_image", lambda encoder, *_: (encoder.size / 160) ** 2)
    images = np.random.default_rng(0).integers(0, 256, (1000, 8, 8, 3), np.uint8)

    def adapt(seconds, cache):
        now = [0.0]

        def slowly(encoder, x):
            now[0] += seconds * x[:, 0].numel() / 160**2
            return forward(encoder, x)

        monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / cache))
        monkeypatch.setattr(time, "monotonic", lambda: now[0])
        monkeypatch.setattr(Encoder, "features", slowly)
        model, run = "timm/test_resnet.r160_in1k", tmp_path / "run"
        encoder = directcopy.adapt(images, run, from_=model, minutes=2, overwrite=True, quiet=True)
        return encoder, RunFolder(run).about()["summary"], now[0]

    return adapt


def test_the_plan_keeps_to_the_minutes_and_only_an_overrun_heeds_the_clock(adapt_by_a_clock, caplog):
    caplog.set_level("INFO", "directcopy")
    planned, summary, seconds = adapt_by_a_clock(1, "planned")
    assert 0.7 * 120 < seconds <= 120
    assert (planned.size, summary["images"], summary["overran"]) == (80, 288, False)
    assert "would take about 17 min" in caplog.text
    assert content_key(adapt_by_a_clock(0.01, "idle")[0]) == content_key(planned)
    assert "slower than planned" not in caplog.text

    busy, summary, _ = adapt_by_a_clock(50, "busy")
    assert (busy.size, bool(busy.adapter), summary["overran"]) == (80, True, True)
    assert f"{summary['images']} of 288 images were embedded" in caplog.text
    assert "slower than planned" in summary["reason"]
    assert content_key(adapt_by_a_clock(1, "busy")[0]) == content_key(planned)


def test_sizes_and_advice(monkeypatch):
    monkeypatch.setattr(plan, "_LEAST_TRAINING_MINUTES", 0.25)
    sizes = [plan.affordable_size(224, seconds, 5) for seconds in (300, 500, 600, 9000)]
    assert sizes == [224, 168, 112, 112]
    with pytest.raises(InputError, match="too short") as refusal:
        plan.plan_work(5000, 0, 3.0, 1)
    advised = int(str(refusal.value).split("Give --minutes ")[1].split()[0])
    assert plan.plan_work(5000, 0, 3.0, advised).images >= 100
    assert plan.plan_work(50_000, 0, 0.001, 5) == plan.Plan(plan.VIEWS, 5000)
    assert plan.plan_work(50_000, 0, 0.1, 5).images + plan.VIEWS == 1500  # of 240 seconds, training takes 90


@pytest.mark.parametrize(
    ("side", "minutes", "backbone", "size", "each"),
    [(20, 5, "small-grid", 20, 0.75), (90, 60, "medium-grid-64", 64, 9), (48, 600, "large-grid", 32, 90)],
)
def test_more_minutes_buy_longer_trained_and_larger_networks(
    monkeypatch, side, minutes, backbone, size, each
):
    asked, images = [], open_collection(np.zeros((500, 4, 4, 3), np.uint8))
    monkeypatch.setattr(plan, "_LEAST_TRAINING_MINUTES", 0.25)
    monkeypatch.setattr(networks, "working_cores", lambda: 2)
    monkeypatch.setattr(
        networks, "_in_the_cache", lambda _, s, *__: asked.append(s) or Outcome(None, {}, True)
    )
    source = features.Source("", PixelFormat.plain(3), "auto")
    job = recipe.Job(images, side, [source], None, Options(minutes), torch.device("cpu"), ALONE, 0, None)
    networks.train_networks(job, 224, 1)
    assert [(s["augment"], s["backbone"], s["size"], s["minutes"]) for s in asked] == [
        (preset, backbone, size, pytest.approx(each)) for preset in ("symbols", "overhead")
    ]


@pytest.mark.usefixtures("fresh_cache")
def test_the_networks_take_the_planned_steps_even_after_an_overrun(models, tmp_path, monkeypatch, caplog):
    images = np.random.default_rng(0).integers(0, 256, (120, 16, 16, 3), np.uint8)
    monkeypatch.setattr(api, "DINOV2", models[1])
    monkeypatch.setattr(plan, "_LEAST_TRAINING_MINUTES", 0.25)
    monkeypatch.setattr("directcopy.training.run.expected_steps", lambda *_: 2)
    whole = directcopy.adapt(images, quiet=True)
    assert whole.name == "tiny+small-grid+small-grid"
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "other"))
    with monkeypatch.context() as busy:
        busy.setattr(recipe, "_TRAINING_LIMIT", -1)
        assert content_key(directcopy.adapt(images, quiet=True)) != content_key(whole)
    assert "training was cut short" in caplog.text
    assert content_key(directcopy.adapt(images, quiet=True)) == content_key(whole)


@pytest.mark.usefixtures("fresh_cache")
def test_the_frozen_models_features_are_cached_whatever_the_networks(run, tinted, models, monkeypatch):
    names, encode = [], loop.encode
    plain = directcopy.adapt(tinted, from_=models, quiet=True)
    assert content_key(parts_of(directcopy.load(run))[0]) == content_key(with_adapter(plain, None))
    monkeypatch.setattr(loop, "encode", lambda part, x: names.extend([part.name] * len(x)) or encode(part, x))
    first = directcopy.embed(run, tinted).vectors  # the 60 test images are new to both parts
    assert Counter(names) == {"test_vit+tiny": 60, "small-grid+small-grid": 210}
    monkeypatch.setattr("directcopy.encoder.file.Joined", None)  # and now no network is even built
    np.testing.assert_array_equal(directcopy.embed(run, tinted).vectors, first)


def test_the_upright_network_fades_from_the_adapter_as_images_grow(models):
    source = features.open_sources(models[1:], PixelFormat.plain(3), Options())
    frozen, network = features.features_of(source, None, torch.device("cpu")), directcopy.load(models[1])
    weights = [features.with_networks(frozen, [network] * 2, side).weights for side in (28, 48, 96, 480)]
    np.testing.assert_allclose(weights, [[1, 1, 0], [1, 1, 0], [1, 1 / 16, 0], [1, 1e-4, 0]])


def test_a_trained_block_is_whitened_gently():
    deviations = torch.tensor([9.0, 3, 1, 0.1])
    x = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0)) * torch.cat(
        [torch.ones(2), deviations]
    )
    variances = torch.linalg.eigvalsh((x @ fitting.whitening(x, 2, 6).T).T.cov()).flip(0)
    np.testing.assert_allclose(variances, deviations**2 / (deviations**2 + (deviations**2).mean()), rtol=0.1)


def test_labels_give_a_larger_share_to_the_block_that_is_clearly_better():
    def are_right(mixture):  # another blend mends three images and spoils two
        return np.roll(
            np.arange(100) < 50 + 40 * (mixture.turned == 0.3) + (mixture.blend == 0.9),
            2 * (mixture.blend == 0.9),
        )

    chosen, scores = blend.choose(blend.USUAL, are_right)
    assert (chosen, scores[blend.USUAL]) == (blend.USUAL._replace(turned=0.3), 50)


@pytest.mark.usefixtures("fresh_cache")
def test_a_damaged_network_in_the_cache_is_trained_again(tinted, same_weights):
    images = open_collection(tinted / "test")
    job = recipe.Job(images, 16, [], None, Options(), torch.device("cpu"), ALONE, 0, None)
    settings = {"backbone": "tiny", "augment": "symbols", "steps": 1, "size": 16, "batch_size": 8}
    settings["report"] = False
    first = networks._in_the_cache(images, settings, job, np.inf).encoder
    [entry] = [entry for entry in cache.entries() if entry.kind == "trained"]
    assert entry.source == str(images.source)
    (entry.path / "checkpoint.pt").write_bytes(b"torn")
    assert same_weights(networks._in_the_cache(images, settings, job, np.inf).encoder, first)


def test_images_that_teach_a_network_nothing_are_adapted_without(models, caplog):
    images = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), np.uint8)[
        np.arange(2500).clip(max=99)
    ]
    encoder = directcopy.adapt(images, from_=models[1], steps=1, quiet=True)
    assert (encoder.name, bool(encoder.adapter), encoder.spec.trained_dim) == ("tiny", True, 0)
    assert "The small networks are left out" in caplog.text


def test_every_command_takes_the_run(cli, run, tinted, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    assert "What the adapter keeps" in (run / "report.html").read_text("utf-8")
    scores = cli("eval", run, tinted, "--json").json
    assert scores["adapted"]
    assert scores["trained"]["few_labels"]["1"]["mean"] > 95
    assert cli("report", run).status == 0
    page = (run / "report.html").read_text("utf-8")
    for words in (
        "With all labels, adapting",
        "Kept, ρ =",
        "Dropped, ρ =",
        "before and after",
    ):
        assert words in page
    assert (
        cli("similar", run, tinted, "--query", "test/red/03.png", "--top", 1).out
        == "1.0000  test/red/03.png\n"
    )
    assert "has an adapter" in cli("export", run, "--format", "timm", "--out", tmp_path / "out").refusal
    assert "no checkpoint" in cli("train", tinted, "--out", run, "--resume").refusal
    assert "is a run folder" in cli("check", run).refusal
    trained = cli("train", tinted, "--out", tmp_path / "next", "--init", run, "--steps", 0)
    assert (trained.status, "begins from the start of" in trained.err) == (0, True)


def test_onnx_holds_all_networks_the_adapter_and_a_classifier(cli, run, tinted, tmp_path):
    encoder = directcopy.load(run)
    assert encoder.name == "test_vit+tiny+small-grid+small-grid"
    words = (
        "export",
        run,
        "--format",
        "onnx",
        "--out",
        tmp_path / "m.onnx",
        "--labels",
        tinted / "train",
    )
    names, paths = {}, sorted((tinted / "test").rglob("*.png"))
    exec(cli(*words, "--json").json["code"], names)
    np.testing.assert_allclose(names["embed"](paths), encoder.embed(paths), atol=1e-3)
    assert [name for name, _ in names["classify"](paths)] == [path.parent.name for path in paths]
    assert [each.name for each in onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()] == [
        "embeddings",
        "probabilities",
        "unknown",
    ]


@pytest.mark.usefixtures("fresh_cache", "no_report")
def test_a_killed_adapt_keeps_its_features_and_embed_reuses_them(
    tinted, models, tmp_path, embedded, monkeypatch
):
    encode = loop.encode

    def dying(encoder, x):
        if sum(embedded) > 100:
            raise KeyboardInterrupt
        return encode(encoder, x)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(loop, "encode", dying)
        directcopy.adapt(tinted, tmp_path / "run", from_=models[1], augment="photos", quiet=True)
    assert not (tmp_path / "run").exists()
    encoder = directcopy.adapt(tinted, tmp_path / "run", from_=models[1], augment="photos", quiet=True)
    directcopy.embed(encoder, tinted / "train")
    assert sum(embedded) == 150 + plan.VIEWS  # each image once, and each view


def test_two_processes_share_the_work_and_agree_with_one(run, tinted, models, tmp_path, monkeypatch):
    alone = directcopy.adapt(tinted, from_=models[1], quiet=True)
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    (tmp_path / "job.py").write_text(
        "import os, sys, directcopy\n"
        "from directcopy.encoder.embedding import loop\n"
        "from directcopy.adapting import fitting, plan\n"
        "from directcopy.tasks.fit import adapt\n"
        f"plan.VIEWS, fitting.WIDTH = {plan.VIEWS}, {fitting.WIDTH}\n"
        "adapt.write_adapted_report = lambda *_: None\n"
        "count, encode = [], loop.encode\n"
        "loop.encode = lambda encoder, x: count.append(len(x)) or encode(encoder, x)\n"
        "data, adapted, model, out = sys.argv[1:]\n"
        "directcopy.embed(adapted, data, out + '/v.npz')\n"
        "open(out + '/count' + os.environ['RANK'], 'w').write(str(sum(count)))\n"
        "directcopy.adapt(data, out + '/run', from_=model, steps=0)\n"
    )
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    )
    subprocess.run(
        [sys.executable, *launcher, tmp_path / "job.py", tinted, run, models[1], tmp_path],
        check=True,
        timeout=240,
    )
    counts = [int((tmp_path / f"count{rank}").read_text()) for rank in (0, 1)]
    assert (sum(counts), min(counts) > 120) == (2 * 210, True)  # the encoder has two parts
    stored = np.load(tmp_path / "v.npz")
    paths = [tinted / path for path in stored["paths"]]
    np.testing.assert_allclose(stored["embeddings"], directcopy.load(run).embed(paths), atol=1e-4)
    np.testing.assert_allclose(directcopy.load(tmp_path / "run").embed(paths), alone.embed(paths), atol=1e-2)


def test_too_few_images_leave_the_model_as_it_is(cli, tinted, models, tmp_path):
    outcome = cli("adapt", tinted / "test", "--out", tmp_path, "--from", models[1], "--json")
    assert not outcome.json["adapted"]
    assert "only 60 different images" in outcome.err
    assert content_key(directcopy.load(tmp_path)) == content_key(directcopy.load(models[1]))
    assert cli("report", tmp_path).status == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--from", "facebook/dinov2-smal"], "Did you mean facebook/dinov2-small?"),
        (["--minutes", "0"], "above 0"),
        (["--minutes", "1e-9"], "too short"),
        (["--alpha", "nan"], "--alpha cannot be"),
        (["--eta", "0.3"], "1/4"),
        (["--eta", "0.249"], "Nothing is left"),
        (["--size", "3"], "at least 28"),
        (["--steps", "-1"], "steps"),
    ],
)
@pytest.mark.usefixtures("fresh_cache")
def test_bad_input_keeps_an_earlier_run(cli, run, tinted, models, tmp_path, flags, words):
    run = shutil.copytree(run, tmp_path / "run")
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    assert words in cli("adapt", tinted, "--out", run, "--overwrite", "--from", models[1], *flags).refusal
    assert {path.name: path.read_bytes() for path in run.iterdir()} == before


def test_identical_images_are_refused(models):
    with pytest.raises(InputError, match="only one distinct image"):
        directcopy.adapt(np.zeros((200, 16, 16, 3), np.uint8), from_=models[1], quiet=True)


@pytest.mark.parametrize(
    ("bands", "words"), [(5, "have 5 bands"), (3, "model.safetensors on a machine that is online")]
)
def test_with_no_model_to_be_had_it_trains_and_says_so(cli, tmp_path, monkeypatch, bands, words):
    def offline(model):
        with pretrained._fetching(model):
            raise ConnectionError

    monkeypatch.setattr(features, "fetch", offline)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 256, (12, 16, 16, bands), np.uint8))
    outcome = cli("adapt", tmp_path / "x.npy", "--out", tmp_path / "run", "--minutes", 0.001, "--json")
    assert words in outcome.err
    assert RunFolder(tmp_path / "run").settings().minutes is None  # but steps
    assert "trained from scratch" in outcome.json["reason"]
    assert directcopy.load(tmp_path / "run").channels == bands
    assert (
        words
        in cli("adapt", tmp_path / "x.npy", "--out", tmp_path / "other", "--from", pretrained.RESNET).refusal
    )


@pytest.mark.parametrize(("preset", "mirrored"), [(pairs.USUAL_PRESET, False), ("photos", True)])
def test_views_are_mirrored_only_on_request(preset, mirrored):
    ramp = torch.arange(48, dtype=torch.uint8).mul(4).view(1, 1, 48, 1).expand(40, 48, 48, 3)
    drawn = pairs.Views(preset, 32, True)(ramp, np.arange(40))
    assert (drawn[..., 0] > drawn[..., -1]).any() == mirrored


@pytest.mark.parametrize(("preset", "strongest"), [(pairs.USUAL_PRESET, {0, 1, 2}), ("colour", {0})])
def test_views_take_any_hue_unless_colour_is_said_to_matter(preset, strongest):
    red = torch.tensor([200, 40, 40], dtype=torch.uint8).expand(40, 48, 48, 3)
    drawn = pairs.Views(preset, 32, True)(red, np.arange(40))
    assert set(drawn.mean((2, 3)).argmax(1).tolist()) == strongest


def test_a_failure_while_saving_keeps_the_earlier_run(run, tinted, models, tmp_path, monkeypatch):
    run = shutil.copytree(run, tmp_path / "run")
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    monkeypatch.setattr("directcopy.encoder.file.save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        directcopy.adapt(tinted, run, from_=models[1], overwrite=True, quiet=True)
    assert {path.name: path.read_bytes() for path in run.iterdir()} == before


@pytest.mark.usefixtures("no_report")
def test_satellite_images_gain_from_few_labels(dinov2, unpack, tmp_path):
    data = unpack("eurosat", 30)
    directcopy.adapt(data, tmp_path, from_=pretrained.RESNET, size=64, quiet=True)
    scores = directcopy.evaluate(tmp_path, data, quiet=True)
    assert scores.trained.few_labels["1"]["mean"] > scores.start.few_labels["1"]["mean"] + 7


def test_many_small_classes_lose_nothing(dinov2, unpack, monkeypatch):
    """The adapter alone merges them, and the frozen block keeps them apart."""
    monkeypatch.setattr(fitting, "WIDTH", 512)  # as users have them: 96 directions cannot hold 101 classes
    monkeypatch.setattr(plan, "VIEWS", 256)
    data = unpack("caltech", 3)
    encoder = directcopy.adapt(data, from_=dinov2, size=70, quiet=True)
    found = directcopy.embed(encoder, data)
    both, frozen = (
        blend.cross_validated(torch.from_numpy(each), found.collection.labels).mean()
        for each in (found.vectors, found.vectors[:, : encoder.spec.frozen_dim])
    )
    assert both > frozen - 0.03 > 0.3


@pytest.mark.usefixtures("no_report")
def test_numpys_numbers_are_numbers_and_strict_holds_for_few_images(tinted, models, tmp_path):
    directcopy.adapt(
        tinted, tmp_path / "run", from_=models[1], seed=np.int64(1), alpha=np.float32(0.5), quiet=True
    )
    assert json.loads((tmp_path / "run/adaptation.json").read_text())["settings"]["alpha"] == 0.5
    data = shutil.copytree(tinted / "test", tmp_path / "data")
    (data / "red/00.png").write_text("no image")
    with pytest.raises(InputError, match=r"00\.png is not an image"):
        directcopy.adapt(data, from_=models[1], strict=True)


def test_machines_with_their_own_copies_and_caches_each_get_every_vector(tinted, tinted_run, tmp_path):
    script = (
        "import sys, directcopy\n"
        "print(len(directcopy.embed(sys.argv[1], 'data')))\n"
        "directcopy.train('data', 'run', backbone='tiny', steps=1, report=False)\n"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        env = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(probe.getsockname()[1]),
            "WORLD_SIZE": "2",
        }
    machines = []
    for rank in "01":
        shutil.copytree(tinted, tmp_path / rank / "data")
        own = env | {"RANK": rank, "DIRECTCOPY_CACHE": str(tmp_path / rank / "cache")}
        machines.append(
            subprocess.Popen(
                [sys.executable, "-c", script, tinted_run],
                cwd=tmp_path / rank,
                env=own,
                stdout=subprocess.PIPE,
            )
        )
    assert [(each.communicate(timeout=240)[0], each.returncode) for each in machines] == [(b"210\n", 0)] * 2
