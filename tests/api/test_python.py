import pickle
import shutil
from urllib.request import urlopen

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from pyarrow import parquet
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import directcopy
from directcopy import InputError
from directcopy.cli import COMMANDS
from directcopy.core.config.layers import request
from directcopy.tasks.context import open_context
from directcopy.tasks.evaluate import evaluation
from directcopy.tasks.evaluate.evaluate import embed_both


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def files(tinted):
    return sorted((tinted / "test").rglob("*.png"))


@pytest.fixture(scope="module")
def array(files):
    return np.stack([np.asarray(Image.open(path)) for path in files])


def test_every_command_has_a_function():
    names = {"evaluate" if name == "eval" else name for name in COMMANDS} - {"theory"}
    assert names <= set(directcopy.__all__)
    assert all(callable(getattr(directcopy, name)) for name in directcopy.__all__)


def hub_dataset(files, array):
    import datasets

    features = datasets.Features(
        {"picture": datasets.Image(), "kind": datasets.ClassLabel(names=["blue", "green", "red"])}
    )
    images = [
        str(path) if at % 2 else {"bytes": path.read_bytes(), "path": None} for at, path in enumerate(files)
    ]
    return datasets.Dataset.from_dict(
        {"picture": images, "kind": [path.parent.name for path in files]}, features
    )


