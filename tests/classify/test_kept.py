"""A classifier that is saved answers the same from the command line, from Python and in ONNX."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors import safe_open
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import directcopy
from directcopy import Classifier, InputError
from directcopy.tasks.classify.head import Head

STORED = Path(__file__).parent / "stored"


def test_one_classifier_answers_the_same_everywhere(cli, tinted_run, data, few, week2, tmp_path):
    shutil.copytree(tinted_run, "run")
    first = directcopy.classify("run", data, few, save="kept.safetensors", probabilities=True)
    own = Classifier("run").fit([data / path for path in few], list(few.values()), unlabelled=data)
    others = [row for row, path in enumerate(first.paths) if path not in few]
    again = directcopy.classify("kept.safetensors", data, probabilities=True)
    np.testing.assert_allclose(again.probabilities[others], first.probabilities[others], atol=1e-5)
    for folder in ("run", data):
        shutil.rmtree(folder)

    said = cli("classify", "kept.safetensors", week2, "--probabilities", "--out", "new.csv", "--json").json
    table = pd.read_csv("new.csv")
    files, chances = [week2 / path for path in table.path], table[["p(blue)", "p(green)", "p(red)"]]
    truth = table.path.str.split("/").str[0]
    assert (table.label == truth)[truth != "foreign"].all()
    assert table.unknown[truth == "foreign"].all()
    assert table.unknown[truth != "foreign"].sum() <= 4
    assert (said["expected_accuracy"], said["unknown"]) == (None, table.unknown.sum())
    assert list(table.runner_up) == [first.classes[at] for at in chances.to_numpy().argsort()[:, 1]]

    for each in (own, Classifier.load("kept.safetensors"), pickle.loads(pickle.dumps(own))):
        np.testing.assert_allclose(each.predict_proba(files), chances, atol=1e-4)
        np.testing.assert_allclose(each.predict_proba(files[3]), chances[3:4], atol=1e-4)
        assert list(each.unknown(files)) == list(table.unknown)

    code = cli("export", "kept.safetensors", "--format", "onnx", "--out", "a/m.onnx", "--json").json["code"]
    Path("a").rename("moved")
    exec(code, names := {"__file__": str(tmp_path / "moved" / "use.py")})
    labels, confidence = zip(*names["classify"](files), strict=True)
    assert (list(labels), names["unknown"](files)) == (list(table.label), list(table.unknown))
    np.testing.assert_allclose(confidence, table.confidence, atol=1e-3)


def test_an_export_takes_the_later_of_two_labels(tinted_run, data, few):
    for name, labels in (("one.csv", few | {"red/00.png": "rde"}), ("two.csv", {"red/00.png": "red"})):
        pd.Series(labels, name="label").rename_axis("path").to_csv(data / name)
    done = directcopy.export(tinted_run, "m.onnx", format="onnx", labels=[data / "one.csv", data / "two.csv"])
    assert "CLASSES = ['blue', 'green', 'red']" in done.code


@pytest.mark.parametrize("classes", [(2, 10, -3), (0.5, 1.0, 2.0), ("b", "Größe", "=1")])
def test_labels_come_back_in_their_own_type(tinted_run, data, classes):
    files = sorted(data.rglob("*.png"))[::5]
    y = np.repeat(classes, 10)
    fitted = Classifier(tinted_run).fit(pd.Series(files), pd.Series(y))
    fitted.save("kept.safetensors")
    for each in (fitted, Classifier.load("kept.safetensors")):
        assert (each.classes_.tolist(), each.classes_.dtype.kind) == (sorted(classes), y.dtype.kind)
        assert each.predict(files).tolist() == y.tolist()
        assert each.classes_[each.predict_proba(files).argmax(1)].tolist() == y.tolist()


def test_it_is_a_scikit_learn_estimator(tinted_run, data):
    images = np.stack([Image.open(path) for path in sorted(data.rglob("*.png"))[::5]])
    y = np.arange(30) // 10
    assert cross_val_score(Classifier(tinted_run), images, y, cv=2).tolist() == [1, 1]
    some = [label if at % 5 == 0 else None for at, label in enumerate(y)]
    fitted = Classifier(tinted_run).fit(images, some)
    assert fitted.score(images, y) == 1
    with pytest.raises(NotFittedError):
        clone(fitted).predict(images)


def test_minus_one_is_no_label_and_one_array_is_one_image(tinted_run, data):
    images, y = np.stack([Image.open(path) for path in sorted(data.rglob("*.png"))[::5]]), np.arange(30) // 10
    fitted = Classifier(tinted_run).fit(images, np.where(np.arange(30) % 5, -1, y))
    assert fitted.predict(images).tolist() == y.tolist()
    assert fitted.predict(images[25]).tolist() == [2]
    assert Classifier(tinted_run).fit(images[:20], 2 * y[:20] - 1).classes_.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("y", "message"),
    [([0, 1], "3 images, but y has 2"), ([0, 0, 0], "only the class 0"), ([0, "a", 1], "mixes names")],
)
def test_fit_refuses_labels_that_cannot_be_meant(tinted_run, data, y, message):
    with pytest.raises(InputError, match=message):
        Classifier(tinted_run).fit(sorted(data.rglob("00.png")), y)


def test_a_classifier_is_neither_misread_nor_written_over_another_file(
    cli, tinted_run, data, few, monkeypatch
):
    shutil.copy(tinted_run / "encoder.safetensors", "encoder.safetensors")
    with pytest.raises(InputError, match="not as directcopy wrote it"):
        directcopy.classify(tinted_run, data, few, save="encoder.safetensors")
    assert "knows no classes" in cli("classify", "encoder.safetensors", data, "--out", "a.csv").refusal
    directcopy.classify(tinted_run, data, few, save="kept.safetensors")
    words = ("classify", "kept.safetensors", data, "--out", "a.csv")
    assert "another --size" in cli(*words, "--size", 48).refusal
    with monkeypatch.context() as patch:
        patch.setattr(Head, "version", 0)
        assert "newer directcopy" in cli(*words).refusal
    Path("kept.safetensors").write_bytes(Path("kept.safetensors").read_bytes()[:-100])
    assert "kept.safetensors" in cli(*words).refusal
    assert not Path("a.csv").exists()


@pytest.mark.parametrize("version", range(1, Head.version + 1))
def test_a_classifier_of_an_earlier_release_answers_as_it_did(version):
    """Never write one of these files again: add a pair when the format changes."""
    stored, expected = (
        STORED / f"classifier-{version}.safetensors",
        np.load(STORED / f"answers-{version}.npz"),
    )
    with safe_open(stored, "pt") as opened:
        assert f'"version": {version}' in opened.metadata()["directcopy.classifier.about"]
    loaded = Classifier.load(stored)
    np.testing.assert_allclose(loaded.predict_proba(expected["images"]), expected["probabilities"], atol=1e-3)
    assert loaded.unknown(expected["images"]).tolist() == expected["unknown"].tolist()
