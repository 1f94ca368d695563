import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

import directcopy
from directcopy import InputError
from directcopy.encoder.run_folder import RunFolder


def test_the_run_folder(cli, shapes, tmp_path):
    run = tmp_path / "run"
    outcome = cli("train", shapes, "--out", run, "--steps", 5, "--backbone", "tiny", "--json")
    summary = outcome.json
    assert (summary["steps"], summary["images"], summary["skipped"]) == (5, 64, 0)  # the train split alone
    assert summary["images_per_second"] == pytest.approx(5 * 64 / summary["seconds"], rel=0.05)
    assert "Augment   photos" in outcome.err
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [1, 2, 4, 5]
    assert rows[-1]["effective_rank"] == pytest.approx(summary["effective_rank"], abs=0.01)
    assert torch.load(run / "checkpoint.pt", weights_only=True)["step"] == 5
    with safe_open(run / "encoder.safetensors", "pt") as file:
        assert file.metadata()["format_version"] == "5"
    assert "<html" in (run / "report.html").read_text("utf-8")
    assert [path.name for path in run.glob(".*")] == [".directcopy.jsonl"]  # no lock, and nothing partial


def test_seed_and_config_repeat_a_run(train_tiny, same_weights, shapes, tmp_path):
    first = train_tiny(shapes, tmp_path / "a", seed=3, augment="overhead")
    directcopy.train(shapes, tmp_path / "b", config=tmp_path / "a/config.toml", quiet=True)
    assert (tmp_path / "a/encoder.safetensors").read_bytes() == (
        tmp_path / "b/encoder.safetensors"
    ).read_bytes()
    assert same_weights(first, directcopy.load(tmp_path / "b"))
    assert not same_weights(first, train_tiny(shapes, tmp_path / "c", seed=4, augment="overhead"))
    assert not same_weights(first, RunFolder(tmp_path / "a").start())