FORMS = {
    "paths": lambda files, array: files,
    "PIL": lambda files, array: [Image.open(path) for path in files],
    "generator": lambda files, array: (image for image in array),
    "array": lambda files, array: array,
    "bands first": lambda files, array: torch.tensor(array).permute(0, 3, 1, 2) / 255,
    "folder with labels": lambda files, array: torchvision.datasets.ImageFolder(files[0].parents[1]),
    "tensors with labels": lambda files, array: torchvision.datasets.ImageFolder(
        files[0].parents[1], torchvision.transforms.ToTensor()
    ),
    "hub with labels": hub_dataset,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_vectors_of_its_files(tinted_run, files, array, form):
    found = directcopy.embed(tinted_run, FORMS[form](files, array))
    np.testing.assert_allclose(found.vectors, directcopy.load(tinted_run).embed(files), atol=1e-6)
    assert found.labels == [path.parent.name if "labels" in form else "" for path in files]


def test_training_on_an_array_is_training_on_its_files(
    train_tiny, same_weights, files, array, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    from_files = train_tiny(files[0].parents[1], tmp_path / "files")
    assert same_weights(from_files, train_tiny(array, tmp_path / "array", report=True))
    assert "60 images, placed by t-SNE" in (tmp_path / "array/report.html").read_text("utf-8")
    unsaved = train_tiny(list(map(Image.open, files)), None)
    assert same_weights(from_files, unsaved)
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "files", "array"}
    assert directcopy.evaluate(unsaved, files[0].parents[1]) == directcopy.evaluate(
        tmp_path / "files", files[0].parents[1]
    )
    assert "given from Python" in directcopy.report(tmp_path / "array").html


def test_one_rule_decides_the_axes(tinted_run, array, tmp_path):
    encoder, first = directcopy.load(tinted_run), array[0].transpose(2, 0, 1)
    np.save(tmp_path / "a.npy", first)
    expected = encoder.embed(array[0])
    for found in (
        encoder.embed(first),
        encoder.embed([first]),
        *(directcopy.embed(encoder, each).vectors for each in (first, tmp_path / "a.npy")),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert len(encoder.embed(array[:5, ..., 0])) == 5
    bands = directcopy.train(np.tile(array, 2), backbone="tiny", steps=0, quiet=True)
    assert len(bands.embed(np.zeros((40, 50, 6), np.uint8))) == 1
    grey = directcopy.train(array[..., 0], backbone="tiny", steps=0, quiet=True)
    assert len(grey.embed(array[:3, ..., 0])) == 3
    with pytest.raises(InputError, match="ambiguous"):
        directcopy.check(first)
    assert directcopy.check(first, axes="NHW").images == 3


@pytest.mark.parametrize(
    ("shape", "axes", "images", "warns"),
    [
        ((32, 32, 20), None, 32, False),
        ((32, 32, 3), None, 1, False),
        ((3, 32, 3), None, 1, True),
        ((3, 32, 32), None, 1, True),
        ((3, 32, 32), "CHW", 1, False),
        ((3, 32, 32), "NHW", 3, False),
        ((3, 32, 3), "nhw", 3, False),
        ((32, 32, 3), "HWN", 3, False),
    ],
)
def test_axes_in_doubt_get_a_warning_or_are_stated(tinted_run, caplog, shape, axes, images, warns):
    encoder, array = directcopy.load(tinted_run), np.random.default_rng(0).integers(0, 256, shape, "u1")
    if images > 1:
        pictures = np.moveaxis(array, (axes or "N").upper().index("N"), 0)
    else:
        pictures = [array if shape[2] == 3 else array.transpose(1, 2, 0)]
    expected = encoder.embed([Image.fromarray(np.ascontiguousarray(each)) for each in pictures])
    assert len(expected) == images
    np.testing.assert_allclose(encoder.embed(array, axes=axes), expected, atol=1e-5)
    assert ('axes="NHW"' in caplog.text) == warns
    np.testing.assert_allclose(directcopy.embed(encoder, array, axes=axes).vectors, expected, atol=1e-5)


@pytest.mark.parametrize(
    "wrong", [None, 3, 2.5, b"x", {"a": 1}, [], [1, 2], [None], np.zeros(5), np.zeros((2,) * 5)], ids=repr
)
def test_a_wrong_type_is_an_input_error(tinted_run, tinted, wrong):
    calls = [
        lambda: directcopy.embed(tinted_run, wrong),
        lambda: directcopy.embed(wrong, tinted),
        lambda: directcopy.train(wrong, steps=0),
        lambda: directcopy.similar(tinted_run, tinted, wrong),
        lambda: directcopy.classify(tinted_run, tinted, wrong),
        lambda: directcopy.load(tinted_run).embed([wrong]),
    ]
    for call in calls:
        with pytest.raises(InputError):
            call()


def test_the_embedder_is_a_transformer(tinted_run, files, embedded, tmp_path):
    pipeline = make_pipeline(directcopy.Embedder(tinted_run), StandardScaler(), LogisticRegression())
    labels = [path.parent.name for path in files]
    assert cross_val_score(pipeline, files, labels, cv=3).min() == 1
    assert sum(embedded) == len(files)
    restored = pickle.loads(pickle.dumps(pipeline.fit(np.array(files)[:, None], labels)))
    assert restored.predict([Image.open(files[-1])]).tolist() == labels[-1:]
    with pytest.raises(InputError, match="does not exist"):
        restored.predict([files[0], tmp_path / "gone.png"])


def test_nothing_is_embedded_twice_and_no_pixels_are_cached(
    cli, train_tiny, tinted, tmp_path, cache, embedded
):
    train_tiny(tinted, tmp_path / "run")
    shutil.rmtree(cache)
    first = cli("eval", tmp_path / "run", tinted, "--json").json
    assert sum(embedded) == 2 * 210
    assert cli("eval", tmp_path / "run", tinted, "--json").json == first
    assert cli("report", tmp_path / "run", "--out", tmp_path / "page.html").status == 0
    assert cli("embed", tmp_path / "run", tinted, "--out", tmp_path / "v.npz").status == 0
    assert sum(embedded) == 2 * 210
    assert not (cache / "pixels").exists()
    assert "Groups" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(("sizes", "passes"), [((32, 24), 1), ((32, 40), 2)], ids=str)
def test_an_adapted_runs_start_comes_from_the_same_pass(tinted, cache, embedded, sizes, passes):
    """But not if the first model sees the images only after a second resizing."""
    models = [
        directcopy.train(tinted, backbone=name, size=size, steps=0, quiet=True)
        for name, size in zip(("test_vit", "tiny"), sizes, strict=True)
    ]
    adapted = directcopy.adapt(tinted, from_=models, quiet=True)
    shutil.rmtree(cache)
    embedded.clear()
    with open_context(adapted, "cpu", False, True, {}) as work:
        after = work.embed(work.open(tinted / "test"))
        before = embed_both(work, after, work.model.start())[1]
        assert sum(embedded) == passes * 60
        files = [tinted / "test" / path for path in after.paths]
        np.testing.assert_allclose(before.vectors, models[0].embed(files), atol=1e-5)
        other = work.model.start()
        other.backbone.norm.bias.data += 1
        np.testing.assert_allclose(embed_both(work, after, other)[1].vectors, other.embed(files), atol=1e-5)


def test_a_file_that_was_unreadable_for_a_while_is_tried_again(tinted_run, tinted, monkeypatch):
    from directcopy.data import decoding

    with monkeypatch.context() as patch:
        head = decoding.head_of
        patch.setattr(decoding, "head_of", lambda item: b"?" if item.file.endswith("07.png") else head(item))
        assert len(directcopy.embed(tinted_run, tinted).skipped) == 6
    assert len(directcopy.embed(tinted_run, tinted)) == 210


def test_against_takes_the_place_of_the_start(cli, train_tiny, shapes, tmp_path):
    for seed in (0, 1):
        train_tiny(shapes, tmp_path / str(seed), seed=seed)
    both = cli("eval", tmp_path / "0", shapes, "--against", tmp_path / "1", "--json").json
    assert not (tmp_path / "0/eval.json").exists()
    for side, run in (("trained", "0"), ("start", "1")):
        assert both[side] == cli("eval", tmp_path / run, shapes, "--json").json["trained"]
    assert (
        f"{tmp_path / '1'}: linear accuracy is"
        in cli("eval", tmp_path / "0", shapes, "--against", tmp_path / "1").out
    )


def test_a_stored_result_does_not_outlive_its_weights(cli, train_tiny, shapes, tmp_path):
    for seed in (0, 1):
        train_tiny(shapes, tmp_path / str(seed), seed=seed)
    cli("eval", tmp_path / "0", shapes)
    assert f"of this run, on “<bdi>{shapes.name}" in directcopy.report(tmp_path / "0").html
    shutil.copy(tmp_path / "1/encoder.safetensors", tmp_path / "0")
    assert "From the last" not in directcopy.report(tmp_path / "0").html


def test_a_large_evaluation_is_sampled_and_says_so(cli, tinted_run, tinted, monkeypatch):
    monkeypatch.setattr(evaluation, "MOST_VALUES", 64 * 45)
    monkeypatch.setattr(evaluation, "_FEWEST_SAMPLED", 0)
    outcome = cli("eval", tinted_run, tinted, "--json")
    assert [outcome.json[key] for key in ("train_images", "test_images", "sampled")] == [45, 45, True]
    assert len(outcome.json["trained"]["per_class"]) == 3
    assert "45 of 150 images" in outcome.err


def test_thumbnails_and_places_are_those_of_their_rows(cli, tinted_run, tinted, tmp_path, monkeypatch):
    monkeypatch.setattr("directcopy.vectors.tsne._MOST_LAID_OUT", 40)
    outcome = cli("embed", tinted_run, tinted / "test", "--out", tmp_path / "v.parquet", "--thumbnails")
    assert f"embedding-atlas {tmp_path / 'v.parquet'}" in outcome.out
    rows = parquet.read_table(tmp_path / "v.parquet").to_pylist()
    on_the_map = [(row["x"], row["y"]) for row in rows]
    assert cross_val_score(LogisticRegression(), on_the_map, [row["label"] for row in rows]).mean() > 0.95
    for row in rows:
        np.testing.assert_array_equal(
            Image.open(urlopen(row["image"])), Image.open(tinted / "test" / row["path"])
        )
    assert ".parquet" in cli("embed", tinted_run, tinted, "--out", tmp_path / "v.csv", "--thumbnails").refusal


def test_a_variant_is_named_with_its_cause(cli, shapes, tmp_path):
    (tmp_path / "brief.toml").write_text('backbone = "tiny"\nsteps = 0\nreport = false')
    words = ("train", shapes, "--config", tmp_path / "brief.toml", "--out", tmp_path / "run")
    assert "predictor, since eps is set: loss = iso, tau = 0.95" in cli(*words, "--eps", 0).err
    assert "Variant" not in cli(*words, "--overwrite").err
    assert request(None, {"optimizer": "adamw"}).settings.lr == 2e-3
    assert request(None, {"optimizer": "adamw", "lr": 0.1}).settings.lr == 0.1


def test_escape_codes_in_names_never_reach_the_terminal(cli, tinted_run, tinted, tmp_path):
    data = shutil.copytree(tinted / "test", tmp_path / "data")
    (data / "red").rename(data / "\x1b[2Jred")
    (data / "\x1b]0;x\x07.png").write_text("no image")
    for words in (["check"], ["eval", tinted_run]):
        outcome = cli(*words, data)
        assert "\\x1b[2Jred" in outcome.out
        assert "\x1b" not in outcome.out + outcome.err
