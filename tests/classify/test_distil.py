"""`distil`, with tiny networks. The colours are the classes, so a student can copy its teacher."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge

import directcopy
from directcopy.encoder.encoder import reshaped
from directcopy.encoder.head_file import load_head
from directcopy.encoder.networks.student import HASHED
from directcopy.tasks.classify.distilling.learning import fit_trust
from directcopy.tasks.classify.head import Head


def answered(picks, label=lambda path: path.split("/")[0]):
    return picks.to_frame().assign(label=[label(path) for path in picks.paths])


@pytest.fixture(scope="module")
def files(tinted, tinted_run, tmp_path_factory):
    """A teacher that carries an audit, that audit, and a student."""
    folder, data = tmp_path_factory.mktemp("distil"), tinted / "train"
    answered(directcopy.pick(tinted_run, data, 40, audit=True)).to_csv(folder / "audit.csv", index=False)
    taught = directcopy.classify(tinted_run, data, folder / "audit.csv", save=folder / "slow.safetensors")
    assert taught.new_images
    directcopy.distil(folder / "slow.safetensors", data, folder / "fast.safetensors", from_=tinted_run)
    return folder


@pytest.fixture
def here(files, tinted_run, data, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    shutil.copytree(tinted_run, "run")


def test_a_student_is_a_saved_classifier_with_no_accuracy_of_its_teacher(cli, here, week2):
    made = cli(
        "distil", "slow.safetensors", "data", "--out", "new.safetensors", "--from", "run", "--json"
    ).json
    assert (made["model"], made["size"], made["images"]) == ("run", 32, 150)
    assert made["agreement"] > 95
    assert made["speedup"] > 0
    assert Path("new.safetensors").read_bytes() == Path("fast.safetensors").read_bytes()

    slow, fast = (directcopy.classify(f"{name}.safetensors", week2, accept=60) for name in ("slow", "fast"))
    is_foreign = np.char.startswith(fast.paths, "foreign")
    assert np.mean(np.equal(fast.labels, [path.split("/")[0] for path in fast.paths])[~is_foreign]) > 0.95
    assert fast.unknown[is_foreign].all()
    assert fast.unknown[~is_foreign].mean() < 0.15
    assert slow.new_images
    assert slow.accepted.any()
    assert (fast.new_images, fast.expected_accuracy, fast.accepted.any()) == (None, None, False)

    loaded = directcopy.Classifier.load("fast.safetensors")
    assert loaded.predict([week2 / path for path in fast.paths]).tolist() == fast.labels
    assert "unknown" in loaded.unlike([week2 / path for path in np.array(fast.paths)[is_foreign]])


def test_an_audit_checks_a_student_and_other_labels_are_refused(cli, here, few):
    picks = directcopy.pick("fast.safetensors", "data", 30, audit=True)
    audited = directcopy.classify("fast.safetensors", "data", [few, answered(picks)], save="new.safetensors")
    assert audited.new_images.low > 60
    assert directcopy.classify("new.safetensors", "data").new_images == audited.new_images

    for line in (
        "classify fast.safetensors data --labels data --out t.csv",
        "pick fast.safetensors data --count 3 --out t.csv",
        "label fast.safetensors data --out project --no-browser",
        "export fast.safetensors --labels data --format onnx --out e.onnx",
    ):
        status, _, said = cli(*line.split())
        assert (status, "is distilled, and cannot learn" in said) == (2, True)
    for line in (
        "train data --init fast.safetensors --out t",
        "embed fast.safetensors data --size 48 --out e.npz",
    ):
        assert "distilled" in cli(*line.split()).refusal
    with pytest.raises(directcopy.InputError, match="is distilled"):
        directcopy.Classifier.load("fast.safetensors").partial_fit(["data/red/00.png"], ["blue"])


@pytest.mark.parametrize("files_of_five", [False, True])
def test_what_a_student_only_knows_by_heart_counts_neither_as_agreement_nor_as_accuracy(
    tinted_run, tmp_path, files_of_five
):
    """The labels are random, and the same within a group, whose images are alike. Chance is 50%."""
    rng, size, rows = np.random.default_rng(0), 5 if files_of_five else 1, []
    for group in range(150 // size):
        pattern, label = rng.uniform(40, 215, (8, 8, 3)), rng.choice(["a", "b"])
        for index in range(size):
            noisy = (pattern + rng.normal(0, 20, pattern.shape)).clip(0, 255)
            Image.fromarray(np.uint8(noisy)).resize((32, 32)).save(tmp_path / f"{group}-{index}.png")
            rows.append((f"{group}-{index}.png", label, f"g{group}"))
    with (table := tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    slow, fast = tmp_path / "slow.safetensors", tmp_path / "fast.safetensors"
    directcopy.classify(tinted_run, table, table, save=slow)
    made = directcopy.distil(slow, table, fast, from_=tinted_run)
    truth = {path: label for path, label, _ in rows}
    by_heart = directcopy.classify(fast, table)
    known = np.mean(
        [truth[path] == label for path, label in zip(by_heart.paths, by_heart.labels, strict=True)]
    )
    audit = answered(directcopy.pick(fast, table, 100, audit=True), truth.get)
    assert directcopy.classify(fast, table, audit).new_images.value < 60 < 100 * known
    assert made.agreement < 80
    assert by_heart.confidence.mean() < 0.7


def test_a_label_does_not_come_back_through_the_teachers_answers_for_its_neighbours(tinted_run, tmp_path):
    """Each kind of image has one random label. An audit of the labelled images can expect 50%."""
    rng, labels = np.random.default_rng(0), {}
    for kind in range(40):
        pattern = rng.uniform(40, 215, 3) + rng.normal(0, 30, (4, 4, 3))
        for index in range(4):
            noisy = (pattern.repeat(2, 0).repeat(2, 1) + rng.normal(0, 25, (8, 8, 3))).clip(0, 255)
            Image.fromarray(np.uint8(noisy)).resize((32, 32)).save(tmp_path / f"{kind:02}-{index}.png")
        labels[f"{kind:02}-0.png"] = "ab"[rng.integers(2)]
    slow, fast = tmp_path / "slow.safetensors", tmp_path / "fast.safetensors"
    directcopy.classify(tinted_run, tmp_path, labels, save=slow)
    directcopy.distil(slow, tmp_path, fast, from_=tinted_run)
    head, images = load_head(fast, Head), directcopy.embed(fast, [tmp_path / path for path in labels])
    truth = np.array([head.classes.index(label) for label in labels.values()])
    assert np.mean(head.predict(images.vectors).probabilities.argmax(1) == truth) > 0.75
    learned = head.learned(images.digests, head.places(images.stored))
    assert (learned.guesses >= 0).all()
    assert np.mean(learned.guesses == truth) < 0.65


def test_the_teachers_audit_is_not_blind_on_images_that_the_student_never_saw(here, tinted_run):
    """The student sees another size, so it cannot know those images by their hashes."""
    assert directcopy.classify("fast.safetensors", "data", "audit.csv").new_images
    audited = [row["path"] for row in csv.DictReader(Path("audit.csv").read_text().splitlines())]
    start = reshaped(directcopy.load(tinted_run), 28)
    directcopy.distil("slow.safetensors", "data", "new.safetensors", from_=start, exclude=audited)
    result = directcopy.classify("new.safetensors", "data", "audit.csv")
    assert (result.new_images, "may have learned from the audit" in result.no_estimate) == (None, True)
    fresh = answered(directcopy.pick("new.safetensors", "data", 30, audit=True))
    assert directcopy.classify("new.safetensors", "data", fresh).new_images


def test_the_images_that_taught_a_student_get_the_confidence_that_an_audit_tests(here):
    head, images = load_head(Path("fast.safetensors"), Head), directcopy.embed("fast.safetensors", "data")
    _, guesses, left_out = head.learned(images.digests, head.places(images.stored))
    by_heart = head.predict(images.vectors).probabilities
    same = guesses == by_heart.argmax(1)
    assert by_heart.max(1)[same] != pytest.approx(left_out[same], abs=1e-3)
    shown = directcopy.classify("fast.safetensors", "data").confidence
    assert shown[same] == pytest.approx(left_out[same], abs=1e-3)


def test_the_scores_are_those_of_ridge_regression(files, tinted, monkeypatch, tinted_run, tmp_path):
    monkeypatch.setattr("directcopy.tasks.classify.distilling.learning.RIDGES", (0.2,))
    monkeypatch.setattr("directcopy.tasks.classify.distilling.turning.MOST_EXAMPLES", 0)
    paths = sorted(tinted.glob("train/*/*.png"))
    slow, fast = tmp_path / "slow.safetensors", tmp_path / "fast.safetensors"
    directcopy.Classifier(tinted_run).fit(paths, [path.parent.name for path in paths]).save(slow)
    directcopy.distil(slow, paths, fast, from_=tinted_run)
    encoder, head = directcopy.load(fast), load_head(fast, Head)
    student, pixels = encoder.backbone, torch.tensor(np.stack([*map(directcopy.read_image, paths)]))
    with torch.no_grad():
        x = (student.features(pixels.permute(0, 3, 1, 2)) - student.mean) * student.scale
    x = np.column_stack([x / x.norm(dim=1, keepdim=True), np.full(len(x), 0.3)])
    targets = np.eye(3)[[head.classes.index(path.parent.name) for path in paths]] - 1 / 3
    expected = Ridge(0.2, fit_intercept=False).fit(x, targets).predict(x)
    logits = head.weights._replace(trust=None).logits(head.places(encoder.embed(paths))).numpy()
    assert encoder.dim == HASHED + 3
    assert logits / logits.std() == pytest.approx(expected / expected.std(), abs=0.02)


def test_confidence_is_the_chance_of_being_right_and_not_of_agreeing():
    """The student always agrees with a teacher that is right 60% or 90% of the time."""
    sure = torch.tensor([0.6, 0.9]).repeat(200)
    chances = torch.stack([sure, (1 - sure) * 0.7, (1 - sure) * 0.3], 1)
    scale, trust = fit_trust(scores := 0.5 * (chances - 1 / 3), chances)
    assert trust.probabilities(scale * scores).amax(1) == pytest.approx(sure, abs=0.03)


def test_what_cannot_teach_is_refused(cli, here):
    Path("foreign").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 2, (60, 32, 32, 1))):
        Image.fromarray(np.uint8(pixels * np.array([255, 255, 0]))).save(f"foreign/{index}.png")
    Path("mine.safetensors").write_text("mine")
    for line, message in {
        "run data --from run": "run is no classifier",
        "fast.safetensors data --from run": "distilled already",
        "slow.safetensors data --from run --sample 20": "at least 50",
        "slow.safetensors data --from run --sample 30000": "at most 20,000",
        "slow.safetensors data/red --from run": "all these images for red",
        "slow.safetensors foreign --from run": "are unlike those",
        "slow.safetensors data --from nowhere": "no run folder or pretrained model",
        "slow.safetensors data --from fast.safetensors": "is distilled. Give --from",
        "slow.safetensors data --size 3": "at least 28",
        "slow.safetensors data": "would hardly be faster",
        "slow.safetensors data --from run --out slow.safetensors": "slow.safetensors",
        "slow.safetensors data --from run --out mine.safetensors": "--overwrite",
    }.items():
        assert message in cli("distil", "--out", "new.safetensors", *line.split()).refusal
    assert not Path("new.safetensors").exists()

    line = "distil slow.safetensors data --exclude blue --from run --out new.safetensors --json"
    done = cli(*line.split())
    assert "will not learn" in done.err
    assert done.json["class_agreement"]["blue"] is None


def test_a_folded_network_gives_the_same_in_every_runner_in_its_file_and_in_onnx(here, week2):
    import timm

    from directcopy.encoder.encoder import Encoder, with_precision
    from directcopy.encoder.networks.student import Pyramid

    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    network, images = timm.create_model("test_efficientnet", num_classes=0), sorted(week2.glob("*/*.png"))
    pixels = torch.tensor(np.stack([*map(directcopy.read_image, images)])).permute(0, 3, 1, 2)
    for _ in range(20):  # so that the batch norms have something to fold
        network(pixels)
    start = Encoder(
        network, "test_efficientnet", 32, directcopy.load("run").format, [0.0] * 3, [1.0] * 3
    ).eval()
    directcopy.distil("slow.safetensors", "data", "new.safetensors", from_=start)

    encoder = directcopy.load("new.safetensors")
    pyramid = encoder.backbone.features.parts[0].network
    assert isinstance(pyramid, Pyramid)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in pyramid.modules())
    with torch.no_grad():
        assert torch.cosine_similarity(pyramid(pixels)[:, : start.width], start(pixels)).min() > 0.999
        plain = encoder(pixels)
    assert with_precision(encoder, "float32").embed(images) == pytest.approx(plain.numpy(), abs=1e-3)
    halved = torch.from_numpy(with_precision(encoder, "bfloat16").embed(images))
    assert torch.cosine_similarity(halved, plain).mean() > 0.97

    directcopy.export("new.safetensors", "new.onnx", format="onnx")
    exported = onnxruntime.InferenceSession("new.onnx").run(["probabilities"], {"images": pixels.numpy()})[0]
    expected = directcopy.classify("new.safetensors", images, probabilities=True, precision="float32")
    assert exported == pytest.approx(expected.probabilities, abs=1e-3)
    assert b".half" in Path("new.onnx").read_bytes()


def test_a_large_batch_whose_points_are_not_kept_gets_the_same_table(here, week2, monkeypatch):
    whole = directcopy.classify("fast.safetensors", week2, probabilities=True).to_frame()
    monkeypatch.setattr("directcopy.tasks.classify.head._MOST_KEPT", 10)
    assert directcopy.classify("fast.safetensors", week2, probabilities=True).to_frame().equals(whole)