def test_labels_names_and_test_images_cannot_change_the_weights(train_tiny, same_weights, shapes, tmp_path):
    files = sorted((shapes / "train").glob("*/*.png"))
    for name, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        (tmp_path / f"data/class{name % 5}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / f"data/class{name % 5}/{name}.png")
    assert same_weights(train_tiny(shapes, tmp_path / "a"), train_tiny(tmp_path / "data", tmp_path / "b"))


@pytest.mark.parametrize("recipe", ["auto", "paper-cifar10"])
@pytest.mark.parametrize(
    "method",
    [{"method": name} for name in ("directcopy", "directpred", "linear", "byol", "simsiam")]
    + [{"alpha": 2}, {"norm": "frobenius"}, {"norm": "none"}, {"method": "directpred", "freq": 2}],
    ids=str,
)
def test_every_method_lowers_its_loss(train_tiny, shapes, tmp_path, recipe, method):
    train_tiny(shapes, tmp_path, recipe=recipe, size=16, steps=24, log_every=1, **method)
    losses = [row["loss"] for row in RunFolder(tmp_path).metrics()]
    assert np.mean(losses[-6:]) < np.mean(losses[:2])


@pytest.mark.parametrize(
    ("recipe", "width"), [("cifar10", 512), ("cifar100", 512), ("stl10", 512), ("imagenet", 2048)]
)
def test_the_papers_recipes_take_steps(shapes, tmp_path, recipe, width, monkeypatch):
    monkeypatch.setattr("directcopy.training.run._CALIBRATION_IMAGES", 8)
    size = {"size": 64} if recipe == "imagenet" else {}
    encoder = directcopy.train(
        shapes, tmp_path, recipe=f"paper-{recipe}", steps=2, batch_size=4, report=False, quiet=True, **size
    )
    assert encoder.dim == width
    assert not encoder.backbone.conv1.weight.equal(RunFolder(tmp_path).start().backbone.conv1.weight)
    shutil.rmtree(tmp_path)  # hundreds of megabytes


def test_budgets(train_tiny, shapes, tmp_path):
    train_tiny(shapes, tmp_path / "epochs", epochs=1.5)
    assert RunFolder(tmp_path / "epochs").metrics()[-1]["step"] == 6
    train_tiny(shapes, tmp_path / "minutes", minutes=0.005, log_every=1)
    *earlier, last = RunFolder(tmp_path / "minutes").metrics()
    assert all(row["seconds"] <= 0.3 for row in earlier)
    assert last["seconds"] >= 0.3


def test_no_steps_give_the_start_and_the_verdict_same(cli, train_tiny, same_weights, shapes, tmp_path):
    assert same_weights(train_tiny(shapes, tmp_path, steps=0), RunFolder(tmp_path).start())
    assert cli("eval", tmp_path, shapes, "--json").json["verdict"] == "same"


@pytest.mark.parametrize("bands", [1, 13])
def test_three_images_of_any_band_count(train_tiny, tmp_path, bands):
    images = np.random.default_rng(0).integers(0, 900, (3, 16, 16, bands), dtype=np.uint16)
    np.save(tmp_path / "images.npy", images)
    encoder = train_tiny(tmp_path / "images.npy", tmp_path / "run")
    assert encoder.channels == bands
    vectors = encoder.embed(images)
    assert vectors.shape == (3, 64)
    np.testing.assert_allclose(directcopy.load(tmp_path / "run").embed(images[1]), vectors[1:2], atol=1e-5)


def test_a_dim_16_bit_scan_scores_like_its_8_bit_copy(cli, train_tiny, shapes, tmp_path):
    for file in shapes.glob("*/*/*.png"):
        grey = np.asarray(Image.open(file).convert("L"))
        for name, pixels in (("8", grey), ("16", grey.astype(np.uint16) * 3 + 100)):
            (tmp_path / name / file.relative_to(shapes)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name / file.relative_to(shapes))
    for name in ("8", "16"):
        train_tiny(tmp_path / name, tmp_path / f"run{name}", steps=60)
        assert cli("eval", tmp_path / f"run{name}", tmp_path / name, "--json").json["trained"]["linear"] > 90


def test_skipped_files_are_listed_or_refused(cli, train_tiny, shapes, tmp_path):
    data = shutil.copytree(shapes / "train", tmp_path / "data")
    (data / "down/broken.png").write_bytes((data / "down/0.png").read_bytes()[:80])
    train_tiny(data, tmp_path / "run")
    assert [each["path"] for each in json.loads((tmp_path / "run/skipped.json").read_text())] == [
        "down/broken.png"
    ]
    assert "broken.png" in cli("train", data, "--out", tmp_path / "strict", "--strict").refusal
    assert not (tmp_path / "strict").exists()


def test_a_run_is_replaced_only_on_request_and_only_by_one_that_starts(train_tiny, shapes, tmp_path):
    train_tiny(shapes, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / "encoder.safetensors").read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        train_tiny(shapes, tmp_path, seed=1)
    with pytest.raises(InputError, match="no file"):
        train_tiny(shapes, tmp_path, init="absent.pt", overwrite=True)
    assert (tmp_path / "encoder.safetensors").read_bytes() == before
    train_tiny(shapes, tmp_path, seed=1, overwrite=True)
    assert (tmp_path / "encoder.safetensors").read_bytes() != before
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_training_and_embedding_leave_the_caller_alone(train_tiny, shapes, tmp_path):
    stream = torch.get_rng_state()
    train_tiny(shapes, tmp_path)
    encoder = directcopy.load(tmp_path).train()
    buffers = [buffer.clone() for buffer in encoder.buffers()]
    path = shapes / "test/down/0.png"
    vectors = encoder.embed([path, Image.open(path), directcopy.read_image(path)])
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, encoder.embed(str(path)).repeat(3, 0), atol=1e-5)
    assert all(a.equal(b) for a, b in zip(buffers, encoder.buffers(), strict=True))
    assert all(module.training for module in encoder.modules())
    assert torch.get_rng_state().equal(stream)


def test_tensorboard(train_tiny, shapes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_tiny(shapes, tmp_path, tensorboard=True)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx(
        [row["loss"] for row in RunFolder(tmp_path).metrics()]
    )
