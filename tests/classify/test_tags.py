"""Tags and numbers: how they are read, learned, audited, saved and exported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

import directcopy
from directcopy import Classifier, InputError, Regressor
from directcopy.data import ReadOptions
from directcopy.data.labels import AUDIT, Label, join_tags, read_labels
from directcopy.data.tables.number_labels import number_names
from directcopy.tasks.classify.examples import Examples
from directcopy.tasks.classify.mean_errors import mean_interval
from directcopy.tasks.classify.regression import NumberTask, reach_of
from directcopy.tasks.classify.tags import TagTask
from directcopy.vectors.anchor_graph import fit_anchor_graph

TAGS = ["blue", "green", "red"]
STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """120 images in `own/` and 40 in `new/`, with a table of how much of each colour they have."""
    folder, rng, rows = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0), []
    for index in range(160):
        levels = rng.uniform(0.2, 1, 3)
        pixels = np.uint8(rng.uniform(150, 250, (6, 6, 1)) * levels)
        file = folder / ("own" if index < 120 else "new") / f"{index:03}.png"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC).save(file)
        rows.append([file.name, file, *levels[::-1]])
    truth = pd.DataFrame(rows, columns=["path", "file", *TAGS]).set_index("path")
    truth["tags"] = [join_tags(np.array(TAGS)[row]) for row in (truth[TAGS] > 0.6).to_numpy()]
    truth["number"] = (100 * (truth.red - truth.blue)).round(1)
    return folder, truth


@pytest.fixture
def own(mixed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return mixed[0] / "own"


def read(own, text, task):
    Path("t.csv").write_text(text.replace("@", f"{own}/00"), "utf-8")
    labelled = read_labels("t.csv", ReadOptions(task=task), 3)
    return {Path(path).stem: name for path, name in zip(labelled.paths, labelled.label_names(), strict=True)}


def rounds(run, own, answers, first, audit):
    tables = []
    for count, flags in ((first, {}), (audit, {"audit": True})):
        task = "tags" if answers.name == "tags" else "number"
        table = directcopy.pick(run, own, count, labels=tables or None, task=task, **flags).to_frame()
        tables.append(table.assign(label=answers[table.path].to_numpy()))
    for table, name in zip(tables, ("first.csv", "audit.csv"), strict=True):
        table.to_csv(name, index=False)
    return "--labels", "first.csv", "--labels", "audit.csv"


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n@0.png,tree; car\n@1.png,car\n@2.png,none\n@3.png,",
        'path;tags\n@0.png;"car;tree;"\n@1.png;car\n@2.png;None\n@3.png;',
        "path,label\n@0.png,car|tree\n@1.png,['car']\n@2.png,[]\n@3.png,NA",
        "path,tag\n@0.png,tree\n@1.png,car\n@0.png,car\n@2.png,none\n@3.png,\n@1.png,car",
        "path,label\n@0.png,['car' 'tree']\n@1.png,\"('car',)\"\n@2.png,()\n@3.png,",
        "path,label\n@0.png,\"car\ntree\"\n@1.png,{'car'}\n@2.png,none\n@3.png,",
        "path,label,car,tree\n@0.png,,✓,x\n@1.png,,✓,\n@2.png,None,,\n@3.png,,,",
        "path,car,tree\n@0.png,1,1\n@1.png,1.0,0\n@2.png,0,0\n@3.png,,",
        "path,label,car,tree,note\n@0.png,,x,TRUE,dim\n@1.png,,x,,\n@2.png,,,FALSE,\n@3.png,,,,unsure",
    ],
)
def test_tags_are_the_same_however_they_are_written(own, text):
    assert read(own, text, "tags") == {"000": "car;tree", "001": "car", "002": "none"}


def test_numbered_tags_are_split_at_commas_and_spaces_are_remarked_on(own, caplog):
    assert read(own, 'path,label\n@0.png,"3,0"\n@1.png,3', "tags") == {"000": "0;3", "001": "3"}
    read(own, "path,label\n@0.png,3 0\n@1.png,3\n@2.png,0", "tags")
    assert "3 0 counts as one tag" in caplog.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("path,car,tree\n@0.png,1,1\n@1.png,1,?\n@2.png,0,0", "tree is not read as a tag"),
        ("path,label,\n@0.png,car,tree\n@1.png,car,", "has no title"),
    ],
)
def test_tags_that_are_not_read_are_remarked_on(own, caplog, text, said):
    read(own, text, "tags")
    assert said in caplog.text


@pytest.mark.parametrize(
    ("task", "guesses", "cells", "kept"),
    [
        ("number", "1.26 2.31 3.5 4.77 5.12 6.49 7.01", "1.3 2.3 3.50 4.8 5.1 6.5 9.0", {"006": "9"}),
        ("number", "1.5 2.5 3.5", "2 2.50 3.5", {"000": "2"}),
        ("tags", "a a a a;b a;c a;b b", "z z z b;z z;c z;c b", {"005": "c;z"}),
        ("tags", "a;b a;b a;b a;b a;b b", "a a a a a b", {f"00{at}": "a" for at in range(5)}),
    ],
)
def test_rounding_or_renaming_a_whole_column_checks_no_guess(own, task, guesses, cells, kept):
    pairs = enumerate(zip(cells.split(), guesses.split(), strict=True))
    rows = "".join(f"@{at}.png,{cell},{guess},False\n" for at, (cell, guess) in pairs)
    assert read(own, f"path,label,guess,given\n{rows}", task) == kept


def test_what_knows_only_classes_notices_measurements(tinted_run, own, mixed, caplog):
    truth = mixed[1][:20]
    read_labels(dict(zip(truth.file, truth.number, strict=True)), ReadOptions(), 3)
    assert "--task number" in caplog.text
    with pytest.raises(InputError, match="Regressor"):
        Classifier(tinted_run).fit(list(truth.file), truth.number)


def test_an_audit_may_show_that_a_saved_scale_goes_further(cli, tinted_run, own, mixed):
    grades, new = (mixed[1].red[:40] > 0.6).astype(int), mixed[0] / "new"
    directcopy.classify(tinted_run, own, grades, task="number", save="g.safetensors")
    directcopy.pick(tinted_run, new, 30, audit=True).to_frame().assign(label=4).to_csv("a.csv", index=False)
    said = cli("classify", "g.safetensors", new, "--labels", "a.csv", "--out", "o.csv", "--summary", "s.csv")
    summary = pd.read_csv("s.csv").iloc[0]
    assert 3.5 < summary.low < 4 < summary.high
    assert "Nine times in ten" not in said.out


def test_a_picture_in_several_folders_has_all_their_tags(tinted_run, own):
    for folder, names in (("car", "01"), ("tree", "02"), ("none", "3")):
        Path("sorted", folder).mkdir(parents=True)
        for name in names:
            Path("sorted", folder, f"{name}.png").write_bytes((own / f"00{name}.png").read_bytes())
    labels = directcopy.classify(tinted_run, own, "sorted", task="tags").labels
    assert labels[:4] == ["car;tree", "car", "tree", "none"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["1,5", "−2,25", "1,234", "1.234,5"], ["1.5", "-2.25", "1.234", "1234.5"]),
        (["1.5", "1,234", "1,234,567", "+.5", "2e-3"], ["1.5", "1234", "1234567", "0.5", "0.002"]),
        (["1.234", "7"], ["1.234", "7"]),
        (["1.234", "7,5", "1 234,5"], ["1234", "7.5", "1234.5"]),
        (["12 mm", "3,5mm", "0", ""], ["12 mm", "3.5 mm", "0", ""]),
        (["45%", "-0.0 %"], ["45 %", "0 %"]),
    ],
)
def test_numbers_are_read_as_they_were_meant(typed, meant):
    assert number_names(typed) == meant


@pytest.mark.parametrize(
    "typed", ["mild", "<5", "3-4", "2+", "1.2.3", "inf", "1e99", "1,234", "3 cm", "2k", "10³"]
)
def test_what_is_no_plain_number_is_refused(typed):
    with pytest.raises(InputError, match="The label"):
        number_names(["2", typed])


def test_minus_one_is_a_number(own):
    assert read(own, "path,depth\n@0.png,-1\n@1.png,0\n@2.png,3", "number") == {
        "000": "-1",
        "001": "0",
        "002": "3",
    }


@pytest.mark.parametrize(
    ("cells", "flags", "fix"),
    [
        (("a;b", "a", "b"), (), "--task tags"),
        (("1.5", "2", "3"), (), "--task number"),
        (('"1,5 mm"', "2 mm", "3 mm"), (), "--task number"),
        (("1", "mild", "3"), ("--task", "number"), "'mild' is not a number"),
        (("1", "1.0", "1"), ("--task", "number"), "two different numbers"),
        (("1", "2", "3"), ("--task", "number", "--accept", 90), "`low` and `high`"),
        (("a", "b", "none"), ("--task", "tags", "--copy-to", "sorted"), "several tags"),
    ],
)
def test_bad_input_is_refused_before_any_image_is_embedded(
    cli, tinted_run, own, monkeypatch, cells, flags, fix
):
    Path("t.csv").write_text(
        "path,label\n" + "".join(f"00{at}.png,{cell}\n" for at, cell in enumerate(cells))
    )
    monkeypatch.delattr("directcopy.tasks.context.Context.embed")
    assert fix in cli("classify", tinted_run, own, "--labels", "t.csv", "--out", "o.csv", *flags).refusal


def test_such_labels_stay_classes_if_asked_and_in_the_saved_file(tinted_run, own):
    labels = {"000.png": "a;b", "001.png": "1.5", "002.png": "2.5"}
    result = directcopy.classify(tinted_run, own, labels, task="class", save="c.safetensors")
    assert result.classes == ["1.5", "2.5", "a;b"]
    assert directcopy.classify("c.safetensors", own, {"003.png": "a;b"}).classes == result.classes
    with pytest.raises(InputError, match="saved with --task class"):
        directcopy.classify("c.safetensors", own, task="tags")


def test_tags_from_picks_to_onnx(cli, tinted_run, own, mixed):
    folder, truth = mixed
    labels = rounds(tinted_run, own, truth.tags, 20, 120)  # an audit of all leaves no doubt
    flags = "--task", "tags", "--probabilities", "--summary", "s.csv", "--save", "t.safetensors", "--json"
    said = cli("classify", tinted_run, own, *labels, "--out", "o.csv", *flags).json
    table, has = pd.read_csv("o.csv"), truth[TAGS] > 0.6
    assert list(table.label) == list(truth.tags[:120])
    summary = pd.read_csv("s.csv").set_index("label")
    for tag in TAGS:
        pair = has[tag][:120], table[f"p({tag})"] > 0.5
        for figure, score in (("precision", precision_score), ("recall", recall_score)):
            assert list(said[figure][tag].values()) == pytest.approx([100 * score(*pair)] * 3, abs=0.06)
        assert (
            said["shares"][tag]["value"]
            == summary.share[tag]
            == pytest.approx(100 * pair[0].mean(), abs=0.06)
        )

    later = directcopy.classify("t.safetensors", folder / "new", probabilities=True)
    files, loaded = list(truth.file[120:]), Classifier.load("t.safetensors")
    assert (later.task, later.unlike, later.new_images._asdict()) == ("tags", False, said["new_images"])
    assert (loaded.predict(files) == has[120:].to_numpy()).mean() > 0.85
    np.testing.assert_allclose(loaded.predict_proba(files), later.probabilities, atol=1e-4)
    exec(directcopy.export("t.safetensors", "t.onnx", format="onnx").code, names := {})
    assert [join_tags(tags) for tags in names["classify"](files)] == later.labels

    more = directcopy.classify("t.safetensors", folder / "new", {"120.png": ["dim", "red"]})
    assert (more.classes, more.labelled, more.labels[0]) == (["blue", "dim", "green", "red"], 121, "dim;red")


def test_numbers_from_picks_to_onnx(cli, tinted_run, own, mixed):
    folder, truth = mixed
    labels = rounds(tinted_run, own, truth.number.map("{} mm".format).str.replace(".", ","), 20, 50)
    flags = "--task", "number", "--summary", "s.csv", "--save", "n.safetensors", "--json"
    said = cli("classify", tinted_run, own, *labels, "--out", "o.csv", *flags).json
    table, summary, numbers = (
        pd.read_csv("o.csv"),
        pd.read_csv("s.csv").iloc[0],
        truth.number[:120].to_numpy(),
    )
    assert list(table.columns[:4]) == ["path", "label", "low", "high"]
    assert list(table.label[table.given]) == list(numbers[table.given])
    assert (
        said["mean_error"]["low"]
        < abs(table.label - numbers)[~table.given].mean()
        < said["mean_error"]["high"]
    )
    audited = pd.Series(numbers[table.chosen == "audit"])
    assert said["baseline_error"]["value"] == pytest.approx(abs(audited - audited.median()).mean(), 1e-3)
    assert (said["unit"], said["mean_error"]["high"] < said["baseline_error"]["low"]) == ("mm", True)
    assert summary.low < numbers.mean() < summary.high < summary.low + 2 * stats.sem(audited)

    again = directcopy.classify(tinted_run, own, "o.csv", task="number")  # whose guesses are no labels
    assert (again.labels, again.mean_error._asdict()) == (list(table.label), said["mean_error"])
    picked = directcopy.classify(tinted_run, own, "first.csv", task="number")
    assert (picked.estimate_from, picked.mean_error.high) == ("first picks", None)

    later, files = directcopy.classify("n.safetensors", folder / "new"), list(truth.file[120:])
    expected, loaded = np.c_[later.labels, later.low, later.high], Regressor.load("n.safetensors")
    assert later.mean_error._asdict() == said["mean_error"]
    np.testing.assert_allclose(np.c_[loaded.predict(files), loaded.predict_range(files)], expected, atol=0.11)
    exec(directcopy.export("n.safetensors", "n.onnx", format="onnx").code, names := {})
    np.testing.assert_allclose(names["classify"](files), expected, atol=0.11)

    audit = directcopy.pick(tinted_run, folder / "new", 40, audit=True).to_frame()
    checked = directcopy.classify(
        "n.safetensors", folder / "new", audit.assign(label=truth.number[audit.path].to_numpy())
    )
    new = truth.number[120:].to_numpy()
    assert checked.mean_error.value == pytest.approx(abs(later.labels - new).mean(), 1e-3)
    assert checked.in_range.value == pytest.approx(100 * ((later.low <= new) & (new <= later.high)).mean())
    assert (
        directcopy.classify("n.safetensors", folder / "new", {"120.png": 7}).labelled == said["labelled"] + 1
    )
    with pytest.raises(InputError, match="same unit"):
        directcopy.classify("n.safetensors", folder / "new", {"120.png": "7 cm"})
    with pytest.raises(InputError, match=r"Regressor\.load"):
        Classifier.load("n.safetensors")


def test_few_labels_give_no_range_and_a_slip_is_doubted(cli, tinted_run, own, mixed):
    numbers = mixed[1].number[:40].copy()
    numbers[:5].rename("label").to_csv("t.csv")
    said = cli("classify", tinted_run, own, "--labels", "t.csv", "--task", "number", "--out", "o.csv")
    assert "too few for ranges" in said.out
    assert pd.read_csv("o.csv")[["low", "high"]].isna().all(axis=None)
    numbers[slip := numbers.idxmax()] *= 10
    assert directcopy.classify(tinted_run, own, numbers, task="number").suspects[0].path == slip


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks_that_need_no_table_of_features(kind, tinted_run):
    for name in ("no_attributes_set_in_init", "get_params_invariance", "set_params", "estimators_unfitted"):
        getattr(estimator_checks, f"check_{name}")(kind.__name__, kind(str(tinted_run)))


def test_the_estimators_take_tags_and_numbers_as_scikit_learn_does(tinted_run, mixed):
    truth = mixed[1][:80]
    images, has = np.stack([Image.open(file) for file in truth.file]), (truth[TAGS[::-1]] > 0.6).astype(int)
    assert (
        cross_val_score(
            Classifier(tinted_run), images, has.to_numpy(), cv=2, scoring="average_precision"
        ).min()
        > 0.9
    )
    assert cross_val_score(Regressor(tinted_run), images, truth.number, cv=2).min() > 0.5
    some = has.assign(never=0).astype(float)
    some[60:] = np.nan
    fitted = Classifier(tinted_run).fit(images, some)
    assert fitted.classes_.tolist() == ["red", "green", "blue", "never"]
    fitted.partial_fit(images[60:], has.assign(never=0)[60:].to_numpy())
    assert (fitted.predict(images) == has.assign(never=0).to_numpy()).mean(0).min() > 0.85
    with pytest.raises(InputError, match="0 or 1 for each tag"):
        Classifier(tinted_run).fit(images, 2 * has)


@pytest.mark.parametrize("task", ["tags", "number"])
def test_a_saved_file_answers_as_it_did(task):
    """Never write one of these files again."""
    images, file = np.load(STORED / "answers-3.npz"), STORED / f"{task}-3.safetensors"
    answer = Classifier.load(file).predict_proba if task == "tags" else Regressor.load(file).predict_range
    np.testing.assert_allclose(answer(images["images"]), images[task], atol=0.011)


def fitted(task, graph, rows, names):
    examples = Examples._of_rows({int(row): Label(str(names[row])) for row in rows})
    _, link, fit = task.fit(graph, examples, np.arange(len(rows)))
    return link, link.outputs(fit.weights, graph.places(np.setdiff1d(range(len(names)), rows))).numpy()


@pytest.fixture(scope="module")
def made_up():
    """A graph of random vectors, and three noisy amounts that follow them."""
    x = torch.randn(600, 12, generator=torch.Generator().manual_seed(0))
    return fit_anchor_graph(x.numpy()), x[:, :3].numpy() + np.random.default_rng(0).normal(0, 0.5, (600, 3))


@pytest.mark.parametrize("kind", ["plain", "skewed", "grades"])
def test_ranges_hold_nine_times_in_ten(made_up, kind):
    graph, amount = made_up[0], made_up[1][:, 0]
    truth = {
        "plain": 5000 + amount,
        "skewed": np.exp(2 * amount),
        "grades": (2 + 1.3 * amount).round().clip(0, 4),
    }[kind]
    held = []
    for seed in range(20):
        rows = np.random.default_rng(seed).choice(600, 60, replace=False)
        link, outputs = fitted(NumberTask(), graph, rows, truth)
        (value, low, high), rest = link.rounded(outputs).T, np.delete(truth, rows)
        held.append(((low <= rest) & (rest <= high))[np.argsort(value, kind="stable")])
    assert np.mean(held) == pytest.approx(0.9, abs=0.03)
    assert (
        min(third.mean() for third in np.array_split(np.array(held), 3, 1)) > 0.8
    )  # for low and high values too
    assert kind != "grades" or {*value, *low, *high} == {0, 1, 2, 3, 4}


def test_an_audit_sets_the_range_if_the_other_labels_are_unlike_it():
    errors, chosen = np.r_[np.full(200, 0.1), np.arange(1, 20)], np.repeat(["first", AUDIT], [200, 19])
    assert reach_of(errors, chosen, np.ones(219)) == pytest.approx(18)


def test_a_label_counts_for_the_images_that_it_stands_for():
    errors, images = np.repeat([1.0, 5], [80, 20]), np.repeat([10, 1], [80, 20])
    assert [reach_of(errors, np.full(100, "first"), each) for each in (images, np.ones(100))] == [1, 5]


def test_a_tags_probability_is_the_chance_that_it_is_there(made_up):
    graph, has = made_up[0], made_up[1] > [0, 0.8, 1.6]
    names, pairs = [join_tags(np.array(TAGS)[row]) for row in has], []
    for seed in range(8):
        rows = np.random.default_rng(seed).choice(600, 100, replace=False)
        pairs.append([fitted(TagTask(), graph, rows, names)[1].ravel(), np.delete(has, rows, 0).ravel()])
    chances, truth = np.concatenate(pairs, 1)
    for low in (0, 0.25, 0.5, 0.75):
        some = (low <= chances) & (chances < low + 0.25)
        assert truth[some].mean() == pytest.approx(chances[some].mean(), abs=0.07)


def test_the_interval_of_a_mean_is_students_and_holds_for_a_long_tail():
    even, rng = np.array([-3.0, -1, 0, 1, 3, -2, 2]), np.random.default_rng(0)
    ours = mean_interval(even.repeat(3), np.ones(21), np.arange(7).repeat(3))
    assert ours[1:] == pytest.approx(stats.t.interval(0.95, 6, 0, stats.sem(even)), abs=1e-4)
    ends = np.array([mean_interval(rng.lognormal(size=60), np.ones(60), np.arange(60)) for _ in range(1000)])
    assert np.mean((ends[:, 1] < np.exp(0.5)) & (np.exp(0.5) < ends[:, 2])) == pytest.approx(0.95, abs=0.02)
